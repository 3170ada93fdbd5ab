//! The way out: a TCP connection, through the proxy that `HTTPS_PROXY` names if there is one.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use http::header::{PROXY_AUTHORIZATION, VIA};
use http::{HeaderMap, HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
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
    Corporate { https_proxy: variable("HTTPS_PROXY"), no_proxy: variable("NO_PROXY") }
});

/// Marks this process's own CONNECT requests, so that it knows one that comes back to it.
static OWN_HOP: LazyLock<String> =
    LazyLock::new(|| format!("1.1 deadlined-{:016x}", fastrand::u64(..)));

struct Corporate {
    https_proxy: String,
    no_proxy: String,
}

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
    let stream = if corporate.uri().scheme_str() == Some("http") {
        let via = HeaderValue::from_str(&OWN_HOP).ok().map(|hop| (VIA, hop));
        let login = corporate.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone()));
        let tunnel = Tunnel::new(corporate.uri().clone(), tcp)
            .with_headers(via.into_iter().chain(login).collect());
        tunnel.oneshot(uri.clone()).await.map_err(|error| root_cause(&error).to_string())
    } else {
        let mut socks = SocksV5::new(corporate.uri().clone(), tcp);
        if let Some((user, password)) = corporate.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks.oneshot(uri.clone()).await.map_err(|error| root_cause(&error).to_string())
    };
    let through = |why| format!("through HTTPS_PROXY, {}: {why}", corporate.uri());
    Ok(stream.map_err(through)?.into_inner())
}

/// Whether [`dial`] can follow `HTTPS_PROXY` as it is set.
pub fn is_usable() -> bool {
    CORPORATE.proxy_for(&Uri::from_static("https://any")).is_ok()
}

/// Whether one entry of `NO_PROXY` covers `uri`. As in Go, it may have a port, or begin with `*.`.
pub fn exempts(entry: &str, uri: &Uri) -> bool {
    let (entry, port) = (entry.trim(), format!(":{}", uri.port_u16().unwrap_or(443)));
    let entry = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
    let entry = entry.strip_prefix("*.").unwrap_or(entry);
    Matcher::builder().all("any").no(entry).build_lossy().intercept(uri).is_none()
}

/// Whether this process sent the CONNECT request that has these headers.
pub fn is_own(headers: &HeaderMap) -> bool {
    headers.get_all(VIA).iter().any(|via| via.to_str().is_ok_and(|via| via.contains(&*OWN_HOP)))
}

impl Corporate {
    fn for_uri(&self, uri: &Uri) -> Result<Option<Intercept>, &'static str> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        // On the corporate proxy, these would mean that machine.
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_loopback
            || self.https_proxy.is_empty()
            || uri.scheme_str() != Some("https")
            || self.no_proxy.split(',').any(|entry| exempts(entry, uri))
        {
            return Ok(None);
        }
        self.proxy_for(uri)
    }

    /// Going around a proxy that cannot be used would be no better than failing.
    fn proxy_for(&self, uri: &Uri) -> Result<Option<Intercept>, &'static str> {
        const FORM: &str = "HTTPS_PROXY cannot be used: write it as http://HOST:PORT or socks5://HOST:PORT, or set NO_PROXY";
        // An unescaped `/`, `?` or `#` in a password ends the address, which errors would then show.
        let address = self.https_proxy.split_once("://").map_or(&*self.https_proxy, |(_, it)| it);
        if address.split_once(['/', '?', '#']).is_some_and(|(_, rest)| rest.contains('@')) {
            return Err("HTTPS_PROXY cannot be used: percent-encode the /, ? or # in its password");
        }
        // Go ends the login at the last `@` and hyper at the first, leaving a password in the host.
        let extra = self.https_proxy.matches('@').count().saturating_sub(1);
        let url = self.https_proxy.replacen('@', "%40", extra);
        let matcher = Matcher::builder().https(url).build_strict().map_err(|_| FORM)?;
        let found = matcher.intercept(uri);
        match found.as_ref().and_then(|corporate| corporate.uri().scheme_str()) {
            None | Some("http" | "socks5" | "socks5h") => Ok(found),
            Some(_) => Err(FORM),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_with_an_at_sign_stays_out_of_the_address() {
        let https_proxy = "http://me@example.com:pa@ss@proxy:3128".to_owned();
        let corporate = Corporate { https_proxy, no_proxy: String::new() };
        let found = corporate.proxy_for(&Uri::from_static("https://api")).unwrap().unwrap();
        assert_eq!(found.uri().authority().unwrap(), "proxy:3128");
    }

    fn corporate(https_proxy: &str, no_proxy: &str) -> Corporate {
        Corporate { https_proxy: https_proxy.into(), no_proxy: no_proxy.into() }
    }

    #[test]
    fn loopback_plain_http_and_no_proxy_go_direct() {
        let corporate =
            corporate("http://user:secret@corp:3128", "*.lab.example, 10.0.0.0/8,vc:8443,");
        for (url, through) in [
            ("https://pve.example:8006", true),
            ("https://11.0.0.1", true),
            ("https://pve.lab.example:8006", false),
            ("https://vc", true),
            ("https://vc:8443", false),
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
        for value in [
            "socks4://corp:1080",
            "https://corp",
            "ftp://corp",
            "not a url",
            "http://me:pass#word@corp",
            "http://me:12/34@corp",
            "me:pass?@corp",
        ] {
            assert!(
                corporate(value, "").for_uri(&Uri::from_static("https://a")).is_err(),
                "{value}"
            );
        }
    }
}
