//! A running proxy: its listeners, its admin port and its housekeeping.

pub mod activation;
mod front;
mod gateway;
mod keeper;
mod listeners;
mod port;

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;

pub use self::front::Front;
use self::keeper::Keeper;
pub use self::listeners::Listeners;
use crate::admin::Admin;
use crate::config::{Config, LogFormat};
use crate::engine::Digest;
use crate::proxy::{Proxy, Upstream};
use crate::state::{self, StateDir};
use crate::store::{self, Role, Store};
use crate::telemetry::Telemetry;

/// How long requests in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(10);

/// Stops when dropped.
pub struct Server {
    pub(super) proxy: Arc<Proxy>,
    pub(super) listeners: Listeners,
    upstreams: Arc<ArcSwap<Vec<Arc<Upstream>>>>,
    keeper: Arc<Keeper>,
    announcement: Arc<ArcSwap<String>>,
    pub(super) admin: Option<SocketAddr>,
    fixed: Fixed,
    directory: StateDir,
    /// Tells a successor to wait for the state.
    leaving: OnceLock<Option<File>>,
}

/// Where a proxy keeps what it writes. For `serve`, all three are the state directory.
#[derive(Clone)]
pub struct Home {
    /// The secret, and the files for clients.
    pub files: StateDir,
    pub authority: StateDir,
    pub store: StateDir,
    pub role: Role,
}

/// The settings that only a restart changes.
#[derive(PartialEq, Eq)]
struct Fixed {
    state_dir: Option<PathBuf>,
    admin: Option<SocketAddr>,
    log_format: LogFormat,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let directory = StateDir::open(config.state_dir()?)?;
        let (files, authority) = (directory.clone(), directory.clone());
        let home = Home { files, authority, store: directory, role: Role::Owner };
        Self::start_in(&home, &config, Telemetry::new()?).await
    }

    pub(super) async fn start_in(
        home: &Home,
        config: &Config,
        telemetry: Telemetry,
    ) -> anyhow::Result<Self> {
        let secret = Digest::from_secret(lasting(&home.files, state::SECRET)?);
        let proxy = Arc::new(Proxy::new(config.budgets.clone(), secret, telemetry));
        let mut listeners = Listeners::new(proxy.clone(), home.clone());
        let plan = listeners.prepare(config).await?;
        let admin = match config.admin {
            Some(address) => Some(port::bind(address, "the admin port", "admin").await?),
            None => None,
        };

        let upstreams = Arc::new(ArcSwap::from_pointee(plan.upstreams()));
        let (store, resumable) = Store::open(&home.store, home.role, proxy.clock())?;
        let keeper = Arc::new(Keeper::new(proxy.clone(), upstreams.clone(), store.clone()));
        keeper.resume(resumable);
        listeners.commit(plan);
        tokio::spawn(keeper.clone().run());

        let announcement = Arc::new(ArcSwap::from_pointee(listeners.announcement()));
        let address = admin.as_ref().map(|socket| socket.local_addr()).transpose()?;
        if let Some(socket) = admin {
            let token = hex::encode(lasting(&home.files, state::ADMIN_TOKEN)?);
            tokio::spawn(
                Admin {
                    proxy: proxy.clone(),
                    upstreams: upstreams.clone(),
                    store,
                    token,
                    listeners: announcement.clone(),
                }
                .serve(socket),
            );
        }
        Ok(Self {
            proxy,
            listeners,
            upstreams,
            keeper,
            announcement,
            admin: address,
            fixed: Fixed::of(config),
            directory: home.files.clone(),
            leaving: OnceLock::new(),
        })
    }

    /// Applies all of a new config or, if it cannot, none of it.
    pub async fn reload(&mut self, config: anyhow::Result<Config>) -> Result<(), String> {
        let result = async {
            let config = config?;
            let plan = self.listeners.prepare(&config).await?;
            if Fixed::of(&config) != self.fixed {
                tracing::warn!("a change of state_dir, admin or log_format needs a restart");
            }
            self.upstreams.store(Arc::new(plan.upstreams()));
            self.listeners.commit(plan);
            self.announcement.store(self.listeners.announcement().into());
            self.proxy.with_engine(|engine| engine.set_budgets(config.budgets));
            anyhow::Ok(())
        };
        let result = result.await.map_err(|error| format!("{error:#}"));
        self.proxy.telemetry.reloaded(result.clone());
        result
    }

    /// Where a client on this machine reaches the upstream of this name.
    pub fn address(&self, name: &str) -> Option<SocketAddr> {
        self.listeners.fronts.iter().find(|front| front.listing.name == name)?.listing.address
    }

    /// Takes no new connection, and gives the requests in flight some time to finish.
    pub async fn drain(&self) {
        self.leaving.get_or_init(|| self.directory.claim(store::LEAVING));
        self.proxy.stop();
        self.proxy.tasks.close();
        if tokio::time::timeout(DRAIN, self.proxy.tasks.wait()).await.is_err() {
            tracing::warn!(open = self.proxy.tasks.len(), "stopping with requests still in flight");
        }
    }

    /// Writes what the store does not have yet, and leaves it to a successor.
    pub async fn flush(&self) {
        self.keeper.finish().await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.proxy.stop();
        self.keeper.stop();
    }
}

impl Fixed {
    fn of(config: &Config) -> Self {
        Self {
            state_dir: config.state_dir.clone(),
            admin: config.admin,
            log_format: config.log_format,
        }
    }
}

/// A random value from the state directory or, if that cannot be written, one for this process.
fn lasting(directory: &StateDir, name: &str) -> anyhow::Result<[u8; 16]> {
    match directory.random(name) {
        Err(error @ state::Error::Write { .. }) => {
            tracing::error!(%error, "store failed");
            Ok(state::random()?)
        }
        kept => Ok(kept?),
    }
}
