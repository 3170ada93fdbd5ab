//! Prometheus metrics. Every label comes from the config or from a fixed set, never from a request.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
};

use crate::engine::{Kind, Outcome, Summary};

const BUCKETS: [f64; 12] = [1., 5., 15., 30., 60., 120., 300., 600., 1200., 1800., 3600., 7200.];

pub struct Metrics {
    registry: Registry,
    operations: IntCounterVec,
    durations: HistogramVec,
    cuts: IntCounterVec,
    overdue: IntCounterVec,
    healed: IntCounterVec,
    pub retries: IntCounterVec,
    pub upstream_errors: IntCounterVec,
    pub reloads: IntCounterVec,
    pub limit_refusals: IntCounterVec,
    pub live: IntGauge,
    pub connections: IntGauge,
    pub config_valid: IntGauge,
    pub store_healthy: IntGauge,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("deadlined".into()), None)?;
        let counter = |name, help, labels| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name, help, value| {
            register(&registry, IntGauge::new(name, help)).inspect(|gauge| gauge.set(value))
        };
        let ended = &["upstream", "kind", "action", "outcome"][..];
        let step = &ended[..3];
        let durations =
            HistogramOpts::new("operation_duration_seconds", "From first request to last result.");
        Ok(Self {
            operations: counter(
                "operations_total",
                "Operations that have ended, by their first action.",
                ended,
            )?,
            durations: register(
                &registry,
                HistogramVec::new(durations.buckets(BUCKETS.into()), ended),
            )?,
            cuts: counter("cuts_total", "Waits that were cut, by the action waited for.", step)?,
            overdue: counter(
                "overdue_total",
                "Steps past their deadline that were not cut.",
                step,
            )?,
            healed: counter("healed_total", "Missed events that were delivered.", step)?,
            retries: counter("retries_total", "Requests that were tried again.", &["upstream"])?,
            upstream_errors: counter(
                "upstream_errors_total",
                "Tries that failed.",
                &["upstream", "fault"],
            )?,
            reloads: counter("reloads_total", "Changes of the config.", &["result"])?,
            limit_refusals: counter(
                "limit_refusals_total",
                "Times that a limit was in the way.",
                &["limit"],
            )?,
            live: gauge("live_operations", "Operations held in memory.", 0)?,
            connections: gauge("connections", "Open connections from clients.", 0)?,
            config_valid: gauge("config_valid", "Whether the config file is the one in force.", 1)?,
            store_healthy: gauge("store_healthy", "Whether the store works and has caught up.", 1)?,
            registry,
        })
    }

    pub fn ended(&self, summary: &Summary, outcome: Outcome, duration: Duration) {
        let [upstream, kind, action] = labels(summary);
        let labels = [upstream, kind, action, outcome.as_str()];
        self.operations.with_label_values(&labels).inc();
        self.durations.with_label_values(&labels).observe(duration.as_secs_f64());
    }

    pub fn cut(&self, summary: &Summary) {
        self.cuts.with_label_values(&labels(summary)).inc();
    }

    pub fn overdue(&self, summary: &Summary) {
        self.overdue.with_label_values(&labels(summary)).inc();
    }

    pub fn healed(&self, summary: &Summary) {
        self.healed.with_label_values(&labels(summary)).inc();
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

fn labels(summary: &Summary) -> [&str; 3] {
    [
        &summary.upstream,
        summary.kind.map_or("none", Kind::as_str),
        summary.action.map_or("none", |action| action.0),
    ]
}
