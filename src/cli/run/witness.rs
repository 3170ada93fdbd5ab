//! Tells a signal that was sent to this process alone from one that the command got as well.
//!
//! A terminal, `timeout` and GitLab's runner signal the process group, and systemd every process of
//! the unit; `kill` and Docker signal one process. The receiver cannot tell which it was. So a
//! second process stands by in the group: what it gets, the command got too.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::signals::PASSED_ON;
use super::throwaway;

/// The hidden command, and the name that it runs under.
pub const WITNESS: &str = "signal-witness";
const PATIENCE: Duration = Duration::from_secs(5);

/// The witness's own side.
#[derive(clap::Args)]
pub struct Witness {}

/// The side of `run`.
pub struct Witnessing(Child);

/// A variable, not an argument: `pkill -f deadlined` must not match the witness, or it would pass
/// for a signal to the group.
const DIRECTORY: &str = "DEADLINED_THROWAWAY";

impl Witness {
    /// Answers each signal's number with whether it has come since it was last asked about. If
    /// `run` is killed, removes its files.
    pub fn run(self) -> anyhow::Result<()> {
        let flags = PASSED_ON.map(|signal| (signal as u8, Arc::new(AtomicBool::new(false))));
        for (number, flag) in &flags {
            signal_hook::flag::register((*number).into(), flag.clone())?;
        }
        // They have been blocked since before this process began, so none is missed. With one
        // thread, a signal's handler has run before a later question is read.
        SigSet::from_iter(PASSED_ON).thread_unblock()?;
        let (mut question, mut out) = ([0], io::stdout().lock());
        while io::stdin().read_exact(&mut question).is_ok() {
            let flag = flags.iter().find(|(number, _)| *number == question[0]);
            let seen = flag.is_some_and(|(_, flag)| flag.swap(false, Ordering::SeqCst));
            if out.write_all(&[seen.into()]).and_then(|()| out.flush()).is_err() {
                break;
            }
        }
        if let Some(directory) = std::env::var_os(DIRECTORY) {
            throwaway::remove_when_free(Path::new(&directory));
        }
        Ok(())
    }
}

impl Witnessing {
    pub fn start(throwaway: &Path) -> io::Result<Self> {
        // Through this link its process name is not `deadlined`, which `killall` would match.
        let link = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
        let mut command = std::process::Command::new(link.map_or_else(std::env::current_exe, Ok)?);
        command.arg0(WITNESS).arg(WITNESS).env(DIRECTORY, throwaway);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        tokio::process::Command::from(command).kill_on_drop(true).spawn().map(Self)
    }

    /// `None` if it does not answer, after which it must not be asked again.
    pub async fn saw(&mut self, signal: Signal) -> Option<bool> {
        let ask = async {
            self.0.stdin.as_mut()?.write_u8(signal as u8).await.ok()?;
            self.0.stdout.as_mut()?.read_u8().await.ok()
        };
        Some(tokio::time::timeout(PATIENCE, ask).await.ok()?? == 1)
    }

    /// Reaps it too, as a container's first process may never do that.
    pub async fn dismiss(mut self) {
        let _ = self.0.kill().await;
    }
}
