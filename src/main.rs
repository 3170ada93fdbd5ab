use std::process::ExitCode;

/// The system's allocator takes a twelfth of a request's CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    deadlined::cli::main().unwrap_or_else(|error| {
        eprintln!("deadlined: {error:#}");
        ExitCode::FAILURE
    })
}
