//! `deadlined serve`

mod banner;
mod notify;
mod reload;
mod settings;

use std::io::Write;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::reload::Reloader;
pub use self::settings::Settings;
use super::server::{Server, activation};
use crate::config::Config;
use crate::telemetry;

pub fn run(settings: Settings) -> anyhow::Result<()> {
    activation::adopt()?;
    let (reloader, config) = Reloader::new(settings)?;
    telemetry::start_log(config.log_format, tracing::Level::INFO);
    super::block_on(serve(reloader, config))
}

async fn serve(mut reloader: Reloader, config: Config) -> anyhow::Result<()> {
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let mut stop = async || tokio::select! { _ = term.recv() => (), _ = interrupt.recv() => () };
    let mut server = Server::start(activation::check(config)?).await?;
    std::io::stdout().write_all(banner::text(&server).as_bytes())?;
    notify::ready();
    tokio::spawn(notify::watchdog());
    loop {
        tokio::select! {
            () = stop() => break,
            _ = hangup.recv() => {
                notify::reloading();
                reloader.ask();
                sleep(reload::SETTLE).await;
            }
            () = sleep(reload::INTERVAL) => {}
        }
        if let Some(config) = reloader.look() {
            notify::reloaded(server.reload(config.and_then(activation::check)).await);
        }
    }
    notify::stopping();
    tokio::select! { () = server.drain() => (), () = stop() => () }
    server.flush().await;
    Ok(())
}
