//! Budgets, and how they are spelled.
//!
//! The grammar is narrower than `humantime`'s on purpose: there `5M` is five months.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::printable;

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

/// Keeps every deadline far inside what `Instant` and the timer wheel can hold.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// How long something may take. `Unlimited` sorts after every duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Budget {
    Limited(Duration),
    Unlimited,
}

/// Shows a duration the way it is written in the config: `1h30m`.
pub struct Spelled(pub Duration);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("`{0}` has no unit: write `{0}s` for seconds or `{0}m` for minutes")]
    NoUnit(String),
    #[error("`{given}` is not a duration: write `{spelling}`")]
    Misspelled { given: String, spelling: String },
    #[error(
        "`{0}` is not a duration: write whole numbers with ms, s, m, h or d, such as `90s` or `1h30m`"
    )]
    Malformed(String),
    #[error("a budget of zero would cut everything: give it some time, such as `10m`")]
    Zero,
    #[error("`{0}` is longer than the limit of 365d")]
    TooLong(String),
}

/// Reads `500ms`, `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    let given = || printable(text, 40);
    match millis(text).map(Duration::from_millis) {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(DurationError::TooLong(given())),
        None if !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit()) => {
            Err(DurationError::NoUnit(given()))
        }
        None => Err(match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(meant) => {
                DurationError::Misspelled { given: given(), spelling: Spelled(meant).to_string() }
            }
            Err(_) => DurationError::Malformed(given()),
        }),
    }
}

fn millis(mut text: &str) -> Option<u64> {
    let mut total = 0u64;
    loop {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit.trim_end())?;
        total = total.saturating_add(number.parse::<u64>().ok()?.saturating_mul(*scale));
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

impl Budget {
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Limited(duration) => Some(duration),
            Self::Unlimited => None,
        }
    }
}

impl FromStr for Budget {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "none" {
            return Ok(Self::Unlimited);
        }
        match parse_duration(text)? {
            Duration::ZERO => Err(DurationError::Zero),
            duration => Ok(Self::Limited(duration)),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited(duration) => Spelled(*duration).fmt(f),
            Self::Unlimited => f.write_str("none"),
        }
    }
}

impl fmt::Display for Spelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (unit, scale) in UNITS.map(|(unit, scale)| (unit, u128::from(scale))) {
            if left >= scale {
                write!(f, "{}{unit}", left / scale)?;
                left %= scale;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        for (text, millis) in
            [("500ms", 500), ("3m", 180_000), ("1h30m", 5_400_000), ("1d1s", 86_401_000)]
        {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse_duration(text), Ok(duration));
            assert_eq!(Spelled(duration).to_string(), text);
        }
        assert_eq!(parse_duration("1h 30m"), parse_duration("90m"));
    }

    #[test]
    fn a_refusal_gives_the_spelling_to_use() {
        for (text, advice) in [
            ("5M", "write `5m`"),
            ("180", "write `180s`"),
            ("10 minutes", "write `10m`"),
            ("1.5h", "write `1h30m`"),
            ("1h30", "such as `90s`"),
            ("-3m", "such as `90s`"),
            ("", "such as `90s`"),
            ("0s", "zero"),
            ("999999999999999999d", "365d"),
        ] {
            let error = text.parse::<Budget>().unwrap_err().to_string();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }
}
