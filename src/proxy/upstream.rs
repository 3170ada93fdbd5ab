//! One API behind the proxy, as one version of the config describes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderName;
use rustls::ServerConfig;

use super::pool::Pool;
use super::{Connector, Lender, Proxy, now};
use crate::config::Origin;
use crate::dialect::{Dialect, Fault, Options, Profile, Protocol};

/// `/readyz` needs no token, so its callers share one connection attempt for this long.
const PROBE_LASTS: Duration = Duration::from_secs(2);

/// A reload makes a new one. Requests under way finish with the old.
pub struct Upstream {
    pub(super) proxy: Arc<Proxy>,
    pub name: Arc<str>,
    pub profile: &'static Profile,
    /// Carried over by a reload, with all that it remembers.
    pub dialect: Arc<dyn Dialect>,
    pub(super) options: Options,
    pub(super) settings: Settings,
    pub(super) pool: Arc<Pool>,
    pub(super) lender: Option<Lender>,
    pub(super) tls: Option<Arc<ServerConfig>>,
    probed: tokio::sync::Mutex<Option<(Instant, Result<(), Fault>)>>,
}

pub struct Parts {
    pub name: Arc<str>,
    pub profile: &'static Profile,
    pub dialect: Arc<dyn Dialect>,
    pub options: Options,
    /// One for each URL, in the order in which to try them.
    pub connectors: Vec<Connector>,
    pub lender: Option<Lender>,
    /// The listener's.
    pub tls: Option<ServerConfig>,
}

/// What the config says for all upstreams alike.
#[derive(Clone)]
pub struct Settings {
    pub id_headers: Vec<HeaderName>,
    pub access_log: bool,
    pub max_connections: usize,
}

impl Upstream {
    pub fn new(proxy: Arc<Proxy>, settings: Settings, parts: Parts) -> Self {
        let Parts { name, profile, dialect, options, connectors, lender, tls } = parts;
        let tls = tls.map(|config| acceptor(config, profile));
        let pool = Arc::new(Pool::new(connectors));
        Self {
            proxy,
            name,
            profile,
            dialect,
            options,
            settings,
            pool,
            lender,
            tls,
            probed: None.into(),
        }
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.pool.origins()
    }

    /// A reload must not send requests back to a node that has failed.
    pub fn go_on_from(&self, earlier: &Self) {
        self.pool.go_on_from(&earlier.pool);
    }

    /// Closes the connections that have been idle for too long to use.
    pub fn reap(&self) {
        let lent = self.lender.as_ref().and_then(Lender::pool);
        lent.iter().chain([&self.pool]).for_each(|pool| pool.reap(self.profile.idle_for_reads));
    }

    /// Whether one of its URLs takes a connection. Sends no request.
    pub async fn probe(&self) -> Result<(), Fault> {
        let mut probed = self.probed.lock().await;
        if let Some((_, result)) = probed.as_ref().filter(|(at, _)| now() < *at + PROBE_LASTS) {
            return result.clone();
        }
        let result = self.pool.take(Duration::ZERO).await.map(drop);
        probed.insert((now(), result)).1.clone()
    }
}

/// TLS that offers the protocols of this API.
pub(super) fn acceptor(mut config: ServerConfig, profile: &Profile) -> Arc<ServerConfig> {
    let h2 = (profile.protocol == Protocol::Http2).then(|| b"h2".to_vec());
    config.alpn_protocols = h2.into_iter().chain([b"http/1.1".to_vec()]).collect();
    Arc::new(config)
}
