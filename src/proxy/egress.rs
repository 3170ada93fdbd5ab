//! The way out: a TCP connection, through the proxy that `HTTPS_PROXY` names if there is one.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use http::header::VIA;
use http::{HeaderMap, HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::connect::root_cause;

/// With three probes, a peer that has vanished is noticed within 30 s, even during a long poll.
const KEEPALIVE: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(5));

static CORPORATE: LazyLock<Corporate> = LazyLock::new(|| {
    let variable = |name: &str| {
        let values = [name.to_owned(), name.to_ascii_lowercase()].map(std::env::var);
        values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
    };
    Corporate::new(&variable("HTTPS_PROXY"), &variable("NO_PROXY"))
});

/// Marks this process's own CONNECT requests, so that it knows one that comes back to it.
static OWN_HOP: LazyLock<String> =
    LazyLock::new(|| format!("1.1 deadlined-{:016x}", fastrand::u64(..)));

/// `None` if `HTTPS_PROXY` cannot be read. Going around it would be no better than failing.
struct Corporate(Option<Matcher>);

/// Connects to the host and port of `uri`. The error never holds the corporate proxy's password.
pub async fn dial(uri: &Uri) -> Result<TcpStream, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE.0));
    tcp.set_keepalive_interval(Some(KEEPALIVE.1));
    tcp.set_keepalive_retries(Some(3));
    let Some(corporate) = CORPORATE.for_uri(uri)? else {
        let stream = tcp.oneshot(uri.clone()).await;
        return Ok(stream.map_err(|error| root_cause(&error).to_string())?.into_inner());
    };
    let via = HeaderValue::from_str(&OWN_HOP).map(|hop| (VIA, hop));
    let mut tunnel =
        Tunnel::new(corporate.uri().clone(), tcp).with_headers(via.into_iter().collect());
    if let Some(credentials) = corporate.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    match tunnel.oneshot(uri.clone()).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(error) => {
            Err(format!("through HTTPS_PROXY, {}: {}", corporate.uri(), root_cause(&error)))
        }
    }
}

/// Whether this process sent the CONNECT request that has these headers.
pub fn is_own(headers: &HeaderMap) -> bool {
    headers.get_all(VIA).iter().any(|via| via.to_str().is_ok_and(|via| via.contains(&*OWN_HOP)))
}

impl Corporate {
    fn new(https_proxy: &str, no_proxy: &str) -> Self {
        Self(Matcher::builder().https(https_proxy).no(no_proxy).build_strict().ok())
    }

    fn for_uri(&self, uri: &Uri) -> Result<Option<Intercept>, &'static str> {
        const FORM: &str =
            "HTTPS_PROXY cannot be used: write it as http://HOST:PORT, or set NO_PROXY";
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        // On the corporate proxy, these would mean that machine.
        if host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        {
            return Ok(None);
        }
        match self.0.as_ref().ok_or(FORM)?.intercept(uri) {
            Some(corporate) if corporate.uri().scheme_str() != Some("http") => Err(FORM),
            found => Ok(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_plain_http_and_no_proxy_go_direct() {
        let corporate = Corporate::new("http://user:secret@corp:3128", ".lab.example,10.0.0.0/8");
        for (url, through) in [
            ("https://pve.example:8006", true),
            ("https://11.0.0.1", true),
            ("https://pve.lab.example:8006", false),
            ("https://10.1.2.3", false),
            ("https://LOCALHOST", false),
            ("https://[::1]:8006", false),
            ("http://pve.example", false),
        ] {
            assert_eq!(
                corporate.for_uri(&url.parse().unwrap()).unwrap().is_some(),
                through,
                "{url}"
            );
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_not_gone_around() {
        for value in ["socks5://corp:1080", "https://corp", "ftp://corp", "not a url"] {
            assert!(
                Corporate::new(value, "").for_uri(&Uri::from_static("https://a")).is_err(),
                "{value}"
            );
        }
    }
}
