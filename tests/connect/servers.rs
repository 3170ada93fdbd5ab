//! Loopback servers that keep a record: a scripted API, an echo and a corporate proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::support::pve::{Certificate, Request};
use crate::support::wire::{Headers, Wire};

/// Stops when dropped.
pub struct Server<T> {
    pub address: SocketAddr,
    seen: Record<T>,
    task: JoinHandle<()>,
}

type Record<T> = Arc<Mutex<Vec<T>>>;

/// A status, headers and a body.
pub type Answer = (u16, Vec<(&'static str, String)>, String);

impl<T: Clone + Send + 'static> Server<T> {
    async fn start<F>(serve: impl Fn(TcpStream, Record<T>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Record::default());
        let (address, record) = (listener.local_addr().unwrap(), seen.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                connections.spawn(serve(tcp, record.clone()));
            }
        });
        Self { address, seen, task }
    }

    pub fn seen(&self) -> Vec<T> {
        self.seen.lock().clone()
    }
}

impl<T> Drop for Server<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Speaks HTTPS. Where `script` has no answer, it closes the connection.
pub async fn api(
    certificate: &Certificate,
    script: fn(&Request) -> Option<Answer>,
) -> Server<Request> {
    let tls = certificate.acceptor.clone();
    Server::start(move |tcp, seen| {
        let accepted = tls.accept(tcp);
        async move {
            let mut wire = Wire::new(accepted.await?);
            loop {
                let mut request = Request::parse(&wire.read_head().await?)?;
                request.body =
                    wire.read_exactly(request.headers.content_length().unwrap_or(0)).await?;
                seen.lock().push(request.clone());
                let Some((status, lines, body)) = script(&request) else { return Ok(()) };
                let mut headers = Headers::default();
                lines.into_iter().for_each(|(name, value)| headers.set(name, value));
                headers.set("Content-Length", body.len());
                wire.write(&[headers.head(&format!("HTTP/1.1 {status} -")), body.into()].concat())
                    .await?;
            }
        }
    })
    .await
}

/// Records each connection.
pub async fn echo() -> Server<()> {
    Server::start(async |mut tcp: TcpStream, seen: Record<()>| {
        seen.lock().push(());
        let (mut reader, mut writer) = tcp.split();
        tokio::io::copy(&mut reader, &mut writer).await.map(drop)
    })
    .await
}

/// Connects to the port that it is asked for on loopback, whatever the host, for this credential.
pub async fn corporate(credential: &'static str) -> Server<Request> {
    Server::start(move |tcp, seen| async move {
        let mut wire = Wire::new(tcp);
        let request = Request::parse(&wire.read_head().await?)?;
        seen.lock().push(request.clone());
        if request.headers.get("Proxy-Authorization") != Some(credential) {
            return wire.write(b"HTTP/1.1 407 -\r\n\r\n").await;
        }
        let port = request.target.rsplit(':').next().unwrap().parse().unwrap();
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        wire.write(b"HTTP/1.1 200 -\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut wire.stream, &mut server).await.map(drop)
    })
    .await
}

/// Checks that a tunnel to an echo carries bytes both ways.
pub async fn assert_echoes(tunnel: &mut Wire<TcpStream>) {
    tunnel.write(b"ping").await.unwrap();
    assert_eq!(tunnel.read_exactly(4).await.unwrap(), b"ping");
}

/// The same in SOCKS5, with no login. Records the host that it is asked for.
pub async fn socks() -> Server<String> {
    Server::start(async |tcp, seen: Record<String>| {
        let mut wire = Wire::new(tcp);
        assert_eq!(wire.read_exactly(3).await?, [5, 1, 0]);
        wire.write(&[5, 0]).await?;
        let length = wire.read_exactly(5).await?[4];
        let host = wire.read_exactly(length.into()).await?;
        seen.lock().push(String::from_utf8(host).unwrap());
        let port = u16::from_be_bytes(wire.read_exactly(2).await?.try_into().unwrap());
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        wire.write(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut wire.stream, &mut server).await.map(drop)
    })
    .await
}
