//! Assertions about text and about real time.

use std::time::{Duration, Instant};

/// How late anything may be on a busy machine. Nothing may be early.
pub const SLACK: Duration = Duration::from_secs(3);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

#[track_caller]
pub fn assert_took(elapsed: Duration, expected: Duration) {
    assert!(elapsed >= expected, "early: {elapsed:?}, expected {expected:?}");
    assert!(elapsed < expected + SLACK, "late: {elapsed:?}, expected {expected:?}");
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_omits(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(!text.contains(phrase), "did not expect {phrase:?} in:\n{text}");
    }
}

/// Waits for something that happens in the background. The limit outlasts the 10 s for which a
/// finished operation stays open to further steps.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < secs(20), "never happened: {what}");
        tokio::time::sleep(millis(50)).await;
    }
}
