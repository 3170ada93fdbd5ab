//! `deploy/compose.yaml`, with stand-ins for its images.

use std::fs;
use std::time::SystemTime;

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::*;
use crate::programs::{edited, read};
use crate::support::check::{assert_says, eventually};
use crate::support::pve::Route;

struct Project {
    name: String,
    dir: TempDir,
    network: Network,
}

impl Project {
    async fn up(budget: &str) -> Self {
        let (name, dir, network) = (unique_name(), TempDir::new().unwrap(), Network::new().await);
        let deploy = dir.path().join("deploy");
        fs::create_dir_all(deploy.join("compose")).unwrap();
        fs::copy(repo("deploy/compose.yaml"), deploy.join("compose.yaml")).unwrap();
        let changes = json!({
            "services": {
                "deadlined": { "image": IMAGE },
                "runner": {
                    "image": DEBIAN,
                    "command": ["sleep", "600"],
                    "init": true,
                    "volumes": [job_mount()],
                },
            },
            "networks": { "jobs": { "name": network.name, "external": true } },
            "volumes": { "ca": { "name": format!("{name}-ca") } },
        });
        fs::write(deploy.join("test.yaml"), changes.to_string()).unwrap();
        let project = Self { name, dir, network };
        project.configure(budget);
        run(&mut project.compose(&["up", "--detach", "--no-build"])).await;
        project
    }

    fn configure(&self, budget: &str) {
        let config = job::config("deploy/compose/deadlined.yaml", &self.network.pve, budget);
        let new = self.dir.path().join("new");
        fs::write(&new, config).unwrap();
        fs::rename(new, self.dir.path().join("deploy/compose/deadlined.yaml")).unwrap();
    }

    fn compose(&self, arguments: &[&str]) -> Command {
        let words = std::env::var("COMPOSE").expect("tests/deploy/run sets COMPOSE");
        let words: Vec<_> = words.split(' ').collect();
        let mut compose = program(words[0], &words[1..]);
        compose.args(["-p", &self.name, "-f", "compose.yaml", "-f", "test.yaml"]).args(arguments);
        compose.current_dir(self.dir.path().join("deploy")).env("COMPOSE_HTTP_TIMEOUT", "300");
        compose
    }

    async fn service(&self, name: &str) -> Container {
        Container(run(&mut self.compose(&["ps", "-q", name])).await.trim().to_owned())
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self.compose(&["down", "--volumes"]).as_std_mut().output();
    }
}

