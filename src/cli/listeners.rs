//! The listeners that a config asks for. Everything that can fail is done before anything changes.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::server::Home;
use super::wiring::{self, Wired};
use super::{banner, gateway, kubeconfig};
use crate::config::{Config, ListenerTls, UpstreamConfig};
use crate::dialect::{Endpoint, Variable};
use crate::identity::Issuer;
use crate::proxy::gateway::Gateway;
use crate::proxy::{self, Current, Lender, Parts, Proxy, Settings, Upstream};
use crate::state::Readers;
use crate::store::Role;
use crate::tls::Authority;

/// For the listeners, the store, the log and name look-ups.
const SPARE_FILES: u64 = 320;

pub struct Listeners {
    proxy: Arc<Proxy>,
    home: Home,
    open: Vec<Listening>,
    gateway: Option<gateway::Listening>,
    upstreams: Vec<Arc<Upstream>>,
    notices: Vec<Notice>,
    trust: Option<Trust>,
}

/// A config that is ready to be put in force.
pub struct Plan {
    entries: Vec<Entry>,
    gateway: Option<gateway::Plan>,
    upstreams: Vec<Arc<Upstream>>,
    notices: Vec<Notice>,
    trust: Option<Trust>,
}

/// The files that make clients trust the proxy's own CA.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Trust {
    pub ca_file: PathBuf,
    /// With the system's roots.
    pub bundle: PathBuf,
}

/// What a listener tells its users.
pub struct Notice {
    pub name: Arc<str>,
    pub description: String,
    pub variables: Vec<Variable>,
    /// The name and the text of the file that points clients at it.
    pub client_file: Option<(String, String)>,
    /// Where a client on this machine reaches it. `None` if only tunnels do.
    pub address: Option<SocketAddr>,
}

struct Listening {
    /// As configured, which may be port 0.
    listen: SocketAddr,
    address: SocketAddr,
    current: Current,
    stop: CancellationToken,
}

struct Entry {
    listen: SocketAddr,
    address: SocketAddr,
    /// What else its certificate is for.
    names: Vec<String>,
    /// `None` if it keeps the listener that has its address.
    socket: Option<TcpListener>,
    upstream: Arc<Upstream>,
}

impl Listeners {
    pub fn new(proxy: Arc<Proxy>, home: Home) -> Self {
        Self {
            proxy,
            home,
            open: Vec::new(),
            gateway: None,
            upstreams: Vec::new(),
            notices: Vec::new(),
            trust: None,
        }
    }

