//! Which variables change, and where they then lead.

use crate::job::*;
use crate::support::check::*;
use crate::support::pve::{self, Pace, Route};
use crate::support::replay::Bpg;
use crate::support::rig::VMID;
use crate::support::sidecar::Workspace;

#[tokio::test]
async fn each_variable_still_leads_to_its_own_upstream_and_no_other_is_set() {
    let (workspace, first, second) = (Workspace::new(), node(), node());
    let mut run = workspace.run("--budget 1m");
    run.envs(bpg(&first))
        .env("PM_API_URL", second.url() + "/api2/json")
        .env("PM_TLS_INSECURE", "1");
    let job = Job::start(run.env("PROXMOX_URL", "")).await;
    assert!(job.variable("PM_API_URL").ends_with("/api2/json"));
    assert_ne!(job.variable(BPG), first.url());
    assert_eq!((job.get("PROXMOX_URL"), job.get("PROXMOX_PORT")), (Some(""), None));
    assert_eq!((job.get("KUBECONFIG"), job.get("HTTP_PROXY")), (None, None));

    job.client("PM_API_URL").get(VERSION).await;
    assert_eq!((first.count(Route::VERSION), second.count(Route::VERSION)), (0, 1));
    let stderr = job.finish(0).await.stderr;
    assert_says(&stderr, &[&format!("to pve ({})", first.url())]);
    assert_omits(&stderr, &["pve-2"]);
}

#[tokio::test]
async fn a_flag_replaces_the_environment_and_sets_every_clients_variable() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    let mut run = workspace.run(&format!("--budget 1m --insecure --proxmox {}", pve.url()));
    let job = Job::start(run.env(BPG, other.url())).await;
    for variable in [BPG, "PM_API_URL", "PROXMOX_URL"] {
        assert_eq!(job.client(variable).get(VERSION).await.status, 200);
    }
    assert_eq!(job.client("PROXMOX_HOST").get(VERSION).await.status, 200);
    assert_eq!((pve.count(Route::VERSION), other.count(Route::VERSION)), (4, 0));
    // A playbook that names its own host would dial that host at this port.
    assert_eq!(job.get("PROXMOX_PORT"), None);
}

#[tokio::test]
async fn a_variable_that_is_not_set_is_not_pointed_at_one_of_several_upstreams() {
    let (workspace, prod, staging) = (Workspace::new(), node(), node());
    let second = staging.upstream("staging", "proxmox").replace("upstreams:\n", "");
    let upstreams = prod.upstream("prod", "proxmox") + &second;
    workspace.write("c.yaml", &format!("budgets: {{ default: 1m }}\n{upstreams}"));
    let job = Job::start(workspace.run("--config c.yaml").env(BPG, staging.url())).await;
    job.client(BPG).get(VERSION).await;
    assert_eq!((prod.count(Route::VERSION), staging.count(Route::VERSION)), (0, 1));
    assert_eq!(["PM_API_URL", "PROXMOX_URL", "PROXMOX_HOST"].map(|it| job.get(it)), [None; 3]);
}

#[tokio::test]
async fn a_config_gives_its_rules_and_trust_but_not_its_ports_and_redirects_nobody() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    let taken = pve.address().to_string();
    let upstream = pve.upstream("lab", "proxmox").replace("127.0.0.1:0", &taken);
    let rules = "rules: [{ match: { upstream: lab, action: shutdown }, budget: 1s }]";
    let rest =
        format!("admin: {taken}\nca_export: public/ca.pem\nbudgets: {{ default: 1m, {rules} }}");
    workspace.write("service.yaml", &(upstream + &rest));
    let mut run = workspace.run("--config service.yaml");
    run.env(BPG, pve.url()).env("PM_API_URL", other.url()).env("PM_TLS_INSECURE", "true");
    let job = Job::start(&mut run).await;

    assert_says(&Bpg::new(&job.client(BPG)).shutdown(VMID).await.unwrap_err(), &["(rule 1)"]);
    job.client("PM_API_URL").get(VERSION).await;
    job.client("PROXMOX_URL").get(VERSION).await;
    assert_eq!((pve.count(Route::VERSION), other.count(Route::VERSION)), (1, 1));
    assert!(!workspace.path("public").exists());
}

