//! Waits for the command, sees that each signal reaches it once, and ends it if it outstays
//! `--total`.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{sleep, sleep_until};

use super::command::{Command, Exit};
use super::signals::Signals;
use super::throwaway::Throwaway;
use super::witness::Witnessing;
use super::{family, say};
use crate::clock::now;
use crate::engine::Spelled;

/// `timeout` signals its child and then the group, and systemd one process after another. Within
/// this time, that is one signal.
const SETTLE: Duration = Duration::from_millis(200);
/// How long the proxy stays for the processes that a signal has orphaned.
const ORPHANS: Duration = Duration::from_secs(60);
const ASKED: &str = "--total is spent and the command has already been asked to stop";

pub struct Supervisor {
    command: Command,
    /// The throwaway directory.
    files: PathBuf,
    witness: Option<Witnessing>,
    /// When each signal was last known to have gone to the whole group.
    shared: HashMap<Signal, Instant>,
    /// Those that have had a SIGINT or SIGTERM. Terraform takes a second as "abort without saving".
    asked_to_stop: HashSet<Pid>,
}

/// What becomes of a command that is still there when `--total` is long spent.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub interrupt: Instant,
    pub kill_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ByItself(Exit),
    Interrupted,
    Killed,
}

/// What is done next about a command that outstays `--total`.
enum Measure {
    Consider,
    Interrupt,
    Kill,
}

impl Supervisor {
    /// The witness starts second: a signal that only it had seen would be lost to the command.
    pub fn new(command: Command, throwaway: &Throwaway) -> Self {
        let witness = Witnessing::start(throwaway.path()).inspect_err(
            |error| tracing::warn!(%error, "signals to the process group may arrive twice"),
        );
        Self {
            command,
            files: throwaway.path().to_owned(),
            witness: witness.ok(),
            shared: HashMap::new(),
            asked_to_stop: HashSet::new(),
        }
    }

    pub async fn wait(
        &mut self,
        signals: &mut Signals,
        schedule: Option<Schedule>,
    ) -> io::Result<Ending> {
        let (mut due, mut forced) = (schedule.map(|schedule| schedule.interrupt), None);
        let kill_after = schedule.map(|schedule| schedule.kill_after).unwrap_or_default();
        // Once the command has gone, its children can no longer be found through it.
        let (mut interrupted, mut unasked, mut next) = (Vec::new(), Vec::new(), Measure::Consider);
        let exit = loop {
            tokio::select! {
                biased;
                exit = self.command.exited() => break exit?,
                signal = signals.next() => self.pass_on(signal).await,
                () = until(due) => {
                    (due, forced) = (Some(now() + kill_after), Some(Ending::Interrupted));
                    interrupted = family::job(self.command.pid());
                    unasked = self.unasked(&interrupted);
                    next = match next {
                        Measure::Consider if self.may_have_passed_on(&unasked) => {
                            say(&format!("{ASKED}: what it started has {} more", Spelled(kill_after)));
                            Measure::Interrupt
                        }
                        Measure::Consider | Measure::Interrupt => {
                            interrupt(&unasked, kill_after);
                            Measure::Kill
                        }
                        Measure::Kill => {
                            self.kill();
                            (due, forced) = (None, Some(Ending::Killed));
                            Measure::Kill
                        }
                    };
                }
            }
        };
        // A shell may die of a signal at once, while the Terraform under it is saving its state.
        if let Some(mut due) = due.filter(|_| forced.is_some()) {
            if matches!(next, Measure::Interrupt) && lasts_until(&mut interrupted, due).await {
                unasked
                    .retain(|pid| interrupted.contains(pid) && !self.asked_to_stop.contains(pid));
                interrupt(&unasked, kill_after);
                due = now() + kill_after;
            }
            if lasts_until(&mut interrupted, due).await {
                say("what the command started is still there: sending SIGKILL");
                interrupted.iter().for_each(|&pid| family::signal_all(pid, Signal::SIGKILL));
                forced = Some(Ending::Killed);
            }
        } else if forced.is_none()
            && (!self.asked_to_stop.is_empty()
                || matches!(exit, Exit::Signal(_))
                || signals.pending().is_some())
        {
            self.outlive_orphans(signals).await;
        }
        if let Some(witness) = self.witness.take() {
            witness.dismiss().await;
        }
        // They were for the command, and are no call to cut the wind-down short.
        while signals.pending().is_some() {}
        Ok(forced.unwrap_or(Ending::ByItself(exit)))
    }

