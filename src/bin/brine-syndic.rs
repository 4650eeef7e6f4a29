fn main() -> std::process::ExitCode {
    brine_daemon::main(
        "brine-syndic",
        "Links the master beside it to the tier above",
        brine_syndic::run,
    )
}
