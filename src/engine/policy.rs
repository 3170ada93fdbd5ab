//! Which budget an operation or a step gets.

use std::time::Duration;

use wildmatch::WildMatch;

use super::{Action, Budget, Kind, Limit, OperationId, Source};

/// The `budgets:` block of the config.
#[derive(Clone, Debug)]
pub struct Budgets {
    pub mode: Mode,
    pub default: Budget,
    /// The setting that gave `default`, for messages.
    pub default_setting: &'static str,
    pub create: Option<Budget>,
    pub update: Option<Budget>,
    pub delete: Option<Budget>,
    /// For a request outside any operation to be answered, and the least that a mutation gets.
    pub read: Duration,
    /// The same, if the user set it.
    pub chosen_read: Option<Duration>,
    /// For a poll to be answered past its deadline.
    pub grace: Duration,
    /// For the upstream to come back while a poll is being retried.
    pub outage: Duration,
    /// The most that a header can ask for.
    pub max: Duration,
    pub rules: Vec<Rule>,
    /// The most operations to hold at once: `limits.operations`.
    pub capacity: usize,
    /// The one run that every request belongs to, whoever sends it. See [`Engine::begin_run`].
    ///
    /// [`Engine::begin_run`]: super::Engine::begin_run
    pub total: Option<Limit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Time and report everything; cut, hold, retry, heal and cancel nothing.
    Observe,
}

/// With an `action`, a rule limits that step; without, the whole operation.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub matcher: Matcher,
    pub budget: Option<Budget>,
    pub remedy: Remedy,
}

#[derive(Clone, Debug, Default)]
pub struct Matcher {
    pub upstream: Option<WildMatch>,
    pub resource: Option<WildMatch>,
    pub action: Option<WildMatch>,
    pub id: Option<WildMatch>,
    pub kind: Option<Kind>,
}

/// What a rule says should happen at the deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remedy {
    /// `None` leaves it to the dialect.
    pub on_expiry: Option<OnExpiry>,
    /// Whether to cut even where that leaves things worse than the client's own timeout would.
    pub force: Option<bool>,
}

/// What becomes of a task whose budget is spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnExpiry {
    Leave,
    Cancel,
    ForceOff,
}

/// What rules are matched against. A named operation has no resource or kind until it mutates.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub upstream: &'a str,
    pub id: Option<&'a OperationId>,
    pub resource: Option<&'a str>,
    pub kind: Option<Kind>,
}

/// A budget, and the setting that gave it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Allowance {
    pub budget: Budget,
    pub source: Source,
}

impl Budgets {
    pub fn new(default: Budget) -> Self {
        Self {
            mode: Mode::default(),
            default,
            default_setting: "budgets.default",
            create: None,
            update: None,
            delete: None,
            read: Duration::from_secs(5 * 60),
            chosen_read: None,
            grace: Duration::from_secs(3),
            outage: Duration::from_secs(60),
            max: Duration::from_secs(24 * 3600),
            rules: Vec::new(),
            capacity: 200_000,
            total: None,
        }
    }

    /// How long a body may go without progress.
    pub fn stall(&self) -> Option<Duration> {
        (self.mode == Mode::Enforce).then_some(self.read)
    }

    /// The budgets of a step, in words: a line for each kind of operation that it could be part of.
    pub fn explain(&self, upstream: &str, resource: &str, action: Action) -> [String; 3] {
        [Kind::Create, Kind::Update, Kind::Delete].map(|kind| {
            let facts = Facts { upstream, id: None, resource: Some(resource), kind: Some(kind) };
            let whole = self.for_operation(facts, None);
            let step = match self.for_step(facts, action) {
                Some(step) if step.budget > whole.budget => {
                    format!("{} ({}), not charged to the operation", step.budget, step.source)
                }
                Some(step) => format!("{} ({})", step.budget, step.source),
                None => "whatever is left".to_owned(),
            };
            format!(
                "{}: the operation gets {} ({}); {action} gets {step}",
                kind.as_str(),
                whole.budget,
                whole.source
            )
        })
    }

    pub(super) fn for_operation(&self, facts: Facts<'_>, asked: Option<Duration>) -> Allowance {
        if let Some(asked) = asked {
            return self.capped(asked, "X-Operation-Timeout");
        }
        let by_kind = facts.kind.and_then(|kind| match kind {
            Kind::Create => self.create.zip(Some("budgets.create")),
            Kind::Update => self.update.zip(Some("budgets.update")),
            Kind::Delete => self.delete.zip(Some("budgets.delete")),
        });
        self.by_rule(facts, None).unwrap_or_else(|| {
            let (budget, setting) = by_kind.unwrap_or((self.default, self.default_setting));
            Allowance { budget, source: Source::Setting(setting) }
        })
    }

    pub(super) fn for_step(&self, facts: Facts<'_>, action: Action) -> Option<Allowance> {
        self.by_rule(facts, Some(action))
    }

    /// The step's rule decides, and the operation's fills in what that leaves open.
    pub(super) fn remedy(&self, facts: Facts<'_>, action: Action) -> Remedy {
        let [step, whole] = [Some(action), None].map(|action| {
            self.first_match(facts, action).map(|(_, rule)| rule.remedy).unwrap_or_default()
        });
        Remedy { on_expiry: step.on_expiry.or(whole.on_expiry), force: step.force.or(whole.force) }
    }

    pub(super) fn capped(&self, asked: Duration, header: &'static str) -> Allowance {
        let (budget, setting) =
            if asked > self.max { (self.max, "budgets.max") } else { (asked, header) };
        Allowance { budget: Budget::Limited(budget), source: Source::Setting(setting) }
    }

    fn by_rule(&self, facts: Facts<'_>, action: Option<Action>) -> Option<Allowance> {
        let (number, rule) = self.first_match(facts, action)?;
        Some(Allowance { budget: rule.budget?, source: Source::Rule(number) })
    }

    /// Searches the step rules when there is an `action`, and the operation rules otherwise.
    fn first_match(&self, facts: Facts<'_>, action: Option<Action>) -> Option<(usize, &Rule)> {
        (1..).zip(&self.rules).find(|(_, rule)| rule.matcher.matches(facts, action))
    }
}

impl Matcher {
    fn matches(&self, facts: Facts<'_>, action: Option<Action>) -> bool {
        let fits = |pattern: &Option<WildMatch>, value: Option<&str>| {
            pattern.as_ref().is_none_or(|pattern| value.is_some_and(|value| pattern.matches(value)))
        };
        self.action.is_some() == action.is_some()
            && fits(&self.action, action.map(|action| action.0))
            && fits(&self.upstream, Some(facts.upstream))
            && fits(&self.resource, facts.resource)
            && fits(&self.id, facts.id.map(OperationId::as_str))
            && self.kind.is_none_or(|kind| facts.kind == Some(kind))
    }
}