    pub async fn prepare(&self, config: &Config) -> anyhow::Result<Plan> {
        config.check_reachable()?;
        let wired = config.upstreams.iter().map(wiring::wire).collect::<Result<Vec<_>, _>>()?;
        let mut sockets = Vec::new();
        for upstream in &config.upstreams {
            sockets.push(self.socket(upstream).await?);
        }
        let issues = config.connect.is_some()
            || config.upstreams.iter().any(|it| matches!(it.tls, ListenerTls::Issued { .. }));
        let open = || Authority::open(&self.home.authority)?.export(config.ca_export.as_deref());
        let authority = issues.then(open).transpose()?;
        let trust = authority.as_ref().map(|authority| {
            let beside = config.ca_export.as_ref().map(|_| authority.directory());
            let bundle = authority
                .write_trust_bundle(beside.unwrap_or(&self.home.files))
                .inspect_err(|error| tracing::error!(%error, "store failed"));
            Trust {
                ca_file: authority.ca_file(),
                bundle: bundle.unwrap_or_else(|_| authority.ca_file()),
            }
        });
        let settings = Settings {
            id_headers: config.id_headers.clone(),
            access_log: config.access_log,
            max_connections: affordable(config.max_connections),
        };
        let (mut entries, mut upstreams, mut notices) = (Vec::new(), Vec::new(), Vec::new());
        for ((upstream, wired), socket) in config.upstreams.iter().zip(wired).zip(sockets) {
            let address = socket.as_ref().map(|(address, _)| *address);
            let (parts, mut notice) = self.build(upstream, wired, address, authority.as_ref())?;
            notice
                .variables
                .extend(trust.iter().flat_map(|it| parts.dialect.trust_variables(&it.bundle)));
            let built = Arc::new(Upstream::new(self.proxy.clone(), settings.clone(), parts));
            if let Some((listen, (address, socket))) = upstream.listen.zip(socket) {
                let names = match &upstream.tls {
                    ListenerTls::Issued { names } => names.clone(),
                    _ => Vec::new(),
                };
                entries.push(Entry { listen, address, names, socket, upstream: built.clone() });
            }
            upstreams.push(built);
            notices.push(notice);
        }
        let mut gateway = None;
        if let Some((mut connect, authority)) = config.connect.clone().zip(authority) {
            connect
                .pass_through
                .extend(entries.iter().flat_map(|it| gateway::own_listener(it.address, &it.names)));
            let doors = gateway::doors(&config.upstreams, &upstreams, &authority)?;
            let routes =
                Gateway::new(self.proxy.clone(), settings.max_connections, connect.clone(), doors);
            let plan = gateway::Plan::new(self.gateway.as_ref(), connect.listen, routes).await?;
            notices.push(plan.notice());
            gateway = Some(plan);
        }
        Ok(Plan { entries, gateway, upstreams, notices, trust })
    }

    /// A listener that is no longer wanted takes no more requests, and finishes those that it has.
    pub fn commit(&mut self, plan: Plan) {
        for (name, text) in plan.notices.iter().filter_map(|notice| notice.client_file.as_ref()) {
            if let Err(error) = self.home.files.write(name, text, Readers::Owner) {
                tracing::error!(%error, "store failed");
            }
        }
        let mut old = std::mem::take(&mut self.open);
        for Entry { listen, address, socket, upstream, .. } in plan.entries {
            let kept =
                old.iter().position(|open| open.address == address).map(|at| old.swap_remove(at));
            let (current, stop) = kept.map_or_else(
                || (Arc::new(ArcSwap::new(upstream.clone())), self.proxy.shutdown.child_token()),
                |kept| (kept.current, kept.stop),
            );
            current.store(upstream);
            if let Some(socket) = socket {
                tokio::spawn(proxy::serve(current.clone(), socket, stop.clone()));
            }
            self.open.push(Listening { listen, address, current, stop });
        }
        old.iter().for_each(|listening| listening.stop.cancel());
        let old = self.gateway.take();
        self.gateway = plan.gateway.and_then(|plan| plan.commit(old, &self.proxy));
        // So that a wrong address or certificate is reported before the first job fails. A
        // guest's job has already begun, and may have no use for an upstream.
        for upstream in plan.upstreams.iter().filter(|_| self.home.role == Role::Owner).cloned() {
            tokio::spawn(async move {
                if let Err(fault) = upstream.probe().await {
                    tracing::warn!(upstream = &*upstream.name, error = %fault, "upstream cannot be used");
                }
            });
        }
        (self.upstreams, self.notices, self.trust) = (plan.upstreams, plan.notices, plan.trust);
    }

    /// Where the CONNECT listener is, if there is one.
    pub fn gateway(&self) -> Option<SocketAddr> {
        self.gateway.as_ref().map(|gateway| gateway.address)
    }

    pub fn address(&self, name: &str) -> Option<SocketAddr> {
        self.open.iter().find(|open| *open.current.load().name == *name).map(|open| open.address)
    }

    /// In the order of the config's upstreams.
    pub fn notices(&self) -> Vec<&Notice> {
        self.notices.iter().collect()
    }

    pub fn trust(&self) -> Option<&Trust> {
        self.trust.as_ref()
    }

    pub fn banner(&self) -> String {
        banner::text(&self.notices(), self.trust())
    }

