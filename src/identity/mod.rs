//! An identity that the proxy holds for an upstream, and the secrets that let a caller borrow it.
//!
//! A client certificate cannot cross a proxy that ends TLS, so the proxy shows it instead, but only
//! for a caller that presents a secret which the proxy issued.

mod plugin;
mod secret;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use rustls::sign::CertifiedKey;

pub use self::plugin::Plugin;
pub use self::secret::{Issuer, is_secret};

/// A token file is rotated in place.
const REREAD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Identity {
    /// Whose it is. A secret that was issued for one name is no good for another.
    pub name: String,
    pub token: Token,
    pub certificate: Option<Arc<CertifiedKey>>,
}

#[derive(Clone)]
pub enum Token {
    None,
    Fixed(String),
    File(PathBuf),
    Plugin(Plugin),
}

/// What to show the upstream now.
pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    /// `None` means until the upstream rejects it.
    pub lasts: Option<Duration>,
}

impl Identity {
    /// The error never quotes a credential. `patience` limits a plugin.
    pub async fn credential(&self, patience: Duration) -> Result<Credential, String> {
        let (token, certificate, lasts) = match &self.token {
            Token::None => (None, None, None),
            Token::Fixed(token) => (Some(token.clone()), None, None),
            Token::File(path) => {
                let token = std::fs::read_to_string(path).map_err(|error| {
                    format!("cannot read the token file {}: {error}", path.display())
                })?;
                (Some(token), None, Some(REREAD))
            }
            Token::Plugin(plugin) => {
                let issued = plugin.run(patience).await?;
                (issued.token, issued.certificate, issued.lasts)
            }
        };
        Ok(Credential {
            authorization: token.as_deref().map(bearer).transpose()?,
            certificate: certificate.or_else(|| self.certificate.clone()),
            lasts,
        })
    }
}

fn bearer(token: &str) -> Result<HeaderValue, &'static str> {
    let token = token.trim_start_matches('\u{feff}').trim();
    let value = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| !token.is_empty());
    value.ok_or("its token is empty or is not one line of text")
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("name", &self.name).finish_non_exhaustive()
    }
}
