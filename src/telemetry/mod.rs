//! The log and the metrics. Neither ever sees a credential, a body or a query string.

mod ledger;
mod metrics;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tracing::{error, info, warn};

pub use self::ledger::{Ledger, Lines};
use self::metrics::Metrics;
use crate::config::LogFormat;
use crate::engine::{Change, Event, Kind, Mode, Outcome, Resource, Spelled, Summary, printable};

pub struct Telemetry {
    metrics: Metrics,
    /// Whether a full table has been logged, since the last operation that found room.
    full: AtomicBool,
    ledger: Option<Mutex<Ledger>>,
}

/// Counted for as long as it is kept.
pub struct OpenConnection(IntGauge);

/// A log line with the fields that every line about an operation has.
macro_rules! about {
    ($level:ident, $summary:expr, $($rest:tt)*) => {{
        let summary: &Summary = $summary;
        $level!(
            upstream = &*summary.upstream,
            operation = summary.operation.as_str(),
            kind = summary.kind.map(Kind::as_str),
            action = summary.action.map(|action| action.0),
            resource = summary.resource.as_ref().map(Resource::name),
            $($rest)*
        )
    }};
}

/// Sends the log to standard error.
pub fn start_log(format: LogFormat, level: tracing::Level) {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

impl Telemetry {
    pub fn new() -> Result<Self, prometheus::Error> {
        Ok(Self { metrics: Metrics::new()?, full: AtomicBool::new(false), ledger: None })
    }

    /// Also keeps a ledger, for a summary at the end.
    #[must_use]
    pub fn with_ledger(self) -> Self {
        Self { ledger: Some(Mutex::default()), ..self }
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger.as_ref().map(|ledger| ledger.lock().clone()).unwrap_or_default()
    }

    /// A client's request has reached the listener of this upstream.
    pub fn arrived(&self, upstream: &Arc<str>) {
        self.enter(|ledger| *ledger.requests.entry(upstream.clone()).or_default() += 1);
    }

    /// A client has refused a listener's certificate, or does not speak TLS.
    pub fn handshake_failed(&self) {
        self.enter(|ledger| ledger.failed_handshakes += 1);
    }

    pub fn changed(&self, changes: &[Change]) {
        self.enter(|ledger| changes.iter().for_each(|change| ledger.follow(change)));
    }

    fn enter(&self, entry: impl FnOnce(&mut Ledger)) {
        if let Some(ledger) = &self.ledger {
            entry(&mut ledger.lock());
        }
    }

    pub fn event(&self, event: &Event) {
        match event {
            Event::Opened { summary, budget } => {
                self.full.store(false, Ordering::Relaxed);
                about!(info, summary, %budget, "operation opened");
            }
            Event::Full => {
                self.limit_refusal("operations");
                if !self.full.swap(true, Ordering::Relaxed) {
                    let advice =
                        "new work is refused and clean-up goes untimed; raise limits.operations";
                    warn!(advice, "too many operations");
                }
            }
            Event::Ended { summary, outcome, duration } => {
                self.metrics.ended(summary, *outcome, *duration);
                // A cut has a line of its own, with the message.
                if *outcome != Outcome::Cut {
                    about!(info, summary, outcome = outcome.as_str(), duration = %Spelled(*duration), "operation ended");
                }
            }
            Event::Overdue(expiry, mode) => {
                self.metrics.overdue(&expiry.summary);
                self.enter(|ledger| ledger.add_overdue(expiry));
                let advice = match mode {
                    Mode::Enforce => {
                        "a cut would do harm here; a rule with force: true cuts it anyway"
                    }
                    Mode::Observe => "nothing is cut under mode: observe",
                };
                let last_state = expiry.last_state.as_deref();
                about!(
                    warn,
                    &expiry.summary,
                    limit = expiry.limit.to_string(),
                    last_state,
                    advice,
                    "wait overdue"
                );
            }
            Event::Healed(summary) => {
                self.metrics.healed(summary);
                about!(info, summary, "wait healed");
            }
            Event::GaveUp { summary, after } => {
                let advice = "the client stopped waiting before the deadline; its own timeout may be the shorter";
                about!(warn, summary, after = %Spelled(*after), advice, "client gave up");
            }
        }
    }

    pub fn cut(&self, summary: &Summary, message: &str) {
        self.metrics.cut(summary);
        self.enter(|ledger| ledger.cuts.add(message));
        about!(warn, summary, error = message, "operation cut");
    }

    /// A request that a spent budget has ended outside any wait: it was refused, or got no answer.
    pub fn timed_out(&self, upstream: &str, message: &str) {
        self.enter(|ledger| ledger.cuts.add(message));
        warn!(upstream, error = message, "request failed");
    }

    pub fn failed(&self, upstream: &str, message: &str) {
        self.enter(|ledger| ledger.failures.add(message));
        warn!(upstream, error = message, "request failed");
    }

    /// A tunnel to an upstream was passed through.
    pub fn unopened(&self, upstream: &Arc<str>) {
        self.enter(|ledger| _ = ledger.unopened.insert(upstream.clone()));
        let advice = "budgets are not enforced in it: point the client at the upstream's own listener, or set `tunnel: open`";
        warn!(upstream = &**upstream, advice, "tunnel not opened");
    }

    /// A client left before the answer to its mutation.
    pub fn hung_up(&self, upstream: &str, request: &str, sent: bool) {
        warn!(upstream, request, sent, "client gave up");
    }

    /// A line of the access log. `path` has no query.
    pub fn request(
        &self,
        upstream: &str,
        (method, path): (&Method, &str),
        status: StatusCode,
        operation: Option<&str>,
        took: Duration,
    ) {
        let (method, path, operation) = (
            printable(method.as_str(), 20),
            printable(path, 600),
            operation.map(|id| printable(id, 128)),
        );
        info!(
            upstream,
            method,
            path,
            status = status.as_u16(),
            operation,
            seconds = took.as_secs_f64(),
            "request"
        );
    }

    pub fn reloaded(&self, result: Result<(), String>) {
        self.metrics.config_valid.set(result.is_ok().into());
        self.metrics
            .reloads
            .with_label_values(&[if result.is_ok() { "applied" } else { "refused" }])
            .inc();
        match result {
            Ok(()) => info!("config reloaded"),
            Err(error) => error!(error, advice = "the old config stays in force", "config refused"),
        }
    }

    pub fn store_health(&self, healthy: bool) {
        self.metrics.store_healthy.set(healthy.into());
    }

    pub fn connection(&self) -> OpenConnection {
        self.metrics.connections.inc();
        OpenConnection(self.metrics.connections.clone())
    }

    pub fn limit_refusal(&self, limit: &'static str) {
        self.metrics.limit_refusals.with_label_values(&[limit]).inc();
    }

    pub fn retry(&self, upstream: &str) {
        self.metrics.retries.with_label_values(&[upstream]).inc();
    }

    pub fn upstream_error(&self, upstream: &str, fault: &'static str) {
        self.metrics.upstream_errors.with_label_values(&[upstream, fault]).inc();
    }

    pub fn live_operations(&self, count: usize) {
        self.metrics.live.set(count.try_into().unwrap_or(i64::MAX));
    }

    /// In Prometheus's text format.
    pub fn render_metrics(&self) -> Result<String, prometheus::Error> {
        self.metrics.render()
    }
}

impl OpenConnection {
    /// How many are open, this one included.
    pub fn count(&self) -> usize {
        self.0.get().try_into().unwrap_or(0)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}
