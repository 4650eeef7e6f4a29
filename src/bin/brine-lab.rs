fn main() -> std::process::ExitCode {
    brine_lab::main()
}
