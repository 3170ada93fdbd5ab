//! What the dialects' property tests share.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Text that could turn an error into another: the phrases that clients misread, whole or in
/// pieces that may meet again, and `markup` that would break out of the error's body.
pub fn outside_text(
    misread: &'static [&str],
    markup: &'static [&str],
) -> impl Strategy<Value = String> {
    let half = |(phrase, at, head): (&str, Index, bool)| {
        let halves = phrase.split_at(at.index(phrase.len()));
        if head { halves.0 } else { halves.1 }.to_owned()
    };
    let piece = prop_oneof![
        3 => select(misread).prop_map(str::to_owned),
        1 => select(misread).prop_map(|phrase| phrase.replace(' ', "\n")),
        2 => (select(misread), any::<Index>(), any::<bool>()).prop_map(half),
        2 => select(markup).prop_map(str::to_owned),
        1 => any::<String>(),
    ];
    proptest::collection::vec(piece, 1..4).prop_map(|pieces| pieces.concat())
}
