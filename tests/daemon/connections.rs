//! Connections to an upstream: which requests get a second one, and how many are kept.

use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::support::check::*;
use crate::support::proxy::Proxy;
use crate::support::pve::{Fault, Pve, Route};
use crate::support::wire::Wire;

const BUDGETS: &str = "budgets: { default: 10m }\n";

#[tokio::test]
async fn an_upgrade_that_was_sent_is_never_sent_again_as_a_read_would_be() {
    const EXEC: Route = Route("GET", "/exec");
    for (upgrade, tries) in [(false, 2), (true, 1)] {
        let server = Pve::start();
        server.inject(EXEC, 1, Fault::ResetAfterActing);
        let proxy = Proxy::start(&format!("{BUDGETS}{}", server.upstream("k", "kubernetes"))).await;
        let mut client = proxy.client("k").offering("http/1.1");
        if upgrade {
            client = client.with("Connection", "Upgrade").with("Upgrade", "websocket");
        }
        let reply = client.get("/api/v1/namespaces/ci/pods/db/exec?command=migrate").await;
        assert_eq!(server.count(EXEC), tries);
        assert_eq!(reply.headers.get("Proxy-Status").is_some(), upgrade, "{reply:?}");
    }
}

#[tokio::test]
async fn of_a_burst_of_connections_64_are_kept_idle() {
    const BURST: usize = 80;
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    // This kind keeps an idle connection for longer than the test takes.
    let keys = format!(
        "kind: azure, listen: '127.0.0.1:0', url: 'http://{}'",
        server.local_addr().unwrap()
    );
    let proxy = Proxy::start(&format!("{BUDGETS}upstreams: {{ u: {{ {keys} }} }}")).await;
    let client = proxy.client("u");
    let (_, mut wires) = tokio::join!(join_all((0..BURST).map(|_| client.get("/"))), async {
        let mut wires = Vec::new();
        while wires.len() < BURST {
            let mut wire = Wire::new(server.accept().await.unwrap().0);
            // The probe at start sends no request.
            wires.extend(wire.read_head().await.ok().map(|_| wire));
        }
        for wire in &mut wires {
            wire.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").await.unwrap();
        }
        wires
    });
    let closed = join_all(wires.iter_mut().map(|wire| timeout(SLACK, wire.read_to_close()))).await;
    assert_eq!(closed.iter().filter(|closed| closed.is_err()).count(), 64);
}
