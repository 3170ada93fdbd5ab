//! Whose bearer token a request carries.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// A JWT is renewed, so its issuer and subject are the identity. Any other token is its own.
pub fn identity(authorization: &[u8]) -> Cow<'_, [u8]> {
    subject(authorization).map_or(authorization.into(), Cow::Owned)
}

fn subject(authorization: &[u8]) -> Option<Vec<u8>> {
    #[derive(serde::Deserialize)]
    struct Claims {
        iss: String,
        sub: String,
    }

    let mut parts = authorization.strip_prefix(b"Bearer eyJ")?.split(|&byte| byte == b'.');
    let claims = URL_SAFE_NO_PAD.decode(parts.nth(1)?).ok()?;
    let Claims { iss, sub } = serde_json::from_slice(&claims).ok()?;
    Some(format!("{iss}\n{sub}").into())
}
