fn main() -> std::process::ExitCode {
    brine_daemon::main(
        "brine-minion",
        "Runs the jobs that its masters publish",
        brine_minion::run,
    )
}
