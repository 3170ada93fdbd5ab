//! The customization event that govmomi's tailer can miss.

use super::Rig;
use crate::support::check::*;

async fn assert_healed(loss: &str) {
    let (alone, behind) =
        (Rig::start(loss, "default: 1m").await, Rig::start(loss, "default: 1m").await);
    let (hung, healed) = tokio::join!(
        alone.govmomi_without_proxy(&["-timeout=17s", "customize"]),
        behind.govmomi(&["customize"])
    );
    assert_says(&hung.unwrap_err(), &["gave up waiting for the event"]);
    assert_eq!(alone.count("result").await, 1);

    assert_eq!(healed.unwrap(), "got the event\n");
    let delay = behind.times("CurrentTime").await[0] - behind.times("result").await[0];
    println!("{loss}: delivered after {delay:?}");
    assert!((secs(5)..secs(12)).contains(&delay), "delivered after {delay:?}");
    assert_eq!(behind.proxy.events("wait healed").len(), 1);
    assert_eq!(behind.proxy.metric("deadlined_healed_total", &[]).await, 1.0);
    assert_eq!(behind.proxy.events("operation opened").len(), 1);
}

#[tokio::test]
async fn an_event_that_is_pushed_off_the_page_is_delivered() {
    assert_healed("page=coalesce&noise=10").await;
}

#[tokio::test]
async fn an_event_that_is_out_of_order_is_delivered() {
    assert_healed("page=misorder").await;
}

#[tokio::test]
async fn an_event_whose_reply_is_never_sent_is_delivered() {
    assert_healed("page=mute").await;
}

#[tokio::test]
async fn a_lost_failure_is_delivered_too() {
    let rig = Rig::start("page=mute&customize=fail", "default: 1m").await;
    let output = rig.govmomi(&["customize"]).await.unwrap_err();
    assert_eq!(output, "error: the guest reports a failure\n");
}

#[tokio::test]
async fn a_delivered_event_arrives_once_and_the_whole_sequence_is_one_create() {
    let rig = Rig::start("", "default: 1m").await;
    assert_eq!(rig.govmomi(&["-shared", "customize"]).await.unwrap(), "got the event\n");
    let ended = rig.proxy.event("operation ended").await;
    assert_eq!([&ended["kind"], &ended["outcome"]], ["create", "succeeded"]);
    assert_eq!(rig.proxy.events("operation opened").len(), 1);
    assert_omits(&rig.proxy.log(), &["wait healed", "client gave up"]);
}

#[tokio::test]
async fn a_timeout_says_how_far_the_guest_got() {
    let budgets = "default: 1m, rules: [{ match: { action: customization }, budget: 4s }]";
    let cut = async |settings, options, state| {
        let rig = Rig::with_options(settings, budgets, options).await;
        let output = rig.govmomi(&["customize"]).await.unwrap_err();
        assert_says(&output, &["deadlined: customization of VM web (vm-", "4s budget", state]);
    };
    tokio::join!(
        cut("customize=silent", "", "never started"),
        cut("customize=stuck", "", "and did not finish"),
        cut("page=mute", "heal: false", "but the client missed the event"),
    );
}
