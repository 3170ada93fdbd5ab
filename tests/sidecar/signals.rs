//! Each signal reaches the command exactly once, whoever it was sent to.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::time::sleep;

use crate::job::*;
use crate::support::check::*;
use crate::support::client::Client;
use crate::support::pve::{Pve, TOKEN};
use crate::support::sidecar::Workspace;

/// Notes each signal and goes on, until there is a file `stop` or the test's directory has gone.
pub const COUNTER: &str = r#"
for name in HUP INT QUIT TERM USR1 USR2; do trap "echo $name >> signals" $name; done
ulimit -c 0
echo "$PROXMOX_VE_ENDPOINT $SSL_CERT_FILE" > ready
while [ -e ready ] && [ ! -e stop ]; do sleep 0.05; done
exit 3"#;

struct Counting {
    workspace: Workspace,
    child: Child,
    _pve: Pve,
}

impl Counting {
    /// In a process group of its own, as a CI runner starts a job. `wrapper` comes before the shell.
    async fn start(wrapper: &[&str]) -> Self {
        let (workspace, pve) = (Workspace::new(), node());
        let mut run = workspace.run("--budget 1m");
        run.envs(bpg(&pve)).args(wrapper).args(["sh", "-c", COUNTER]);
        let child = run.process_group(0).stderr(Stdio::null()).spawn().unwrap();
        Self { workspace, child, _pve: pve }.ready().await
    }

    async fn in_terminal(before: &str) -> (Self, pty_process::Pty) {
        let (workspace, pve) = (Workspace::new(), node());
        let (mut terminal, device) = pty_process::open().unwrap();
        let run = pty_process::Command::new(env!("CARGO_BIN_EXE_deadlined"))
            .args(["run", "--budget", "1m", "--", "sh", "-c", &format!("{before}\n{COUNTER}")])
            .current_dir(workspace.dir())
            .env_clear()
            .envs(workspace.variables())
            .envs(bpg(&pve))
            .kill_on_drop(true);
        let child = run.spawn(device).unwrap();
        terminal.write_all(b"yes\n").await.unwrap();
        (Self { workspace, child, _pve: pve }.ready().await, terminal)
    }

    async fn ready(self) -> Self {
        eventually("the command is ready", async || self.workspace.read("ready").ends_with('\n'))
            .await;
        // The witness starts a moment after the command.
        sleep(millis(500)).await;
        self
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed())
    }

    /// Waits for these signals, and then long enough for a second copy to show.
    async fn assert_got(&self, expected: &str) {
        let got =
            || self.workspace.read("signals").split_whitespace().collect::<Vec<_>>().join(" ");
        eventually(expected, async || got().len() >= expected.len()).await;
        sleep(millis(1500)).await;
        assert_eq!(got(), expected);
    }

    async fn assert_serving(&self) {
        let ready = self.workspace.read("ready");
        let (url, bundle) = ready.trim().split_once(' ').unwrap();
        let client = Client::https(url["https://".len()..].parse().unwrap(), bundle.as_ref());
        assert_eq!(client.with("Authorization", TOKEN).get(VERSION).await.status, 200);
    }

    /// Checks that the proxy still serves, and that `run` ends when and as the command does.
    async fn finish(mut self) {
        self.assert_serving().await;
        self.workspace.write("stop", "");
        assert_eq!(self.child.wait().await.unwrap().code(), Some(3));
        assert!(self.workspace.throwaways().is_empty());
    }
}

#[tokio::test]
async fn each_ctrl_c_in_a_terminal_arrives_once() {
    let (counting, mut terminal) = Counting::in_terminal("").await;
    for expected in ["INT", "INT INT"] {
        terminal.write_all(b"\x03").await.unwrap();
        counting.assert_got(expected).await;
    }
    counting.finish().await;
}

#[tokio::test]
async fn in_a_terminal_the_command_reads_the_keyboard_and_a_kill_arrives_once() {
    let prompt = "[ -t 0 ] && [ -t 1 ] && read answer < /dev/tty && echo $answer > answer";
    let (counting, _terminal) = Counting::in_terminal(prompt).await;
    assert_eq!(counting.workspace.read("answer"), "yes\n");
    for (signal, expected) in [(Signal::SIGTERM, "TERM"), (Signal::SIGINT, "TERM INT")] {
        kill(counting.pid(), signal).unwrap();
        counting.assert_got(expected).await;
    }
    counting.finish().await;
}

#[tokio::test]
async fn a_signal_to_run_alone_is_passed_on_once() {
    let counting = Counting::start(&[]).await;
    let mut expected = Vec::new();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        kill(counting.pid(), signal).unwrap();
        expected.push(&signal.as_str()[3..]);
        counting.assert_got(&expected.join(" ")).await;
    }
    counting.finish().await;
}

#[tokio::test]
async fn a_signal_to_the_group_is_not_repeated_and_hides_no_later_one() {
    let counting = Counting::start(&[]).await;
    killpg(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("TERM").await;
    kill(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("TERM TERM").await;
    counting.finish().await;
}

/// As `timeout` sends it.
#[tokio::test]
async fn a_signal_to_run_and_then_to_the_group_arrives_once() {
    let counting = Counting::start(&[]).await;
    kill(counting.pid(), Signal::SIGTERM).unwrap();
    killpg(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("TERM").await;
    counting.finish().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_that_has_left_the_group_still_gets_its_signal() {
    let counting = Counting::start(&["setsid"]).await;
    killpg(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("TERM").await;
    counting.finish().await;
}

#[tokio::test]
async fn one_run_within_another_passes_a_signal_on_once() {
    let inner = [env!("CARGO_BIN_EXE_deadlined"), "run", "--budget", "1m", "--"];
    let counting = Counting::start(&inner).await;
    killpg(counting.pid(), Signal::SIGINT).unwrap();
    counting.assert_got("INT").await;
    kill(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("INT TERM").await;
    counting.finish().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_proxy_stays_for_what_outlives_a_script_that_the_signal_has_killed() {
    let mut counting = Counting::start(&["sh", "-c", r#""$@"; exit 0"#, "script"]).await;
    killpg(counting.pid(), Signal::SIGTERM).unwrap();
    counting.assert_got("TERM").await;
    counting.assert_serving().await;
    counting.workspace.write("stop", "");
    assert_eq!(counting.child.wait().await.unwrap().code(), Some(128 + 15));
}
