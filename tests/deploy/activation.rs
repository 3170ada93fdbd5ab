//! Socket activation, by `systemd-socket-activate`.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};

use tempfile::TempDir;
use tokio::net::{TcpStream, UnixStream};
use tokio::process::Child;

use crate::job::stuck_node;
use crate::programs::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::pve::{Pve, TOKEN};
use crate::support::replay::Bpg;
use crate::support::rig::VMID;

/// systemd holds the sockets, and has not yet started the proxy.
struct Waiting {
    child: Child,
    dir: TempDir,
    pve: Pve,
    listen: SocketAddr,
    admin: SocketAddr,
}

impl Waiting {
    /// `sockets` gives the activator's options, from the config's `listen` and `admin`.
    async fn start(sockets: impl FnOnce(SocketAddr, SocketAddr) -> String) -> Self {
        // The activator takes no port 0. An address of the test's own has every port free.
        let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let (listen, admin) = ((ip, 18006).into(), (ip, 19780).into());
        let (dir, pve) = (TempDir::new().unwrap(), stuck_node(Ipv4Addr::LOCALHOST));
        let options = sockets(listen, admin).replace("DIR", dir.path().to_str().unwrap());
        let mut activate = program("systemd-socket-activate", &[]);
        activate.args(options.split(' ')).args([BINARY, "serve", "--config", "deadlined.yaml"]);
        let log = File::create(dir.path().join("log")).unwrap();
        activate.current_dir(&dir).stdout(log.try_clone().unwrap()).stderr(log);
        let waiting = Self { child: activate.spawn().unwrap(), dir, pve, listen, admin };
        waiting.configure(listen, "2s");
        waiting.logs("Listening on").await;
        waiting
    }

    fn configure(&self, listen: SocketAddr, budget: &str) {
        let upstream = self.pve.upstream("pve", "proxmox");
        let config = format!(
            "state_dir: state\nadmin: {}\nbudgets: {{ default: {budget} }}\n{}",
            self.admin,
            edited(&upstream, "127.0.0.1:0", &listen.to_string())
        );
        fs::write(self.dir.path().join("deadlined.yaml"), config).unwrap();
    }

    async fn logs(&self, text: &str) {
        let log = || fs::read_to_string(self.dir.path().join("log")).unwrap();
        eventually(text, async || log().contains(text)).await;
    }

    async fn shutdown_error(&self) -> String {
        let client = Client::https(self.listen, &self.dir.path().join("state/ca.pem"));
        Bpg::new(&client.with("Authorization", TOKEN)).shutdown(VMID).await.unwrap_err()
    }

    async fn assert_refuses(mut self, why: &str) {
        self.logs(why).await;
        assert_eq!(self.child.wait().await.unwrap().code(), Some(1));
    }
}

#[tokio::test]
async fn the_first_connection_starts_the_proxy_and_is_answered() {
    // Not in the config's order, as sockets are matched by address.
    let waiting = Waiting::start(|listen, admin| format!("-l {admin} -l {listen}")).await;
    waiting.logs(" as 4").await;
    assert!(!waiting.dir.path().join("state").exists());
    assert_eq!(Client::http(waiting.admin).get("/healthz").await.status, 200);
    assert_says(&waiting.shutdown_error().await, &["exceeded its 2s budget"]);
}

#[tokio::test]
async fn it_binds_the_rest_itself_and_keeps_the_socket_through_reloads() {
    let waiting = Waiting::start(|listen, _| format!("-l {listen}")).await;
    TcpStream::connect(waiting.listen).await.unwrap();
    waiting.logs("# admin: listening").await;
    assert_eq!(Client::http(waiting.admin).get("/healthz").await.status, 200);

    waiting.configure(waiting.listen, "1s");
    waiting.logs("config reloaded").await;
    waiting.configure((waiting.listen.ip(), 18007).into(), "3s");
    waiting.logs("where nothing in the config listens").await;
    assert_says(&waiting.shutdown_error().await, &["exceeded its 1s budget"]);
}

#[tokio::test]
async fn a_socket_that_nothing_would_serve_is_refused() {
    let waiting = Waiting::start(|listen, _| format!("-l {}:18007", listen.ip())).await;
    TcpStream::connect((waiting.listen.ip(), 18007)).await.unwrap();
    waiting.assert_refuses(":18007, where nothing in the config listens").await;
}

#[tokio::test]
async fn a_unix_socket_is_refused() {
    let waiting = Waiting::start(|_, _| "-l DIR/socket".into()).await;
    UnixStream::connect(waiting.dir.path().join("socket")).await.unwrap();
    waiting.assert_refuses("write ListenStream=IP:PORT").await;
}

#[tokio::test]
async fn a_process_for_each_connection_is_refused() {
    let waiting = Waiting::start(|listen, _| format!("--accept -l {listen}")).await;
    let _connection = TcpStream::connect(waiting.listen).await.unwrap();
    waiting.logs("write Accept=no").await;
}
