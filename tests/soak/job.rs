//! One job: what the upstream does with it, what its client sees, and whether that was right.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::support::check::{SLACK, millis, secs};
use crate::support::farm::{Answer, Farm, Fault, Job, Style, Worker};

pub const BUDGETS: &str = "budgets: { default: 4s, read: 4s, grace: 3s }";
const BUDGET: Duration = secs(4);
const GRACE: Duration = secs(3);
/// A job that ends this near its deadline may go either way: the news takes time to travel, and a
/// stall or a restart may hold it up.
const CLOSE_CALL: Duration = secs(2);

pub const FAULTS: [Fault; 6] = [
    Fault::ResetBeforeActing,
    Fault::ResetAfterActing,
    Fault::Unavailable,
    Fault::Truncated,
    Fault::Stall,
    Fault::Silence,
];

#[derive(Debug)]
pub struct Report {
    pub id: u32,
    pub style: Style,
    pub ending: Ending,
    /// The operation's clock starts between these two.
    sent: Instant,
    confirmed: Instant,
    /// When the client was ready to wait.
    ready: Instant,
    ended: Instant,
}

#[derive(Debug)]
pub enum Ending {
    /// The mutation got an error, so there was nothing to wait for.
    NotBegun(String),
    Done,
    Cut(String),
    GaveUp,
}

pub fn plan(farm: &Farm, seed: u64, id: u32) {
    let mut random = fastrand::Rng::with_seed(seed << 32 | u64::from(id));
    let takes = match random.u8(..100) {
        0..3 => None,
        3 => Some(millis(random.u64(3500..4500))),
        4 => Some(millis(random.u64(500..2000))),
        _ => Some(millis(random.u64(..100))),
    };
    let fault = (random.u32(..5), random.choice(FAULTS).unwrap());
    farm.plan(id, takes, (random.u8(..5) == 0).then_some(fault));
}

/// Like a stubborn client, it repeats everything that fails except its mutation.
pub async fn run(worker: &mut Worker, id: u32) -> Report {
    let sent = Instant::now();
    let begun = worker.begin(id).await;
    let confirmed = Instant::now();
    let patient = || sent.elapsed() < secs(30);
    while begun.is_ok() && worker.prepare(id).await.is_err() && patient() {
        sleep(millis(50)).await;
    }
    let ready = Instant::now();
    let ending = match begun {
        Err(error) => Ending::NotBegun(error),
        Ok(()) => loop {
            match worker.wait(id).await {
                Answer::Done => break Ending::Done,
                Answer::Cut(message) => break Ending::Cut(message),
                _ if patient() => sleep(millis(50)).await,
                _ => break Ending::GaveUp,
            }
        },
    };
    let ended = Instant::now();
    // A client that fails to do this leaves a collector behind, as real ones do.
    let _ = worker.clean_up(id).await;
    Report { id, style: worker.style, ending, sent, confirmed, ready, ended }
}

impl Report {
    /// A word for what became of the job, or which promise was broken.
    pub fn judge(&self, job: &Job) -> Result<&'static str, &'static str> {
        let (earliest, latest) = (self.sent + BUDGET, self.confirmed + BUDGET);
        let ended_by = |instant| job.ends().is_some_and(|end| end <= instant);
        match &self.ending {
            _ if job.mutations > 1 => Err("its mutation was sent twice"),
            Ending::NotBegun(error) if error.contains("was not sent") => match job.mutations {
                0 => Ok("not sent"),
                _ => Err("its mutation was sent, and the proxy said not"),
            },
            Ending::NotBegun(error) if error.contains("outcome is unknown") => Ok("unknown"),
            Ending::NotBegun(error) if error.starts_with("503") => Ok("turned away"),
            Ending::NotBegun(_) => Err("its mutation failed with no word on its fate"),
            Ending::GaveUp => Err("the cut was missed"),
            _ if self.ended > latest.max(self.ready) + GRACE + SLACK => Err("the cut was missed"),
            Ending::Done if ended_by(self.ended) => Ok("done"),
            Ending::Done => Err("a success was made up"),
            Ending::Cut(_) if self.ended < earliest => Err("it was cut early"),
            Ending::Cut(message) if !message.contains(&self.id.to_string()) => {
                Err("it was given the cut of another job")
            }
            Ending::Cut(_) if !ended_by(earliest - CLOSE_CALL) => Ok("cut"),
            Ending::Cut(_) => Err("it was cut after it had ended"),
        }
    }
}
