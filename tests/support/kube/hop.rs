//! A TLS hop that adds what real programs lack: a client's headers, or an aggregated API.

use tokio::io::AsyncWriteExt;

use super::message::{Connection, Listener, Request};
use super::pki::Pki;
use crate::support::client::Client;

/// Forwards each request to `next` as `edit` leaves it, unless `edit` returns a whole reply.
pub fn start(pki: &Pki, next: Client, edit: fn(&mut Request) -> Option<&'static str>) -> Listener {
    let next = next.offering("http/1.1");
    Listener::start(pki.acceptor(), move |mut connection: Connection| {
        let next = next.clone();
        async move {
            let mut request = Request::read(&mut connection).await?;
            if let Some(reply) = edit(&mut request) {
                connection.write(reply.as_bytes()).await?;
                return connection.stream.shutdown().await;
            }
            // With one request to a connection, a reply is just bytes until the close.
            request.headers.set("Connection", "close");
            let head =
                request.headers.head(&format!("{} {} HTTP/1.1", request.method, request.target));
            let mut next = next.connect().await?;
            next.write(&[head, request.body].concat()).await?;
            tokio::io::copy(&mut next.stream, &mut connection.stream).await?;
            connection.stream.shutdown().await
        }
    })
}
