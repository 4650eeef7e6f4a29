fn main() -> std::process::ExitCode {
    brine_cli::brine::main()
}
