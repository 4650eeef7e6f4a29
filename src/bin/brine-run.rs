fn main() -> std::process::ExitCode {
    brine_cli::run::main()
}
