//! How a changed config is noticed, and what becomes of a bad one.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Farm, Style};
use crate::support::proxy::{Proxy, whole_config};

const VALID: &str = "deadlined_config_valid";

fn file(rig: &Rig) -> PathBuf {
    rig.proxy.dir().join("deadlined.yaml")
}

/// A rig with a budget of 10m, and one operation that shows which budget is in force.
async fn running() -> Rig {
    let rig = Rig::start("default: 10m").await;
    rig.launch(Style::ProxmoxPoll, JOB).await;
    rig
}

async fn minutes(proxy: &Proxy) -> f64 {
    operations(proxy, "").await[0]["budget_seconds"].as_f64().unwrap() / 60.0
}

#[tokio::test]
async fn a_file_is_reloaded_when_its_content_changes_and_not_otherwise() {
    let rig = running().await;
    rig.proxy.rewrite(&rig.config("default: 10m"));
    sleep(secs(2)).await;
    assert_eq!(rig.proxy.metric(RELOADS, &[]).await, 0.0);

    // Neither its size nor its time gives the change away.
    let modified = fs::metadata(file(&rig)).unwrap().modified().unwrap();
    reloaded(&rig.proxy, || {
        rig.proxy.rewrite(&rig.config("default: 20m"));
        fs::File::open(file(&rig)).unwrap().set_modified(modified).unwrap();
    })
    .await;
    assert_eq!(minutes(&rig.proxy).await, 20.0);
    assert_eq!(rig.proxy.metric(RELOADS, &[("result", "applied")]).await, 1.0);
}

#[tokio::test]
async fn sighup_reloads_even_an_unchanged_file() {
    let rig = running().await;
    rig.proxy.signal("HUP").await;
    rig.proxy.event("config reloaded").await;
    assert_eq!(minutes(&rig.proxy).await, 10.0);
}

#[tokio::test]
async fn a_replaced_file_is_reloaded_each_time() {
    let rig = running().await;
    for wanted in [20.0, 30.0] {
        let new = rig.proxy.dir().join("new.yaml");
        fs::write(&new, whole_config(&rig.config(&format!("default: {wanted}m")))).unwrap();
        reloaded(&rig.proxy, || fs::rename(&new, file(&rig)).unwrap()).await;
        assert_eq!(minutes(&rig.proxy).await, wanted);
    }
}

#[tokio::test]
async fn a_symlink_swapped_as_the_kubelet_does_it_is_reloaded() {
    let (farm, dir) = (Farm::start(), TempDir::new().unwrap());
    let root = dir.path().to_owned();
    let publish = |budget: &str| {
        let config = format!("budgets: {{ default: {budget} }}\n{}", farm.upstreams());
        fs::create_dir(root.join(budget)).unwrap();
        fs::write(root.join(budget).join("deadlined.yaml"), whole_config(&config)).unwrap();
        symlink(budget, root.join("..new")).unwrap();
        fs::rename(root.join("..new"), root.join("..data")).unwrap();
    };
    publish("10m");
    symlink("..data/deadlined.yaml", root.join("deadlined.yaml")).unwrap();
    let proxy = Proxy::serve(dir, |serve| serve.args(["--config", "deadlined.yaml"])).await;
    Style::ProxmoxPoll.worker(&proxy).launch(JOB).await;
    reloaded(&proxy, || publish("20m")).await;
    assert_eq!(minutes(&proxy).await, 20.0);
}

#[tokio::test]
async fn a_half_written_file_is_never_applied_though_each_half_is_valid() {
    let rig = running().await;
    let start = whole_config(&format!("{}budgets:\n  default: 1s\n", rig.farm.upstreams()));
    let path = file(&rig);
    // On a thread of its own, so that nothing in this test can make it pause.
    let writer = tokio::task::spawn_blocking(move || {
        let mut file = fs::File::create(path).unwrap();
        file.write_all(start.as_bytes()).unwrap();
        for _ in 0..300 {
            file.write_all(b"# more\n").unwrap();
            std::thread::sleep(millis(10));
        }
        file.write_all(b"  update: 20m\n").unwrap();
    });
    writer.await.unwrap();
    eventually("the whole is applied", async || minutes(&rig.proxy).await == 20.0).await;
    assert_eq!(rig.proxy.metric(RELOADS, &[]).await, 1.0);
}

