//! The messages on a real notify socket.

use std::fs;
use std::os::unix::net;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::net::UnixDatagram;
use tokio::process::Command;
use tokio::time::timeout;

use crate::support::check::*;
use crate::support::proxy::{Proxy, command};
use crate::support::pve::{Guest, Job, Pace, Pve, TOKEN};
use crate::support::replay::vm_path;
use crate::{CONFIG, config, configured};

/// Listens as systemd does.
struct Manager {
    socket: UnixDatagram,
    name: PathBuf,
    _dir: TempDir,
}

impl Manager {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let name = dir.path().join("notify");
        Self { socket: UnixDatagram::bind(&name).unwrap(), name, _dir: dir }
    }

    async fn serve(&self, dir: TempDir, variables: &[(&str, &str)]) -> Proxy {
        Proxy::serve(dir, |serve| self.manage(serve).envs(variables.iter().copied())).await
    }

    fn manage<'c>(&self, serve: &'c mut Command) -> &'c mut Command {
        serve.args(["--config", CONFIG]).env("NOTIFY_SOCKET", &self.name)
    }

    async fn next(&self) -> String {
        let mut message = [0; 4096];
        let length = timeout(secs(20), self.socket.recv(&mut message)).await.expect("a message");
        String::from_utf8(message[..length.unwrap()].to_vec()).unwrap()
    }

    async fn assert_silent(&self) {
        let message = timeout(secs(1), self.next()).await;
        assert!(message.is_err(), "{message:?}");
    }
}

#[tokio::test]
async fn it_is_ready_then_reloads_then_stops() {
    let (manager, pve) = (Manager::new(), Pve::start());
    let mut proxy = manager.serve(configured(&pve, ""), &[]).await;
    assert_eq!(manager.next().await, "READY=1\nSTATUS=serving\n");
    manager.assert_silent().await;

    proxy.signal("HUP").await;
    let reloading = manager.next().await;
    let time = reloading.strip_prefix("RELOADING=1\nMONOTONIC_USEC=").expect(&reloading);
    assert!(time.trim().parse::<u64>().unwrap() > 0);
    assert_eq!(manager.next().await, "READY=1\nSTATUS=serving\n");
    assert_eq!(proxy.events("config reloaded").len(), 1);

    assert!(proxy.terminate().await.success());
    assert_says(&manager.next().await, &["STOPPING=1\n"]);
}

#[tokio::test]
async fn a_refused_config_leaves_it_ready_and_shows_in_one_line_of_status() {
    let (manager, pve) = (Manager::new(), Pve::start());
    let proxy = manager.serve(configured(&pve, ""), &[]).await;
    manager.next().await;

    fs::write(proxy.dir().join(CONFIG), config(&pve, r#""x\nSTOPPING=1": 1"#)).unwrap();
    let refused = manager.next().await;
    assert_says(&refused, &["READY=1\nSTATUS=serving the old config", "line 5"]);
    assert_eq!(refused.lines().count(), 2, "{refused}");

    fs::write(proxy.dir().join(CONFIG), config(&pve, "")).unwrap();
    assert_eq!(manager.next().await, "READY=1\nSTATUS=serving\n");
}

#[tokio::test]
async fn ready_comes_after_the_saved_deadlines_are_back() {
    let (manager, pve) = (Manager::new(), Pve::start());
    pve.add(100, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    let mut first = Proxy::serve(configured(&pve, ""), |s| s.args(["--config", CONFIG])).await;
    let client = first.client("pve").with("Authorization", TOKEN);
    assert_eq!(client.post(&vm_path(100, "/status/shutdown"), "").await.status, 200);
    assert!(first.terminate().await.success());

    // With the log on the notify socket too, the order of arrival is the order of events.
    let log = net::UnixDatagram::unbound().unwrap();
    log.connect(&manager.name).unwrap();
    let mut serve = command(first.dir());
    serve.arg("serve").stdout(std::process::Stdio::null()).stderr(std::os::fd::OwnedFd::from(log));
    let _second = manager.manage(&mut serve).spawn().unwrap();
    let mut said = String::new();
    while !said.contains("READY=1") {
        said += &manager.next().await;
    }
    assert_says(&said, &["operations restored"]);
}

#[tokio::test]
async fn it_is_never_ready_if_a_port_is_taken() {
    let (manager, pve) = (Manager::new(), Pve::start());
    let (dir, taken) = (configured(&pve, ""), pve.address().to_string());
    let mut serve = command(dir.path());
    let output = manager.manage(serve.args(["serve", "--admin", &taken])).output().await.unwrap();
    assert_says(&String::from_utf8_lossy(&output.stderr), &["cannot listen"]);
    manager.assert_silent().await;
}

#[tokio::test]
async fn the_watchdog_is_fed_three_times_in_each_period() {
    let (manager, pve) = (Manager::new(), Pve::start());
    let _proxy = manager.serve(configured(&pve, ""), &[("WATCHDOG_USEC", "3000000")]).await;
    assert_says(&manager.next().await, &["READY=1"]);
    let ((), elapsed) = timed(async {
        for _ in 0..5 {
            assert_eq!(manager.next().await, "WATCHDOG=1\n");
        }
    })
    .await;
    assert!(elapsed > secs(1) && elapsed < secs(4) + SLACK, "{elapsed:?}");
}

#[tokio::test]
async fn the_watchdog_of_another_process_is_not_fed() {
    let (manager, pve) = (Manager::new(), Pve::start());
    let variables = [("WATCHDOG_USEC", "100000"), ("WATCHDOG_PID", "1")];
    let _proxy = manager.serve(configured(&pve, ""), &variables).await;
    assert_says(&manager.next().await, &["READY=1"]);
    manager.assert_silent().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_abstract_socket_is_reached() {
    use std::os::linux::net::SocketAddrExt;

    let (name, pve) = (format!("deadlined-test-{:x}", fastrand::u64(..)), Pve::start());
    let socket = net::UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(&name).unwrap());
    let socket = socket.unwrap();
    socket.set_nonblocking(true).unwrap();
    let socket = UnixDatagram::from_std(socket).unwrap();
    let manager = Manager { socket, name: format!("@{name}").into(), ..Manager::new() };
    let _proxy = manager.serve(configured(&pve, ""), &[]).await;
    assert_says(&manager.next().await, &["READY=1"]);
}

#[tokio::test]
async fn it_serves_although_the_socket_is_gone() {
    let (manager, pve) = (Manager::new(), Pve::start());
    fs::remove_file(&manager.name).unwrap();
    let proxy = manager.serve(configured(&pve, ""), &[]).await;
    proxy.event("cannot notify systemd").await;
    assert_eq!(proxy.admin().get("/healthz").await.status, 200);
}
