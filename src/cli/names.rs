//! Names from a config or the command line, checked against those that exist.

use wildmatch::WildMatch;

use crate::config::{self, Config, Located, UpstreamConfig, suggest};
use crate::dialect::{PROFILES, Profile};

pub fn profile(upstream: &UpstreamConfig) -> Result<&'static Profile, config::Error> {
    Profile::find(&upstream.kind.value).ok_or_else(|| {
        let kinds: Vec<_> = PROFILES.iter().map(|profile| profile.kind).collect();
        unknown("kind", &upstream.kind, &kinds)
    })
}

/// A rule with a misspelled name would never match, and its step would quietly get the default.
/// `absent` names other upstreams that a rule may be for.
pub fn check_rules(config: &Config, absent: &[&str]) -> Result<(), config::Error> {
    config.upstreams.iter().try_for_each(|upstream| profile(upstream).map(drop))?;
    let names: Vec<_> = config
        .upstreams
        .iter()
        .map(|upstream| &*upstream.name)
        .chain(absent.iter().copied())
        .collect();
    let mut actions: Vec<_> =
        PROFILES.iter().flat_map(|profile| profile.actions).map(|action| action.0).collect();
    actions.sort_unstable();
    actions.dedup();
    for rule in &config.rule_patterns {
        for (what, pattern, valid) in
            [("upstream", &rule.upstream, &names), ("action", &rule.action, &actions)]
        {
            let matches =
                |pattern: &str| valid.iter().any(|name| WildMatch::new(pattern).matches(name));
            if let Some(pattern) = pattern.as_ref().filter(|pattern| !matches(&pattern.value)) {
                return Err(unknown(what, pattern, valid));
            }
        }
    }
    Ok(())
}

/// Where a name from the command line stands among the valid ones.
pub fn position(what: &str, given: &str, valid: &[&str]) -> Result<usize, config::Error> {
    let found = valid.iter().position(|name| *name == given);
    found.ok_or_else(|| unknown(what, &given.into(), valid))
}

pub fn unknown(what: &str, given: &Located<String>, valid: &[&str]) -> config::Error {
    let message = format!(
        "unknown {what} `{}`: {}",
        given.value.escape_debug(),
        suggest(&given.value, valid)
    );
    config::Error::new(given.line, message)
}
