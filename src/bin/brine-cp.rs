fn main() -> std::process::ExitCode {
    brine_cli::cp::main()
}
