fn main() -> std::process::ExitCode {
    brine_cli::daemon::main(
        "brine-master",
        "Authenticates minions and publishes jobs",
        brine_master::run,
    )
}
