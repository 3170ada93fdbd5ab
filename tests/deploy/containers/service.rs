//! The package's whole life under a real systemd, which is the first process of a container.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::package;
use crate::support::check::assert_says;

const CONFIG: &str = "/etc/deadlined/deadlined.yaml";
const UNPRIVILEGED: &str = "setpriv --reuid=1000 --regid=1000 --clear-groups";

struct Host {
    container: Container,
    files: TempDir,
    network: Network,
}

impl Host {
    /// With the package installed.
    async fn boot() -> Self {
        let (network, files) = (Network::new().await, TempDir::new().unwrap());
        fs::copy(package::built().await, files.path().join("package.deb")).unwrap();
        let container = Container::start(&[
            // For the mounts that the unit's sandbox is made of, and a cgroup tree of its own.
            "--cap-add=SYS_ADMIN",
            // For systemd to see the service's process through `ProtectProc=`.
            "--cap-add=SYS_PTRACE",
            "--security-opt=apparmor=unconfined",
            "--cgroupns=private",
            "--tmpfs=/run",
            "--env=container=docker",
            &format!("--network={}", network.name),
            &format!("--volume={}:/files:ro", files.path().display()),
            &format!("--volume={}", job_mount()),
            DEBIAN,
            "sh",
            "-c",
            // systemd shares its mounts by itself only outside a container.
            "umount -R /sys/fs/cgroup && mount --make-rshared / && exec systemd --unit=sysinit.target",
        ])
        .await;
        let booted = async || container.attempt("systemctl is-active sysinit.target").await.is_ok();
        patiently("systemd is up", booted).await;
        container.shell("dpkg --install /files/package.deb").await;
        Self { container, files, network }
    }

    async fn shell(&self, script: &str) -> String {
        self.container.shell(script).await
    }

    async fn write(&self, path: &str, text: &str) {
        fs::write(self.files.path().join("new"), text).unwrap();
        self.shell(&format!("install -D -m 644 /files/new {path}")).await;
    }

    async fn configure(&self, budget: &str) {
        self.write(CONFIG, &job::config("deploy/deadlined.yaml", &self.network.pve, budget)).await;
    }

    async fn property(&self, name: &str) -> String {
        self.shell(&format!("systemctl show --value --property={name} deadlined")).await
    }

    /// Runs the job as a user with no privileges.
    async fn job(&self, arguments: &str) -> String {
        let job = r#"variables=$(deadlined env); eval "$variables"; sh /job.sh "$@""#;
        self.shell(&format!("{UNPRIVILEGED} sh -ec '{job}' job {arguments}")).await
    }
}

