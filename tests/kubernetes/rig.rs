//! The real binary in front of a simulated apiserver.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::support::check::*;
use crate::support::client::Reply;
use crate::support::kube::objects::Kind;
use crate::support::kube::sim::Kube;
use crate::support::kube::{Api, UPSTREAM, cut, ok};
use crate::support::proxy::Proxy;

/// The budget of most tests, which their configs spell `2s`.
pub const BUDGET: Duration = secs(2);

pub const ALICE: &str = "token-alice";
pub const BOB: &str = "token-bob";

pub struct Rig {
    pub kube: Kube,
    pub proxy: Proxy,
    /// Avoids the proxy.
    pub controller: Api,
}

impl Rig {
    /// `budgets` is the inside of the config's `budgets` mapping, in YAML's flow style.
    pub async fn start(budgets: &str) -> Self {
        Self::with_options(budgets, "").await
    }

    pub async fn with_options(budgets: &str, options: &str) -> Self {
        let kube = Kube::start();
        let (url, ca_file) = (kube.url(), kube.pki.file("ca.crt"));
        let upstream = format!("url: '{url}', ca_file: {ca_file:?}, options: {{ {options} }}");
        Self::serve(kube, budgets, &upstream).await
    }

    /// A proxy that holds the identity of a kubeconfig with this `user`.
    pub async fn lending(kube: Kube, budgets: &str, user: &str) -> Self {
        let upstream = format!("kubeconfig: {:?}", kube.pki.kubeconfig(&kube.url(), "team", user));
        Self::serve(kube, budgets, &upstream).await
    }

    /// `upstream` is the keys that say where the apiserver is.
    pub async fn serve(kube: Kube, budgets: &str, upstream: &str) -> Self {
        let upstream =
            format!("{UPSTREAM}: {{ kind: kubernetes, listen: '127.0.0.1:0', {upstream} }}");
        let proxy =
            Proxy::start(&format!("budgets: {{ {budgets} }}\nupstreams:\n  {upstream}")).await;
        Self { controller: kube.controller(), kube, proxy }
    }

    pub fn anonymous(&self) -> Api {
        Api::new(self.proxy.client(UPSTREAM), "default")
    }

    /// Alice, with a client that the proxy knows nothing special about.
    pub fn user(&self) -> Api {
        self.anonymous().bearing(ALICE).with("User-Agent", "OpenAPI-Generator/37.0.3/python")
    }

    /// The kubeconfig that `serve` wrote.
    pub fn issued(&self) -> Value {
        read_json(&self.proxy.dir().join(format!("state/{UPSTREAM}.kubeconfig")))
    }

    /// A client that presents the secret in that kubeconfig.
    pub fn borrower(&self) -> Api {
        self.anonymous().bearing(secret(&self.issued()))
    }
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn secret(kubeconfig: &Value) -> &str {
    kubeconfig["users"][0]["user"]["token"].as_str().expect("the kubeconfig has a token")
}

pub async fn review_self(api: &Api) -> Reply {
    api.client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").await
}

/// Whom the apiserver takes this client for.
pub async fn whoami(api: &Api) -> String {
    ok(review_self(api).await)["status"]["userInfo"]["username"].as_str().unwrap().to_owned()
}

/// Sends `change`, polls, and checks that the cut comes after one budget. Returns its message.
pub async fn polled_to_a_cut(
    api: &Api,
    kind: Kind,
    name: &str,
    change: impl Future<Output = Reply>,
) -> String {
    let (reply, elapsed) = timed(async {
        ok(change.await);
        api.poll_to_error(kind, name).await
    })
    .await;
    let message = cut(&reply);
    assert_says(&message, &["exceeded its 2s budget"]);
    assert_took(elapsed, BUDGET);
    message
}

/// Polls until well after one budget, and checks that nothing is refused.
pub async fn assert_polls_pass(api: &Api, kind: Kind, name: &str) {
    let start = std::time::Instant::now();
    ok(api.poll(kind, name, |_| start.elapsed() > BUDGET * 2).await);
}
