//! Who a request belongs to: tokens, tickets, and credentials that Proxmox refuses.

use std::time::Instant;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::sleep;

use crate::calls::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::pve::{Fault, Job, OTHER_TOKEN, PASSWORD, Route, TOKEN, USER};
use crate::support::rig::Rig;

struct Login {
    ticket: String,
    csrf: String,
}

impl Login {
    async fn new(rig: &Rig, password: &str) -> Self {
        let password = utf8_percent_encode(password, NON_ALPHANUMERIC);
        let form = format!("username={USER}&password={password}");
        let data = &rig.anonymous().post("/api2/json/access/ticket", &form).await.json()["data"];
        let field = |name: &str| data[name].as_str().expect("a login").to_owned();
        Self { ticket: field("ticket"), csrf: field("CSRFPreventionToken") }
    }

    fn reader(&self, rig: &Rig) -> Client {
        rig.anonymous().with("Cookie", format!("PVELangCookie=en; PVEAuthCookie={}", self.ticket))
    }

    fn writer(&self, rig: &Rig) -> Client {
        self.reader(rig).with("CSRFPreventionToken", &self.csrf)
    }
}

fn forged(rig: &Rig) -> Client {
    let (id, _) = TOKEN.rsplit_once('=').unwrap();
    rig.anonymous().with("Authorization", format!("{id}=00000000-0000-0000-0000-000000000000"))
}

#[tokio::test]
async fn a_ticket_renewed_in_mid_wait_keeps_the_clock() {
    let rig = Rig::stuck(Job::Shutdown, "default: 5s").await;
    let login = Login::new(&rig, PASSWORD).await;
    let start = Instant::now();
    let task = begin(&login.writer(&rig), &vm("/status/shutdown")).await;
    sleep(SLACK).await;
    let renewed = Login::new(&rig, &login.ticket).await;

    assert_says(cut(&wait(&renewed.reader(&rig), &task).await), &["shutdown of VM 1301"]);
    assert_took(start.elapsed(), secs(5));
    // The polls had no CSRF token, so only the shutdown's own credentials can have done this.
    rig.await_stopped_tasks(1).await;
}

#[tokio::test]
async fn a_ticket_is_the_same_caller_however_it_is_sent() {
    let rig = Rig::stuck(Job::Start, "default: 1m").await;
    let login = Login::new(&rig, PASSWORD).await;
    let started = login.writer(&rig).post(&vm("/status/start"), "").await;
    let escaped = utf8_percent_encode(&login.ticket, NON_ALPHANUMERIC);
    for client in [
        rig.anonymous().with("Authorization", format!("PVEAuthCookie={}", login.ticket)),
        rig.anonymous().with("Cookie", format!("PVEAuthCookie={escaped}")),
    ] {
        let polled = poll_once(&client, &upid(&started)).await;
        assert_running(&polled);
        assert_eq!(polled.header("X-Operation-Id"), started.header("X-Operation-Id"));
    }
}

#[tokio::test]
async fn one_callers_expiry_does_not_cut_another_who_watches_the_same_task() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    let task = begin(&rig.client(), &vm("/status/start")).await;
    cut(&wait(&rig.client(), &task).await);

    let (reply, elapsed) =
        timed(wait(&rig.client().with("Authorization", OTHER_TOKEN), &task)).await;
    cut(&reply);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn a_forged_secret_for_a_real_token_id_leaves_no_trace() {
    let rig = Rig::stuck(Job::Start, "default: 2s").await;
    let named = |client: Client| client.with("X-Operation-Id", "deploy").with("X-Run-Id", "apply");
    let forger = named(forged(&rig)).with("X-Operation-Timeout", "1").with("X-Run-Timeout", "1");
    let refusal = forger.post(&vm("/status/start"), "").await;
    assert_eq!((refusal.status, refusal.reason.as_str()), (401, "invalid token value!"));
    assert_eq!(rig.proxy.events("operation opened").len(), 0);
    assert_eq!(rig.proxy.metric("deadlined_operations_total", &[]).await, 0.0);

    let (reply, elapsed) = timed(run(&named(rig.client()), &vm("/status/start"), "")).await;
    assert_says(cut(&reply), &["2s budget"]);
    assert_took(elapsed, BUDGET);
}

#[tokio::test]
async fn a_forged_poll_past_the_deadline_learns_nothing_and_stops_nothing() {
    let rig = Rig::stuck(Job::Shutdown, "default: 1s, grace: 1s").await;
    let task = begin(&rig.client(), &vm("/status/shutdown")).await;
    sleep(millis(1200)).await;

    // pveproxy delays a 401 by 3 s.
    rig.pve.inject(Route::TASK_POLL, 1, Fault::Delay(secs(3)));
    let reply = poll_once(&forged(&rig), &task).await;
    assert_eq!(reply.status, 401, "{reply:?}");
    assert_eq!(reply.headers.get("X-Operation-Id"), None);
    assert_eq!(rig.pve.count(Route::TASK_STOP), 0);
}
