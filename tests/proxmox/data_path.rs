//! Whatever the proxy has no reason to change arrives as it was sent.

use crate::calls::*;
use crate::support::check::*;
use crate::support::client::{Client, Reply};
use crate::support::pve::{Fault, Guest, Job, Route, TOKEN};
use crate::support::replay::vm_path;
use crate::support::rig::Rig;

const RESOURCES: &str = "/api2/json/cluster/resources";

fn direct(rig: &Rig) -> Client {
    Client::https(rig.pve.address(), &rig.pve.ca_file()).with("Authorization", TOKEN)
}

/// A reply without the header that belongs to one connection.
fn end_to_end(mut reply: Reply) -> (u16, String, Vec<(String, String)>, Vec<u8>) {
    reply.headers.0.retain(|(name, _)| !name.eq_ignore_ascii_case("Connection"));
    reply.headers.0.sort();
    (reply.status, reply.reason, reply.headers.0, reply.body)
}

#[tokio::test]
async fn replies_are_the_same_as_without_the_proxy() {
    let rig = Rig::start("default: 1m").await;
    for (target, status) in [
        (VERSION.to_owned(), 200),
        (vm_path(999, "/config"), 500),
        ("/api2/json/nodes/pve1/tasks/nonsense/status".to_owned(), 400),
        ("/api2/json/unheard/of".to_owned(), 501),
    ] {
        let expected = direct(&rig).get(&target).await;
        assert_eq!(expected.status, status);
        assert_eq!(end_to_end(rig.client().get(&target).await), end_to_end(expected), "{target}");
    }
}

#[tokio::test]
async fn proxmoxs_refusal_of_a_mutation_keeps_its_reason_phrase() {
    let rig = Rig::start("default: 1m").await;
    let reply = rig.client().post("/api2/json/nodes/pve1/qemu", "vmid=1301").await;
    assert_eq!((reply.status, &*reply.reason), (500, "VM 1301 already exists on node 'pve1'"));
    assert_eq!(reply.headers.get("Proxy-Status"), None);
}

#[tokio::test]
async fn a_request_keeps_its_target_header_case_and_body() {
    let rig = Rig::start("default: 1m").await;
    let client = rig.client().with("CSRFPreventionToken", "abc").with("x-MiXed", "1");
    let (target, form) = (vm("/config?b=%2f&a=1+1"), "description=a%20b+c&&net0=virtio%2Cbridge");
    assert_eq!(client.send("PUT", &target, form).await.status, 200);

    let received = &rig.pve.received(Route::RECONFIGURE)[0];
    assert_eq!((&received.target, &received.body[..]), (&target, form.as_bytes()));
    for name in ["CSRFPreventionToken", "x-MiXed", "Authorization", "Content-Length"] {
        assert!(received.headers.spells(name), "{name} in {:?}", received.headers);
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stay_behind() {
    let rig = Rig::start("default: 1m").await;
    let client =
        rig.client().with("Connection", "X-Hop").with("X-Hop", "1").with("Keep-Alive", "9");
    assert_eq!(client.get(VERSION).await.status, 200);
    let headers = &rig.pve.received(Route::VERSION)[0].headers;
    assert_eq!((headers.get("X-Hop"), headers.get("Keep-Alive")), (None, None));
}

#[tokio::test]
async fn a_chunked_body_reaches_proxmox_with_a_length() {
    let rig = Rig::start("default: 1m").await;
    let send = async |client: Client, method, target: &str, chunks: &str| {
        let client = client.with("Transfer-Encoding", "chunked");
        let mut wire = client.connect().await.unwrap();
        wire.write(&[&client.head(method, target), chunks.as_bytes()].concat()).await.unwrap();
        Reply::read(&mut wire).await.unwrap().status
    };
    let chunks = "6\r\ncores=\r\n1\r\n4\r\n0\r\n\r\n";
    assert_eq!(send(direct(&rig), "PUT", &vm("/config"), chunks).await, 501);

    assert_eq!(send(rig.client(), "PUT", &vm("/config"), chunks).await, 200);
    assert_eq!(rig.pve.requests().pop().unwrap().body, b"cores=4");
    rig.pve.add(200, Guest::vm());
    assert_eq!(send(rig.client(), "DELETE", &vm_path(200, ""), "0\r\n\r\n").await, 200);
}

#[tokio::test]
async fn a_client_that_expects_100_continue_is_not_left_waiting() {
    let rig = Rig::start("default: 1m").await;
    let client = rig.client().with("Expect", "100-continue").with("Content-Length", 7);
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.head("PUT", &vm("/config"))).await.unwrap();
    assert_eq!(Reply::read(&mut wire).await.unwrap().status, 100);
    wire.write(b"cores=4").await.unwrap();
    assert_eq!(Reply::read(&mut wire).await.unwrap().status, 200);
}

#[tokio::test]
async fn gzip_passes_through_undecoded() {
    let rig = Rig::start("default: 1m").await;
    // A running guest's numbers would differ between the two replies.
    assert_succeeded(&run(&rig.client(), &vm("/status/stop"), "").await);
    (100..150).for_each(|vmid| rig.pve.add(vmid, Guest::vm()));

    let reply = rig.client().with("Accept-Encoding", "gzip").get(RESOURCES).await;
    assert_eq!(reply.header("Content-Encoding"), "gzip");
    assert_eq!(reply.body, direct(&rig).with("Accept-Encoding", "gzip").get(RESOURCES).await.body);
}

#[tokio::test]
async fn a_status_large_enough_to_be_compressed_is_still_understood() {
    let rig = Rig::stuck(Job::Shutdown, "default: 2s").await;
    rig.pve.edit(1301, |guest| {
        guest.ha = true;
        guest.tags = "web;".repeat(500);
    });
    let client = rig.client().with("Accept-Encoding", "gzip");
    assert_succeeded(&run(&client, &vm("/status/shutdown"), "").await);
    let reply = poll_while(&client, &vm("/status/current"), 200).await;
    assert_says(cut(&reply), &["last state: running"]);
}

#[tokio::test]
async fn a_reply_that_makes_no_sense_is_forwarded_as_it_is() {
    let rig = Rig::start("default: 1m").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    for body in ["<html>maintenance</html>", r#"{"data":{"status":7}}"#, r#"{"data":"UPID:"}"#, ""]
    {
        rig.pve.inject(Route::TASK_POLL, 1, Fault::Body(body));
        rig.pve.inject(Route::SNAPSHOT, 1, Fault::Body(body));
        let polled = poll_once(&rig.client(), &task).await;
        for reply in [polled, rig.client().post(&vm("/snapshot"), "").await] {
            assert_eq!((reply.status, reply.text().as_str()), (200, body));
        }
    }
}

#[tokio::test]
async fn a_clients_connection_outlasts_proxmoxs_limit_of_100_requests() {
    let rig = Rig::start("default: 1m").await;
    let client = rig.client();
    let mut wire = client.connect().await.unwrap();
    for _ in 0..250 {
        wire.write(&client.request("GET", VERSION, "")).await.unwrap();
        assert_eq!(Reply::read(&mut wire).await.unwrap().status, 200);
    }
}