#[tokio::test]
async fn a_config_may_have_budgets_alone() {
    let (workspace, pve) = (Workspace::new(), node());
    pve.pace(pve::Job::Shutdown, Pace::Stuck);
    workspace.write(
        "b.yaml",
        "budgets: { default: 1m, rules: [{ match: { upstream: pve }, budget: 1s }] }",
    );
    let job = Job::start(workspace.run("--config b.yaml").envs(bpg(&pve))).await;
    assert_says(
        &Bpg::new(&job.client(BPG)).shutdown(VMID).await.unwrap_err(),
        &["1s budget (rule 1"],
    );
}

#[tokio::test]
async fn a_value_that_cannot_be_used_is_left_alone_and_never_shown() {
    const VALUE: &str = "https://root:1/hunter2@pve.invalid";
    let workspace = Workspace::new();
    let job = Job::start(workspace.run("--budget 1m").env(BPG, VALUE)).await;
    assert_eq!(job.variable(BPG), VALUE);
    let strict = outcome(workspace.run("--budget 1m --strict").env(BPG, VALUE).arg("true")).await;
    assert_eq!(strict.code, Some(125));
    for stderr in [job.finish(0).await.stderr, strict.stderr] {
        assert_says(&stderr, &["PROXMOX_VE_ENDPOINT is left as it is"]);
        assert_omits(&stderr, &["hunter2", "root"]);
    }
}

#[tokio::test]
async fn a_forward_proxy_is_not_asked_for_the_listeners() {
    let (workspace, pve) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m --no-connect");
    run.env("https_proxy", "http://proxy.invalid").env("no_proxy", ".corp");
    let job = Job::start(run.envs(bpg(&pve))).await;
    assert_eq!([job.variable("no_proxy"), job.variable("NO_PROXY")], [".corp,127.0.0.1"; 2]);
}

#[tokio::test]
async fn vspheres_variables_keep_their_forms_and_their_insecure_settings() {
    // Any server will do to show where a request ends up.
    let (workspace, server) = (Workspace::new(), node());
    let mut run = workspace.run("--budget 1m");
    run.env("VSPHERE_SERVER", server.address().to_string())
        .env("VSPHERE_ALLOW_UNVERIFIED_SSL", "true");
    let job =
        Job::start(run.env("GOVC_URL", format!("me@sso:hunter2@{}/sdk", server.address()))).await;
    assert!(job.variable("VSPHERE_SERVER").starts_with("127.0.0.1:"));
    assert_eq!(job.client("VSPHERE_SERVER").get(VERSION).await.status, 200);

    let govc = job.variable("GOVC_URL").strip_prefix("https://me@sso:hunter2@").unwrap();
    assert!(govc.ends_with("/sdk"));
    assert_says(&job.client_at(govc).get(VERSION).await.text(), &["certificate is not trusted"]);
    assert_eq!(server.count(Route::VERSION), 1);
    assert_omits(&job.finish(1).await.stderr, &["hunter2"]);
}

#[tokio::test]
async fn a_rule_may_name_any_upstream_that_is_found_and_no_other() {
    let (workspace, pve, other) = (Workspace::new(), node(), node());
    for (name, code) in [("pve-2", 0), ("azure", 0), ("cluster", 0), ("pve-3", 125)] {
        let rule = format!("{{ match: {{ upstream: {name} }}, budget: 1h }}");
        workspace.write("c.yaml", &format!("budgets: {{ default: 1m, rules: [{rule}] }}"));
        let mut run = workspace.run("--config c.yaml --azure");
        let ended =
            outcome(run.env(BPG, pve.url()).env("PM_API_URL", other.url()).arg("true")).await;
        assert_eq!(ended.code, Some(code), "{name}: {ended:?}");
    }
}
