//! The command: started as its shell would have started it, but for its variables.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgid, getpgrp};
use rlimit::Resource;
use rustix::process::{WaitOptions, waitpid};
use tokio::signal::unix::{self, SignalKind};

use super::environment::Changes;

/// It stays in this process group, and so keeps its terminal, its pipeline and job control.
pub struct Command {
    pid: Pid,
    children: unix::Signal,
}

/// What this process was given and has since changed for itself.
pub struct Inheritance {
    mask: SigSet,
    open_files: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(i32),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot run `{program}`: {}", errno.desc())]
pub struct NotStarted {
    program: String,
    errno: Errno,
}

impl Inheritance {
    /// Must come before the listeners, which raise the limit on open files.
    pub fn read(mask: SigSet) -> io::Result<Self> {
        Ok(Self { mask, open_files: Resource::NOFILE.get()? })
    }
}

impl Command {
    pub fn start(
        words: &[OsString],
        changes: Changes,
        inheritance: &Inheritance,
    ) -> anyhow::Result<Self> {
        let arguments = words.iter().map(|word| CString::new(word.as_bytes()));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let program = arguments.first().cloned().unwrap_or_default();
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        variables.extend(changes.into_iter().map(|(name, value)| (name.into(), value)));
        let variables = variables
            .into_iter()
            .map(|(name, value)| CString::new([name.into_vec(), value.into_vec()].join(&b'=')));
        let variables = variables.collect::<Result<Vec<_>, _>>()?;

        // The standard library cannot give a child another signal mask than its parent's.
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigmask(&inheritance.mask)?;
        // Rust ignores this one before `main`.
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;
        let (actions, children) =
            (PosixSpawnFileActions::init()?, unix::signal(SignalKind::child())?);

        let (raised, (soft, hard)) = (Resource::NOFILE.get()?, inheritance.open_files);
        Resource::NOFILE.set(soft, hard)?;
        let pid = with_callers_huge_pages(|| {
            posix_spawnp(&program, &actions, &attributes, &arguments, &variables)
        });
        // The command is running, so it is too late to fail.
        let _ = Resource::NOFILE.set(raised.0, raised.1);
        let program = program.to_string_lossy().into_owned();
        Ok(Self { pid: pid.map_err(|errno| NotStarted { program, errno })?, children })
    }

    /// Its own until [`Command::exited`] has returned.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether a signal to this process group reaches it. Some programs start a group of their own.
    pub fn shares_group(&self) -> bool {
        getpgid(Some(self.pid)) == Ok(getpgrp())
    }

    pub async fn exited(&mut self) -> io::Result<Exit> {
        // nix's waitpid cannot tell of a real-time signal.
        let pid = rustix::process::Pid::from_raw(self.pid.as_raw());
        loop {
            if let Some((_, status)) = waitpid(pid, WaitOptions::NOHANG)? {
                let code = || Exit::Code(status.exit_status().unwrap_or(1) as u8);
                return Ok(status.terminating_signal().map_or_else(code, Exit::Signal));
            }
            self.children.recv().await;
        }
    }
}

impl Exit {
    /// Ends as the command did.
    pub fn pass_on(self) -> ExitCode {
        match self {
            Self::Code(code) => code.into(),
            Self::Signal(number) => {
                // A shell abandons its script after Ctrl-C only if its child died of that.
                if number == Signal::SIGINT as i32 {
                    let _ = nix::sys::signal::raise(Signal::SIGINT);
                    let _ = SigSet::from(Signal::SIGINT).thread_unblock();
                }
                (128 + number.clamp(0, 127) as u8).into()
            }
        }
    }
}

impl NotStarted {
    /// A shell's.
    pub fn code(&self) -> u8 {
        if self.errno == Errno::ENOENT { 127 } else { 126 }
    }
}

/// mimalloc turns transparent huge pages off before `main`, and a child would inherit that. What
/// this process was given can then be seen only in its parent.
#[cfg(target_os = "linux")]
fn with_callers_huge_pages<T>(spawn: impl FnOnce() -> T) -> T {
    use nix::sys::prctl::set_thp_disable;

    let parent = std::fs::read_to_string(format!("/proc/{}/status", nix::unistd::getppid()));
    let _ = set_thp_disable(parent.is_ok_and(|status| status.contains("THP_enabled:\t0")));
    let spawned = spawn();
    let _ = set_thp_disable(true);
    spawned
}

#[cfg(not(target_os = "linux"))]
fn with_callers_huge_pages<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}
