//! Many operations in all three dialects, through the real binary, while the upstream misbehaves.
//!
//! `SOAK_OPERATIONS` sets how many. `SOAK_SEED` fixes each job's length and fault, though not how
//! the jobs interleave.

// It reads the proxy's memory and descriptors from /proc.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod job;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

use self::job::{Ending, Report};
use self::usage::Usage;
use crate::support::check::millis;
use crate::support::farm::{Farm, Style, Worker};
use crate::support::proxy::Proxy;

const WORKERS: usize = 128;
/// Jobs start no faster than this, so that the number in memory levels off.
const PACE: Duration = millis(5);
const FIRST_JOB: u32 = 100;

struct Soak {
    farm: Farm,
    seed: u64,
    operations: u32,
    began: Instant,
    started: AtomicU32,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_false_cut_no_missed_cut_no_second_mutation_and_no_leak() {
    let farm = Farm::start();
    let proxy = Proxy::start(&format!("{}\n{}", job::BUDGETS, farm.upstreams())).await;
    let (seed, operations) = (setting("SOAK_SEED", 1).into(), setting("SOAK_OPERATIONS", 2000));
    let soak = Arc::new(Soak { farm, seed, operations, began: Instant::now(), started: 0.into() });
    let (mut usage, mut restarts) = (Usage::new(&proxy), 0);

    let mut workers = JoinSet::new();
    for style in Style::ALL.into_iter().cycle().take(WORKERS) {
        workers.spawn(soak.clone().work(style.worker(&proxy)));
    }
    let working = tokio::spawn(workers.join_all());
    let mut random = fastrand::Rng::with_seed(seed);
    while !working.is_finished() {
        sleep(millis(random.u64(2000..4000))).await;
        usage.sample(&proxy, soak.started.load(Ordering::Relaxed).min(operations)).await;
        if restarts == 0 || random.u8(..3) == 0 {
            soak.farm.restart(millis(random.u64(20..200))).await;
            restarts += 1;
        }
    }
    let reports: Vec<_> = working.await.unwrap().into_iter().flatten().collect();
    println!(
        "seed {seed}: {operations} operations, {restarts} restarts, {:?}",
        soak.began.elapsed()
    );
    assert_eq!(reports.len(), operations as usize);
    judge(&reports, &soak.farm);
    let cuts = reports.iter().filter(|report| matches!(report.ending, Ending::Cut(_))).count();
    // This closes the connections that the proxy keeps for later.
    soak.farm.stop().await;
    usage.assert_flat(&proxy, cuts).await;
}

impl Soak {
    async fn work(self: Arc<Self>, mut worker: Worker) -> Vec<Report> {
        let mut reports = Vec::new();
        loop {
            let number = self.started.fetch_add(1, Ordering::Relaxed);
            if number >= self.operations {
                return reports;
            }
            sleep_until((self.began + PACE * number).into()).await;
            job::plan(&self.farm, self.seed, FIRST_JOB + number);
            reports.push(job::run(&mut worker, FIRST_JOB + number).await);
        }
    }
}

fn judge(reports: &[Report], farm: &Farm) {
    let (mut verdicts, mut faults, mut wrong) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for report in reports {
        let job = farm.job(report.id);
        match report.judge(&job) {
            Ok(verdict) => *verdicts.entry((report.style, verdict)).or_insert(0) += 1,
            Err(why) => wrong.push(format!("{why}: {report:?} {job:?}")),
        }
        if let Some((_, fault)) = job.fault.filter(|(at, _)| *at < job.requests) {
            *faults.entry(fault).or_insert(0) += 1;
        }
    }
    verdicts.iter().for_each(|((style, verdict), count)| println!("{style:?} {verdict}: {count}"));
    println!("faults: {faults:?}");
    let shown = wrong[..wrong.len().min(20)].join("\n");
    assert!(wrong.is_empty(), "{} jobs went wrong:\n{shown}", wrong.len());

    assert_eq!(faults.len(), job::FAULTS.len(), "each fault struck");
    for style in Style::ALL {
        assert!(["done", "cut"].iter().all(|verdict| verdicts.contains_key(&(style, verdict))));
    }
}

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}
