//! Every error that the proxy makes, and its one-line message.

use std::fmt;

use super::{Profile, Request};
use crate::engine::{Expiry, Limit, OperationId, Summary, printable};

/// An error for the client. [`Failure::message`] words it; the dialect gives it its form.
#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    clauses: Vec<String>,
    /// The step or operation that it ends, if any.
    pub summary: Option<Box<Summary>>,
    /// Further steps that it is the first to cut, where one request waits for several.
    pub others: Vec<Summary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A wait's budget is spent.
    Cut,
    /// The same cut, for a client that has asked again.
    CutAgain,
    /// A request was not sent, because its run or named operation is spent.
    Refused,
    /// The upstream did not answer in time.
    Silence,
    Upstream(FaultKind),
    /// One of the proxy's own limits is reached.
    Overloaded,
    /// The request itself is at fault.
    Invalid,
}

/// Why a request got no usable reply.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Connect,
    /// A certificate or a protocol that no retry will change.
    Tls,
    /// The connection broke before the reply was whole.
    Reset,
    /// A status that stands for no answer, such as 503 or 599.
    Status,
    RedirectLoop,
    /// The upstream's URL is wrong.
    Misdirected,
    /// The identity that the caller asks to borrow cannot be had.
    Identity,
    /// The client's body broke off or stalled while it was being sent on.
    Upload,
}

impl Failure {
    pub fn new(cause: Cause, clause: impl Into<String>) -> Self {
        Self { cause, clauses: vec![clause.into()], summary: None, others: Vec::new() }
    }

    /// `shutdown of VM 1301 exceeded its 3m budget (rule 1); last state: running`
    pub fn cut(expiry: &Expiry, request: &Request, fault: Option<&Fault>) -> Self {
        let what = subject(Some(&expiry.summary), request);
        let failure = Self::new(Cause::of(expiry), format!("{what} {}", expiry.limit));
        failure.last_state(expiry).last_fault(fault).about(Some(expiry.summary.clone()))
    }

    pub fn refused(expiry: &Expiry, request: &Request) -> Self {
        let what = subject(Some(&expiry.summary), request);
        Self::new(
            Cause::Refused,
            format!("{what} was not sent: the work it belongs to {}", expiry.limit),
        )
        .about(Some(expiry.summary.clone()))
    }

    /// `setting` is the limit that was reached.
    pub fn overloaded(request: &Request, setting: &str, limit: usize) -> Self {
        let what = request.describe();
        Self::new(
            Cause::Overloaded,
            format!("{what} was not sent: the proxy is at its limit of {limit} ({setting})"),
        )
    }

    pub fn silence(
        limit: Limit,
        summary: Option<Summary>,
        request: &Request,
        fault: Option<&Fault>,
    ) -> Self {
        let what = subject(summary.as_ref(), request);
        Self::new(Cause::Silence, format!("{what} {limit}")).last_fault(fault).about(summary)
    }

    /// For a limit that is certain to be passed, so that there is no point in waiting for it.
    pub fn foreseen(
        cause: Cause,
        limit: Limit,
        summary: Option<Summary>,
        request: &Request,
    ) -> Self {
        let what = subject(summary.as_ref(), request);
        Self::new(cause, format!("{what} would have {limit}")).about(summary)
    }

    pub fn fault(fault: &Fault, summary: Option<Summary>, request: &Request) -> Self {
        let what = subject(summary.as_ref(), request);
        let cause = match fault.kind {
            FaultKind::Upload => Cause::Invalid,
            kind => Cause::Upstream(kind),
        };
        Self::new(cause, format!("{what} failed: {fault}")).about(summary)
    }

    #[must_use]
    pub fn and(mut self, clause: impl Into<String>) -> Self {
        self.clauses.push(clause.into());
        self
    }

    #[must_use]
    pub fn last_state(mut self, expiry: &Expiry) -> Self {
        self.clauses.extend(expiry.last_state.iter().map(|state| format!("last state: {state}")));
        self
    }

    /// The same error for a client that asks again. A cut is logged and counted only once.
    #[must_use]
    pub fn again(&self) -> Self {
        let cause = if self.cause == Cause::Cut { Cause::CutAgain } else { self.cause };
        Self { cause, others: Vec::new(), ..self.clone() }
    }

