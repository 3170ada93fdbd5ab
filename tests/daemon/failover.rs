//! An upstream with a list of URLs.

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Farm, Fault, Style};
use crate::support::proxy::Proxy;

const STYLES: [Style; 2] = [Style::ProxmoxPoll, Style::KubernetesPoll];

async fn pair() -> (Farm, Farm, Proxy) {
    pair_in("enforce").await
}

async fn pair_in(mode: &str) -> (Farm, Farm, Proxy) {
    let (first, second) = (Farm::start(), Farm::start());
    let proxy = Proxy::start(&config(mode, &[&first, &second])).await;
    (first, second, proxy)
}

fn config(mode: &str, nodes: &[&Farm]) -> String {
    let urls = format!("{:?}", nodes.iter().map(|node| node.url()).collect::<Vec<_>>());
    let upstream =
        |kind| format!("  {kind}: {{ kind: {kind}, listen: '127.0.0.1:0', url: {urls} }}\n");
    let upstreams = ["proxmox", "kubernetes"].map(upstream).concat();
    format!("mode: {mode}\nbudgets: {{ default: 10m }}\nupstreams:\n{upstreams}")
}

#[tokio::test]
async fn a_wait_moves_to_the_next_node_and_keeps_its_deadline() {
    for style in STYLES {
        let (first, second, proxy) = pair().await;
        let mut worker = style.worker(&proxy);
        worker.launch(JOB).await;
        assert_eq!((first.job(JOB).requests, second.job(JOB).requests), (2, 0));
        let before = deadline(&worker);

        first.stop().await;
        assert_eq!(worker.ask(JOB).await, Answer::Running);
        assert_eq!(second.job(JOB).requests, 1);
        assert_same_instant(deadline(&worker), before);
    }
}

#[tokio::test]
async fn a_node_that_hangs_is_left_once_a_client_gives_up_on_it() {
    for style in STYLES {
        let (first, second, proxy) = pair().await;
        first.plan(JOB, None, Some((1, Fault::Silence)));
        let mut worker = style.worker(&proxy);
        worker.begin(JOB).await.unwrap();
        assert!(tokio::time::timeout(SLACK, worker.ask(JOB)).await.is_err());
        drop(worker);
        let has_left = async || proxy.metric("deadlined_connections", &[]).await == 0.0;
        eventually("the proxy sees it leave", has_left).await;

        assert_eq!(style.worker(&proxy).ask(JOB).await, Answer::Running);
        assert_eq!((first.job(JOB).requests, second.job(JOB).requests), (2, 1));
    }
}

#[tokio::test]
async fn a_reload_goes_back_to_a_node_that_failed_only_if_it_changes_the_list() {
    let ((first, second, proxy), third) = (pair().await, Farm::start());
    first.plan(JOB, None, Some((1, Fault::Unavailable)));
    Style::ProxmoxPoll.worker(&proxy).launch(JOB).await;
    let same = (config("observe", &[&first, &second]), &second);
    let longer = (config("observe", &[&first, &second, &third]), &first);
    for (id, (config, node)) in (JOB + 1..).zip([same, longer]) {
        reloaded(&proxy, || proxy.rewrite(&config)).await;
        Style::ProxmoxPoll.worker(&proxy).begin(id).await.unwrap();
        assert_eq!(node.job(id).mutations, 1);
    }
}

#[tokio::test]
async fn a_node_that_answers_slowly_is_not_left() {
    for mode in ["enforce", "observe"] {
        let (first, second, proxy) = pair_in(mode).await;
        first.plan(JOB, Some(secs(2)), None);
        let mut worker = Style::KubernetesWatch.worker(&proxy);
        worker.launch(JOB).await;
        assert_eq!(worker.ask(JOB).await, Answer::Done);
        worker.begin(JOB + 1).await.unwrap();
        assert_eq!((first.job(JOB + 1).mutations, second.job(JOB + 1).mutations), (1, 0), "{mode}");
    }
}

#[tokio::test]
async fn an_upload_that_its_client_breaks_off_is_not_held_against_the_node() {
    for mode in ["enforce", "observe"] {
        let (first, second, proxy) = pair_in(mode).await;
        let client = Style::ProxmoxPoll.client(&proxy).with("Content-Length", 100);
        let mut wire = client.connect().await.unwrap();
        let head = client.head("POST", "/api2/json/nodes/pve1/storage/local/upload");
        wire.write(&[&head[..], b"iso"].concat()).await.unwrap();
        tokio::time::sleep(secs(2)).await;
        drop(wire);

        let error = proxy.event("request failed").await["error"].to_string();
        assert_says(&error, &["its body could not be read", "outcome is unknown"]);
        assert_eq!(proxy.metric("deadlined_upstream_errors_total", &[]).await, 0.0);
        Style::ProxmoxPoll.worker(&proxy).begin(JOB).await.unwrap();
        assert_eq!((first.job(JOB).mutations, second.job(JOB).mutations), (1, 0), "{mode}");
    }
}

#[tokio::test]
async fn a_mutation_that_was_never_sent_moves() {
    for style in STYLES {
        let (first, second, proxy) = pair().await;
        first.stop().await;
        // For the proxy to see that the connection of its start-up probe has closed.
        tokio::time::sleep(secs(1)).await;
        style.worker(&proxy).begin(JOB).await.unwrap();
        assert_eq!((first.job(JOB).mutations, second.job(JOB).mutations), (0, 1));
    }
}

#[tokio::test]
async fn a_mutation_that_was_sent_never_moves() {
    for style in STYLES {
        for fault in [Fault::ResetBeforeActing, Fault::Truncated, Fault::Unavailable] {
            let (first, second, proxy) = pair().await;
            first.plan(JOB, None, Some((0, fault)));
            let error = style.worker(&proxy).begin(JOB).await.unwrap_err();
            let says = if fault == Fault::Unavailable { "503" } else { "outcome is unknown" };
            assert_says(&error, &[says]);
            assert_eq!((first.job(JOB).mutations, second.job(JOB).mutations), (1, 0));
        }
    }
}

#[tokio::test]
async fn with_every_node_down_a_mutation_is_not_sent_and_any_node_that_returns_is_used() {
    let (first, second, proxy) = pair().await;
    tokio::join!(first.stop(), second.stop(), tokio::time::sleep(secs(1)));
    let mut worker = Style::ProxmoxPoll.worker(&proxy);
    assert_says(&worker.begin(JOB).await.unwrap_err(), &["refused", "was not sent"]);
    first.restart(millis(0)).await;
    worker.begin(JOB).await.unwrap();
    assert_eq!(first.job(JOB).mutations, 1);
}

#[tokio::test]
async fn vsphere_takes_no_list_because_its_sessions_belong_to_one_server() {
    let dir = tempfile::TempDir::new().unwrap();
    let keys = "kind: vsphere, listen: '127.0.0.1:0', url: ['https://a.test', 'https://b.test']";
    let config = format!("budgets: {{ default: 1m }}\nupstreams:\n  vc: {{ {keys} }}");
    std::fs::write(dir.path().join("c.yaml"), config).unwrap();
    let error = cli(dir.path(), &["check", "--config", "c.yaml"]).await.unwrap_err();
    assert_says(&error, &["upstream `vc`", "takes one url"]);
}