#[tokio::test]
async fn a_bad_file_is_refused_whole_and_the_old_config_goes_on() {
    let rig = running().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let lowered = whole_config(&rig.config("default: 1s"));
    let extra = |keys: &str| format!("{lowered}  extra: {{ kind: http, {keys} }}\n");
    let url = "url: 'https://127.0.0.1:1'";
    let widened = format!("0.0.0.0:{}', url", rig.proxy.address("proxmox").port());
    let bad = [
        (Some(String::new()), "is missing"),
        (Some(format!("{lowered}mdoe: observe\n")), "did you mean `mode`"),
        (Some(format!("{lowered}  [\n")), "line "),
        (Some(extra(&format!("listen: '127.0.0.1:0', {url}, ca_file: lost.pem"))), "lost.pem"),
        (Some(extra(&format!("listen: '{taken}', {url}"))), &taken),
        (Some(lowered.replacen("127.0.0.1:0', url", &widened, 1)), "needs a restart"),
        (None, "cannot read"),
    ];
    for (count, (text, cause)) in (1..).zip(bad) {
        match text {
            Some(text) => fs::write(file(&rig), text).unwrap(),
            None => fs::remove_file(file(&rig)).unwrap(),
        }
        let refusals = || rig.proxy.events("config refused");
        eventually("the refusal", async || refusals().len() == count).await;
        assert_says(refusals()[count - 1]["error"].as_str().unwrap(), &[cause]);
        assert_eq!(rig.proxy.metric(RELOADS, &[("result", "refused")]).await, count as f64);
        assert_eq!(rig.proxy.metric(VALID, &[]).await, 0.0);
        assert_eq!(Style::ProxmoxPoll.worker(&rig.proxy).ask(JOB).await, Answer::Running);
        assert_eq!(minutes(&rig.proxy).await, 10.0);
    }
    // The file that `ops` goes by may be the very one that is broken.
    fs::write(file(&rig), format!("{lowered}mdoe: observe\n")).unwrap();
    assert_says(&ops(&rig.proxy, &[]).await.unwrap(), &["of 10m"]);

    // Going back to the config in force clears the alarm too.
    rig.proxy.rewrite(&rig.config("default: 10m"));
    eventually("it is valid again", async || rig.proxy.metric(VALID, &[]).await == 1.0).await;
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_is_named_and_the_rest_is_applied() {
    let rig = running().await;
    let config = whole_config(&rig.config("default: 20m")).replace(": state", ": elsewhere");
    reloaded(&rig.proxy, || fs::write(file(&rig), config).unwrap()).await;
    let warns = |line: &str| ["WARN", "state_dir", "restart"].iter().all(|it| line.contains(it));
    eventually("the warning", async || rig.proxy.log().lines().any(warns)).await;
    assert_eq!(minutes(&rig.proxy).await, 20.0);
    assert!(!rig.proxy.dir().join("elsewhere").exists());
}

#[tokio::test]
async fn a_new_url_serves_a_kept_connection_and_the_operation_keeps_its_deadline() {
    let (rig, other) = (Rig::start("default: 10m").await, Farm::start());
    let mut worker = rig.launch(Style::ProxmoxPoll, JOB).await;
    let before = deadline(&worker);
    let config = rig.config("default: 10m").replace(&rig.farm.url(), &other.url());
    reloaded(&rig.proxy, || rig.proxy.rewrite(&config)).await;
    assert_eq!(worker.ask(JOB).await, Answer::Running);
    assert_eq!(other.job(JOB).requests, 1);
    assert_same_instant(deadline(&worker), before);
}

#[tokio::test]
async fn open_streams_outlast_the_removal_of_their_upstream_and_its_port_closes() {
    let rig = Rig::start("default: 10m").await;
    let mut watch = rig.launch(Style::KubernetesWatch, JOB).await;
    let mut long_poll = rig.launch(Style::VsphereLongPoll, JOB + 1).await;
    let asked = rig.farm.job(JOB + 1).requests;
    let (watched, polled, ()) = tokio::join!(watch.ask(JOB), long_poll.ask(JOB + 1), async {
        let open =
            async || rig.farm.job(JOB).requests == 2 && rig.farm.job(JOB + 1).requests > asked;
        eventually("both are open", open).await;
        let config = rig.config("default: 20m");
        let kept: Vec<_> = config.lines().filter(|line| !line.contains("kubernetes")).collect();
        reloaded(&rig.proxy, || rig.proxy.rewrite(&kept.join("\n"))).await;
        let client = Style::KubernetesPoll.client(&rig.proxy);
        eventually("the port closes", async || client.connect().await.is_err()).await;
        [JOB, JOB + 1].into_iter().for_each(|id| rig.farm.finish(id));
    });
    assert_eq!((watched, polled), (Answer::Done, Answer::Done));
}

#[tokio::test]
async fn a_kubeconfigs_new_current_context_sends_no_caller_to_another_cluster() {
    let (first, second, dir) = (Farm::start(), Farm::start(), TempDir::new().unwrap());
    let path = dir.path().join("kubeconfig");
    let use_context = |current: &str| {
        let text = format!(
            "current-context: {current}
contexts: [{{ name: a, context: {{ cluster: a }} }}, {{ name: b, context: {{ cluster: b }} }}]
clusters: [{{ name: a, cluster: {{ server: '{}' }} }}, {{ name: b, cluster: {{ server: '{}' }} }}]",
            first.url(),
            second.url()
        );
        fs::write(&path, text).unwrap();
    };
    use_context("a");
    let keys = format!("kind: kubernetes, listen: '127.0.0.1:0', kubeconfig: {path:?}");
    let config = format!("budgets: {{ default: 1m }}\nupstreams: {{ kubernetes: {{ {keys} }} }}");
    let proxy = Proxy::start(&config).await;
    reloaded(&proxy, || use_context("b")).await;
    Style::KubernetesPoll.worker(&proxy).begin(JOB).await.unwrap();
    assert_eq!((first.job(JOB).mutations, second.job(JOB).mutations), (1, 0));
}
