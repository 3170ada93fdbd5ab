use std::process::ExitCode;

fn main() -> ExitCode {
    deadlined::cli::main().unwrap_or_else(|error| {
        eprintln!("deadlined: {error:#}");
        ExitCode::FAILURE
    })
}
