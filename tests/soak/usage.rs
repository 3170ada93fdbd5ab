//! The proxy's memory, descriptors and live operations over a soak.

use std::time::{Duration, Instant};

use crate::WORKERS;
use crate::support::check::{eventually, secs};
use crate::support::proxy::Proxy;

/// The longest that a finished or abandoned operation is kept. A task that was cut is kept longer,
/// as it may still be running.
const KEPT: Duration = secs(135);
/// The allocator's and the database's caches.
const LEEWAY: usize = 8 << 20;
const PER_OPERATION: usize = 4 << 10;

pub struct Usage {
    idle_descriptors: usize,
    samples: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    started: usize,
    live: usize,
    memory: usize,
    descriptors: usize,
}

impl Usage {
    pub fn new(proxy: &Proxy) -> Self {
        Self { idle_descriptors: descriptors(proxy), samples: Vec::new() }
    }

    pub async fn sample(&mut self, proxy: &Proxy, started: u32) {
        self.samples.push(Sample {
            at: Instant::now(),
            started: started as usize,
            live: proxy.metric("deadlined_live_operations", &[]).await as usize,
            memory: proxy.peak_memory(),
            descriptors: descriptors(proxy),
        });
    }

    pub async fn assert_flat(&self, proxy: &Proxy, cuts: usize) {
        let samples = &self.samples;
        for it in samples.iter().rev().step_by(samples.len().div_ceil(10)).rev() {
            let Sample { started, live, memory, descriptors, .. } = it;
            println!("{started} started: {live} live, {} KiB, {descriptors} files", memory >> 10);
        }

        let (half, last) = (samples[samples.len() / 2], samples[samples.len() - 1]);
        let long_ago = samples.iter().rfind(|sample| sample.at + KEPT < last.at);
        let recent = last.started - long_ago.map_or(0, |sample| sample.started);
        assert!(last.live <= recent + cuts + WORKERS, "operations are not forgotten");

        // Memory follows the operations that are live, never those that have been.
        let most_live = |samples: &[Sample]| samples.iter().map(|it| it.live).max().unwrap();
        let more_live = most_live(samples) - most_live(&samples[..=samples.len() / 2]);
        assert!(last.memory <= half.memory + LEEWAY + more_live * PER_OPERATION, "memory grows");

        // Each worker has a connection, and its wait one upstream and one for a look-up.
        let most = samples.iter().map(|sample| sample.descriptors).max().unwrap();
        assert!(most <= self.idle_descriptors + WORKERS * 4, "{most} descriptors");
        let closed = async || descriptors(proxy) <= self.idle_descriptors + 4;
        eventually("every connection is closed", closed).await;
        println!(
            "files: {} before, {most} at most, {} after",
            self.idle_descriptors,
            descriptors(proxy)
        );
    }
}

fn descriptors(proxy: &Proxy) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count()
}
