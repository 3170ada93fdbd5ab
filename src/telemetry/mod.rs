//! The log and the metrics. Neither ever sees a credential, a body or a query string.

mod metrics;

use tracing::{info, warn};

use self::metrics::Metrics;
use crate::config::LogFormat;
use crate::engine::{Event, Kind, Mode, Outcome, Resource, Spelled, Summary};

pub struct Telemetry {
    metrics: Metrics,
}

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
pub fn start_log(format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

impl Telemetry {
    pub fn new() -> Result<Self, prometheus::Error> {
        Ok(Self { metrics: Metrics::new()? })
    }

    pub fn event(&self, event: &Event) {
        match event {
            Event::Opened { summary, budget } => about!(info, summary, %budget, "operation opened"),
            Event::Ended { summary, outcome, duration } => {
                self.metrics.ended(summary, *outcome, *duration);
                // A cut has a line of its own, with the message.
                if *outcome != Outcome::Cut {
                    about!(info, summary, outcome = outcome.as_str(), duration = %Spelled(*duration), "operation ended");
                }
            }
            Event::Overdue(expiry, mode) => {
                self.metrics.overdue(&expiry.summary);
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
        about!(warn, summary, error = message, "operation cut");
    }

    pub fn failed(&self, upstream: &str, message: &str) {
        warn!(upstream, error = message, "request failed");
    }

    /// A client left before the answer to its mutation.
    pub fn hung_up(&self, upstream: &str, request: &str, sent: bool) {
        warn!(upstream, request, sent, "client gave up");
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
