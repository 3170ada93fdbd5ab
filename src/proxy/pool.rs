//! Idle connections to one upstream.
//!
//! hyper's own pool cannot be told how fresh a connection must be for one request, and that is
//! what keeps a mutation off a connection which the server is about to close.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connect::{Connection, Connector};
use super::now;
use crate::dialect::Fault;

pub struct Pool {
    connector: Connector,
    /// The most recently used is last.
    idle: Mutex<Vec<(Instant, Connection)>>,
}

/// A connection in use. It is closed unless it is released.
pub struct Lease {
    pub connection: Connection,
    pub reused: bool,
    pool: Option<Arc<Pool>>,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        Self { connector, idle: Mutex::default() }
    }

    /// A connection that has been idle for less than `max_idle`, or else a new one.
    pub async fn take(self: &Arc<Self>, max_idle: Duration) -> Result<Lease, Fault> {
        let lease = |connection, reused| Lease { connection, reused, pool: Some(self.clone()) };
        while let Some(mut connection) = self.pop(max_idle) {
            if connection.sender.ready().await.is_ok() {
                return Ok(lease(connection, true));
            }
        }
        // Boxed, or the handshake's state would be part of every request's future.
        Ok(lease(Box::pin(self.connector.connect()).await?, false))
    }

    pub fn reap(&self, max_idle: Duration) {
        let now = now();
        self.idle.lock().retain(|(since, connection)| {
            now < *since + max_idle && !connection.sender.is_closed()
        });
    }

    fn pop(&self, max_idle: Duration) -> Option<Connection> {
        self.idle
            .lock()
            .pop_if(|(since, _)| now() < *since + max_idle)
            .map(|(_, connection)| connection)
    }
}

impl Lease {
    /// Keeps it out of the pool, however its reply ends.
    pub fn retire(&mut self) {
        self.pool = None;
    }

    /// Its reply has been read to the end.
    pub fn release(self) {
        if let Some(pool) = self.pool {
            pool.idle.lock().push((now(), self.connection));
        }
    }
}
