//! A simulated Proxmox VE node, `pve1`, over TLS on loopback.
//!
//! It keeps the quirks of pveproxy that matter to a proxy, has guests and tasks with state, fails
//! on demand, and records every request.

mod api;
mod auth;
mod certificate;
mod fault;
mod message;
mod node;
mod server;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

#[allow(unused_imports, reason = "each test target uses a different part")]
pub use self::{
    auth::{OTHER_TOKEN, PASSWORD, TOKEN, USER},
    certificate::Certificate,
    fault::{Fault, Route},
    message::Request,
    node::{Agent, Guest, Job, Pace, Power},
};

pub struct Pve {
    address: SocketAddr,
    certificate: certificate::Certificate,
    state: Arc<Mutex<State>>,
    server: Mutex<JoinHandle<()>>,
    /// Bound but never listening, so that no other test is given the port during an outage.
    _reservation: TcpSocket,
}

#[derive(Default)]
struct State {
    node: node::Node,
    logins: auth::Logins,
    faults: fault::Plan,
    requests: Vec<Request>,
    uploaded: usize,
}

impl Pve {
    pub fn start() -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST)
    }

    /// For containers, which cannot reach loopback. The certificate does not name this address.
    pub fn start_at(ip: Ipv4Addr) -> Self {
        let reservation = bind((ip, 0).into());
        let address = reservation.local_addr().unwrap();
        let certificate = certificate::Certificate::new();
        let state = Arc::default();
        let server = Mutex::new(listen(address, &certificate, &state));
        Self { address, certificate, state, server, _reservation: reservation }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.certificate.ca_file()
    }

    /// The node certificate's SHA-256, as Proxmox shows it.
    pub fn fingerprint(&self) -> &str {
        &self.certificate.fingerprint
    }

    /// The `upstreams` section of a config that puts a listener in front of this node.
    pub fn upstream(&self, name: &str, kind: &str) -> String {
        format!(
            "upstreams:\n  {name}:\n    kind: {kind}\n    listen: 127.0.0.1:0\n    url: {}\n    ca_file: {}\n",
            self.url(),
            self.ca_file().display(),
        )
    }

    pub fn add(&self, vmid: u32, guest: Guest) {
        self.node().guests.insert(vmid, guest);
    }

    /// `None` if there is no such guest.
    pub fn power(&self, vmid: u32) -> Option<Power> {
        self.node().guests.get(&vmid).map(|guest| guest.power)
    }

    pub fn edit(&self, vmid: u32, change: impl FnOnce(&mut Guest)) {
        change(self.node().guests.get_mut(&vmid).expect("the guest exists"));
    }

    /// Sets how long later tasks of this kind take. The default is no time at all.
    pub fn pace(&self, job: Job, pace: Pace) {
        self.node().paces.insert(job, pace);
    }

    /// Makes a task take this long to die, during which the call that stops it blocks.
    pub fn slow_down_task_stops(&self, by: Duration) {
        self.node().stop_takes = by;
    }

    /// Ends every running task now, successfully.
    pub fn finish_tasks(&self) {
        self.node().finish_all();
    }

    pub fn running_tasks(&self) -> Vec<String> {
        self.node().upids(|task| task.exit.is_none())
    }

    /// The tasks that ended because someone stopped them.
    pub fn stopped_tasks(&self) -> Vec<String> {
        self.node().upids(|task| task.exit.as_deref() == Some(node::INTERRUPTED))
    }

    /// Applies `fault` to the next `times` requests on `route`, once earlier faults are used up.
    pub fn inject(&self, route: Route, times: usize, fault: Fault) {
        self.state.lock().faults.add(route, times, fault);
    }

    pub fn inject_forever(&self, route: Route, fault: Fault) {
        self.inject(route, usize::MAX, fault);
    }

    /// Drops every connection and refuses new ones.
    pub fn close_port(&self) {
        self.server.lock().abort();
    }

    pub async fn outage(&self, length: Duration) {
        self.close_port();
        tokio::time::sleep(length).await;
        self.open_port();
    }

    pub fn open_port(&self) {
        *self.server.lock() = listen(self.address, &self.certificate, &self.state);
    }

    /// Every request so far, refused ones included.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().requests.clone()
    }

    pub fn received(&self, route: Route) -> Vec<Request> {
        self.requests().into_iter().filter(|request| route.matches(request)).collect()
    }

    pub fn count(&self, route: Route) -> usize {
        self.received(route).len()
    }

    /// How many bytes of upload bodies have arrived so far.
    pub fn uploaded(&self) -> usize {
        self.state.lock().uploaded
    }

    fn node(&self) -> MappedMutexGuard<'_, node::Node> {
        MutexGuard::map(self.state.lock(), |state| state.node.caught_up())
    }
}

impl Drop for Pve {
    fn drop(&mut self) {
        self.close_port();
    }
}

/// While it is kept, nobody who asks for a free port is given this one.
pub fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    // Linux is content with the line above; the BSDs are not.
    #[cfg(all(unix, not(target_os = "linux")))]
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

fn listen(
    address: SocketAddr,
    certificate: &certificate::Certificate,
    state: &Arc<Mutex<State>>,
) -> JoinHandle<()> {
    let listener = bind(address).listen(128).unwrap();
    tokio::spawn(server::accept(listener, certificate.acceptor.clone(), state.clone()))
}
