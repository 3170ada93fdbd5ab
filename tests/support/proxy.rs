//! Runs the real binary in a directory of its own. It knows no API.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::check::{eventually, secs};
use super::client::Client;

const LOG_FILE: &str = "stderr.log";
const SHOWN_LINES: usize = 60;
const ADMIN_LINE: &str = "# admin: listening on ";

/// The binary, cut off from the developer's own settings and state.
pub fn command(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_deadlined"));
    command.current_dir(dir).env_clear().env("HOME", dir).stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub fn whole_config(config: &str) -> String {
    format!("state_dir: state\nadmin: 127.0.0.1:0\nlog_format: json\n{config}")
}

fn spawn(dir: &Path, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Child {
    let log = File::options().create(true).append(true).open(dir.join(LOG_FILE)).unwrap();
    prepare(command(dir).arg("serve")).stdout(Stdio::piped()).stderr(log).spawn().unwrap()
}

/// A running `deadlined serve`, killed on drop. A failing test prints the end of its log.
pub struct Proxy {
    child: Child,
    dir: TempDir,
    banner: String,
}

impl Proxy {
    /// Serves `config`, to which the state directory, admin address and JSON logs are added.
    pub async fn start(config: &str) -> Self {
        Self::start_in(TempDir::new().unwrap(), config).await
    }

    pub async fn start_in(dir: TempDir, config: &str) -> Self {
        fs::write(dir.path().join("deadlined.yaml"), whole_config(config)).unwrap();
        Self::serve(dir, |serve| serve.args(["--config", "deadlined.yaml"])).await
    }

    /// Runs `serve` in `dir` with the arguments and variables that `prepare` adds.
    pub async fn serve(dir: TempDir, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let child = spawn(dir.path(), prepare);
        let mut proxy = Self { child, dir, banner: String::new() };
        proxy.read_banner().await;
        proxy
    }

    /// Ends the process as `kill -9` does.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Serves `deadlined.yaml` again, on new ports, after the process has ended. The log goes on.
    pub async fn start_again(&mut self) {
        self.succeed().await;
    }

    /// The same without waiting for its end. Returns the old process.
    pub async fn succeed(&mut self) -> Child {
        let new = spawn(self.dir.path(), |serve| serve.args(["--config", "deadlined.yaml"]));
        let old = std::mem::replace(&mut self.child, new);
        self.read_banner().await;
        old
    }

    /// Overwrites the config in place, with the same additions as [`Proxy::start`].
    pub fn rewrite(&self, config: &str) {
        fs::write(self.dir.path().join("deadlined.yaml"), whole_config(config)).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id().expect("serve is running")
    }

    /// What `serve` printed on stdout.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Where it runs, with its config file `deadlined.yaml`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM").await;
        self.exit().await
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(secs(30), self.child.wait()).await.expect("serve exits").unwrap()
    }

    pub fn address(&self, upstream: &str) -> SocketAddr {
        let url = self.announced(&format!("# {upstream}: listening on "));
        let url = url.split(',').next().unwrap();
        url.split_once("://").unwrap().1.parse().unwrap()
    }

    pub fn ca_file(&self) -> PathBuf {
        self.announced("# CA certificate: ").into()
    }

    pub fn client(&self, upstream: &str) -> Client {
        Client::https(self.address(upstream), &self.ca_file())
    }

    pub fn admin(&self) -> Client {
        Client::http(self.address("admin"))
    }

    /// A shell that has evaluated the banner, as a user's would, and then runs `program`.
    pub fn shell(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-ec").arg(format!("{}exec \"$0\" \"$@\"", self.banner)).arg(program);
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        shell.env("HOME", self.dir.path()).current_dir(self.dir.path());
        shell.stdin(Stdio::null()).kill_on_drop(true);
        shell
    }

    /// The whole lines logged so far.
    pub fn log(&self) -> String {
        let mut log = fs::read_to_string(self.dir.path().join(LOG_FILE)).unwrap();
        log.truncate(log.rfind('\n').map_or(0, |at| at + 1));
        log
    }

    /// The JSON log lines so far that have this message.
    pub fn events(&self, message: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str::<Value>(line).expect("each log line is JSON");
        self.log().lines().map(parse).filter(|event| event["message"] == message).collect()
    }

    /// Waits for the first log line with this message.
    pub async fn event(&self, message: &str) -> Value {
        eventually(message, async || !self.events(message).is_empty()).await;
        self.events(message).remove(0)
    }

    pub async fn metrics(&self) -> String {
        let reply = self.admin().get("/metrics").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.text()
    }

    /// The sum of the samples of `name` that have all of these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        };
        let metrics = self.metrics().await;
        let samples = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        samples.filter(|(series, _)| wanted(series)).map(|(_, n)| n.parse::<f64>().unwrap()).sum()
    }

    /// The most memory that the process has held, in bytes.
    #[cfg(target_os = "linux")]
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()));
        let status = status.unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    async fn read_banner(&mut self) {
        self.banner.clear();
        let mut lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines();
        while !self.banner.contains(ADMIN_LINE) {
            let line = tokio::time::timeout(secs(30), lines.next_line()).await;
            let line = line.expect("serve starts in time").unwrap().expect("serve keeps running");
            self.banner += &(line + "\n");
        }
    }

    fn announced(&self, prefix: &str) -> &str {
        let rest = self.banner.lines().find_map(|line| line.strip_prefix(prefix));
        rest.unwrap_or_else(|| panic!("no line begins {prefix:?} in:\n{}", self.banner))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let from = log.rmatch_indices('\n').nth(SHOWN_LINES).map_or(0, |(at, _)| at + 1);
            eprintln!("--- log of deadlined ---\n{}", &log[from..]);
        }
    }
}
