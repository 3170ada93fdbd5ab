//! The recorded clients, with a task that never finishes.

use crate::capture::*;
use crate::rig::{Act, Received, Rig, soap};
use crate::support::check::*;
use crate::support::client::Reply;

/// What a look-up finds of the task in a recorded update.
fn truth(update: &Exchange) -> String {
    let body = &update.reply.body;
    let object = &body[elements(body, "obj")[0].clone()];
    let info =
        elements(body, "val").into_iter().map(|at| &body[at]).find(|it| it.contains("TaskInfo"));
    soap(&format!(
        "<returnval>{object}<propSet><name>info</name>{}</propSet></returnval>",
        info.unwrap()
    ))
}

#[track_caller]
fn assert_fault(reply: &Reply, phrases: &[&str]) {
    assert_eq!((reply.status, reply.header("Content-Type")), (500, "text/xml; charset=utf-8"));
    assert_eq!(reply.header("Proxy-Status"), "deadlined; error=http_response_timeout");
    assert_eq!(reply.headers.get("Set-Cookie"), None);
    assert_says(&reply.text(), &["<faultstring>deadlined: ", r#"xsi:type="SystemError""#]);
    assert_says(&reply.text(), phrases);
}

/// Plays the provider up to the wait for this task, which stays running. Returns the wait's end.
async fn terraform_stuck_on(rig: &Rig, task: &str) -> Reply {
    let capture = load(TERRAFORM);
    let wait = position(&capture, &["<CreateFilter", task]) + 1;
    let running = capture[wait].replace("<state>success", "<state>running");
    rig.set_truth(truth(&running));
    rig.replay(&capture[..wait]).await;
    rig.replay(std::slice::from_ref(&running)).await;
    let next = running.replace("</_this>", "</_this><version>-</version>");
    let cut = rig.send(&next.request, Act::Hang).await;
    rig.replay(&capture[wait + 1..=wait + 1]).await;
    cut
}

#[tokio::test]
async fn the_providers_stuck_clone_is_cut_in_mid_long_poll() {
    let rig = Rig::start("default: 1m, create: 3s").await;
    let (cut, elapsed) = timed(terraform_stuck_on(&rig, "task-58")).await;
    assert_fault(
        &cut,
        &["clone of VM ", "3s budget (budgets.create", "task task-58 may still be running"],
    );
    assert_took(elapsed, secs(3));
    let [look_up] = &rig.of_proxy()[..] else { panic!("one look-up") };
    assert_says(&look_up.body, &["<RetrieveProperties ", ">task-58<"]);
    assert_eq!(look_up.headers.get("SOAPAction"), Some("urn:vim25/6.7"));
    assert_omits(&(rig.proxy.log() + &cut.text()), &["b401176a", "session["]);
}

#[tokio::test]
async fn the_rollback_after_the_providers_cut_reconfigure_gets_a_budget_of_its_own() {
    let rig = Rig::start("default: 1m, create: 3s").await;
    assert_fault(
        &terraform_stuck_on(&rig, "task-61").await,
        &["config of VM v17989095850 (vm-60)"],
    );

    let capture = load(TERRAFORM);
    let at = position(&capture, &["<PowerOnVM_Task"]);
    let [start, collector, filter, done, end] = &capture[at..at + 5] else { unreachable!() };
    let running = done.replace("<state>success", "<state>running");
    let destroy = start.replace("PowerOnVM_Task", "Destroy_Task");
    rig.replay(&[destroy, collector.clone(), filter.clone(), running]).await;
    tokio::time::sleep(secs(4)).await;
    rig.replay(&[done.clone(), end.clone()]).await;
    let ended = rig.proxy.event("operation ended").await;
    assert_eq!([&ended["kind"], &ended["outcome"]], ["delete", "succeeded"]);
}

#[tokio::test]
async fn a_stuck_task_is_cut_for_govmomi_and_pyvmomi() {
    let cut = async |capture, step, task| {
        let (rig, capture) = (Rig::start("default: 2s").await, load(capture));
        let first = position(&capture, &["<WaitForUpdates"]);
        let last = position(&capture, &["<WaitForUpdates", "<version"]);
        rig.set_truth(truth(&capture[first]));
        let (cut, elapsed) = timed(async {
            rig.replay(&capture[..last]).await;
            rig.send(&capture[last].request, Act::Hang).await
        })
        .await;
        assert_fault(&cut, &[step, "last state: running", task]);
        assert_took(elapsed, secs(2));
    };
    tokio::join!(
        cut(GOVMOMI, "stop of VM vm-57", "task task-68 may still be running; operation op-7"),
        cut(GOVMOMI_SHARED, "clone of VM clone-", "task task-71 may still be running"),
        cut(PYVMOMI, "stop of VM vm-57", "task task-81 may still be running"),
    );
}

#[tokio::test]
async fn a_wait_keeps_its_deadline_across_a_restart_and_the_state_has_no_cookie() {
    let (mut rig, capture) = (Rig::start("default: 8s").await, load(GOVMOMI_SHARED));
    let last = position(&capture, &["<WaitForUpdates", "<version"]);
    let state = rig.proxy.dir().join("state");
    rig.set_truth(truth(&capture[last - 1]));
    let (cut, elapsed) = timed(async {
        rig.replay(&capture[..last]).await;
        rig.restart().await;
        rig.send(&capture[last].request, Act::Hang).await
    })
    .await;
    assert_fault(&cut, &["clone of VM clone-", "task task-71 may still be running"]);
    // A restart takes any time on a busy machine, so it is the id that shows the clock to be the same.
    let began = |it: &Received| {
        let id = it.headers.get("X-Operation-Id").filter(|_| it.body.contains("<CloneVM_Task"));
        id.is_some_and(|id| cut.text().contains(&format!("operation {id}")))
    };
    assert!(rig.of_clients().iter().any(began), "{}", cut.text());
    assert!(elapsed >= secs(8), "early: {elapsed:?}");
    for file in std::fs::read_dir(state).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert_omits(&String::from_utf8_lossy(&bytes), &["045d35ee", "session["]);
    }
}

#[tokio::test]
async fn each_fetch_of_a_spent_task_is_cut_until_it_finishes_and_the_cancel_is_sent_once() {
    let rig =
        Rig::start("default: 2s, rules: [{ match: { action: stop }, on_expiry: cancel }]").await;
    let capture = load(PYVMOMI);
    let running = &capture[position(&capture, &["<Fetch", "task-81"])];
    rig.replay(&capture[..=position(&capture, &["<PowerOffVM_Task"])]).await;
    tokio::time::sleep(secs(2)).await;
    for _ in 0..3 {
        let cut = rig.send(&running.request, Act::Reply(running.reply.clone())).await;
        assert_fault(&cut, &["cancel requested for task task-81"]);
    }
    rig.replay(&[running.replace("<state>running", "<state>error")]).await;
    eventually("the cancel is sent", async || !rig.of_proxy().is_empty()).await;
    let [cancel] = &rig.of_proxy()[..] else { panic!("one cancel") };
    assert_says(&cancel.body, &["<CancelTask", ">task-81<"]);
    assert_eq!(rig.proxy.events("operation cut").len(), 1);
}

#[tokio::test]
async fn a_long_poll_whose_connection_breaks_is_not_sent_again_and_still_gets_its_result() {
    let (rig, capture) = (Rig::start("default: 1m").await, load(GOVMOMI));
    let last = position(&capture, &["<WaitForUpdates", "<version"]);
    rig.replay(&capture[..last]).await;
    rig.set_truth(truth(&capture[last]));
    let reply = rig.send(&capture[last].request, Act::Close).await;
    assert_eq!((reply.status, reply.header("Proxy-Status")), (200, "deadlined"));
    assert_says(&reply.text(), &["<WaitForUpdatesExResponse", "<state>success</state>"]);
    assert_eq!(rig.of_clients().len(), last + 1);
}

#[tokio::test]
async fn of_ten_clones_on_the_default_collector_nine_get_their_result_and_one_is_cut() {
    let (rig, capture) = (Rig::start("default: 6s").await, load(GOVMOMI_SHARED));
    let [login, clone, filter, running, done, destroy] = &capture[..] else { unreachable!() };
    let filter_id = &destroy.request.body[elements(&destroy.request.body, "_this")[0].clone()];
    let filter_id = filter_id.split(['>', '<']).nth(2).unwrap();
    let task = |it: &Exchange, n| it.replace("task-71", &format!("task-{n}00"));
    let own = |it: &Exchange, n| it.replace(filter_id, &format!("filter-{n}"));
    rig.replay(std::slice::from_ref(login)).await;
    for n in 0..10 {
        rig.replay(&[task(clone, n), own(&task(filter, n), n)]).await;
    }
    // Every update goes to a wait that is not its own.
    for n in 1..10 {
        let update = own(&task(done, n), n);
        rig.replay(&[Exchange { request: running.request.clone(), reply: update.reply }]).await;
    }
    rig.set_truth(truth(&task(running, 0)));
    let client = async |n| loop {
        let reply = rig.send(&done.request, Act::Hang).await;
        if reply.status != 200 || reply.text().contains(&format!(">task-{n}00<")) {
            let destroy = own(destroy, n);
            rig.send(&destroy.request, Act::Reply(destroy.reply)).await;
            return reply;
        }
    };
    let replies = futures_util::future::join_all((0..10).map(client)).await;
    assert_fault(&replies[0], &["task task-000 may still be running"]);
    replies[1..].iter().for_each(|it| assert_says(&it.text(), &["<state>success</state>"]));
}
