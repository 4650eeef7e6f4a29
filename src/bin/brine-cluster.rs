fn main() -> std::process::ExitCode {
    brine_cli::cluster::main()
}
