//! Whose request it is, and how long a login is remembered.

use std::time::Duration;

use super::*;
use crate::dialect::Standing;
use crate::dialect::vsphere::logins::Logins;
use crate::engine::{Digest, OperationId};

const MANAGER: (&str, &str) = ("SessionManager", "SessionManager");

fn log_in(lab: &mut Lab, session: &str, user: &str) {
    let mut reply = answer(&format!("<returnval><userName>{user}</userName></returnval>"));
    let cookie = format!("vmware_soap_session=\"{session}\"; Path=/; Secure");
    reply.head.headers.insert("set-cookie", cookie.parse().unwrap());
    lab.pass("Login", MANAGER, "", &reply);
    lab.session = session.to_owned();
}

#[test]
fn a_run_spans_a_users_soap_and_rest_logins_and_no_other_users() {
    let mut lab = Lab::new("default: 1h");
    (lab.labels.run, lab.labels.run_budget) =
        (OperationId::parse(b"ci"), Some(Duration::from_secs(60)));
    log_in(&mut lab, "plan", r"VSPHERE.LOCAL\Ann");
    lab.pass("Fetch", ("Folder", "root"), "", &answer(""));
    lab.sleep(50);
    for (session, user, cut) in [("apply", r"VSPHERE.LOCAL\Ann", true), ("other", "bob", false)] {
        log_in(&mut lab, session, user);
        lab.start("PowerOnVM_Task", "vm-1", "", "task-1");
        lab.sleep(10);
        assert_eq!(lab.fetch("task-1", &task_info("running")).is_some(), cut);
    }

    // ann@vsphere.local:secret
    let basic = [("authorization", "Basic YW5uQHZzcGhlcmUubG9jYWw6c2VjcmV0")];
    lab.call(request("POST", "/api/session", &basic, ""), &reply(201, r#""token""#));
    let poll = request("GET", "/api/cis/tasks/t", &[("vmware-api-session-id", "token")], "");
    let message = lab.call(poll, &reply(200, r#"{"status":"RUNNING"}"#));
    assert_says(&message.unwrap(), &["for the whole run"]);
}

#[test]
fn one_login_does_not_continue_anothers_change() {
    let mut lab = Lab::new("default: 1m");
    log_in(&mut lab, "first", "ann");
    lab.start("ReconfigVM_Task", "vm-1", "", "task-1");
    lab.sleep(50);
    lab.fetch("task-1", &task_info("success"));
    log_in(&mut lab, "second", "ann");
    lab.start("PowerOnVM_Task", "vm-1", "", "task-2");
    lab.sleep(59);
    assert_eq!(lab.fetch("task-2", &task_info("running")), None);
}

#[test]
fn a_logins_filters_go_at_logout() {
    let mut lab = Lab::new("default: 1m");
    lab.watch_task(SHARED, "CloneVM_Task", "task-1");
    lab.pass("Logout", MANAGER, "", &answer(""));
    let mut open = lab.wait(SHARED);
    assert!(lab.run(&mut open, 600, running("task-1")).is_none());
}

#[test]
fn a_silent_login_is_forgotten_and_a_busy_one_is_not() {
    let (mut logins, began) = (Logins::new(Digest::PUBLIC), Instant::now());
    ["silent", "busy"].iter().for_each(|session| logins.log_in(session, "ann", began));
    for hours in 1..=3 {
        assert!(
            logins.find(logins.key("busy"), began + Duration::from_secs(hours * 3600)).is_some()
        );
    }
    assert!(logins.peek_mut(logins.key("silent")).is_none());
}

#[test]
fn a_fault_proves_the_session_unless_it_is_about_the_session() {
    let fault =
        |name| reply(500, envelope(&format!("<s:Fault><detail><{name}/></detail></s:Fault>")));
    assert_eq!((PROFILE.standing)(&fault("InvalidStateFault")), Standing::Accepted);
    assert_eq!((PROFILE.standing)(&fault("NotAuthenticatedFault")), Standing::Rejected);
}

#[test]
fn only_reads_may_be_sent_again() {
    let mut lab = Lab::new("default: 1m");
    let mut is_mutation = |method| {
        let request = lab.soap(method, ("Folder", "root"), "");
        matches!(lab.open(request).1, Next::Forward(forward) if forward.traffic.is_mutation())
    };
    let reads =
        ["RetrieveProperties", "QueryConfigOption", "PbmQueryAssociatedProfile", "CurrentTime"];
    assert_eq!(reads.map(&mut is_mutation), [false; 4]);
    let others =
        ["QueryDatastore_Task", "CreateFolder", "CreateFilter", "Login", "ReadNextEvents", "Novel"];
    assert_eq!(others.map(&mut is_mutation), [true; 6]);
}
