//! The user name in `HTTPS_PROXY`, which names the run: `ID`, or `ID~TOTAL`. It is the one thing that
//! every client sends with no change to its code.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use http::header::PROXY_AUTHORIZATION;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use crate::engine::{Labels, OperationId, Spelled};
use crate::proxy::headers;

/// What an id must hide from Basic authentication and from the split at `~`.
const IN_ID: &AsciiSet = &CONTROLS.add(b'%').add(b':').add(b'~');
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct User {
    name: Vec<u8>,
    password: Vec<u8>,
}

/// The user name for a run, as it is written in a URL.
pub fn user_name(run: &OperationId, total: Option<Duration>) -> String {
    let total = total.map(|total| format!("~{}", Spelled(total))).unwrap_or_default();
    let name = format!("{}{total}", utf8_percent_encode(run.as_str(), IN_ID));
    utf8_percent_encode(&name, IN_URL).to_string()
}

impl User {
    /// Any other scheme than Basic is as good as none.
    pub fn of(headers: &HeaderMap) -> Self {
        let basic = || {
            let (scheme, pair) =
                headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let pair = STANDARD.decode(pair.trim()).ok()?;
            let (name, password) = split(&pair, b':');
            let user = Self { name: name.into(), password: password.unwrap_or_default().into() };
            scheme.eq_ignore_ascii_case("basic").then_some(user)
        };
        basic().unwrap_or_default()
    }

    pub fn has_password(&self, secret: &str) -> bool {
        verify_slices_are_equal(&self.password, secret.as_bytes()).is_ok()
    }

    /// The error does not repeat the name, which may be another proxy's token.
    pub fn labels(&self) -> Result<Labels, String> {
        if self.name.is_empty() {
            return Ok(Labels::default());
        }
        let (id, total) = split(&self.name, b'~');
        let run = headers::id(&percent_decode(id).collect::<Vec<_>>()).ok();
        match (run, total.map(headers::budget).transpose()) {
            (Some(run), Ok(run_budget)) => {
                Ok(Labels { run: Some(run), run_budget, ..Labels::default() })
            }
            _ => {
                Err("the user name in HTTPS_PROXY is not RUN or RUN~TOTAL, such as job-42~50m"
                    .into())
            }
        }
    }
}

fn split(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(separator, text).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// What a client makes of the user name in a URL.
    fn sent(in_url: &str) -> User {
        let pair = [percent_decode(in_url.as_bytes()).collect(), b":pass:word".to_vec()].concat();
        let value = format!("Basic {}", STANDARD.encode(pair)).parse().unwrap();
        User::of(&HeaderMap::from_iter([(PROXY_AUTHORIZATION, value)]))
    }

    #[test]
    fn only_the_whole_password_will_do() {
        assert_eq!(
            ["pass:word", "pass", ""].map(|it| sent("a").has_password(it)),
            [true, false, false]
        );
    }

    #[test]
    fn a_total_needs_an_id_and_must_be_a_duration() {
        for name in ["~50m", "job~", "job~soon", "job~0", "j\u{f6}b"] {
            assert!(sent(name).labels().is_err(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_run_survives_the_trip(id in "[ -~]{1,128}", seconds in proptest::option::of(1u64..100_000)) {
            let (run, total) = (OperationId::parse(id.as_bytes()).unwrap(), seconds.map(Duration::from_secs));
            let labels = sent(&user_name(&run, total)).labels().unwrap();
            prop_assert_eq!((labels.run, labels.run_budget), (Some(run), total));
        }
    }
}
