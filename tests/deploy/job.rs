//! The proxy's main job, which every deployment must do: cut the wait for a stuck shutdown.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::SystemTime;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::programs::{edited, program, read, repo, run};
use crate::support::check::{assert_says, eventually, secs};
use crate::support::pve::{Guest, Job, Pace, Pve, TOKEN};
use crate::support::rig::VMID;

pub const SCRIPT: &str = "tests/deploy/job.sh";

pub fn stuck_node(address: Ipv4Addr) -> Pve {
    let pve = Pve::start_at(address);
    pve.add(VMID, Guest::vm().running());
    pve.pace(Job::Shutdown, Pace::Stuck);
    pve
}

/// The value of `PROXMOX_VE_API_TOKEN`.
pub fn token() -> &'static str {
    TOKEN.trim_start_matches("PVEAPIToken=")
}

/// One of the shipped configs, pointed at this node, with this budget for a shutdown.
pub fn config(shipped: &str, pve: &Pve, budget: &str) -> String {
    let text = edited(&read(shipped), "https://pve.example.com:8006", &pve.url());
    let trust = format!("fingerprint: \"{}\"", pve.fingerprint());
    let text = edited(&text, "# ca_file: pve-root-ca.pem", &trust);
    edited(&text, "budget: 3m", &format!("budget: {budget}"))
}

#[track_caller]
pub fn assert_cut(reply: &str, budget: &str) {
    let message = format!("408 deadlined: shutdown of VM 1301 exceeded its {budget} budget");
    assert_says(reply, &[&message]);
}

/// Checks that two replies name one operation and one deadline, and returns that.
#[track_caller]
pub fn same_deadline(before: &str, after: &str) -> SystemTime {
    assert_eq!(header(before, "x-operation-id"), header(after, "x-operation-id"));
    let [before, after] = [before, after]
        .map(|reply| humantime::parse_rfc3339(header(reply, "x-operation-deadline")).unwrap());
    // Each process has its own reading of the wall clock, and the header is rounded.
    assert!(after <= before + secs(1) && before <= after + secs(1), "{before:?} became {after:?}");
    before.min(after)
}

/// Has an installed binary do the job, far from the checkout and with none of its settings.
pub async fn prove(binary: &Path) {
    let (pve, home) = (stuck_node(Ipv4Addr::LOCALHOST), TempDir::new().unwrap());
    let mut serve = program(binary, &["serve", "--budget", "2s", "--proxmox", &pve.url()]);
    serve.args(["--fingerprint", pve.fingerprint()]);
    serve.args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    serve.env_clear().env("HOME", home.path()).current_dir(&home).stdout(Stdio::piped());
    let mut serve = serve.stderr(File::create(home.path().join("log")).unwrap()).spawn().unwrap();
    let (mut lines, mut banner) =
        (BufReader::new(serve.stdout.take().unwrap()).lines(), String::new());
    while !banner.contains("# admin: ") {
        let line = tokio::time::timeout(secs(60), lines.next_line()).await.expect("serve starts");
        banner += &(line.unwrap().expect("serve keeps running") + "\n");
    }

    let mut job = program("/bin/sh", &["-ec", &format!("{banner}sh \"$0\"")]);
    job.arg(repo(SCRIPT)).env_clear().env("PROXMOX_VE_API_TOKEN", token());
    assert_cut(&run(&mut job).await, "2s");
    eventually("the task is stopped", async || pve.stopped_tasks().len() == 1).await;
}

#[track_caller]
fn header<'r>(reply: &'r str, name: &str) -> &'r str {
    let mut fields = reply.lines().filter_map(|line| line.split_once(": "));
    let found = fields.find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.unwrap_or_else(|| panic!("no {name} in:\n{reply}")).1.trim()
}
