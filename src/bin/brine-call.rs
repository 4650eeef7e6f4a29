fn main() -> std::process::ExitCode {
    brine_cli::call::main()
}
