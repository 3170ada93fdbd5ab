//! New connections to an upstream.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;

use super::connection::Connection;
use super::egress;
use crate::config::Origin;
use crate::dialect::{Fault, FaultKind};
use crate::tls;

/// For the name look-up, TCP and TLS together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connector {
    origin: Origin,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Connector {
    /// `tls` is required for an `https` origin.
    pub fn new(origin: Origin, tls: Option<(Arc<ClientConfig>, ServerName<'static>)>) -> Self {
        Self { origin, tls }
    }

    /// The same, for connections that show `certificate`.
    pub fn presenting(&self, certificate: Option<Arc<CertifiedKey>>) -> Self {
        let tls = self
            .tls
            .as_ref()
            .map(|(tls, name)| (Arc::new(tls::presenting(tls, certificate)), name.clone()));
        Self { tls, ..self.clone() }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub async fn connect(&self) -> Result<Connection, Fault> {
        tokio::time::timeout(CONNECT_TIMEOUT, self.handshake())
            .await
            .unwrap_or_else(|_| Err(self.unreachable("timed out")))
    }

    async fn handshake(&self) -> Result<Connection, Fault> {
        let tcp = egress::dial(self.origin.uri()).await.map_err(|why| self.unreachable(why))?;
        let Some((config, name)) = self.tls.clone() else {
            return Ok(Connection::new(Box::new(tcp)));
        };
        let stream = tls::Stream::connect(config, name, tcp).await;
        Ok(Connection::new(stream.map_err(|error| self.tls_fault(&error))?))
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Fault {
        Fault::new(FaultKind::Connect, format_args!("cannot connect to {}: {why}", self.origin))
    }

    fn tls_fault(&self, error: &io::Error) -> Fault {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(error) => {
                Fault::new(FaultKind::Tls, format_args!("{}: {}", self.origin, tls::explain(error)))
            }
            None => self.unreachable(error),
        }
    }
}

/// The last error of a chain, which is the one that says what the OS saw.
pub fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}
