//! What `run` says at the end: nothing, if all went through the proxy and nothing went wrong.

use std::fs::OpenOptions;
use std::io::Write;

use super::discovery::Discovery;
use super::say;
use super::supervisor::Ending;
use crate::cli::upstreams::UpstreamFlags;
use crate::cli::wiring;
use crate::config::{Config, LogFormat};
use crate::dialect::PROFILES;
use crate::engine::printable;
use crate::telemetry::{Ledger, Lines};

const BYPASSED: &str = "An endpoint written in HCL, a playbook or a flag is caught by HTTPS_PROXY only if it \
                        has the upstream's host and port, and for Go is not on loopback. If the \
                        command has no use for an upstream, unset its variables.";
const UNOPENED: &str = "A client reached it through a tunnel that was not opened. For a cluster, take the \
                        host and credentials out of the client's code, so that it reads the kubeconfig, \
                        or give --open-tunnel if it has a token and pins no CA. For another API, say \
                        whom to trust with --ca-file, --fingerprint or --insecure. A variable that turns \
                        off one client's check of the certificate keeps the tunnel closed.";
const DISTRUSTED: &str = "A client failed its TLS handshake with the proxy, so it may not read \
                          SSL_CERT_FILE, as Go on macOS does not: give --state-dir, and trust its ca.pem once.";

pub struct Summary(Vec<Section>);

struct Section {
    topic: Topic,
    lines: Lines,
    advice: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Topic {
    Cut,
    Overdue,
    Failed,
    Running,
    Ended,
    Unenforced,
    Unused,
}

impl Summary {
    pub fn new(ledger: &Ledger, config: &Config, found: &Discovery, ending: Ending) -> Self {
        let mut ended = Lines::default();
        match ending {
            Ending::ByItself(_) => {}
            Ending::Interrupted => ended.add("it was interrupted"),
            Ending::Killed => {
                ended.add("it was killed, and may have left its state unsaved or locked")
            }
        }
        let why_unused = if ledger.failed_handshakes > 0 { DISTRUSTED } else { BYPASSED };
        let sections = [
            (Topic::Cut, ledger.cuts.clone(), None),
            (Topic::Overdue, ledger.overdue.clone(), None),
            (Topic::Failed, ledger.failures.clone(), None),
            (Topic::Running, ledger.left_running(), None),
            (Topic::Ended, ended, None),
            (Topic::Unenforced, unenforced(ledger, config), Some(UNOPENED)),
            (
                Topic::Unused,
                unused(ledger, config, found),
                Some(why_unused).filter(|_| !config.upstreams.is_empty()),
            ),
        ];
        let sections = sections.into_iter().filter(|(_, lines, _)| !lines.is_empty());
        Self(sections.map(|(topic, lines, advice)| Section { topic, lines, advice }).collect())
    }

    pub fn fails_strict(&self) -> bool {
        self.0
            .iter()
            .any(|section| matches!(section.topic, Topic::Cut | Topic::Unenforced | Topic::Unused))
    }

    /// On standard error, and in the summary of a GitHub step.
    pub fn publish(&self, format: LogFormat) {
        match format {
            LogFormat::Text => _ = std::io::stderr().write_all(self.text().as_bytes()),
            LogFormat::Json => self.log(),
        }
        let path = std::env::var_os("GITHUB_STEP_SUMMARY");
        if let Some(path) = path.filter(|path| !path.is_empty() && !self.0.is_empty()) {
            let file = OpenOptions::new().append(true).create(true).open(path);
            if let Err(error) = file.and_then(|mut file| file.write_all(self.markdown().as_bytes()))
            {
                say(&format!("cannot write to GITHUB_STEP_SUMMARY: {error}"));
            }
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for section in &self.0 {
            text += &format!("deadlined: {}:\n", section.topic.heading());
            // The dash keeps a CI runner from reading a line as one of its commands.
            text.extend(section.lines().map(|line| format!("  - {line}\n")));
            text.extend(section.advice.map(|advice| format!("  {advice}\n")));
        }
        text
    }

    fn log(&self) {
        for section in &self.0 {
            for detail in section.lines() {
                tracing::warn!(
                    topic = section.topic.heading(),
                    detail,
                    advice = section.advice,
                    "summary"
                );
            }
        }
    }

    /// Outside text goes in an indented code block, where nothing is markup and nothing ends it.
    fn markdown(&self) -> String {
        let mut text = String::from("\n### deadlined\n\n");
        for section in &self.0 {
            text += &format!("**{}**\n\n", section.topic.heading());
            text.extend(section.lines().map(|line| format!("    {line}\n")));
            text.extend(section.advice.map(|advice| format!("\n{advice}\n")));
            text.push('\n');
        }
        text
    }
}

impl Section {
    fn lines(&self) -> impl Iterator<Item = String> {
        let more = (self.lines.more > 0).then(|| format!("and {} more", self.lines.more));
        self.lines.kept.iter().map(|line| printable(line, 1500)).chain(more)
    }
}

impl Topic {
    fn heading(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Overdue => "overdue, and not cut",
            Self::Failed => "failed",
            Self::Running => "still running upstream when last seen",
            Self::Ended => "the command outstayed --total",
            Self::Unenforced => "not enforced",
            Self::Unused => "no request came through",
        }
    }
}

/// What to say when there is nothing to proxy.
pub fn no_upstream() -> String {
    let dialects = PROFILES.iter().filter_map(|profile| wiring::clients(profile));
    let names: Vec<_> = dialects.flat_map(|it| it.all).map(|client| client.variable).collect();
    format!(
        "no upstream was found: give {} or --config, or set one of {}",
        UpstreamFlags::choices(),
        names.join(", ")
    )
}

fn unenforced(ledger: &Ledger, config: &Config) -> Lines {
    let mut lines = Lines::default();
    for upstream in config.upstreams.iter().filter(|it| ledger.unopened.contains(&it.name)) {
        lines.add(&format!("{} ({})", upstream.name, upstream.url));
    }
    lines
}

fn unused(ledger: &Ledger, config: &Config, found: &Discovery) -> Lines {
    let mut lines = Lines::default();
    if config.upstreams.is_empty() {
        lines.add(&no_upstream());
    }
    let is_used = |name| ledger.requests.contains_key(name) || ledger.unopened.contains(name);
    for upstream in config.upstreams.iter().filter(|it| !is_used(&it.name)) {
        let leads_here = |position: &usize| config.upstreams[*position].name == upstream.name;
        let routes = found.routes.iter().filter(|route| route.upstreams().iter().any(leads_here));
        let variables: Vec<_> = routes.map(|route| route.client.variable).collect();
        let by = if variables.is_empty() {
            String::new()
        } else {
            format!(", by way of {}", variables.join(", "))
        };
        lines.add(&format!("to {} ({}){by}", upstream.name, upstream.url));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_is_neither_markup_nor_a_control_sequence() {
        let mut lines = Lines::default();
        lines.add("```\n# <img src=x> \x1b[2J\r::error::");
        let summary = Summary(vec![Section { topic: Topic::Cut, lines, advice: None }]);
        let line = "``` # <img src=x> ?[2J ::error::";
        assert_eq!(summary.text(), format!("deadlined: cut:\n  - {line}\n"));
        assert_eq!(summary.markdown(), format!("\n### deadlined\n\n**cut**\n\n    {line}\n\n"));
    }
}
