//! The `budgets:` block.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::scalar::{Parsed, Span};
use super::yaml::Spanned;
use super::{Error, Located, RulePatterns};
use crate::engine::{Budget, Budgets, Kind, Matcher, OnExpiry, Remedy, Rule};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    default: Option<Parsed<Budget>>,
    create: Option<Parsed<Budget>>,
    update: Option<Parsed<Budget>>,
    delete: Option<Parsed<Budget>>,
    read: Option<Parsed<Span>>,
    grace: Option<Parsed<Span>>,
    outage: Option<Parsed<Span>>,
    max: Option<Parsed<Span>>,
    rules: Option<Vec<Spanned<RuleSection>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleSection {
    #[serde(rename = "match")]
    matcher: MatchSection,
    budget: Option<Parsed<Budget>>,
    on_expiry: Option<OnExpiry>,
    force: Option<bool>,
}

/// A key with no value is an error here. Read as absent, it would widen the rule to everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MatchSection {
    #[serde(default, deserialize_with = "present")]
    upstream: Option<Spanned<String>>,
    #[serde(default, deserialize_with = "present")]
    resource: Option<String>,
    #[serde(default, deserialize_with = "present")]
    action: Option<Spanned<String>>,
    #[serde(default, deserialize_with = "present")]
    id: Option<String>,
    #[serde(default, deserialize_with = "present")]
    kind: Option<Kind>,
}

fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl Section {
    pub fn resolve(self) -> Result<(Budgets, Vec<RulePatterns>), Error> {
        let Parsed(default) = self.default.ok_or_else(|| {
            Error::new(None, "`budgets.default` is missing: say how long a whole operation may take, such as `30m`")
        })?;
        let rules =
            self.rules.unwrap_or_default().into_iter().map(|rule| resolve_rule(rule.into()));
        let (rules, patterns) = rules.collect::<Result<_, _>>()?;
        let defaults = Budgets::new(default);
        let or = |value: Option<Parsed<Span>>, default| {
            value.map_or(default, |Parsed(Span(value))| value)
        };
        let budgets = Budgets {
            create: self.create.map(|Parsed(budget)| budget),
            update: self.update.map(|Parsed(budget)| budget),
            delete: self.delete.map(|Parsed(budget)| budget),
            chosen_read: self.read.as_ref().map(|Parsed(Span(read))| *read),
            read: or(self.read, defaults.read),
            grace: or(self.grace, defaults.grace),
            outage: or(self.outage, defaults.outage),
            max: or(self.max, defaults.max),
            rules,
            ..defaults
        };
        Ok((budgets, patterns))
    }
}

fn resolve_rule(
    Located { value: rule, line }: Located<RuleSection>,
) -> Result<(Rule, RulePatterns), Error> {
    let budget = rule.budget.map(|Parsed(budget)| budget);
    let remedy = Remedy { on_expiry: rule.on_expiry, force: rule.force };
    if budget.is_none() && remedy == Remedy::default() {
        return Err(Error::new(
            line,
            "this rule does nothing: give it a `budget`, an `on_expiry` or `force`",
        ));
    }
    let MatchSection { upstream, resource, action, id, kind } = rule.matcher;
    // Names are ASCII, so a typographic quote would make the rule match nothing, silently.
    if let Some(pattern) = resource.iter().chain(&id).find(|pattern| !pattern.is_ascii()) {
        let message =
            format!("the pattern `{pattern}` can never match: use ASCII, and plain quotes");
        return Err(Error::new(line, message));
    }
    let patterns =
        RulePatterns { upstream: upstream.map(Into::into), action: action.map(Into::into) };
    let matcher = Matcher {
        upstream: patterns.upstream.as_ref().map(|pattern| WildMatch::new(&pattern.value)),
        action: patterns.action.as_ref().map(|pattern| WildMatch::new(&pattern.value)),
        resource: resource.as_deref().map(WildMatch::new),
        id: id.as_deref().map(WildMatch::new),
        kind,
    };
    Ok((Rule { matcher, budget, remedy }, patterns))
}
