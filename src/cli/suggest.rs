//! `deadlined suggest`

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::place::Place;
use crate::engine::{Spelled, printable};
use crate::store::Store;
use crate::store::history::{self, Sample};

/// Fewer successes than this say too little about the next.
const ENOUGH: usize = 5;
const LEAST_MINUTES: u64 = 2;

pub fn run(place: &Place) -> anyhow::Result<()> {
    const NOTHING: &str = "there is nothing to go by yet: run some jobs through the proxy, with `mode: observe` if you like";
    let connection = Store::read(&place.find()?.0).context(NOTHING)?;
    let kinds = history::by_kind(&connection)?;
    ensure!(kinds.values().any(|sample| !sample.seconds.is_empty()), NOTHING);
    Ok(std::io::stdout().write_all(text(&kinds, &history::by_action(&connection)?).as_bytes())?)
}

/// What has too few samples is commented out, so that pasting the block does no harm.
fn text(kinds: &BTreeMap<String, Sample>, actions: &BTreeMap<String, Sample>) -> String {
    let mut all = Sample {
        seconds: kinds.values().flat_map(|sample| sample.seconds.clone()).collect(),
        cut: kinds.values().map(|sample| sample.cut).sum(),
    };
    all.seconds.sort_by(f64::total_cmp);
    let mut text = String::from(
        "# Each budget is twice the longest success. Work that was cut may have needed longer.\nbudgets:\n",
    );
    let mark = |sample: &Sample| if sample.seconds.len() < ENOUGH { "# " } else { "" };
    text += &format!("  {}default: {} # {}\n", mark(&all), budget(&all), evidence(&all));
    for (kind, sample) in kinds {
        text += &format!(
            "  {}{}: {} # {}\n",
            mark(sample),
            printable(kind, 40),
            budget(sample),
            evidence(sample)
        );
    }
    text += "  rules:\n";
    for (action, sample) in actions {
        let rule = format!(
            "{{ match: {{ action: {} }}, budget: {} }}",
            printable(action, 40),
            budget(sample)
        );
        text += &format!("    {}- {rule} # {}\n", mark(sample), evidence(sample));
    }
    text
}

fn budget(sample: &Sample) -> Spelled {
    let minutes = (sample.seconds.last().unwrap_or(&0.) * 2. / 60.).ceil() as u64;
    Spelled(Duration::from_mins(minutes.clamp(LEAST_MINUTES, 365 * 24 * 60)))
}

fn evidence(Sample { seconds, cut }: &Sample) -> String {
    let spell = |seconds: &f64| Spelled(Duration::from_secs(seconds.ceil() as u64));
    let spread = seconds.get(seconds.len() / 2).zip(seconds.last());
    let spread = spread
        .map(|(median, longest)| format!(", median {}, longest {}", spell(median), spell(longest)));
    format!("{} succeeded{}; {cut} cut", seconds.len(), spread.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_default_from_too_few_samples_is_commented_out_too() {
        let kinds = [("update".to_owned(), Sample { seconds: vec![3.], cut: 0 })].into();
        assert!(text(&kinds, &BTreeMap::new()).contains("\n  # default: 2m # 1 succeeded"));
    }

    #[test]
    fn the_block_loads_and_leaves_out_what_has_too_few_samples() {
        let sample = |name: &str, seconds: &[f64]| {
            (name.to_owned(), Sample { seconds: seconds.into(), cut: 1 })
        };
        let kinds =
            [sample("create", &[60., 70., 80., 90., 200.]), sample("delete", &[400.])].into();
        let text = text(&kinds, &[sample("clone", &[1.; 5]), sample("start", &[])].into());
        assert!(
            text.contains("  create: 7m # 5 succeeded, median 1m20s, longest 3m20s; 1 cut\n"),
            "{text}"
        );
        let upstream = "upstreams: { u: { kind: http, listen: '127.0.0.1:0', url: 'http://u' } }";
        let budgets = Config::parse(text + upstream, "").unwrap().budgets;
        assert_eq!(
            (budgets.default.to_string(), budgets.delete, budgets.rules.len()),
            ("14m".into(), None, 1)
        );
    }
}
