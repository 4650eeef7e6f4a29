fn main() -> std::process::ExitCode {
    brine_cli::key::main()
}
