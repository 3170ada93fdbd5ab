//! The Terraform provider's recorded create, with its customization event lost.

use tokio::time::timeout;

use crate::capture::*;
use crate::rig::{Act, Rig, soap};
use crate::support::check::*;

const SUCCEEDED: &str = "CustomizationSucceeded";

/// The provider, about to send the wait that had the event in the recording.
struct Provider {
    rig: Rig,
    wait: Exchange,
    /// The events of that wait's page, the result first.
    page: Vec<String>,
    rest: Vec<Exchange>,
}

impl Provider {
    async fn start(budgets: &str, options: &str) -> Self {
        let (rig, mut capture) = (Rig::with_options(budgets, options).await, load(TERRAFORM));
        let at = capture.iter().position(|it| it.reply.body.contains(SUCCEEDED)).unwrap();
        let (rest, wait) = (capture.split_off(at + 1), capture.pop().unwrap());
        let body = &wait.reply.body;
        let page: Vec<_> =
            elements(body, "Event").into_iter().map(|at| body[at].to_owned()).collect();
        let result = page[0].replace("<Event ", "<returnval ").replace("</Event>", "</returnval>");
        rig.set_truth(soap(&result));
        rig.replay(&capture).await;
        Self { rig, wait, page, rest }
    }

    /// Plays the wait as `lost`, or never answers it, and then leaves the provider waiting.
    async fn assert_healed(&self, lost: Option<Exchange>) {
        let Self { rig, wait, page, rest } = self;
        let (healed, elapsed) = timed(async {
            rig.replay(lost.as_slice()).await;
            rig.send(&wait.request, Act::Hang).await
        })
        .await;
        assert!((secs(5)..secs(12)).contains(&elapsed), "healed after {elapsed:?}");
        let (body, recorded) = (healed.text(), &wait.reply.body);
        let content = |event: &str| event.split_once('>').unwrap().1.to_owned();
        let events: Vec<_> =
            elements(&body, "Event").into_iter().map(|at| content(&body[at])).collect();
        assert_eq!((healed.status, events), (200, vec![content(&page[0])]));
        for name in ["version", "filter", "obj"] {
            assert_says(&body, &[&recorded[elements(recorded, name)[0].clone()]]);
        }
        assert_says(&body, &[SUCCEEDED]);

        // govmomi may send one more wait, which must not fetch the event a second time.
        let sent = rig.of_clients().len();
        let again = rig.send(&wait.request, Act::Reply(wait.reply.clone()));
        assert!(timeout(secs(2), again).await.is_err());
        assert_eq!(rig.of_clients().len(), sent);
        rig.replay(rest).await;
        assert_eq!(rig.proxy.event("wait healed").await["resource"], "vm/vm-60");
        assert_eq!(rig.proxy.metric("deadlined_healed_total", &[]).await, 1.0);
    }
}

#[tokio::test]
async fn an_event_that_is_pushed_off_the_page_is_delivered() {
    let provider = Provider::start("default: 1m", "").await;
    provider.assert_healed(Some(provider.wait.replace(&provider.page[0], ""))).await;
}

#[tokio::test]
async fn an_event_that_is_out_of_order_is_delivered() {
    let provider = Provider::start("default: 1m", "").await;
    let [result, before] = [&provider.page[0], &provider.page[1]];
    let swapped = provider.wait.replace(&format!("{result}{before}"), &format!("{before}{result}"));
    provider.assert_healed(Some(swapped)).await;
}

#[tokio::test]
async fn an_event_whose_reply_is_never_sent_is_delivered() {
    Provider::start("default: 1m", "").await.assert_healed(None).await;
}

#[tokio::test]
async fn a_delivered_event_is_not_repeated_and_the_whole_create_is_one_operation() {
    let Provider { rig, wait, rest, .. } = Provider::start("default: 1m", "").await;
    rig.replay(std::slice::from_ref(&wait)).await;
    assert!(timeout(secs(2), rig.send(&wait.request, Act::Hang)).await.is_err());
    rig.replay(&rest).await;
    let ended = rig.proxy.event("operation ended").await;
    assert_eq!(
        [&ended["kind"], &ended["action"], &ended["outcome"]],
        ["create", "clone", "succeeded"]
    );
    assert_eq!(rig.proxy.events("operation opened").len(), 1);
    assert_omits(&rig.proxy.log(), &["wait healed", "client gave up"]);
}

#[tokio::test]
async fn with_healing_off_the_timeout_says_that_the_event_was_missed() {
    let Provider { rig, wait, .. } = Provider::start("default: 6s", "heal: false").await;
    let cut = rig.send(&wait.request, Act::Hang).await;
    assert_eq!(cut.status, 500);
    assert_says(
        &cut.text(),
        &["succeeded at 2027-01-02T17:06:30Z, but the client missed the event"],
    );
}
