//! New connections to an upstream.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::AbortHandle;
use tokio_util::either::Either;

use super::body::Body;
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

/// Closed when dropped, whatever it is in the middle of.
pub struct Connection {
    pub sender: SendRequest<Body>,
    driver: AbortHandle,
}

/// A server may refuse an upload and close while it is still being sent. The failed write would
/// hide that reply, so it is swallowed: the read side goes on to report the reply or the reset.
struct ReadFirst<T>(T);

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
        let stream = match self.tls.clone() {
            Some((config, name)) => Either::Left(
                tls::Stream::connect(config, name, tcp)
                    .await
                    .map_err(|error| self.tls_fault(&error))?,
            ),
            None => Either::Right(tcp),
        };
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .handshake(TokioIo::new(ReadFirst(stream)))
            .await
            .map_err(|error| self.unreachable(root_cause(&error)))?;
        Ok(Connection { sender, driver: tokio::spawn(connection.with_upgrades()).abort_handle() })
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

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadFirst<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadFirst<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf).map(|written| Ok(written.unwrap_or(buf.len())))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write_vectored(cx, bufs);
        written
            .map(|written| Ok(written.unwrap_or_else(|_| bufs.iter().map(|buf| buf.len()).sum())))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx).map(|_| Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
