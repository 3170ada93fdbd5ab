//! What `serve` prints: where it listens and how to point clients at it, as lines that a shell can run.

use super::listeners::{Notice, Trust};
use crate::dialect::Variable;

pub fn text(notices: &[&Notice], trust: Option<&Trust>) -> String {
    let mut lines: Vec<_> = notices
        .iter()
        .map(|notice| format!("# {}: {}\n", notice.name, notice.description))
        .collect();
    if let Some(trust) = trust {
        lines.push(format!(
            "# CA certificate: {}\n",
            trust.ca_file.to_string_lossy().replace(char::is_control, "?")
        ));
        lines.extend(trust_variables(trust).iter().map(export));
    }
    lines.extend(notices.iter().flat_map(|notice| &notice.variables).map(export));
    lines.concat()
}

pub fn trust_variables(trust: &Trust) -> [Variable; 2] {
    [("SSL_CERT_FILE", "Go programs"), ("REQUESTS_CA_BUNDLE", "Python programs")].map(
        |(name, clients)| Variable { name, value: trust.bundle.to_string_lossy().into(), clients },
    )
}

pub fn assignment(Variable { name, value, .. }: &Variable) -> String {
    format!("export {name}={}", shlex::try_quote(value).unwrap_or_default())
}

fn export(variable: &Variable) -> String {
    format!("{} # {}\n", assignment(variable), variable.clients)
}
