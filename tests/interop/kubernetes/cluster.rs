//! One real etcd and kube-apiserver for all of the tests.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use crate::programs::{fixture, installed};
use crate::support::check::{millis, secs};
use crate::support::client::Client;
use crate::support::kube::objects::NAMESPACE;
use crate::support::kube::pki::Pki;
use crate::support::kube::{Api, ok};
use crate::support::pve;

/// Whom [`Cluster::token`] names.
pub const TOKEN_USER: &str = "token-user";

pub struct Cluster {
    pub pki: Pki,
    /// An administrator's.
    pub token: String,
    address: SocketAddr,
    /// A static is never dropped. The script cleans up when this process's end closes its input.
    script: Child,
}

impl Cluster {
    pub async fn shared() -> &'static Self {
        static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
        CLUSTER.get_or_init(Self::start).await
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn client(&self) -> Client {
        Client::https(self.address, &self.pki.file("ca.crt"))
    }

    /// Makes a namespace, and returns a client of it that avoids the proxy.
    pub async fn new_namespace(&self) -> Api {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let api = self.administrator(&format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        ok(api.create(NAMESPACE, &api.namespace).await);
        api
    }

    /// The verb and time of each request that a program made, through the proxy, to this path.
    pub fn audit(&self, path: &str) -> Vec<(String, SystemTime)> {
        let log = self.pki.read("audit.log");
        // The last line may be half written.
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let read = |event: Value| {
            let text = |key: &str| event[key].as_str().unwrap_or_default();
            let at = humantime::parse_rfc3339(text("requestReceivedTimestamp")).unwrap();
            let wanted = text("requestURI").split('?').next() == Some(path);
            (wanted && event["user"]["username"] != TOKEN_USER).then(|| (text("verb").into(), at))
        };
        events.filter_map(read).collect()
    }

    fn administrator(&self, namespace: &str) -> Api {
        Api::new(self.client(), namespace).bearing(&self.token)
    }

    async fn start() -> Self {
        let (pki, token) = (Pki::new(), format!("{:032x}", fastrand::u128(..)));
        pki.write("tokens.csv", &format!("{token},{TOKEN_USER},1,system:masters\n"));
        let reserved = [(); 3].map(|()| pve::bind(([127, 0, 0, 1], 0).into()));
        let addresses = reserved.each_ref().map(|socket| socket.local_addr().unwrap());
        let log = NamedTempFile::new().unwrap();
        let script = Command::new(fixture("kubernetes/up.sh"))
            .args([installed("kubernetes/bin"), pki.file("")])
            .args(addresses.map(|address| address.port().to_string()))
            .stdin(Stdio::piped())
            .stdout(log.as_file().try_clone().unwrap())
            .stderr(log.as_file().try_clone().unwrap())
            .spawn();
        let mut cluster = Self { pki, token, address: addresses[0], script: script.unwrap() };

        let (client, start) = (cluster.administrator("default").client, Instant::now());
        while !client.try_send("GET", "/readyz", "").await.is_ok_and(|reply| reply.status == 200) {
            let hopeless =
                cluster.script.try_wait().unwrap().is_some() || start.elapsed() > secs(90);
            assert!(!hopeless, "never ready:\n{}", std::fs::read_to_string(&log).unwrap());
            tokio::time::sleep(millis(200)).await;
        }
        cluster
    }
}
