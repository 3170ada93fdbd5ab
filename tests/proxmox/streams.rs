//! Consoles and uploads have no budget and are never buffered.

use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::client::{Client, Reply};
use crate::support::pve::{Fault, Job, Pace, Route};
use crate::support::rig::Rig;
use crate::support::wire::Wire;

const SHORT_BUDGETS: &str = "default: 2s, read: 2s, grace: 100ms";
const UPLOAD: &str = "/api2/json/nodes/pve1/storage/local/upload";
const MIB: usize = 1 << 20;

fn uploader(rig: &Rig, length: usize) -> Client {
    let client = rig.client().with("Content-Type", "multipart/form-data; boundary=iso");
    client.with("Content-Length", length)
}

#[tokio::test]
async fn a_console_outlives_every_budget() {
    let rig = Rig::start(SHORT_BUDGETS).await;
    let client = rig.client().with("Connection", "Upgrade").with("Upgrade", "websocket");
    let client = client.with("Sec-WebSocket-Key", "MDEyMzQ1Njc4OWFiY2RlZg==");
    let client = client.with("X-Operation-Id", "console");
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.head("GET", &vm("/vncwebsocket?port=5900"))).await.unwrap();
    let reply = Reply::read(&mut wire).await.unwrap();
    assert_eq!((reply.status, reply.header("Upgrade")), (101, "websocket"));

    for pause in [secs(0), secs(6)] {
        sleep(pause).await;
        wire.write(b"\x82\x03RFB").await.unwrap();
        let echo = tokio::time::timeout(secs(10), wire.read_exactly(5)).await;
        assert_eq!(echo.unwrap().unwrap(), b"\x82\x03RFB");
    }
}

#[tokio::test]
async fn a_large_upload_slower_than_the_budget_is_streamed_and_its_task_gets_a_whole_budget() {
    const PARTS: usize = 8;
    const PART: usize = 16 * MIB;
    let rig = Rig::start(SHORT_BUDGETS).await;
    rig.pve.pace(Job::Upload, Pace::Takes(millis(500)));
    let client = uploader(&rig, PARTS * PART);
    let mut wire = client.connect().await.unwrap();
    wire.write(&client.head("POST", UPLOAD)).await.unwrap();
    let part = vec![0xEE; PART];
    for sent in 1..=PARTS {
        sleep(millis(500)).await;
        wire.write(&part).await.unwrap();
        eventually("the part arrives", async || rig.pve.uploaded() == sent * PART).await;
    }

    let task = upid(&Reply::read(&mut wire).await.unwrap());
    assert_succeeded(&wait(&rig.client(), &task).await);
    #[cfg(target_os = "linux")]
    assert!(rig.proxy.peak_memory() < PARTS * PART / 2, "{} bytes", rig.proxy.peak_memory());
}

#[tokio::test]
async fn an_early_reply_reaches_a_client_that_has_paused_its_upload() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject(Route::UPLOAD, 1, Fault::Status(403, "Permission check failed"));
    let client = uploader(&rig, 4096 * MIB);
    let mut wire = client.connect().await.unwrap();
    wire.write(&[client.head("POST", UPLOAD), vec![0; 1000]].concat()).await.unwrap();

    let reply = Reply::read(&mut wire).await.unwrap();
    assert_eq!((reply.status, reply.reason.as_str()), (403, "Permission check failed"));
}

#[tokio::test]
async fn an_early_reply_reaches_a_client_that_is_still_sending() {
    let rig = Rig::start("default: 1m").await;
    rig.pve.inject_forever(Route::UPLOAD, Fault::Status(403, "Permission check failed"));
    let client = uploader(&rig, 256 * MIB);
    // The reply races with the broken pipe, so one try would prove little.
    for _ in 0..10 {
        let (reading, writing) = tokio::io::split(client.connect().await.unwrap().stream);
        let (mut reading, mut writing) = (Wire::new(reading), Wire::new(writing));
        writing.write(&client.head("POST", UPLOAD)).await.unwrap();
        let sending = tokio::spawn(async move {
            let part = vec![0; MIB];
            for _ in 0..256 {
                writing.write(&part).await?;
            }
            std::io::Result::Ok(())
        });
        let reply = Reply::read(&mut reading).await.unwrap();
        sending.abort();
        assert_eq!((reply.status, reply.reason.as_str()), (403, "Permission check failed"));
    }
    assert_eq!(rig.pve.count(Route::UPLOAD), 10);
}
