//! The recipes that need no container.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;
use tempfile::TempDir;

use crate::job;
use crate::programs::*;
use crate::support::check::assert_says;

#[test]
fn the_docs_show_the_recipes_that_are_tested() {
    let docs = read("docs/deploy.md");
    for name in ["credential.conf", "github-actions.yml", "gitlab-ci.yml", "gitlab-runner.toml"] {
        assert!(docs.contains(&read(&format!("deploy/recipes/{name}"))), "{name} differs");
    }
}

#[tokio::test]
async fn the_github_step_is_cut_and_writes_its_summary() {
    let (pve, dir) = (job::stuck_node(Ipv4Addr::LOCALHOST), TempDir::new().unwrap());
    let recipe = edited(&read("deploy/recipes/github-actions.yml"), "--budget 10m", "--budget 2s");
    let recipe = edited(&recipe, "https://pve.example.com:8006", &pve.url());
    let recipe = edited(&recipe, "${{ secrets.PROXMOX_VE_API_TOKEN }}", job::token());
    let workflow: Value = serde_saphyr::from_str(&recipe).unwrap();
    let apply = &workflow["jobs"]["apply"];

    let file = |name| dir.path().join(name);
    let terraform = format!("#!/bin/sh\n[ $1 = init ] || sh '{}'\n", repo(job::SCRIPT).display());
    fs::write(file("terraform"), terraform).unwrap();
    fs::set_permissions(file("terraform"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(BINARY, file("deadlined")).unwrap();
    fs::copy(pve.ca_file(), file("pve-root-ca.pem")).unwrap();
    fs::write(file("summary"), "").unwrap();

    let mut said = String::new();
    for script in apply["steps"].as_array().unwrap().iter().filter_map(|step| step["run"].as_str())
    {
        let mut step = program("/bin/bash", &["-ec", script]);
        step.current_dir(&dir).env_clear().env("HOME", dir.path());
        step.env("PATH", format!("{}:/usr/bin:/bin", dir.path().display()));
        for (name, value) in apply["env"].as_object().unwrap() {
            step.env(name, value.as_str().unwrap());
        }
        said += &run(step.env("GITHUB_STEP_SUMMARY", file("summary"))).await;
    }
    job::assert_cut(&said, "2s");
    assert_says(&fs::read_to_string(file("summary")).unwrap(), &["VM 1301"]);
}
