//! Kubernetes's clients and a real apiserver, with nothing but the variables that `serve` prints.

pub mod cluster;
mod harvester;
mod helm;
mod kubectl;
mod protobuf;
mod python;
mod terraform;

use std::time::Duration;

use tokio::process::Command;

use self::cluster::Cluster;
use crate::programs::installed;
use crate::support::check::secs;
use crate::support::kube::pki::CERTIFICATE_FILES;
use crate::support::kube::{Api, UPSTREAM};
use crate::support::proxy::Proxy;

/// The budget of most tests, which their configs spell `5s`.
const BUDGET: Duration = secs(5);

/// A namespace of the test's own, and a proxy that holds an administrator's certificate.
struct Rig {
    cluster: &'static Cluster,
    proxy: Proxy,
    /// Avoids the proxy.
    controller: Api,
}

impl Rig {
    /// `budgets` is the inside of the config's `budgets` mapping, in YAML's flow style.
    async fn start(budgets: &str) -> Self {
        Self::with_options(budgets, "").await
    }

    async fn with_options(budgets: &str, options: &str) -> Self {
        let cluster = Cluster::shared().await;
        let controller = cluster.new_namespace().await;
        let kubeconfig =
            cluster.pki.kubeconfig(&cluster.url(), &controller.namespace, CERTIFICATE_FILES);
        let proxy = Proxy::start(&format!(
            "budgets: {{ {budgets} }}
upstreams:
  {UPSTREAM}:
    kind: kubernetes
    listen: 127.0.0.1:0
    kubeconfig: {}
    options: {{ {options} }}",
            kubeconfig.display()
        ))
        .await;
        Self { cluster, proxy, controller }
    }

    fn program(&self, name: &str) -> Command {
        self.proxy.shell(installed(&format!("kubernetes/bin/{name}")))
    }

    /// A client of the proxy that has a token of its own.
    fn user(&self) -> Api {
        let user = Api::new(self.proxy.client(UPSTREAM), &self.controller.namespace);
        user.bearing(&self.cluster.token)
    }

    /// How the proxy's messages name an object.
    fn named(&self, name: &str) -> String {
        format!("{}/{name}", self.controller.namespace)
    }
}
