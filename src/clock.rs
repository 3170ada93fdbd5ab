//! The two clocks. Deadlines run on the monotonic one; the wall clock only shows and stores them.

use std::time::{Duration, Instant, SystemTime};

/// One moment on both clocks, so that a deadline reads the same each time that it is shown.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    instant: Instant,
    wall: SystemTime,
}

/// Tokio's clock, which tests can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Clock {
    pub fn new(instant: Instant, wall: SystemTime) -> Self {
        Self { instant, wall }
    }

    pub fn read() -> Self {
        Self::new(now(), SystemTime::now())
    }

    pub fn instant(self) -> Instant {
        self.instant
    }

    pub fn wall(self, instant: Instant) -> SystemTime {
        self.wall + instant.saturating_duration_since(self.instant)
            - self.instant.saturating_duration_since(instant)
    }

    pub fn rfc3339(self, instant: Instant) -> String {
        humantime::format_rfc3339_millis(self.wall(instant).max(SystemTime::UNIX_EPOCH)).to_string()
    }

    /// Microseconds since 1970.
    pub fn micros(self, instant: Instant) -> i64 {
        let since = self.wall(instant).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since.as_micros().try_into().unwrap_or(i64::MAX)
    }

    /// The reverse of `micros`, for a past time. One that a clock set back puts in the future is now.
    pub fn past(self, micros: i64) -> Instant {
        let ago = self.micros(self.instant).saturating_sub(micros).try_into().unwrap_or(0);
        self.instant.checked_sub(Duration::from_micros(ago)).unwrap_or(self.instant)
    }

    /// Whether the wall clock was set between the two readings.
    pub fn was_set_by(self, later: Self) -> bool {
        let drift = later.wall.duration_since(self.wall(later.instant));
        drift.unwrap_or_else(|behind| behind.duration()) > Duration::from_secs(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_set_is_noticed_and_puts_nothing_in_the_future() {
        let (before, hour) = (Clock::read(), Duration::from_secs(3600));
        let later = |wall| Clock::new(before.instant + hour, wall);
        assert!(!before.was_set_by(later(before.wall + hour)));
        assert!(before.was_set_by(later(before.wall + 2 * hour)));
        let set_back = later(before.wall - hour);
        assert!(before.was_set_by(set_back));
        assert_eq!(set_back.past(before.micros(before.instant)), set_back.instant);
    }
}
