//! Issued secrets: `deadlined.HOLDER.PROOF`. They are checked, not stored, so a command can issue
//! one without talking to the proxy.

use aws_lc_rs::constant_time::verify_slices_are_equal;

use crate::engine::Digest;

const PREFIX: &str = "deadlined.";

/// Issues and checks the secrets for one identity at one upstream.
#[derive(Clone, Copy)]
pub struct Issuer(Digest);

/// Whether a token, or the `Authorization` value around it, claims to be an issued secret.
pub fn is_secret(value: &[u8]) -> bool {
    token(value).starts_with(PREFIX.as_bytes())
}

impl Issuer {
    pub fn new(key: Digest, upstream_url: &str, identity: &str) -> Self {
        Self(key.with(&[b"issuer", upstream_url.as_bytes(), identity.as_bytes()]))
    }

    /// Each holder is a caller of its own.
    pub fn issue(self, holder: &str) -> String {
        format!("{PREFIX}{holder}.{}", hex::encode(self.0.with(&[holder.as_bytes()]).to_bytes()))
    }

    pub fn accepts(self, authorization: &[u8]) -> bool {
        let token = token(authorization);
        let holder = str::from_utf8(token).ok().and_then(|token| token.split('.').nth(1));
        holder.is_some_and(|holder| {
            verify_slices_are_equal(self.issue(holder).as_bytes(), token).is_ok()
        })
    }
}

fn token(value: &[u8]) -> &[u8] {
    let value = value.trim_ascii();
    &value[memchr::memrchr2(b' ', b'\t', value).map_or(0, |space| space + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_good_only_for_its_own_key_upstream_identity_and_holder() {
        let key = Digest::from_secret([1; 16]);
        let issuer = Issuer::new(key, "https://dev", "admin");
        let secret = issuer.issue("job");
        let header = format!("bearer  {secret} ");
        assert!(is_secret(header.as_bytes()) && issuer.accepts(header.as_bytes()));
        assert!(!issuer.accepts(secret.replace("job", "bob").as_bytes()));
        assert!(!issuer.accepts(b"Bearer deadlined.job."));
        for other in [
            Issuer::new(Digest::from_secret([2; 16]), "https://dev", "admin"),
            Issuer::new(key, "https://prod", "admin"),
            Issuer::new(key, "https://dev", "root"),
        ] {
            assert!(!other.accepts(header.as_bytes()));
        }
    }
}
