//! `HTTPS_PROXY` and `NO_PROXY` on the proxy's way out.

use std::fs;

use tempfile::TempDir;

use crate::rig::*;
use crate::servers::{assert_echoes, corporate, echo, socks};
use crate::support::check::*;
use crate::support::proxy::{Proxy, whole_config};
use crate::support::pve::{Pve, TOKEN};
use crate::support::wire::Wire;

/// Loopback to the resolver, with no look-up. To the proxy it is a name like any other.
const HOST: &str = "127.1";
/// `corp:hunter2`
const CREDENTIAL: &str = "Basic Y29ycDpodW50ZXIy";

async fn start(pve: &Pve, head: &str, variables: &[(&str, &str)]) -> Proxy {
    let url = format!("https://{HOST}:{}", pve.address().port());
    let keys = keys("proxmox", &url, &pve.ca_file()) + ", server_name: pve1, listen: '127.0.0.1:0'";
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("c.yaml"), whole_config(&config(head, "default: 1m", &keys)))
        .unwrap();
    Proxy::serve(dir, |serve| serve.args(["--config", "c.yaml"]).envs(variables.iter().copied()))
        .await
}

#[tokio::test]
async fn upstreams_and_pass_throughs_go_by_the_corporate_proxy_unless_exempt() {
    for (no_proxy, through) in [("other.example", true), (HOST, false)] {
        let (pve, server, corporate) = (Pve::start(), echo().await, corporate(CREDENTIAL).await);
        let passed = format!("{HOST}:{}", server.address.port());
        let head = format!("connect: {{ listen: '127.0.0.1:0', pass_through: '{passed}' }}");
        let url = format!("http://corp:hunter2@{}", corporate.address);
        let proxy = start(&pve, &head, &[("https_proxy", &url), ("NO_PROXY", no_proxy)]).await;

        assert_eq!(proxy.client("api").with("Authorization", TOKEN).get(VERSION).await.status, 200);
        let tunnel = gateway(&proxy).as_user("job:own").open(&passed).await;
        assert_echoes(&mut Wire::new(tunnel.unwrap().unwrap())).await;
        for destination in [passed, format!("{HOST}:{}", pve.address().port())] {
            assert_eq!(corporate.seen().iter().any(|seen| seen.target == destination), through);
        }
    }
}

#[tokio::test]
async fn the_corporate_proxy_may_speak_socks() {
    let (pve, socks) = (Pve::start(), socks().await);
    let proxy = start(&pve, "", &[("HTTPS_PROXY", &format!("socks5://{}", socks.address))]).await;
    assert_eq!(proxy.client("api").with("Authorization", TOKEN).get(VERSION).await.status, 200);
    assert_eq!(socks.seen()[0], HOST);
}

#[tokio::test]
async fn a_refusal_names_the_corporate_proxy_and_not_its_password() {
    let (pve, corporate) = (Pve::start(), corporate("other").await);
    let url = format!("http://corp:hunter2@{}", corporate.address);
    let proxy = start(&pve, "", &[("HTTPS_PROXY", &url)]).await;
    let reply = proxy.client("api").get(VERSION).await;
    assert_says(
        &reply.reason,
        &["through HTTPS_PROXY", &corporate.address.to_string(), "authorization required"],
    );
    assert_omits(&(reply.text() + &proxy.log()), &["hunter2", &CREDENTIAL[6..]]);
}

#[tokio::test]
async fn a_proxy_that_is_its_own_corporate_proxy_says_so_and_does_not_loop() {
    let (pve, reserved) = (Pve::start(), Pve::start());
    reserved.close_port();
    // Both sockets allow it to be reused, and no other test is given it meanwhile.
    let address = reserved.address();
    tokio::task::yield_now().await;
    let proxy = start(
        &pve,
        &format!("connect: {address}"),
        &[("HTTPS_PROXY", &format!("http://{address}"))],
    )
    .await;
    assert_says(&proxy.event("tunnel refused").await.to_string(), &["back to itself"]);
    assert_says(&proxy.client("api").get(VERSION).await.reason, &["through HTTPS_PROXY"]);
}
