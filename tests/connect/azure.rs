//! `kind: azure` on the wire: azurerm's requests, replayed against a scripted API.

use serde_json::json;

use crate::rig::*;
use crate::servers::{Answer, Server, api};
use crate::support::check::*;
use crate::support::client::{Client, Reply};
use crate::support::proxy::Proxy;
use crate::support::pve::{Certificate, Request};
use crate::support::replay::poll;

const GROUP: &str = "/subscriptions/s/resourceGroups/rg?api-version=2020-06-01";
const ZONE: &str = "/subscriptions/s/resourceGroups/rg/providers/Microsoft.Network/dnsZones/z";
const TASK: &str = "/subscriptions/s/operations/1?api-version=2020-06-01&s=signed&key=hunter2";

/// Nothing that it starts ever ends.
fn arm(request: &Request) -> Option<Answer> {
    let task = format!("https://{}{TASK}", request.headers.get("Host")?);
    let state = |word| json!({ "properties": { "provisioningState": word } }).to_string();
    Some(match (&*request.method, &*request.target) {
        ("PUT", GROUP) => (201, vec![("Azure-AsyncOperation", task)], state("Creating")),
        ("DELETE", GROUP) => (202, vec![("Location", task)], String::new()),
        ("GET", GROUP) => (200, Vec::new(), state("Deleting")),
        ("GET", TASK) => (200, Vec::new(), json!({ "status": "InProgress" }).to_string()),
        _ => (429, vec![("Retry-After", "307".into())], "{}".into()),
    })
}

async fn start(budgets: &str) -> (Server<Request>, Certificate, Proxy) {
    let certificate = Certificate::new();
    let server = api(&certificate, arm).await;
    let keys = keys("azure", &format!("https://{}", server.address), &certificate.ca_file());
    let head = format!("{CONNECT}\naccess_log: true");
    let proxy = Proxy::start(&config(&head, budgets, &keys)).await;
    (server, certificate, proxy)
}

fn azurerm(proxy: &Proxy, server: &Server<Request>) -> Client {
    opened(proxy, server.address).with("Authorization", "Bearer hunter2")
}

async fn wait(client: &Client, target: &str) -> Reply {
    poll(async || Some(client.get(target).await).filter(|reply| reply.status != 200)).await
}

#[track_caller]
fn message(reply: &Reply, status: u16) -> String {
    assert_eq!(
        (reply.status, reply.header("Content-Type")),
        (status, "application/json; charset=utf-8")
    );
    assert_eq!(reply.json()["error"]["code"], "OperationBudgetExceeded");
    reply.json()["error"]["message"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_create_is_cut_at_its_task_and_a_delete_at_its_resource() {
    let (server, _certificate, proxy) = start("default: 2s").await;
    let client = azurerm(&proxy, &server);
    for (method, header, polled, step) in
        [("PUT", "Azure-AsyncOperation", TASK, "create"), ("DELETE", "Location", GROUP, "delete")]
    {
        let (cut, elapsed) = timed(async {
            let begun = client.send(method, GROUP, "").await;
            assert_eq!(begun.header(header), format!("https://{}{TASK}", server.address));
            wait(&client, polled).await
        })
        .await;
        assert_says(
            &message(&cut, 400),
            &[&format!("{step} of resourceGroups/rg exceeded its 2s budget")],
        );
        assert_took(elapsed, secs(2));
        assert_eq!(client.get(GROUP).await.status, 200);
    }
    assert_omits(&proxy.log(), &["hunter2", "signed"]);
}

#[tokio::test]
async fn a_task_keeps_its_deadline_across_a_restart() {
    let (server, _certificate, mut proxy) = start("default: 2s").await;
    azurerm(&proxy, &server).send("PUT", GROUP, "").await;
    assert!(proxy.terminate().await.success());
    tokio::time::sleep(secs(2)).await;
    proxy.start_again().await;
    let first = azurerm(&proxy, &server).get(TASK).await;
    assert_says(&message(&first, 400), &["create of resourceGroups/rg exceeded its 2s budget"]);
}

#[tokio::test]
async fn a_pause_of_307s_fails_a_300s_read_at_once_if_the_user_set_that() {
    let (server, _certificate, proxy) = start("default: 1h, read: 300s").await;
    let (reply, elapsed) = timed(azurerm(&proxy, &server).get(ZONE)).await;
    assert_says(&message(&reply, 501), &["budgets.read", "a pause of 307s, with 300s left"]);
    assert_took(elapsed, secs(0));
    assert_eq!(server.seen().len(), 1);

    let (server, _certificate, proxy) = start("default: 1h").await;
    let reply = azurerm(&proxy, &server).get(ZONE).await;
    assert_eq!((reply.status, reply.header("Retry-After")), (429, "307"));
}