    /// One line of ASCII, with none of the phrases that this API's clients would misread.
    pub fn message(&self, profile: &Profile, operation: Option<&OperationId>) -> String {
        let mut message = format!("deadlined: {}", printable(&self.clauses.join("; "), 1200));
        if let Some(id) = self.summary.as_ref().map(|summary| &summary.operation).or(operation) {
            message.push_str("; operation ");
            message.push_str(id.as_str().trim());
        }
        defuse(message, profile.phrases)
    }

    fn last_fault(mut self, fault: Option<&Fault>) -> Self {
        self.clauses.extend(fault.map(|fault| format!("last fault: {fault}")));
        self
    }

    fn about(mut self, summary: Option<Summary>) -> Self {
        self.summary = summary.map(Box::new);
        self
    }
}

/// The step if there is one, and the request otherwise.
fn subject(summary: Option<&Summary>, request: &Request) -> String {
    match summary.and_then(|summary| summary.action.zip(summary.resource.as_ref())) {
        Some((action, resource)) => format!("{action} of {}", resource.label()),
        None => request.describe(),
    }
}

/// Hyphenates each phrase, in any case, so that a person can read it and no client matches it.
/// A phrase of one word is broken before its last capital: `Not-Found`.
fn defuse(mut message: String, phrases: &[&str]) -> String {
    for phrase in phrases {
        let (lower, wanted) = (message.to_ascii_lowercase(), phrase.to_ascii_lowercase());
        for start in (0..lower.len()).rev().filter(|&start| lower[start..].starts_with(&wanted)) {
            let mut separators =
                phrase.match_indices(|c: char| !c.is_ascii_alphanumeric()).peekable();
            if separators.peek().is_none() {
                let capital = phrase.rfind(|c: char| c.is_ascii_uppercase());
                message.insert(start + capital.unwrap_or(0).max(1), '-');
            }
            separators.for_each(|(at, _)| message.replace_range(start + at..=start + at, "-"));
        }
    }
    message
}

impl Cause {
    pub fn of(expiry: &Expiry) -> Self {
        if expiry.repeat { Self::CutAgain } else { Self::Cut }
    }

    /// For APIs whose errors have a code. No client knows these, so none retries on them.
    pub fn code(self) -> &'static str {
        match self {
            Self::Cut | Self::CutAgain | Self::Refused | Self::Silence => "OperationBudgetExceeded",
            Self::Upstream(_) | Self::Overloaded | Self::Invalid => "DeadlinedProxyError",
        }
    }

    /// The `error` of a `Proxy-Status` header (RFC 9209).
    pub fn proxy_status(self) -> &'static str {
        match self {
            Self::Cut | Self::CutAgain | Self::Silence => "http_response_timeout",
            Self::Refused => "http_request_denied",
            Self::Overloaded => "connection_limit_reached",
            Self::Invalid | Self::Upstream(FaultKind::Upload) => "http_request_error",
            Self::Upstream(FaultKind::Connect | FaultKind::Status) => "destination_unavailable",
            Self::Upstream(FaultKind::Tls) => "tls_protocol_error",
            Self::Upstream(FaultKind::Reset) => "connection_terminated",
            Self::Upstream(FaultKind::RedirectLoop) => "proxy_loop_detected",
            Self::Upstream(FaultKind::Misdirected | FaultKind::Identity) => {
                "proxy_configuration_error"
            }
        }
    }
}

impl Fault {
    pub fn new(kind: FaultKind, detail: impl fmt::Display) -> Self {
        Self { kind, detail: printable(&detail.to_string(), 700) }
    }

    pub fn unanswered() -> Self {
        Self::new(FaultKind::Reset, "the upstream did not answer")
    }

    pub fn status(status: http::StatusCode) -> Self {
        Self::new(
            FaultKind::Status,
            format_args!("the upstream answered with status {}", status.as_u16()),
        )
    }
}

impl FaultKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Tls => "tls",
            Self::Reset => "reset",
            Self::Status => "status",
            Self::RedirectLoop => "redirect_loop",
            Self::Misdirected => "misdirected",
            Self::Identity => "identity",
            Self::Upload => "upload",
        }
    }

    /// Whether trying again can help.
    pub fn is_transient(self) -> bool {
        !matches!(self, Self::Tls | Self::Misdirected | Self::Identity | Self::Upload)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}
