//! A program that prints a credential, as a kubeconfig's `exec` names one.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustls::sign::CertifiedKey;
use serde::Deserialize;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::process::Command;

use crate::engine::Spelled;
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(30);
/// So that a credential does not expire on its way to the upstream.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Plugin {
    pub command: PathBuf,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
}

pub struct Issued {
    pub token: Option<String>,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub lasts: Option<Duration>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    /// Nothing that it prints reaches an error, as any of it may be a credential.
    pub async fn run(&self, patience: Duration) -> Result<Issued, String> {
        let failed = |why: String| {
            format!("the exec plugin {} {why}; run it by hand to see why", self.command.display())
        };
        let mut command = Command::new(&self.command);
        command.args(&self.arguments).envs(self.variables.iter().cloned()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let child =
            command.spawn().map_err(|error| failed(format!("cannot be started: {error}")))?;
        // Ends before the request's own limit, whose error would not name the plugin.
        let limit = (patience - patience / 5).min(TIMEOUT);
        let output = tokio::time::timeout(limit, child.wait_with_output())
            .await
            .map_err(|_| failed(format!("did not finish within {}", Spelled(limit))))?
            .map_err(|error| failed(format!("cannot be read: {error}")))?;
        if !output.status.success() {
            return Err(failed(format!("ended with {}", output.status)));
        }
        parse(&output.stdout).ok_or_else(|| failed("printed no usable ExecCredential".into()))
    }
}

fn parse(output: &[u8]) -> Option<Issued> {
    let status = serde_json::from_slice::<ExecCredential>(output).ok()?.status;
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let certificate = match given(status.client_certificate_data).zip(status.client_key_data) {
        Some((chain, key)) => Some(tls::client_certificate(chain.as_bytes(), key.as_bytes())?),
        None => None,
    };
    let lasts = match status.expiration_timestamp {
        Some(text) => {
            let left = OffsetDateTime::parse(&text, &Rfc3339).ok()? - OffsetDateTime::now_utc();
            let left = Duration::try_from(left).unwrap_or_default();
            Some(left - MARGIN.min(left / 5))
        }
        None => None,
    };
    let token = given(status.token);
    (token.is_some() || certificate.is_some()).then_some(Issued { token, certificate, lasts })
}
