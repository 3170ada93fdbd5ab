//! The client's side of a CONNECT request.

use std::io;
use std::net::SocketAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use tokio::net::TcpStream;

use super::client::{PATIENCE, Reply};
use super::wire::{Headers, Wire};

/// A CONNECT listener, as `HTTPS_PROXY` names one.
#[derive(Clone)]
pub struct Gateway {
    address: SocketAddr,
    headers: Headers,
}

impl Gateway {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, headers: Headers::default() }
    }

    /// From `http://[USER:PASSWORD@]IP:PORT`, where nothing is escaped.
    pub fn parse(url: &str) -> Self {
        let rest = url.trim().strip_prefix("http://").expect("an http URL");
        match rest.rsplit_once('@') {
            Some((pair, address)) => Self::new(address.parse().unwrap()).as_user(pair),
            None => Self::new(rest.parse().unwrap()),
        }
    }

    /// `pair` is `USER:PASSWORD`.
    pub fn as_user(&self, pair: &str) -> Self {
        let mut gateway = self.clone();
        gateway.headers.set("Proxy-Authorization", format!("Basic {}", STANDARD.encode(pair)));
        gateway
    }

    /// The tunnel, or the head of the refusal.
    pub async fn open(&self, destination: impl ToString) -> io::Result<Result<TcpStream, Reply>> {
        let (destination, mut headers) = (destination.to_string(), self.headers.clone());
        headers.set("Host", &destination);
        let mut wire = Wire::new(TcpStream::connect(self.address).await?);
        wire.write(&headers.head(&format!("CONNECT {destination} HTTP/1.1"))).await?;
        let reply = tokio::time::timeout(PATIENCE, Reply::read_head(&mut wire)).await??;
        Ok(if reply.status == 200 { Ok(wire.stream) } else { Err(reply) })
    }

    pub async fn refusal(&self, destination: impl ToString) -> Reply {
        self.open(destination).await.unwrap().expect_err("the tunnel is refused")
    }
}
