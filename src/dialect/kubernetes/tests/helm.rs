//! Releases, and both of Helm's ways to wait.

use super::*;

#[test]
fn a_helm_watch_is_cut_only_when_every_release_in_its_namespace_is_spent() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let watching = get(HELM, &format!("{DEPLOYMENTS}?watch=true"));
    record(&mut bench, "POST", "a.v1", "pending-install");
    bench.call(
        from(HELM, "PATCH", &format!("{DEPLOYMENTS}/web"), &json!({})),
        &answer(201, &deployment(0)),
    );
    let mut open = watch(&mut bench, watching.clone());
    bench.sleep(40);
    record(&mut bench, "PUT", "a.v1", "pending-install");
    assert_eq!(seconds_left(&mut bench, &mut open), Some(20));
    record(&mut bench, "POST", "b.v1", "pending-install");
    assert_eq!(seconds_left(&mut bench, &mut open), Some(60));
    record(&mut bench, "PUT", "b.v1", "deployed");
    assert_eq!(seconds_left(&mut bench, &mut open), Some(20));

    let cut = bench.wake(&mut open);
    let message = bench.close(open, cut).unwrap();
    assert!(
        message.contains("install of release prod/a")
            && message.contains("Deployment prod/web (0 of 2")
    );
    assert!(bench.call(watching.clone(), &answer(200, &Value::Null)).is_some());

    assert_eq!(record(&mut bench, "PUT", "a.v1", "failed"), None);
    record(&mut bench, "POST", "a.v2", "pending-rollback");
    let mut open = watch(&mut bench, watching);
    assert_eq!(seconds_left(&mut bench, &mut open), Some(60));
}

/// A release that is under way with one Deployment, and Helm's legacy poll of that.
fn legacy_install(budgets: &str) -> (Bench, Request) {
    let (mut bench, web) = (Bench::new(&PROFILE, budgets), format!("{DEPLOYMENTS}/web"));
    record(&mut bench, "POST", "a.v1", "pending-install");
    bench.call(from(HELM, "PATCH", &web, &json!({})), &answer(201, &deployment(0)));
    (bench, get(HELM, &web))
}

#[test]
fn a_legacy_wait_is_given_a_failure_and_is_cut_if_it_polls_past_that() {
    let mut stalled = deployment(0);
    stalled["status"]["conditions"] =
        json!([{ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" }]);
    let (mut bench, poll) = legacy_install("{ default: 15s }");
    assert_eq!(bench.call(poll.clone(), &answer(200, &deployment(0))), None);
    bench.sleep(20);
    let (after, message) = poll_until_cut(&mut bench, &poll, &stalled).unwrap();
    assert!(after == 10 && message.contains("ProgressDeadlineExceeded"), "{after}: {message}");
}

#[test]
fn a_release_outlasts_a_poll_that_rides_out_an_outage() {
    let (mut bench, poll) = legacy_install("{ default: 1m }");
    let (mut open, _) = bench.open(poll.clone());
    bench.sleep(40);
    let next = bench.answer(&mut open, &answer(200, &deployment(0)));
    assert_eq!(bench.close(open, next), None);
    assert_eq!(poll_until_cut(&mut bench, &poll, &deployment(0)).unwrap().0, 20);
}

#[test]
fn a_helm_command_with_no_release_does_not_take_anothers_deadline() {
    let (mut bench, _) = legacy_install("{ default: 10s }");
    let is_wait = |bench: &mut Bench, collection: &str| {
        let (mut open, _) = bench.open(get(HELM, &format!("{collection}?watch=true")));
        matches!(bench.answer(&mut open, &answer(200, &Value::Null)), Next::Follow)
    };
    let pods = "/api/v1/namespaces/prod/pods";
    assert!(!is_wait(&mut bench, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"));
    record(&mut bench, "PUT", "a.v0", "deployed");
    assert!(is_wait(&mut bench, pods));
    // `helm test b`
    record(&mut bench, "PUT", "b.v1", "deployed");
    assert_eq!([pods, DEPLOYMENTS].map(|it| is_wait(&mut bench, it)), [false, true]);
}

#[test]
fn hooks_run_on_their_releases_clock() {
    let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
    let jobs = "/apis/batch/v1/namespaces/prod/jobs";
    record(&mut bench, "POST", "a.v1", "pending-install");
    for (hook, left) in [("first", 60), ("second", 40)] {
        let job = json!({ "kind": "Job", "metadata": { "name": hook } });
        bench.call(from(HELM, "POST", jobs, &job), &answer(201, &job));
        let target = format!("{jobs}?watch=true&fieldSelector=metadata.name={hook}");
        let mut open = watch(&mut bench, get(HELM, &target));
        assert_eq!(seconds_left(&mut bench, &mut open), Some(left));
        bench.sleep(20);
        bench.tell(&mut open, |watch, cx| watch.hung_up(cx));
        bench.close(open, Next::Deliver);
        record(&mut bench, "PUT", "a.v1", "pending-install");
    }
    let mut open = watch(&mut bench, get(HELM, &format!("{DEPLOYMENTS}?watch=true")));
    assert_eq!(seconds_left(&mut bench, &mut open), Some(20));
}

#[test]
fn an_uninstall_that_is_run_again_gets_a_whole_budget() {
    for (run_again, left) in [(false, 40), (true, 60)] {
        let mut bench = Bench::new(&PROFILE, "{ default: 1m }");
        record(&mut bench, "PUT", "a.v1", "uninstalling");
        bench.sleep(20);
        if run_again {
            let history = format!("{SECRETS}?labelSelector=name%3Da%2Cowner%3Dhelm");
            bench.call(get(HELM, &history), &answer(200, &json!({})));
        }
        record(&mut bench, "PUT", "a.v1", "uninstalling");
        let mut open = watch(&mut bench, get(HELM, &format!("{DEPLOYMENTS}?watch=true")));
        assert_eq!(seconds_left(&mut bench, &mut open), Some(left));
    }
}

#[test]
fn a_release_whose_helm_was_killed_cuts_nobody() {
    let mut bench = Bench::new(&PROFILE, "{ default: 10s }");
    record(&mut bench, "POST", "a.v1", "pending-install");
    bench.sleep(30);
    assert_eq!(
        bench.call(get(HELM, &format!("{DEPLOYMENTS}?watch=true")), &answer(200, &Value::Null)),
        None
    );
}
