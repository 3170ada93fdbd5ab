//! The signals that are meant for the command.
//!
//! They are blocked and waited for, not handled. A handler would undo an inherited "ignore", and
//! under `nohup` the command would die of a hang-up.

use std::future::pending;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Those that people and supervisors send, and that would end this process.
pub const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

pub struct Signals(UnboundedReceiver<Signal>);

impl Signals {
    /// Must come before any other thread. Also returns the mask that the process had.
    pub fn take_over() -> std::io::Result<(Self, SigSet)> {
        let set = SigSet::from_iter(PASSED_ON);
        let inherited = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let (sender, receiver) = unbounded_channel();
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || while set.wait().is_ok_and(|signal| sender.send(signal).is_ok()) {})?;
        Ok((Self(receiver), inherited))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => pending().await,
        }
    }

    /// One that has already come.
    pub fn pending(&mut self) -> Option<Signal> {
        self.0.try_recv().ok()
    }
}
