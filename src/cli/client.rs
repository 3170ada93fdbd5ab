//! Asking a running proxy's admin port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::HOST;
use http::{Request, request};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{block_on, wiring};
use crate::engine::printable;

pub const OFF: &str = "the admin port is off, so there is nothing to ask";

/// The body of a success. That of any other reply is the error.
pub fn ask(
    admin: SocketAddr,
    request: request::Builder,
    patience: Duration,
) -> anyhow::Result<String> {
    let admin = wiring::reachable(admin);
    let request = request.header(HOST, admin.to_string()).body(String::new())?;
    block_on(async {
        let answer = tokio::time::timeout(patience, exchange(admin, request)).await;
        answer.with_context(|| format!("the proxy at {admin} does not answer"))?
    })
}

async fn exchange(admin: SocketAddr, request: Request<String>) -> anyhow::Result<String> {
    let tcp = TcpStream::connect(admin).await;
    let tcp =
        tcp.with_context(|| format!("no proxy answers at {admin}; give its --config or --admin"))?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tcp)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let text = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
    ensure!(head.status.is_success(), "{}", printable(text.trim(), 600));
    Ok(text)
}