    /// Keeps the proxy up for what the command has left behind, but sends it no signal.
    async fn outlive_orphans(&self, signals: &mut Signals) {
        let mut orphans = family::clients_of(&self.files);
        if orphans.is_empty() {
            return;
        }
        // Most die of the same signal, whose copy for this process may be yet to come.
        sleep(SETTLE).await;
        while signals.pending().is_some() {}
        if family::retain_living(&mut orphans) {
            let most = Spelled(ORPHANS);
            say(&format!(
                "the command has gone: serving what it started for up to {most}, or until another signal"
            ));
        }
        let give_up = now() + ORPHANS;
        while family::retain_living(&mut orphans) && now() < give_up && signals.pending().is_none()
        {
            sleep(SETTLE).await;
        }
    }

    async fn pass_on(&mut self, signal: Signal) {
        // Listed at once, as what starts later has not had the signal.
        let stops = matches!(signal, Signal::SIGINT | Signal::SIGTERM);
        let job = if stops { family::job(self.command.pid()) } else { Vec::new() };
        let echo = self.shared.get(&signal).is_some_and(|&at| now() < at + SETTLE);
        if !echo {
            sleep(SETTLE).await;
        }
        let shared = self.went_to_group(signal).await;
        if shared {
            self.shared.insert(signal, now());
        }
        let arrived = if shared { self.command.shares_group() } else { echo };
        if !arrived {
            // It fails only if the command has changed its user.
            let _ = kill(self.command.pid(), signal);
        }
        let command = self.command.pid();
        self.asked_to_stop.extend(job.into_iter().filter(|&pid| arrived || pid == command));
    }

    async fn went_to_group(&mut self, signal: Signal) -> bool {
        if let Some(witness) = &mut self.witness
            && let Some(saw) = witness.saw(signal).await
        {
            return saw;
        }
        self.witness = None;
        // The best guess: these two come from the keyboard, if there is one.
        matches!(signal, Signal::SIGINT | Signal::SIGQUIT)
            && std::fs::File::open("/dev/tty").is_ok()
    }

    /// Whether the command alone has had a signal. If it passed that on, another would be a second.
    fn may_have_passed_on(&self, unasked: &[Pid]) -> bool {
        self.asked_to_stop.contains(&self.command.pid()) && !unasked.is_empty()
    }

    fn unasked(&self, job: &[Pid]) -> Vec<Pid> {
        // A command with a group of its own, such as `timeout`, passes signals on by itself.
        let whom =
            if self.command.shares_group() { job.to_vec() } else { vec![self.command.pid()] };
        whom.into_iter().filter(|pid| !self.asked_to_stop.contains(pid)).collect()
    }

    fn kill(&self) {
        say("the command is still there: sending SIGKILL");
        family::signal_all(self.command.pid(), Signal::SIGKILL);
    }
}

/// As Ctrl-C would, since most scripts do not pass a SIGINT on.
fn interrupt(unasked: &[Pid], kill_after: Duration) {
    let then = format!("SIGKILL follows in {}", Spelled(kill_after));
    say(&match unasked {
        [] => format!("{ASKED}; {then}"),
        _ => format!("--total is spent and the command is still there: sending SIGINT; {then}"),
    });
    unasked.iter().for_each(|&pid| _ = kill(pid, Signal::SIGINT));
}

/// Waits for `job` to end, and returns whether any of it is left at `due`.
async fn lasts_until(job: &mut Vec<Pid>, due: Instant) -> bool {
    while family::retain_living(job) {
        if now() >= due {
            return true;
        }
        sleep(SETTLE).await;
    }
    false
}

async fn until(due: Option<Instant>) {
    match due {
        Some(due) => sleep_until(due.into()).await,
        None => pending().await,
    }
}