#[tokio::test]
async fn install_start_upgrade_reload_and_purge() {
    let host = Host::boot().await;
    assert_eq!(host.property("ActiveState").await, "inactive");
    host.configure("1h").await;
    host.shell("systemctl enable --now deadlined").await;
    assert_eq!(host.property("StatusText").await, "serving");
    let pid = host.property("MainPID").await;
    let status = host.shell(&format!("cat /proc/{pid}/status")).await;
    assert_says(&status, &["Uid:\t6", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"]);
    let limits = host.shell(&format!("grep 'open files' /proc/{pid}/limits")).await;
    let limits: Vec<_> = limits.split_whitespace().collect();
    assert_eq!(limits[3], limits[4], "the filter lets it raise its limit");
    let steal = format!("{UNPRIVILEGED} cat /var/lib/deadlined/ca-key.pem");
    assert_says(&host.container.attempt(&steal).await.unwrap_err(), &["Permission denied"]);

    let task = host.job("start").await;
    let before = host.job(&format!("poll '{task}'")).await;
    assert_says(&host.shell(&format!("deadlined ops --config {CONFIG}")).await, &["qemu/1301"]);
    tokio::time::sleep(secs(3)).await;
    host.shell("dpkg --install /files/package.deb").await;
    let upgraded = host.property("MainPID").await;
    assert_ne!(upgraded, pid);
    job::same_deadline(&before, &host.job(&format!("poll '{task}'")).await);

    host.write(CONFIG, "budgets: [").await;
    host.container.attempt("systemctl reload deadlined").await.unwrap_err();
    host.configure("2s").await;
    host.shell("systemctl reload deadlined").await;
    job::assert_cut(&host.job(&format!("wait '{task}'")).await, "2s");
    assert_eq!(host.property("MainPID").await, upgraded);

    host.shell("dpkg --remove deadlined").await;
    assert_eq!(host.property("ActiveState").await, "inactive");
    host.shell(&format!("test -f {CONFIG}; test -f /var/lib/deadlined/ca-key.pem")).await;
    host.shell("dpkg --purge deadlined").await;
    let left = "find /etc /usr/bin /var/lib -name 'deadlined*' -not -path '/var/lib/dpkg/*'";
    assert_eq!(host.shell(left).await, "");
}

#[tokio::test]
async fn the_socket_outlasts_the_process_and_the_watchdog_replaces_a_stuck_one() {
    let host = Host::boot().await;
    host.configure("2s").await;
    host.write("/etc/systemd/system/deadlined.service.d/test.conf", "[Service]\nWatchdogSec=8s\n")
        .await;
    host.shell("systemctl daemon-reload; systemctl enable --now deadlined.socket").await;
    assert_eq!(host.property("ActiveState").await, "inactive");
    // No certificate has been exported yet.
    let version = "curl -ksS --max-time 90 https://127.0.0.1:8006/api2/json/version --include";
    assert_says(&host.shell(version).await, &["HTTP/1.1 401"]);

    let pid = host.property("MainPID").await;
    tokio::time::sleep(secs(10)).await;
    assert_eq!(host.property("MainPID").await, pid);
    // The request waits in systemd's socket, and the next process answers it.
    assert_says(&host.shell(&format!("kill -STOP {pid}; {version}")).await, &["HTTP/1.1 401"]);
    assert_eq!(host.property("NRestarts").await, "1");
    assert_says(&host.shell("journalctl --unit=deadlined").await, &["Watchdog timeout"]);
    job::assert_cut(&host.job("").await, "2s");
}

#[tokio::test]
async fn a_kubeconfig_that_only_root_can_read_goes_in_as_a_credential() {
    let host = Host::boot().await;
    let kubeconfig = serde_json::json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{
            "name": "a",
            "cluster": { "server": host.network.pve.url(), "insecure-skip-tls-verify": true },
        }],
        "users": [{ "name": "a", "user": { "token": "of-the-cluster" } }],
    });
    host.write("/etc/deadlined/kubeconfig", &kubeconfig.to_string()).await;
    let recipe = crate::programs::read("deploy/recipes/credential.conf");
    host.write("/etc/systemd/system/deadlined.service.d/credential.conf", &recipe).await;
    let cluster = "kind: kubernetes, listen: 127.0.0.1:6443, \
                   kubeconfig: /run/credentials/deadlined.service/kubeconfig";
    let config = job::config("deploy/deadlined.yaml", &host.network.pve, "2s");
    host.write(CONFIG, &format!("{config}  cluster: {{ {cluster} }}\n")).await;
    host.shell("chmod 600 /etc/deadlined/kubeconfig; systemctl daemon-reload").await;
    host.shell("systemctl start deadlined; systemctl reload deadlined").await;
    let reloaded = async || host.shell("journalctl -u deadlined").await.contains("config reloaded");
    patiently("the reload", reloaded).await;

    let issued = host.shell(&format!("deadlined kubeconfig --config {CONFIG}")).await;
    let issued: serde_json::Value = serde_json::from_str(&issued).unwrap();
    let secret = issued["users"][0]["user"]["token"].as_str().unwrap();
    let get = "curl -sS --cacert /run/deadlined/ca.pem https://127.0.0.1:6443/version";
    host.shell(&format!("{get} -H 'Authorization: Bearer {secret}'")).await;
    let sent = host.network.pve.requests();
    assert_eq!(sent[0].headers.get("Authorization"), Some("Bearer of-the-cluster"));
}
