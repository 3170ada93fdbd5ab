//! A simulated apiserver over TLS on loopback. It stores objects of any kind, and records every
//! request.
//!
//! A client certificate decides who calls, as on a real one. Without one, the token `token-NAME`
//! is the user `NAME`, and any other is refused.

mod server;
mod store;

use std::sync::Arc;

use parking_lot::Mutex;

use super::Api;
use super::message::{Listener, Request};
use super::pki::Pki;
use crate::support::client::Client;

const CONTROLLER: &str = "token-controller";

pub struct Kube {
    pub pki: Pki,
    listener: Listener,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    store: Mutex<store::Store>,
    requests: Mutex<Vec<Request>>,
    /// Wakes the watches.
    changed: tokio::sync::watch::Sender<()>,
    /// While true, a watch stops in the middle of each event.
    stalled: tokio::sync::watch::Sender<bool>,
}

impl Kube {
    pub fn start() -> Self {
        let (pki, state) = (Pki::new(), Arc::<State>::default());
        let shared = state.clone();
        let listener = Listener::start(pki.acceptor(), move |it| server::serve(it, shared.clone()));
        Self { pki, listener, state }
    }

    pub fn url(&self) -> String {
        self.listener.url()
    }

    /// A client of the namespace `default` that avoids the proxy.
    pub fn controller(&self) -> Api {
        let client = Client::https(self.listener.address, &self.pki.file("ca.crt"));
        Api::new(client, "default").bearing(CONTROLLER)
    }

    /// What came through the proxy with this method, to a path that ends so.
    pub fn received(&self, method: &str, path_end: &str) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| request.method == method && request.path().ends_with(path_end));
        requests
    }

    /// All that came through the proxy.
    pub fn requests(&self) -> Vec<Request> {
        let requests = self.state.requests.lock();
        requests.iter().filter(|request| request.token() != Some(CONTROLLER)).cloned().collect()
    }

    /// Makes watches send half of their next event, and the rest once this is turned off.
    pub fn stall_events(&self, stalled: bool) {
        self.state.stalled.send_replace(stalled);
    }
}
