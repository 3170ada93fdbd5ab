//! The serving end of a connection, for the simulated apiserver and for a hop.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Instant;

use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::support::wire::{Headers, Wire, parse_request};

pub type Connection = Wire<TlsStream<TcpStream>>;

/// A TLS listener on loopback. Dropping it closes its connections too.
pub struct Listener {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listener {
    pub fn start<F>(
        tls: TlsAcceptor,
        serve: impl Fn(Connection) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let socket = tokio::net::TcpListener::from_std(socket).unwrap();
        let address = socket.local_addr().unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = socket.accept().await {
                let (tls, serve) = (tls.clone(), serve.clone());
                connections.spawn(async move {
                    tcp.set_nodelay(true)?;
                    let connection = Wire::new(tls.accept(tcp).await?);
                    serve(connection).await
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, task }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// Path and query as they were sent.
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// Whether its connection has a client certificate.
    pub certified: bool,
}

impl Request {
    pub async fn read(connection: &mut Connection) -> io::Result<Self> {
        let (method, target, headers) = parse_request(&connection.read_head().await?)?;
        let body = match headers.get("Transfer-Encoding") {
            Some(_) => connection.read_chunked().await?,
            None => connection.read_exactly(headers.content_length().unwrap_or(0)).await?,
        };
        Ok(Self {
            at: Instant::now(),
            method,
            target,
            headers,
            body,
            certified: connection.stream.get_ref().1.peer_certificates().is_some(),
        })
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn param(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn token(&self) -> Option<&str> {
        self.headers.get("Authorization")?.strip_prefix("Bearer ")
    }

    /// Whether the first type in this header is protobuf.
    pub fn is_protobuf(&self, header: &str) -> bool {
        self.headers.get(header).is_some_and(|it| it.starts_with(super::protobuf::MEDIA_TYPE))
    }

    pub fn object(&self) -> Value {
        match self.is_protobuf("Content-Type") {
            true => super::protobuf::decode(&self.body),
            false => serde_json::from_slice(&self.body).unwrap_or_default(),
        }
    }
}
