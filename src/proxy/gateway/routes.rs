//! Where tunnels may lead, as one version of the config has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::ServerConfig;

use super::user::User;
use crate::config::{ConnectConfig, Destination, Origin, Tunnel};
use crate::engine::Labels;
use crate::proxy::upstream::acceptor;
use crate::proxy::{Proxy, Upstream};

pub struct Gateway {
    pub(super) proxy: Arc<Proxy>,
    pub(super) max_connections: usize,
    config: ConnectConfig,
    doors: Vec<Arc<Door>>,
}

/// One URL of an upstream.
pub struct Door {
    pub(super) upstream: Arc<Upstream>,
    pub(super) origin: Origin,
    pub(super) destination: Destination,
    /// With a certificate for this host alone. An `http` URL has none.
    pub(super) tls: Option<Arc<ServerConfig>>,
    tunnel: Tunnel,
    passed: AtomicBool,
}

pub enum Route {
    Open(Arc<Door>),
    Pass,
    NeedsSecret,
    Unlisted,
}

impl Gateway {
    pub fn new(
        proxy: Arc<Proxy>,
        max_connections: usize,
        config: ConnectConfig,
        doors: Vec<Door>,
    ) -> Self {
        Self { proxy, max_connections, config, doors: doors.into_iter().map(Arc::new).collect() }
    }

    pub(super) fn route(&self, destination: &Destination, user: &User) -> Route {
        if let Some(door) = self.opened(destination).next() {
            return Route::Open(door.clone());
        }
        if let Some(door) = self.doors.iter().find(|door| door.destination == *destination) {
            door.report_passing();
            return Route::Pass;
        }
        match &self.config.secret {
            _ if self.config.pass_through.iter().any(|it| it.matches(destination)) => Route::Pass,
            Some(secret) if user.has_password(secret) => Route::Pass,
            Some(_) => Route::NeedsSecret,
            None => Route::Unlisted,
        }
    }

    /// The user name that goes with the secret is a filler, and names no run.
    pub(super) fn labels(&self, user: &User) -> Result<Labels, String> {
        match &self.config.secret {
            Some(secret) if user.has_password(secret) => Ok(Labels::default()),
            _ => user.labels(),
        }
    }

    /// There are several where upstreams differ only in their path.
    pub(super) fn opened(&self, destination: &Destination) -> impl Iterator<Item = &Arc<Door>> {
        let doors = self.doors.iter().filter(|door| door.tunnel == Tunnel::Open);
        doors.filter(move |door| door.destination == *destination)
    }
}

impl Door {
    pub fn new(
        upstream: Arc<Upstream>,
        origin: Origin,
        tunnel: Tunnel,
        tls: Option<ServerConfig>,
    ) -> Self {
        let tls = tls.map(|config| acceptor(config, upstream.profile));
        let destination = origin.destination();
        Self { upstream, origin, destination, tls, tunnel, passed: AtomicBool::new(false) }
    }

    fn report_passing(&self) {
        if !self.passed.swap(true, Ordering::Relaxed) {
            self.upstream.proxy.telemetry.unopened(&self.upstream.name);
        }
    }
}
