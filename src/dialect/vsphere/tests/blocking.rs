//! Calls that do all their work before they answer.

use std::time::Duration;

use super::*;
use crate::engine::OperationId;

fn rest(target: &str) -> Request {
    request("POST", target, &[("vmware-api-session-id", "token")], "{}")
}

/// When a call that never gets an answer is failed, if it is.
fn failed_at(budgets: &str, call: fn(&Lab) -> Request) -> Option<f64> {
    let mut lab = Lab::new(budgets);
    let request = call(&lab);
    let (mut open, _) = lab.open(request);
    open.mark_sent(lab.now);
    let next = lab.run(&mut open, 100_000, |_| None)?;
    assert_says(&lab.close(open, next).unwrap(), &["its outcome is unknown"]);
    Some(lab.seconds())
}

#[test]
fn a_call_that_blocks_has_an_operations_budget_and_at_least_the_read_budget() {
    let calls: [fn(&Lab) -> Request; 3] = [
        |lab| lab.soap("RescanAllHba", ("HostStorageSystem", "storage-1"), ""),
        |_| rest("/api/vcenter/vm-template/library-items"),
        |_| rest("/api/vcenter/vm?action=clone"),
    ];
    for call in calls {
        assert_eq!(failed_at("default: 1h", call), Some(3600.0));
        assert_eq!(failed_at("default: 1m", call), Some(300.0));
        assert_eq!(failed_at("default: 1m, rules: [{ match: {}, budget: none }]", call), None);
    }
}

#[test]
fn a_call_that_only_starts_a_task_never_hangs() {
    let unlimited = "default: 1m, rules: [{ match: {}, budget: none }]";
    let call = |_: &Lab| rest("/api/vcenter/vm?action=clone&vmw-task=true");
    assert_eq!(failed_at(unlimited, call), Some(300.0));
}

#[test]
fn a_write_with_nothing_to_wait_for_passes_in_a_spent_run() {
    let mut lab = Lab::new("default: 1h");
    (lab.labels.run, lab.labels.run_budget) =
        (OperationId::parse(b"ci"), Some(Duration::from_secs(60)));
    let mut is_refused = |target| {
        let refusal = lab.call(rest(target), &reply(200, "{}"));
        lab.sleep(61);
        refusal.is_some()
    };
    assert!(!is_refused("/api/vcenter/vm/vm-1/power?action=start"));
    assert!(is_refused("/api/vcenter/vm/vm-2/power?action=start"));
    assert!(!is_refused("/api/vcenter/vm/vm-2/console/tickets"));
}
