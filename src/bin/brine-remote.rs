fn main() -> std::process::ExitCode {
    brine_remote::main()
}
