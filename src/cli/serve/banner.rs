//! What `serve` prints: where it listens and how to point clients at it, as lines that a shell can run.

use crate::cli::server::Server;
use crate::cli::{announcement, wiring};

pub fn text(server: &Server) -> String {
    let (listeners, mut lines, mut variables) = (&server.listeners, Vec::new(), Vec::new());
    let trust = listeners.trust.as_ref();
    variables.extend(trust.iter().flat_map(|trust| trust.variables()));
    for front in &listeners.fronts {
        lines.push(format!("# {}: {}", front.upstream.name, front.description));
        variables.extend(front.variables(trust));
    }
    if let Some(address) = listeners.gateway() {
        lines.push(format!("# connect: listening on http://{address}"));
        variables.extend(announcement::connect_variables(&wiring::reachable(address).to_string()));
    }
    let ca_file = trust.map(|it| it.ca_file.to_string_lossy().replace(char::is_control, "?"));
    lines.extend(ca_file.map(|path| format!("# CA certificate: {path}")));
    lines.extend(
        variables.iter().map(|it| format!("{} # {}", announcement::export(it), it.clients)),
    );
    lines.extend(server.admin.map(|address| format!("# admin: listening on http://{address}")));
    lines.join("\n") + "\n"
}
