//! A duration that is accepted means the same when it is shown and read again.

#![no_main]

use deadlined::engine::{Budget, Spelled, parse_duration};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match parse_duration(text) {
        Ok(duration) => assert_eq!(parse_duration(&Spelled(duration).to_string()), Ok(duration)),
        // It can end up in a reason phrase.
        Err(error) => assert!(error.to_string().bytes().all(|byte| matches!(byte, b' '..=b'~'))),
    }
    if let Ok(budget) = text.parse::<Budget>() {
        assert_eq!(budget.to_string().parse(), Ok(budget));
    }
});
