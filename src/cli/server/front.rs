//! One upstream as clients meet it: its certificate, the identity that it lends, and its listing.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::cli::announcement::{Certificate, Listing, TrustFiles};
use crate::cli::kubeconfig;
use crate::cli::wiring::{self, Wired};
use crate::config::{ListenerTls, UpstreamConfig};
use crate::dialect::Variable;
use crate::proxy::{Lender, Parts, Proxy, Settings, Upstream};
use crate::state::StateDir;
use crate::tls::Authority;

pub struct Front {
    pub upstream: Arc<Upstream>,
    pub listing: Listing,
    /// Where it listens and what is behind it, for the operator.
    pub description: String,
    /// The text of the listing's client file, which holds a secret.
    pub client_file: Option<String>,
}

/// What the upstreams of one config share.
pub struct Builder<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub settings: Settings,
    pub authority: Option<&'a Authority>,
    pub files: &'a StateDir,
    /// Those of the config in force, whose dialects carry over with all that they remember.
    pub earlier: &'a [Front],
}

impl Front {
    /// For clients on this machine.
    pub fn variables(&self, trust: Option<&TrustFiles>) -> Vec<Variable> {
        self.listing.variables(self.upstream.profile, None, trust)
    }

    pub fn client_file_name(upstream: &str) -> String {
        format!("{upstream}.kubeconfig")
    }
}

impl Builder<'_> {
    /// `bound` is the address of its listener, if it has one.
    pub fn build(
        &self,
        config: &UpstreamConfig,
        wired: Wired,
        bound: Option<SocketAddr>,
    ) -> anyhow::Result<Front> {
        let origins = wired.origins();
        let Wired { profile, options, connectors, own_tls } = wired;
        let mut earlier = self.earlier.iter().map(|front| &front.upstream);
        let earlier = earlier.find(|it| it.name == config.name && it.profile.kind == profile.kind);
        let dialect = earlier.map_or_else(profile.build, |earlier| earlier.dialect.clone());

        let certificate = match config.tls {
            ListenerTls::Issued { .. } => Certificate::Issued,
            ListenerTls::Files { .. } => Certificate::Given,
            ListenerTls::Off => Certificate::None,
        };
        let (scheme, address) = (certificate.scheme(), bound.map(wiring::reachable));
        let authority = self.authority.filter(|_| certificate == Certificate::Issued);
        let tls = match authority.zip(address) {
            Some((authority, address)) => Some(authority.server_config(names(config, address))?),
            None => own_tls,
        };

        let (mut lender, mut client_file) = (None, None);
        if let Some((lending, address)) = config.lending.as_ref().zip(address) {
            let issuer = lending.issuer(self.proxy.secret(), &config.url);
            let url = format!("{scheme}://{address}");
            client_file = Some(kubeconfig::text(lending, &url, authority, &issuer.issue("serve")));
            lender = Some(Lender::new(lending.identity.clone(), issuer, connectors.clone()));
        }

        let name = config.name.clone();
        let listing = Listing {
            name: name.to_string(),
            kind: profile.kind.into(),
            address,
            tunnel: config.tunnel,
            certificate,
            client_file: lender.is_some().then(|| self.files.path(&Front::client_file_name(&name))),
        };
        let description = match bound {
            Some(bound) => format!("listening on {scheme}://{bound}, in front of {origins}"),
            None => format!("in tunnels to {origins}"),
        };
        let parts = Parts { name, profile, dialect, options, connectors, lender, tls };
        let upstream = Arc::new(Upstream::new(self.proxy.clone(), self.settings.clone(), parts));
        earlier.into_iter().for_each(|earlier| upstream.go_on_from(earlier));
        Ok(Front { upstream, listing, description, client_file })
    }
}

/// What a certificate of the proxy's own is for.
fn names(config: &UpstreamConfig, address: SocketAddr) -> Vec<String> {
    let own = ["localhost", "127.0.0.1", "::1", &address.ip().to_string()].map(String::from);
    let mut all = [&own[..], config.tls.names()].concat();
    all.sort();
    all.dedup();
    all
}
