fn main() -> std::process::ExitCode {
    brine_cli::ssh::main()
}
