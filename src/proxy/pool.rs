//! Connections to one upstream: the idle ones, and which of its URLs gets the next.
//!
//! hyper's own pool cannot be told how fresh a connection must be for one request, and that is
//! what keeps a mutation off a connection which the server is about to close.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connect::Connector;
use super::connection::Connection;
use super::now;
use crate::config::Origin;
use crate::dialect::{Fault, FaultKind};

/// Where each mutation takes a new connection, a burst of them would leave one idle for each.
const MAX_IDLE: usize = 64;

pub struct Pool {
    connectors: Vec<Connector>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The connector in use. It changes only when that one fails.
    current: usize,
    /// All to the current URL. The most recently used is last.
    idle: Vec<(Instant, Connection)>,
}

/// A connection in use. It is closed unless it is released.
pub struct Lease {
    pub connection: Connection,
    pub reused: bool,
    pub route: Route,
}

/// The URL that a request went to.
#[derive(Clone)]
pub struct Route {
    pool: Arc<Pool>,
    /// Its place in the list.
    pub url: usize,
}

impl Pool {
    pub fn new(connectors: Vec<Connector>) -> Self {
        Self { connectors, state: Mutex::default() }
    }

    /// A connection that has been idle for less than `max_idle`, or else a new one.
    pub async fn take(self: &Arc<Self>, max_idle: Duration) -> Result<Lease, Fault> {
        while let Some((index, mut connection)) = self.pop(max_idle) {
            if connection.is_ready() {
                let route = Route { pool: self.clone(), url: index };
                return Ok(Lease { connection, reused: true, route });
            }
        }
        // Boxed, or the handshake's state would be part of every request's future.
        Box::pin(self.connect()).await
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.connectors.iter().map(Connector::origin)
    }

    /// Stays with the URL that `earlier` had failed over to, if their lists are the same.
    pub fn go_on_from(&self, earlier: &Self) {
        if self.origins().eq(earlier.origins()) {
            self.state.lock().current = earlier.state.lock().current;
        }
    }

    pub fn reap(&self, max_idle: Duration) {
        let now = now();
        let idle = &mut self.state.lock().idle;
        idle.retain_mut(|(since, connection)| now < *since + max_idle && connection.is_ready());
    }

    /// Sends later requests to the URL after this one, unless another failure has done so already.
    pub fn fail(&self, url: usize) {
        let (mut state, count) = (self.state.lock(), self.connectors.len());
        if count > 1 && state.current == url {
            *state = State { current: (url + 1) % count, idle: Vec::new() };
        }
    }

    /// Tries each URL once. Nothing has been sent, so this is safe for a mutation too.
    async fn connect(self: &Arc<Self>) -> Result<Lease, Fault> {
        let (first, mut faults) = (self.state.lock().current, Vec::new());
        for index in (first..self.connectors.len()).chain(0..first) {
            let route = Route { pool: self.clone(), url: index };
            match self.connectors[index].connect().await {
                Ok(connection) => {
                    return Ok(Lease { connection, reused: false, route });
                }
                Err(fault) => faults.push(fault),
            }
            self.fail(index);
        }
        let mendable = faults.iter().find(|fault| fault.kind.is_transient()).or(faults.first());
        let details: Vec<_> = faults.iter().map(Fault::to_string).collect();
        Err(Fault::new(mendable.map_or(FaultKind::Connect, |fault| fault.kind), details.join("; ")))
    }

    fn pop(&self, max_idle: Duration) -> Option<(usize, Connection)> {
        let mut state = self.state.lock();
        let (_, connection) = state.idle.pop_if(|(since, _)| now() < *since + max_idle)?;
        Some((state.current, connection))
    }
}

impl Route {
    pub fn origin(&self) -> &Origin {
        self.pool.connectors[self.url].origin()
    }
}

impl Lease {
    /// Its reply has been read to the end.
    pub fn release(self) {
        let mut state = self.route.pool.state.lock();
        if self.connection.is_reusable() && state.current == self.route.url {
            if state.idle.len() >= MAX_IDLE {
                state.idle.remove(0);
            }
            state.idle.push((now(), self.connection));
        }
    }
}
