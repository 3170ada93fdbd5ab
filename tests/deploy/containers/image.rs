//! The image by itself, and as the pod recipe uses it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tempfile::TempDir;

use super::*;
use crate::programs::read;
use crate::support::check::assert_says;

const LOCKED_DOWN: [&str; 3] =
    ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"];

async fn serve(network: &Network, more: &[&str]) -> Container {
    let variables = [
        format!("--network={}", network.name),
        format!("--env=DEADLINED_PROXMOX={}", network.pve.url()),
        format!("--env=DEADLINED_FINGERPRINT={}", network.pve.fingerprint()),
        "--env=DEADLINED_BUDGET=2s".to_owned(),
    ];
    let variables = variables.each_ref().map(String::as_str);
    Container::start(&[&LOCKED_DOWN[..], &variables, more].concat()).await
}

#[tokio::test]
async fn it_is_small_and_healthy_without_root_or_a_writable_root_and_stops_cleanly() {
    let size = docker(&["image", "inspect", "--format={{.Size}}", IMAGE]).await;
    assert!(size.parse::<u64>().unwrap() < 40_000_000, "{size} bytes");

    let network = Network::new().await;
    let proxy = serve(&network, &[IMAGE]).await;
    proxy.await_health("healthy").await;
    let processes = docker(&["top", &proxy.0, "-o", "pid,uid,args"]).await;
    let serve = processes.lines().find(|line| line.ends_with("deadlined serve"));
    assert_says(serve.expect(&processes), &[" 65532 "]);
    assert_eq!(docker(&["exec", &proxy.0, "deadlined", "health", "--ready"]).await, "ok");

    docker(&["stop", "--time=60", &proxy.0]).await;
    assert_eq!(proxy.inspect(".State.ExitCode").await, "0");
}

#[tokio::test]
async fn it_is_unhealthy_when_nothing_answers() {
    let network = Network::new().await;
    let hurry = ["--health-start-period=1ms", "--health-interval=1s", "--health-retries=2"];
    // The check reads variables, and so knows nothing of this flag.
    let proxy = serve(&network, &[&hurry[..], &[IMAGE, "serve", "--admin=off"]].concat()).await;
    proxy.await_health("unhealthy").await;
    assert_says(&proxy.inspect("json .State.Health.Log").await, &["no proxy answers"]);
}

#[tokio::test]
async fn it_resolves_names_and_stays_healthy_on_a_refused_config() {
    let (network, dir) = (Network::new().await, TempDir::new().unwrap());
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
    let file = dir.path().join("deadlined.yaml");
    // Any container will do as an upstream to connect to, and only DNS knows its name.
    let other = serve(&network, &["--env=DEADLINED_LISTEN=0.0.0.0:8006", IMAGE]).await;
    let upstream = format!("kind: http, listen: 127.0.0.1:8000, url: \"http://{}:8006\"", other.0);
    fs::write(&file, format!("budgets: {{ default: 1m }}\nupstreams: {{ a: {{ {upstream} }} }}"))
        .unwrap();
    let proxy = Container::start(&[
        &format!("--network={}", network.name),
        &format!("--volume={}:/config:ro", dir.path().display()),
        "--env=DEADLINED_CONFIG=/config/deadlined.yaml",
        IMAGE,
    ])
    .await;
    other.await_health("healthy").await;
    proxy.await_health("healthy").await;
    let ready = ["exec", &proxy.0, "deadlined", "health", "--ready"];
    assert_eq!(docker(&ready).await, "ok");
    fs::write(&file, "budgets: [").unwrap();
    assert_eq!(docker(&ready).await, "ok");
}

#[tokio::test]
async fn a_jobs_own_image_can_take_the_binary() {
    let (network, dir) = (Network::new().await, TempDir::new().unwrap());
    let image = serve(&network, &[IMAGE, "--version"]).await;
    let binary = dir.path().join("deadlined").display().to_string();
    docker(&["cp", &format!("{}:/usr/local/bin/deadlined", image.0), &binary]).await;

    let mut job = program("docker", &["run", "--rm", "--volume", &job_mount()]);
    job.args(["--network", &network.name, "--volume", &format!("{binary}:/usr/bin/deadlined:ro")]);
    job.arg(format!("--env=PROXMOX_VE_API_TOKEN={}", job::token()));
    job.arg(format!("--env=PROXMOX_VE_ENDPOINT={}", network.pve.url()));
    job.args([
        DEBIAN,
        "deadlined",
        "run",
        "--budget=2s",
        "--fingerprint",
        network.pve.fingerprint(),
    ]);
    job::assert_cut(&run(job.args(["--", "sh", "/job.sh"])).await, "2s");
}

/// A pod is containers that share a network namespace and some empty directories.
#[tokio::test]
async fn the_pod_recipe_cuts_its_job() {
    let recipe: Value = serde_saphyr::from_str(&read("deploy/recipes/job.yaml")).unwrap();
    let pod = &recipe["spec"]["template"]["spec"];
    let (sidecar, job) = (&pod["initContainers"][0], &pod["containers"][0]);
    let (network, volumes) = (Network::new().await, TempDir::new().unwrap());
    for volume in pod["volumes"].as_array().unwrap() {
        let directory = volumes.path().join(volume["name"].as_str().unwrap());
        fs::create_dir(&directory).unwrap();
        fs::set_permissions(directory, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let options = |container: &Value| {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let variables = container["env"].as_array().unwrap().iter().map(|variable| {
            let name = text(&variable["name"]);
            let value = match &*name {
                "DEADLINED_PROXMOX" => network.pve.url(),
                "DEADLINED_FINGERPRINT" => network.pve.fingerprint().to_owned(),
                "DEADLINED_BUDGET" => "2s".to_owned(),
                _ => text(&variable["value"]),
            };
            format!("--env={name}={value}")
        });
        let mounts = container["volumeMounts"].as_array().unwrap().iter().map(|mount| {
            let from = volumes.path().join(text(&mount["name"]));
            format!("--volume={}:{}", from.display(), text(&mount["mountPath"]))
        });
        variables.chain(mounts).collect::<Vec<_>>()
    };

    let (own, on) = (options(sidecar), format!("--network={}", network.name));
    let own: Vec<_> = own.iter().map(String::as_str).collect();
    let proxy = Container::start(&[&LOCKED_DOWN[..], &own, &[&on, IMAGE]].concat()).await;
    let probe = sidecar["startupProbe"]["exec"]["command"].as_array().unwrap();
    let mut started = program("docker", &["exec", &proxy.0]);
    started.args(probe.iter().map(|word| word.as_str().unwrap()));
    patiently("the probe passes", async || attempt(&mut started).await.is_ok()).await;

    let mut command = program("docker", &["run", "--rm", "--user=1000", "--volume", &job_mount()]);
    command.arg(format!("--network=container:{}", proxy.0)).args(options(job));
    command.arg(format!("--env=PROXMOX_VE_API_TOKEN={}", job::token()));
    job::assert_cut(&run(command.args([DEBIAN, "sh", "/job.sh"])).await, "2s");
}
