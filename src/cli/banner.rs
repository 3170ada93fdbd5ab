//! What `serve` prints: where it listens and how to point clients at it, as lines that a shell can run.

use super::listeners::{Notice, Trust};
use crate::dialect::Variable;

pub fn text(notices: &[&Notice], trust: Option<&Trust>) -> String {
    let mut lines: Vec<_> = notices
        .iter()
        .map(|notice| format!("# {}: {}\n", notice.name, notice.description))
        .collect();
    if let Some(Trust { ca_file, bundle }) = trust {
        lines.push(format!(
            "# CA certificate: {}\n",
            ca_file.to_string_lossy().replace(char::is_control, "?")
        ));
        for (name, clients) in
            [("SSL_CERT_FILE", "Go programs"), ("REQUESTS_CA_BUNDLE", "Python programs")]
        {
            lines.push(export(&Variable { name, value: bundle.to_string_lossy().into(), clients }));
        }
    }
    lines.extend(notices.iter().flat_map(|notice| &notice.variables).map(export));
    lines.concat()
}

fn export(Variable { name, value, clients }: &Variable) -> String {
    format!("export {name}={} # {clients}\n", shlex::try_quote(value).unwrap_or_default())
}
