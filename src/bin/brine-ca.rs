fn main() -> std::process::ExitCode {
    brine_cli::ca::main()
}
