fn main() -> std::process::ExitCode {
    brine_daemon::master_main(
        "Authenticates minions and publishes jobs",
        brine_master::run,
        brine_master::check_grants,
        brine_master::restore,
        |config_dir, confirm| brine_master::recover(config_dir, confirm),
    )
}
