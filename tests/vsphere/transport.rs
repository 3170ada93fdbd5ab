//! What passes untouched, and what is never sent twice.

use crate::capture::*;
use crate::rig::{Act, Rig, soap};
use crate::support::check::*;

#[tokio::test]
async fn every_recording_passes_as_it_is_and_leaves_no_secret_in_the_log() {
    let rig = Rig::start("default: 1m").await;
    for capture in [TERRAFORM, GOVMOMI, GOVMOMI_SHARED, PYVMOMI] {
        rig.replay(&load(capture)).await;
        let cookie = &capture.split_once("vmware_soap_session=").unwrap().1[..36];
        assert_omits(
            &(rig.proxy.log() + &rig.proxy.metrics().await),
            &[cookie, "pass", "session["],
        );
    }
    assert_eq!(rig.proxy.events("operation opened").len(), 4);
    assert_omits(&rig.proxy.log(), &["WARN"]);
}

#[tokio::test]
async fn only_a_reply_that_is_read_loses_its_compression() {
    let (rig, capture) = (Rig::start("default: 1m").await, load(TERRAFORM));
    let read = position(&capture, &["<RetrieveProperties"]);
    let mut large = capture[read].clone();
    large.reply.body = soap(&"<returnval>x</returnval>".repeat(250_000));
    rig.replay(&[large, capture[position(&capture, &["<CloneVM_Task"])].clone()]).await;
    let sent = rig.of_clients();
    assert_eq!([0, 1].map(|at| sent[at].headers.get("Accept-Encoding")), [Some("gzip"), None]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn datastore_and_nfc_transfers_are_not_held_in_memory() {
    let rig = Rig::start("default: 1m").await;
    let (disk, before) = ("d".repeat(48 << 20), rig.proxy.peak_memory());
    let transfer = |line, up, down| Exchange {
        request: Message::new(line, &[("Content-Type", "application/octet-stream")], up),
        reply: Message::new("200", &[], down),
    };
    rig.replay(&[
        transfer("POST /nfc/52a1/disk-0.vmdk", &disk, ""),
        transfer("GET /folder/web/web.vmdk?dsName=ds1", "", &disk),
    ])
    .await;
    assert!(rig.proxy.peak_memory() < before + (16 << 20));
}

#[tokio::test]
async fn what_cannot_be_parsed_is_forwarded_as_it_is() {
    let (rig, capture) = (Rig::start("default: 1m").await, load(GOVMOMI));
    let power_off = &capture[position(&capture, &["<PowerOffVM_Task"])];
    rig.replay(&[
        power_off.replace("?>", r#"?><!DOCTYPE x [<!ENTITY e SYSTEM "none">]>"#),
        power_off.replace("</_this>", "</that>"),
        power_off.replace("</_this>", &format!("</_this>{}", " ".repeat(5 << 20))),
    ])
    .await;
    assert_eq!(rig.of_clients().len(), 3);
}

#[tokio::test]
async fn a_mutation_whose_answer_is_lost_is_sent_once_and_gets_a_fault_that_nobody_retries() {
    let (rig, capture) = (Rig::start("default: 1m").await, load(TERRAFORM));
    let clone = &capture[position(&capture, &["<CloneVM_Task"])].request;
    let status = |status| Act::Reply(Message::new(status, &[], ""));
    for (earlier, loss) in [Act::Close, status("502"), status("504")].into_iter().enumerate() {
        let reply = rig.send(clone, loss).await;
        assert_eq!((reply.status, rig.of_clients().len()), (500, earlier + 1));
        assert_says(&reply.text(), &["SystemError", "sent once and its outcome is unknown"]);
    }
}

#[tokio::test]
async fn a_session_key_or_a_ticket_in_a_path_stays_out_of_errors_and_the_log() {
    let (rig, key) = (Rig::start("default: 1m").await, "52a1f3c4-931b-4332-89c6-91b9acd64a54");
    for path in [
        format!("/sdk/vim25/8.0.1.0/PropertyCollector/session%5B{key}%5Dc/WaitForUpdatesEx"),
        format!("/nfc/{key}/disk-0.vmdk"),
    ] {
        let reply = rig.send(&Message::new(&format!("POST {path}"), &[], "{}"), Act::Close).await;
        assert_says(&reply.text(), &["deadlined: POST /", "the connection broke"]);
        assert_omits(&format!("{reply:?}{}", rig.proxy.log()), &[&key[..8], &key[24..]]);
    }
    assert_eq!(rig.proxy.events("request failed").len(), 2);
}

#[tokio::test]
async fn a_slow_read_is_overdue_and_is_not_failed() {
    let (rig, capture) = (Rig::start("default: 1s, read: 1s").await, load(TERRAFORM));
    let read = rig.send(&capture[position(&capture, &["<RetrieveProperties"])].request, Act::Hang);
    assert!(tokio::time::timeout(secs(4), read).await.is_err());
    assert_eq!(rig.proxy.event("wait overdue").await["action"], "read");
}

#[tokio::test]
async fn a_malformed_operation_id_is_refused_by_name() {
    let (rig, capture) = (Rig::start("default: 1m").await, load(GOVMOMI));
    let call = capture[position(&capture, &["<PowerOffVM_Task", ">op-7<"])]
        .replace(">op-7<", &format!(">{}<", "7".repeat(129)));
    let reply = rig.send(&call.request, Act::Reply(call.reply)).await;
    assert_eq!((reply.status, rig.of_clients().len()), (500, 0));
    assert_says(&reply.text(), &["SystemError", "the operationID header is malformed"]);
}
