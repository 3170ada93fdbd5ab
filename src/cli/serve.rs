//! `deadlined serve`

use std::io::Write;

use tokio::signal::unix::{SignalKind, signal};

use super::Server;
use super::settings::Settings;
use crate::telemetry;

pub fn run(settings: Settings) -> anyhow::Result<()> {
    let config = settings.into_config()?;
    telemetry::start_log(config.log_format);
    // One thread carries more requests than any of these APIs can answer, and spends no CPU on
    // handing them between cores.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let (mut term, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut stop =
            async || tokio::select! { _ = term.recv() => (), _ = interrupt.recv() => () };
        let server = Server::start(config).await?;
        std::io::stdout().write_all(server.banner()?.as_bytes())?;
        stop().await;
        tokio::select! { () = server.drain() => (), () = stop() => () }
        Ok(())
    });
    // Dropping it would wait for a name look-up that hangs.
    runtime.shutdown_background();
    result
}
