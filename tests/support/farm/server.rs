//! The farm's connections, and where its faults strike.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::apis::{Call, deployment, job_of};
use super::{Fault, Jobs};
use crate::support::check::millis;
use crate::support::wire::{Wire, parse_request};

const STALL: Duration = millis(400);
const UNAVAILABLE: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n";
const WATCH_HEAD: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Aborting this task drops its connections too.
pub async fn accept(listener: TcpListener, jobs: Arc<Jobs>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        connections.spawn(Connection { wire: Wire::new(tcp), jobs: jobs.clone() }.serve());
        while connections.try_join_next().is_some() {}
    }
}

struct Connection {
    wire: Wire<TcpStream>,
    jobs: Arc<Jobs>,
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        self.wire.stream.set_nodelay(true)?;
        loop {
            let request = self.read().await?;
            let (call, id) = (Call::of(&request), job_of(&request).unwrap_or_default());
            let fault = self.act(call, id);
            match fault {
                Some(Fault::ResetBeforeActing | Fault::ResetAfterActing) => {
                    let socket = socket2::SockRef::from(&self.wire.stream);
                    return socket.set_linger(Some(Duration::ZERO));
                }
                Some(Fault::Unavailable) => {
                    self.wire.write(UNAVAILABLE).await?;
                    continue;
                }
                Some(Fault::Silence) => return self.wire.read_to_close().await.map(drop),
                Some(Fault::Stall) => sleep(STALL).await,
                Some(Fault::Truncated) | None => {}
            }
            if call == Call::WatchDeployment {
                self.wire.write(WATCH_HEAD).await?;
                self.wire.write_chunk(event(id, false).as_bytes()).await?;
            }
            if matches!(call, Call::Wait | Call::WatchDeployment) {
                self.await_end(id).await?;
            }
            let reply = match call {
                Call::WatchDeployment => {
                    let event = event(id, true);
                    format!("{:x}\r\n{event}\r\n0\r\n\r\n", event.len())
                }
                _ => call.reply(id, self.jobs.lock()[&id].is_done()),
            };
            if fault == Some(Fault::Truncated) {
                return self.wire.write(&reply.as_bytes()[..reply.len() - 20]).await;
            }
            self.wire.write(reply.as_bytes()).await?;
        }
    }

    /// The request's first line and its body.
    async fn read(&mut self) -> io::Result<String> {
        let (method, target, headers) = parse_request(&self.wire.read_head().await?)?;
        let body = self.wire.read_exactly(headers.content_length().unwrap_or(0)).await?;
        Ok(format!("{method} {target} {}", String::from_utf8_lossy(&body)))
    }

    fn act(&self, call: Call, id: u32) -> Option<Fault> {
        let mut jobs = self.jobs.lock();
        let job = jobs.entry(id).or_default();
        let fault = job.fault.filter(|(at, _)| *at == job.requests).map(|(_, fault)| fault);
        job.requests += 1;
        if call.is_mutation() {
            job.mutations += 1;
            if !matches!(fault, Some(Fault::ResetBeforeActing | Fault::Unavailable)) {
                job.started.get_or_insert_with(Instant::now);
            }
        }
        fault
    }

    /// Fails if the proxy hangs up first.
    async fn await_end(&mut self, id: u32) -> io::Result<()> {
        while !self.jobs.lock()[&id].is_done() {
            if let Ok(read) = timeout(millis(50), self.wire.read_some(1)).await {
                read?;
            }
        }
        Ok(())
    }
}

fn event(id: u32, done: bool) -> String {
    format!("{{\"type\":\"MODIFIED\",\"object\":{}}}\n", deployment(id, done))
}