#[tokio::test]
async fn a_runners_stuck_task_is_cut_at_the_deadline_that_it_had_before_a_restart() {
    let project = Project::up("45s").await;
    let (proxy, runner) = (project.service("deadlined").await, project.service("runner").await);
    let task = runner.shell("sh /job.sh start").await;
    let poll = format!("sh /job.sh poll '{task}'");
    let before = runner.shell(&poll).await;
    assert_says(&before, &[r#""status":"running""#]);
    // So that a clock that began again would show.
    tokio::time::sleep(secs(3)).await;

    let started = proxy.inspect(".State.StartedAt").await;
    run(&mut project.compose(&["restart", "deadlined"])).await;
    assert_ne!(proxy.inspect(".State.StartedAt").await, started);
    patiently("the proxy is back", async || runner.attempt(&poll).await.is_ok()).await;

    let after = runner.shell(&format!("sh /job.sh wait '{task}'")).await;
    job::assert_cut(&after, "45s");
    assert!(SystemTime::now() >= job::same_deadline(&before, &after));
    eventually("the task is stopped", async || project.network.pve.stopped_tasks() == [&*task])
        .await;
}

#[tokio::test]
async fn a_new_container_keeps_the_ca_and_the_deadline_and_follows_its_config() {
    let project = Project::up("1h").await;
    let runner = project.service("runner").await;
    assert_eq!(runner.shell("ls -A /ca").await, "ca.pem\ntrust.pem");
    assert_eq!(runner.shell("cat /ca/* | grep -c PRIVATE || true").await, "0");
    assert_says(&runner.attempt("touch /ca/x").await.unwrap_err(), &["Read-only"]);
    let mounts = runner.inspect("json .Mounts").await;
    assert!(mounts.contains("-ca\"") && !mounts.contains("_state"), "{mounts}");

    let ca = runner.shell("cat /ca/ca.pem").await;
    let task = runner.shell("sh /job.sh start").await;
    let poll = format!("sh /job.sh poll '{task}'");
    let before = runner.shell(&poll).await;
    tokio::time::sleep(secs(3)).await;
    let replace = ["up", "--detach", "--no-build", "--no-deps", "--force-recreate", "deadlined"];
    run(&mut project.compose(&replace)).await;
    let proxy = project.service("deadlined").await;
    proxy.await_health("healthy").await;
    assert_eq!(runner.shell("cat /ca/ca.pem").await, ca);
    job::same_deadline(&before, &runner.shell(&poll).await);

    project.configure("2s");
    job::assert_cut(&runner.shell(&format!("sh /job.sh wait '{task}'")).await, "2s");
    let listed = docker(&["exec", &proxy.0, "deadlined", "ops", "--all"]).await;
    assert_says(&listed, &["qemu/1301"]);
}

/// Starts a job as GitLab's Docker executor does, from the recipe's settings.
#[tokio::test]
async fn a_sibling_container_gets_the_network_and_the_ca() {
    let (recipe, shipped) =
        (read("deploy/recipes/gitlab-runner.toml"), read("deploy/compose.yaml"));
    // Each value in the recipe is JSON too, but for a last comma.
    let setting = |key: &str| {
        let value = recipe.split_once(&format!("{key} = ")).expect(key).1.replace(",\n  ]", "]");
        let mut values =
            serde_json::Deserializer::from_str(&value).into_iter::<serde_json::Value>();
        values.next().unwrap().unwrap()
    };
    let (network, volumes) = (setting("network_mode"), setting("volumes"));
    let (volume, place) = volumes[0].as_str().unwrap().split_once(':').unwrap();
    let network = format!("jobs: {{ name: {} }}", network.as_str().unwrap());
    assert_says(&shipped, &[&network, &format!("ca: {{ name: {volume} }}")]);

    let project = Project::up("2s").await;
    let mut job = program("docker", &["run", "--rm", "--user=1000", "--volume", &job_mount()]);
    job.args(["--network", &project.network.name]);
    job.args(["--volume", &format!("{}-ca:{place}", project.name)]);
    for variable in setting("environment").as_array().unwrap() {
        job.args(["--env", variable.as_str().unwrap()]);
    }
    job.arg(format!("--env=PROXMOX_VE_API_TOKEN={}", job::token()));
    job::assert_cut(&run(job.args([DEBIAN, "sh", "/job.sh"])).await, "2s");
}

#[tokio::test]
async fn gitlab_jobs_with_one_credential_have_a_total_each() {
    let project = Project::up("1h").await;
    let runner = project.service("runner").await;
    let recipe = edited(&read("deploy/recipes/gitlab-ci.yml"), "~50m", "~4s");
    let recipe = edited(&recipe, "https://pve.example.com:8006", &project.network.pve.url());
    let recipe: serde_json::Value = serde_saphyr::from_str(&recipe).unwrap();
    let lines: Vec<String> = serde_json::from_value(recipe["apply"]["script"].clone()).unwrap();
    let job = |id: u32| {
        let terraform = r#"terraform() { [ "$1" = init ] || sh /job.sh; }"#;
        format!("CI_JOB_ID={id} CI_SERVER_HOST=gitlab\n{terraform}\n{}", lines.join("\n"))
    };
    let (pve, spent) = (&project.network.pve, ["408 deadlined: ", "4s", "X-Run-Timeout"]);

    assert_says(&runner.shell(&job(1)).await, &spent);
    assert_says(&runner.attempt(&job(1)).await.unwrap_err(), &["408"]);
    assert_eq!(pve.count(Route::SHUTDOWN), 1);
    assert_says(&runner.shell(&job(2)).await, &spent);
    assert_eq!(pve.count(Route::SHUTDOWN), 2);
}
