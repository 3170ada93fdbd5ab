//! A running proxy: its listeners, its admin port and its housekeeping.

use std::fmt::Write;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::net::TcpListener;

use super::wiring::{self, Wired};
use crate::config::{Config, ListenerTls, UpstreamConfig};
use crate::dialect::{Endpoint, Variable};
use crate::identity::Issuer;
use crate::proxy::{self, Lender, Proxy, Upstream};
use crate::state::{Readers, StateDir};
use crate::telemetry::Telemetry;
use crate::tls::Authority;

/// How long requests in flight get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(10);

/// Stops when dropped.
pub struct Server {
    proxy: Arc<Proxy>,
    directory: StateDir,
    listeners: Vec<Listening>,
    admin: Option<SocketAddr>,
    /// The CA's file and the trust bundle's, if any listener uses the proxy's own CA.
    trust: Option<(PathBuf, PathBuf)>,
}

struct Listening {
    name: Arc<str>,
    address: SocketAddr,
    description: String,
    variables: Vec<Variable>,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let wired = config.upstreams.iter().map(wiring::wire).collect::<Result<Vec<_>, _>>()?;
        let mut sockets = Vec::new();
        for upstream in &config.upstreams {
            sockets.push(
                bind(upstream.listen, &format!("upstream `{}`", upstream.name), "listen").await?,
            );
        }
        let admin = match config.admin {
            Some(address) => Some(bind(address, "the admin port", "admin").await?),
            None => None,
        };
        let issues = config
            .upstreams
            .iter()
            .any(|upstream| matches!(upstream.tls, ListenerTls::Issued { .. }));
        let directory = StateDir::open(config.state_dir()?)?;
        let authority = issues.then(|| Authority::open(&directory)).transpose()?;

        let secret = directory.secret()?;
        let proxy =
            Arc::new(Proxy::new(config.budgets, config.id_headers, secret, Telemetry::new()?));
        let mut server = Self {
            proxy: proxy.clone(),
            directory,
            listeners: Vec::new(),
            admin: admin.as_ref().map(TcpListener::local_addr).transpose()?,
            trust: authority
                .as_ref()
                .map(|ca| ca.write_trust_bundle().map(|all| (ca.ca_file(), all)))
                .transpose()?,
        };
        let mut upstreams = Vec::new();
        for ((upstream, wired), socket) in config.upstreams.iter().zip(wired).zip(sockets) {
            upstreams.push(server.listen(upstream, wired, socket, authority.as_ref())?);
        }
        if let Some(socket) = admin {
            let proxy = proxy.clone();
            tokio::spawn(async move {
                proxy::accept(&proxy, socket, |tcp, _| {
                    crate::admin::connection(proxy.clone(), tcp)
                })
                .await;
            });
        }
        tokio::spawn(async move { proxy.keep_house(&upstreams).await });
        Ok(server)
    }

    /// Where the upstream of this name listens.
    pub fn address(&self, name: &str) -> Option<SocketAddr> {
        self.listeners
            .iter()
            .find(|listening| *listening.name == *name)
            .map(|listening| listening.address)
    }

    /// Where it listens and how to point clients at it, as lines that a shell can run.
    pub fn banner(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        let export = |text: &mut String, name: &str, value: &str, clients: &str| {
            writeln!(
                text,
                "export {name}={} # {clients}",
                shlex::try_quote(value).unwrap_or_default()
            )
        };
        for listening in &self.listeners {
            writeln!(text, "# {}: {}", listening.name, listening.description)?;
        }
        if let Some((ca_file, bundle)) = &self.trust {
            writeln!(
                text,
                "# CA certificate: {}",
                ca_file.to_string_lossy().replace(char::is_control, "?")
            )?;
            export(&mut text, "SSL_CERT_FILE", &bundle.to_string_lossy(), "Go programs")?;
            export(&mut text, "REQUESTS_CA_BUNDLE", &bundle.to_string_lossy(), "Python programs")?;
        }
        for variable in self.listeners.iter().flat_map(|listening| &listening.variables) {
            export(&mut text, variable.name, &variable.value, variable.clients)?;
        }
        if let Some(address) = self.admin {
            writeln!(text, "# admin: listening on http://{address}")?;
        }
        Ok(text)
    }

    /// Takes no new connection, and gives the requests in flight some time to finish.
    pub async fn drain(&self) {
        self.proxy.stop();
        self.proxy.tasks.close();
        if tokio::time::timeout(DRAIN, self.proxy.tasks.wait()).await.is_err() {
            tracing::warn!(open = self.proxy.tasks.len(), "stopping with requests still in flight");
        }
    }

    fn listen(
        &mut self,
        config: &UpstreamConfig,
        wired: Wired,
        socket: TcpListener,
        authority: Option<&Authority>,
    ) -> anyhow::Result<Arc<Upstream>> {
        let address = socket.local_addr()?;
        let ip = wiring::reachable(address).ip();
        let (tls, ca_file) = match (&config.tls, authority) {
            (ListenerTls::Issued { names }, Some(authority)) => {
                let mut all = [
                    &["localhost", "127.0.0.1", "::1", &ip.to_string()].map(String::from),
                    &names[..],
                ]
                .concat();
                all.sort();
                all.dedup();
                (Some(authority.server_config(all)?), Some(authority.ca_file()))
            }
            _ => (wired.own_tls, None),
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", SocketAddr::new(ip, address.port()));
        let (mut lender, mut client_file) = (None, None);
        if let Some(lending) = &config.lending {
            let issuer = Issuer::new(
                self.directory.secret()?,
                &config.url.to_string(),
                &lending.identity.name,
            );
            let authority = authority.filter(|_| ca_file.is_some());
            let text = super::kubeconfig::text(lending, &url, authority, &issuer.issue("serve"));
            client_file = Some(self.directory.write(
                &format!("{}.kubeconfig", config.name),
                &text,
                Readers::Owner,
            )?);
            lender = Some(Lender::new(lending.identity.clone(), issuer, wired.connector.clone()));
        }
        let endpoint = Endpoint {
            url: &url,
            host: &ip.to_string(),
            port: address.port(),
            ca_file: ca_file.as_deref(),
            client_file: client_file.as_deref(),
        };
        let dialect = (wired.profile.build)();
        self.listeners.push(Listening {
            name: config.name.clone(),
            address,
            description: format!(
                "listening on {scheme}://{address}, in front of {}",
                wired.connector.origin()
            ),
            variables: dialect.variables(&endpoint),
        });

        let upstream = Upstream::new(
            self.proxy.clone(),
            config.name.clone(),
            (wired.profile, dialect),
            wired.options,
            wired.connector,
            lender,
        );
        let upstream = Arc::new(upstream);
        tokio::spawn(proxy::serve(upstream.clone(), socket, tls));
        let probed = upstream.clone();
        tokio::spawn(async move { probed.probe().await });
        Ok(upstream)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.proxy.stop();
    }
}

async fn bind(address: SocketAddr, what: &str, setting: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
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
