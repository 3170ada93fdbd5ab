//! Marked secrets go in by every way that a client has, and come out nowhere.

use std::fs;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use serde_json::json;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Fault, SECRET, Style};
use crate::support::kube::objects::{DEPLOYMENT, SECRET as KUBERNETES_SECRET};
use crate::support::kube::sim::Kube;
use crate::support::kube::{self, Api, ok};
use crate::support::proxy::Proxy;
use crate::support::pve::{self, PASSWORD, Route, USER};
use crate::support::replay::{Bpg, vm_path};
use crate::support::rig::{Rig as PveRig, VMID};

const CONFIG: &str = "access_log: true\nbudgets: { default: 2s, read: 2s }";
const CONSOLE_TICKET: &str = "9c1d5e7a3b2f8046";

/// The log, the metrics and every admin reply. It must show `sign`, or the test proves nothing.
async fn reported(proxy: &Proxy, sign: &str) -> String {
    let mut text =
        ops(proxy, &["--all"]).await.unwrap() + &proxy.admin().get("/readyz").await.text();
    for listed in operations(proxy, "?all").await {
        let target = format!("/v1/operations/{}", listed["key"].as_str().unwrap());
        text += &operator(proxy).get(&target).await.text();
    }
    assert_says(&text, &[sign]);
    assert_says(&proxy.log(), &[sign, r#""message":"request""#]);
    text + &proxy.metrics().await + &proxy.log() + proxy.banner()
}

/// Every state file but the kubeconfig that is made to be handed out, after a `kill -9`.
async fn stored(proxy: &mut Proxy, sign: &str) -> String {
    kill_when_stored(proxy).await;
    let files = fs::read_dir(state(proxy, "")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_none_or(|it| it != "kubeconfig"));
    let bytes: Vec<_> = files.flat_map(|path| fs::read(path).unwrap()).collect();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    assert!(text.contains(sign), "nothing was stored");
    text
}

async fn assert_kept(proxy: &mut Proxy, errors: &[String], sign: &str, secrets: &[&str]) {
    let (errors, reported) = (errors.concat(), reported(proxy, sign).await);
    assert_omits(&reported, &[&admin_token(proxy)]);
    let places =
        [("an error", errors), ("a report", reported), ("a file", stored(proxy, sign).await)];
    for (place, text) in places {
        for secret in secrets {
            for form in [secret.to_string(), hex::encode(secret), BASE64_STANDARD.encode(secret)] {
                let found = text.lines().find(|line| line.contains(&form));
                assert!(found.is_none(), "{secret} is in {place}: {:.600}", found.unwrap());
            }
        }
    }
}

#[tokio::test]
async fn tokens_cookies_and_collector_ids_in_every_dialect() {
    let mut rig = Rig::with_config(CONFIG).await;
    let cuts = (JOB..).zip(Style::ALL).map(async |(id, style)| {
        rig.farm.plan(id + 10, None, Some((0, Fault::ResetAfterActing)));
        let lost = style.worker(&rig.proxy).begin(id + 10).await.unwrap_err();
        lost + &cut(rig.launch(style, id).await.wait(id).await)
    });
    let mut errors = join_all(cuts).await;

    let login = format!(
        "<Envelope><Body><Login><_this type=\"SessionManager\">job-200</_this>\
         <userName>ci</userName><password>{SECRET}</password></Login></Body></Envelope>"
    );
    let basic = BASE64_STANDARD.encode(format!("ci:{SECRET}"));
    let vsphere = Style::VsphereLongPoll.client(&rig.proxy).with("vmware-api-session-id", SECRET);
    let vsphere = vsphere.with("Authorization", format!("Basic {basic}"));
    // VI/JSON has the collector, and so the cookie, in the path.
    let collector = format!("/sdk/vim25/8.0.1.0/PropertyCollector/session%5B{SECRET}%5Djob-201");
    let requests = [
        ("POST", "/sdk".to_owned(), &*login),
        ("POST", format!("{collector}/WaitForUpdatesEx"), "{}"),
        ("GET", format!("{collector}/filter"), ""),
        ("POST", "/api/session".to_owned(), ""),
        ("GET", format!("/api/vcenter/vm?names={SECRET}"), ""),
        ("GET", format!("/folder/a.iso?dsName=a&ticket={SECRET}"), ""),
        ("GET", format!("/ticket/{CONSOLE_TICKET}"), ""),
        ("POST", format!("/nfc/{SECRET}/disk-0.vmdk"), "disk"),
    ];
    for client in [vsphere.clone(), vsphere.with("X-Operation-Id", "named")] {
        for (method, target, body) in [&requests[..], &requests].concat() {
            assert_eq!(client.send(method, &target, body).await.status, 200);
        }
    }
    let mut open = rig.launch(Style::VsphereLongPoll, 300).await;
    rig.farm.stop().await;
    for (method, target, body) in requests {
        let reply = async { format!("{:?}", vsphere.send(method, &target, body).await) };
        // A login or a wait rides out an outage, which is not waited for here.
        errors.extend(tokio::time::timeout(secs(1), reply).await);
    }
    let (Answer::Cut(last) | Answer::Broken(last)) = open.ask(300).await else { panic!() };
    errors.push(last);
    assert_kept(&mut rig.proxy, &errors, "qemu/101", &[SECRET, CONSOLE_TICKET, &basic]).await;
}

#[tokio::test]
async fn a_proxmox_password_ticket_and_query_values() {
    let mut rig = PveRig::with_config(CONFIG).await;
    rig.pve.pace(pve::Job::Shutdown, pve::Pace::Stuck);
    let (path, form) = ("/api2/json/access/ticket", format!("username={USER}&password={PASSWORD}"));
    let login = rig.anonymous().post(path, &form).await.json();
    let [ticket, csrf] =
        ["ticket", "CSRFPreventionToken"].map(|it| login["data"][it].as_str().unwrap());
    let client = rig.anonymous().with("Cookie", format!("PVEAuthCookie={ticket}"));
    let client = client.with("CSRFPreventionToken", csrf);

    // The proxy holds the ticket until it has stopped the task.
    let mut errors = vec![Bpg::new(&client).shutdown(VMID).await.unwrap_err()];
    rig.await_stopped_tasks(1).await;
    rig.pve.inject(Route("POST", "/ticket"), 1, pve::Fault::ResetAfterActing);
    errors.push(rig.anonymous().post(&format!("{path}?{form}"), &form).await.reason);
    rig.pve.inject(Route::RECONFIGURE, 1, pve::Fault::Silence);
    errors.push(client.send("PUT", &vm_path(VMID, "/config"), "cipassword=marked").await.reason);
    rig.pve.inject_forever(Route::VERSION, pve::Fault::RedirectLoop);
    errors.push(client.get("/api2/json/version?vncticket=marked").await.reason);
    let named = client.with("X-Operation-Id", "named").with("X-Operation-Timeout", "1s");
    let polled =
        async || Some(named.get("/api2/json/nodes?a=marked").await).filter(|it| it.status != 200);
    errors.push(crate::support::replay::poll(polled).await.reason);

    errors.iter().for_each(|error| assert_says(error, &["deadlined: "]));
    let signature = ticket.rsplit_once("::").unwrap().1;
    assert_kept(&mut rig.proxy, &errors, "qemu/1301", &[PASSWORD, signature, csrf, "marked"]).await;
}

#[tokio::test]
async fn a_lent_token_the_secret_that_borrows_it_and_the_data_of_objects() {
    let kube = Kube::start();
    let kubeconfig = kube.pki.kubeconfig(&kube.url(), "team", "token: token-marked");
    let keys = format!("kind: kubernetes, listen: '127.0.0.1:0', kubeconfig: {kubeconfig:?}");
    let mut proxy = Proxy::start(&format!("{CONFIG}\nupstreams:\n  cluster: {{ {keys} }}")).await;
    let issued = fs::read_to_string(state(&proxy, "cluster.kubeconfig")).unwrap();
    assert_omits(&issued, &["marked"]);
    let issued: serde_json::Value = issued.parse().unwrap();
    let secret = issued["users"][0]["user"]["token"].as_str().unwrap();
    let api = Api::new(proxy.client(kube::UPSTREAM), "default").bearing(secret);

    let helm = api.with("User-Agent", "Helm/4.2.0");
    let labels = json!({ "owner": "helm", "status": "pending-install" });
    let record = json!({ "metadata": { "labels": labels }, "data": { "release": "marked" } });
    ok(helm.create_with(KUBERNETES_SECRET, "sh.helm.release.v1.app.v1", record).await);
    let annotated = json!({ "metadata": { "annotations": { "password": "marked" } } });
    ok(helm.create_with(DEPLOYMENT, "app", annotated).await);
    let errors = [
        helm.watch(DEPLOYMENT, "continue=marked").await.unwrap().cut().await,
        kube::own_error(&api.bearing(&format!("{secret}marked")).get(DEPLOYMENT, "app").await),
    ];
    let good = fs::read(&kubeconfig).unwrap();
    fs::write(&kubeconfig, "users:\n  - user: { token: [token-marked] }\n").unwrap();
    proxy.event("config refused").await;
    fs::write(&kubeconfig, good).unwrap();
    assert_kept(&mut proxy, &errors, "helm/default/app", &["marked", secret]).await;
}
