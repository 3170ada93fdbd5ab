//! A small HTTP/1.1 client that shows a reply as it was sent. It knows no API.

use std::fmt;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::tunnel::Gateway;
use super::wire::{Headers, Wire, crypto};

/// Turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Sends each request on a connection of its own.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    gateway: Option<Gateway>,
    tls: Option<TlsConnector>,
    headers: Headers,
}

impl Client {
    pub fn http(address: SocketAddr) -> Self {
        Self { address, gateway: None, tls: None, headers: Headers::default() }
            .with("Host", address)
    }

    pub fn https(address: SocketAddr, ca_file: &Path) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(ca_file).expect("a readable CA file") {
            roots.add(certificate.unwrap()).unwrap();
        }
        let mut config = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        // Like Go's client, so that a listener that wrongly offers HTTP/2 is found out.
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Self { tls: Some(Arc::new(config).into()), ..Self::http(address) }
    }

    /// A copy that offers only this protocol, for a listener that speaks HTTP/2 too.
    pub fn offering(&self, protocol: &str) -> Self {
        let mut config = rustls::ClientConfig::clone(self.tls.as_ref().expect("TLS").config());
        config.alpn_protocols = vec![protocol.into()];
        Self { tls: Some(Arc::new(config).into()), ..self.clone() }
    }

    /// A copy that reaches its server through a tunnel.
    pub fn through(&self, gateway: Gateway) -> Self {
        Self { gateway: Some(gateway), ..self.clone() }
    }

    /// A copy that sends this header with every request.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.set(name, value);
        client
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.send("GET", target, "").await
    }

    pub async fn post(&self, target: &str, form: &str) -> Reply {
        self.send("POST", target, form).await
    }

    pub async fn delete(&self, target: &str) -> Reply {
        self.send("DELETE", target, "").await
    }

    pub async fn send(&self, method: &str, target: &str, body: &str) -> Reply {
        let reply = self.try_send(method, target, body).await;
        reply.unwrap_or_else(|error| panic!("{method} {target}: {error}"))
    }

    pub async fn try_send(&self, method: &str, target: &str, body: &str) -> io::Result<Reply> {
        let mut wire = self.connect().await?;
        wire.write(&self.request(method, target, body)).await?;
        Reply::read(&mut wire).await
    }

    pub async fn connect(&self) -> io::Result<Wire<Box<dyn Stream>>> {
        let tcp = match &self.gateway {
            Some(gateway) => {
                gateway.open(self.address).await?.map_err(|it| io::Error::other(it.reason))?
            }
            None => TcpStream::connect(self.address).await?,
        };
        self.secure(tcp).await
    }

    /// Adds this client's TLS, if it has any.
    pub async fn secure(&self, tcp: TcpStream) -> io::Result<Wire<Box<dyn Stream>>> {
        tcp.set_nodelay(true)?;
        Ok(Wire::new(match &self.tls {
            Some(tls) => Box::new(tls.connect(self.address.ip().into(), tcp).await?),
            None => Box::new(tcp),
        }))
    }

    /// The bytes of a whole request. A body is a form unless a `Content-Type` was set.
    pub fn request(&self, method: &str, target: &str, body: &str) -> Vec<u8> {
        let mut client = self.clone();
        if !body.is_empty() || matches!(method, "POST" | "PUT") {
            client.headers.set("Content-Length", body.len());
        }
        if !body.is_empty() && self.headers.get("Content-Type").is_none() {
            client.headers.set("Content-Type", "application/x-www-form-urlencoded");
        }
        [&client.head(method, target), body.as_bytes()].concat()
    }

    /// The bytes of a request's head, for a caller that frames the body itself.
    pub fn head(&self, method: &str, target: &str) -> Vec<u8> {
        self.headers.head(&format!("{method} {target} HTTP/1.1"))
    }
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub reason: String,
    pub headers: Headers,
    /// Without chunk framing, but still compressed if it was sent so.
    pub body: Vec<u8>,
}

impl Reply {
    pub async fn read<S: AsyncRead + Unpin>(wire: &mut Wire<S>) -> io::Result<Self> {
        let head = Self::read_head(wire).await?;
        tokio::time::timeout(PATIENCE, head.read_body(wire)).await?
    }

    pub fn text(&self) -> String {
        if self.headers.get("Content-Encoding") != Some("gzip") {
            return String::from_utf8_lossy(&self.body).into_owned();
        }
        let mut text = String::new();
        flate2::read::GzDecoder::new(&self.body[..]).read_to_string(&mut text).expect("valid gzip");
        text
    }

    /// `Null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} header in {self:?}"))
    }

    /// Leaves the body on the wire, for a caller that reads a stream.
    pub async fn read_head<S: AsyncRead + Unpin>(wire: &mut Wire<S>) -> io::Result<Self> {
        let head = tokio::time::timeout(PATIENCE, wire.read_head()).await??;
        let mut lines = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut lines);
        parsed.parse(&head).map_err(io::Error::other)?;
        let status = parsed.code.unwrap_or_default();
        let reason = parsed.reason.unwrap_or_default().to_owned();
        Ok(Self { status, reason, headers: Headers::parsed(parsed.headers), body: Vec::new() })
    }

    pub async fn read_body<S: AsyncRead + Unpin>(mut self, wire: &mut Wire<S>) -> io::Result<Self> {
        self.body = match self.headers.content_length() {
            _ if matches!(self.status, 100..200 | 204 | 304) => Vec::new(),
            _ if self.headers.get("Transfer-Encoding").is_some() => wire.read_chunked().await?,
            Some(length) => wire.read_exactly(length).await?,
            None => wire.read_to_close().await?,
        };
        Ok(self)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {:?} {}", self.status, self.reason, self.headers.0, self.text())
    }
}
