fn main() -> std::process::ExitCode {
    brine_daemon::main(
        "brine-api",
        "Offers Salt's HTTP API for the master beside it",
        brine_api::run,
    )
}
