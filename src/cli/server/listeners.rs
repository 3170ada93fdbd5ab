//! The listeners that a config asks for. Everything that can fail is done before anything changes.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::bail;

use super::front::{Builder, Front};
use super::port::{Claim, Port};
use super::{Home, gateway};
use crate::cli::announcement::{Announcement, TrustFiles};
use crate::cli::wiring;
use crate::config::{self, Config, ListenerTls, UpstreamConfig};
use crate::proxy::gateway::Gateway;
use crate::proxy::{self, Proxy, Settings, Upstream};
use crate::state::Readers;
use crate::store::Role;
use crate::tls::Authority;

/// For the listeners, the store, the log and name look-ups.
const SPARE_FILES: u64 = 320;

pub struct Listeners {
    proxy: Arc<Proxy>,
    home: Home,
    /// In the order of the config's upstreams.
    pub fronts: Vec<Front>,
    pub trust: Option<TrustFiles>,
    ports: Vec<Arc<Port<Upstream>>>,
    gateway: Option<Arc<Port<Gateway>>>,
}

/// A config that is ready to be put in force.
pub struct Plan {
    fronts: Vec<Front>,
    trust: Option<TrustFiles>,
    ports: Vec<(Claim<Upstream>, Arc<Upstream>)>,
    gateway: Option<(Claim<Gateway>, Arc<Gateway>)>,
}

impl Listeners {
    pub fn new(proxy: Arc<Proxy>, home: Home) -> Self {
        Self { proxy, home, fronts: Vec::new(), trust: None, ports: Vec::new(), gateway: None }
    }

    pub async fn prepare(&self, config: &Config) -> anyhow::Result<Plan> {
        config.check_reachable()?;
        let wired = config.upstreams.iter().map(wiring::wire).collect::<Result<Vec<_>, _>>()?;
        let mut claims = Vec::new();
        for upstream in &config.upstreams {
            claims.push(self.claim_for(upstream).await?);
        }
        let (authority, trust) = self.authority(config)?.unzip();
        let builder = Builder {
            proxy: &self.proxy,
            settings: Settings {
                id_headers: config.id_headers.clone(),
                access_log: config.access_log,
                max_connections: affordable(config.max_connections),
            },
            authority: authority.as_ref(),
            files: &self.home.files,
            earlier: &self.fronts,
        };
        let mut plan = Plan { fronts: Vec::new(), trust, ports: Vec::new(), gateway: None };
        for ((upstream, wired), claim) in config.upstreams.iter().zip(wired).zip(claims) {
            let front = builder.build(upstream, wired, claim.as_ref().map(Claim::address))?;
            plan.ports.extend(claim.map(|claim| (claim, front.upstream.clone())));
            plan.fronts.push(front);
        }
        if let Some(connect) = &config.connect {
            let routes =
                gateway::routes(&builder, connect.clone(), &config.upstreams, &plan.fronts)?;
            let kept = self.gateway.as_ref().filter(|port| port.fits(connect.listen, |_| true));
            let claim = self.claim(kept, connect.listen, "the CONNECT listener", "connect").await?;
            plan.gateway = Some((claim, Arc::new(routes)));
        }
        Ok(plan)
    }

    /// The ports that the plan does not keep are closed.
    pub fn commit(&mut self, Plan { fronts, trust, ports, gateway }: Plan) {
        for Front { upstream, client_file, .. } in &fronts {
            let name = Front::client_file_name(&upstream.name);
            if let Some(text) = client_file
                && let Err(error) = self.home.files.write(&name, text, Readers::Owner)
            {
                tracing::error!(%error, "store failed");
            }
            // A guest's job has already begun, and may have no use for an upstream.
            if self.home.role == Role::Owner {
                tokio::spawn(probe(upstream.clone()));
            }
        }
        let (ports, shutdown) = (ports.into_iter(), &self.proxy.shutdown);
        self.ports = ports.map(|(claim, it)| claim.commit(it, shutdown, proxy::serve)).collect();
        self.gateway = gateway.map(|(claim, it)| claim.commit(it, shutdown, proxy::gateway::serve));
        (self.fronts, self.trust) = (fronts, trust);
    }

    /// Where the CONNECT listener is bound, if there is one.
    pub fn gateway(&self) -> Option<SocketAddr> {
        self.gateway.as_ref().map(|port| port.address)
    }

    /// As JSON.
    pub fn announcement(&self) -> String {
        let announcement = Announcement {
            trust: self.trust.clone(),
            upstreams: self.fronts.iter().map(|front| front.listing.clone()).collect(),
            connect: self.gateway().map(wiring::reachable),
        };
        // It fails only on a path that is not UTF-8, which no variable could carry either.
        serde_json::to_string(&announcement).unwrap_or_default() + "\n"
    }

    async fn claim_for(
        &self,
        upstream: &UpstreamConfig,
    ) -> anyhow::Result<Option<Claim<Upstream>>> {
        let Some(listen) = upstream.listen else { return Ok(None) };
        let kept = self.ports.iter().find(|port| port.fits(listen, |it| it.name == upstream.name));
        self.claim(kept, listen, &format!("upstream `{}`", upstream.name), "listen").await.map(Some)
    }

    async fn claim<T>(
        &self,
        kept: Option<&Arc<Port<T>>>,
        listen: SocketAddr,
        what: &str,
        setting: &str,
    ) -> anyhow::Result<Claim<T>> {
        if let Some(port) = kept {
            return Ok(Claim::Kept(port.clone()));
        }
        let mut held = self.ports.iter().map(|port| port.address).chain(self.gateway());
        if let Some(held) = held.find(|&held| config::clash(held, listen)) {
            bail!(
                "{what} cannot listen on {listen} while the proxy has {held}: it needs a restart"
            );
        }
        Claim::bind(listen, what, setting).await
    }

    /// `None` if the config has no use for a CA.
    fn authority(&self, config: &Config) -> anyhow::Result<Option<(Authority, TrustFiles)>> {
        let is_issued = |it: &UpstreamConfig| matches!(it.tls, ListenerTls::Issued { .. });
        if config.connect.is_none() && !config.upstreams.iter().any(is_issued) {
            return Ok(None);
        }
        let export = config.ca_export.as_deref();
        let authority = Authority::open(&self.home.authority)?.export(export)?;
        let bundle = authority
            .write_trust_bundle(export.map_or(&self.home.files, |_| authority.directory()))
            .inspect_err(|error| tracing::error!(%error, "store failed"))
            .unwrap_or_else(|_| authority.ca_file());
        let trust = TrustFiles { ca_file: authority.ca_file(), bundle };
        Ok(Some((authority, trust)))
    }
}

impl Plan {
    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.fronts.iter().map(|front| front.upstream.clone()).collect()
    }
}

/// So that a wrong address or certificate is reported before the first job fails.
async fn probe(upstream: Arc<Upstream>) {
    if let Err(fault) = upstream.probe().await {
        tracing::warn!(upstream = &*upstream.name, error = %fault, "upstream cannot be used");
    }
}

/// As many of these connections as the process may open files for, each with one to the upstream.
fn affordable(connections: usize) -> usize {
    // HTTP/2 clients need more than one each, so take all that is allowed.
    let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    connections
        .min(usize::try_from(files.saturating_sub(SPARE_FILES) / 2).unwrap_or(usize::MAX).max(1))
}