    async fn socket(
        &self,
        upstream: &UpstreamConfig,
    ) -> anyhow::Result<Option<(SocketAddr, Option<TcpListener>)>> {
        let Some(listen) = upstream.listen else { return Ok(None) };
        let same = |open: &&Listening| match listen.port() {
            0 => open.listen == listen && open.current.load().name == upstream.name,
            _ => open.address == listen,
        };
        if let Some(open) = self.open.iter().find(same) {
            return Ok(Some((open.address, None)));
        }
        let socket = bind(listen, &format!("upstream `{}`", upstream.name), "listen").await?;
        Ok(Some((socket.local_addr()?, Some(socket))))
    }

    fn build(
        &self,
        config: &UpstreamConfig,
        wired: Wired,
        address: Option<SocketAddr>,
        authority: Option<&Authority>,
    ) -> anyhow::Result<(Parts, Notice)> {
        let origins = wired.origins();
        let Wired { profile, options, connectors, own_tls } = wired;
        let earlier = self
            .upstreams
            .iter()
            .find(|it| it.name == config.name && it.profile.kind == profile.kind);
        let dialect = earlier.map_or_else(profile.build, |earlier| earlier.dialect.clone());
        let name = config.name.clone();
        let parts = Parts {
            name: name.clone(),
            profile,
            dialect,
            options,
            connectors,
            lender: None,
            tls: None,
        };
        let Some(address) = address else {
            let description = format!("in tunnels to {origins}");
            return Ok((
                parts,
                Notice {
                    name,
                    description,
                    variables: Vec::new(),
                    client_file: None,
                    address: None,
                },
            ));
        };

        let reachable = wiring::reachable(address);
        let host = reachable.ip().to_string();
        let (tls, authority) = match (&config.tls, authority) {
            (ListenerTls::Issued { names }, Some(authority)) => {
                let mut all =
                    [&["localhost", "127.0.0.1", "::1", &host].map(String::from), &names[..]]
                        .concat();
                all.sort();
                all.dedup();
                (Some(authority.server_config(all)?), Some(authority))
            }
            _ => (own_tls, None),
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{reachable}");

        let (mut lender, mut client_file) = (None, None);
        if let Some(lending) = &config.lending {
            let issuer =
                Issuer::new(self.proxy.secret(), &config.url.to_string(), &lending.identity.name);
            let text = kubeconfig::text(lending, &url, authority, &issuer.issue("serve"));
            client_file = Some((format!("{}.kubeconfig", config.name), text));
            lender = Some(Lender::new(lending.identity.clone(), issuer, parts.connectors.clone()));
        }

        let notice = Notice {
            name,
            description: format!("listening on {scheme}://{address}, in front of {origins}"),
            variables: parts.dialect.variables(&Endpoint {
                url: &url,
                host: &host,
                port: address.port(),
                ca_file: authority.map(Authority::ca_file).as_deref(),
                client_file: client_file
                    .as_ref()
                    .map(|(name, _)| self.home.files.path(name))
                    .as_deref(),
            }),
            client_file,
            address: Some(reachable),
        };
        Ok((Parts { lender, tls, ..parts }, notice))
    }
}

impl Plan {
    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.upstreams.clone()
    }
}

pub async fn bind(address: SocketAddr, what: &str, setting: &str) -> anyhow::Result<TcpListener> {
    super::activation::listen(address).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that has it, or choose another port",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address of this machine",
        };
        anyhow!(
            "{what} cannot listen on {address}: {error}; {remedy} with `{setting}` or --{setting}"
        )
    })
}

/// As many of these connections as the process may open files for, each with one to the upstream.
fn affordable(connections: usize) -> usize {
    // HTTP/2 clients need more than one each, so take all that is allowed.
    let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    connections
        .min(usize::try_from(files.saturating_sub(SPARE_FILES) / 2).unwrap_or(usize::MAX).max(1))
}
