use std::time::Duration;

use super::*;
use crate::engine::{Budget, OnExpiry};
use crate::tls::Trust;

const CLEAN: &str = "\
state_dir: state
budgets:
  default: 30m
  rules:
    - match: { action: shutdown, resource: qemu/9* }
      budget: 3m
      on_expiry: force_off
upstreams:
  pve:
    kind: proxmox
    listen: 127.0.0.1:8006
    url: https://pve.example.com:8006
    ca_file: ca.pem
    tls: off
";

#[test]
fn values_arrive_and_paths_start_at_the_file() {
    let config = Config::parse(CLEAN, "/etc/d").unwrap();
    assert_eq!(config.state_dir().unwrap(), Path::new("/etc/d/state"));
    let rule = &config.budgets.rules[0];
    assert_eq!(rule.budget, Some(Budget::Limited(Duration::from_secs(180))));
    assert_eq!(rule.remedy.on_expiry, Some(OnExpiry::ForceOff));
    assert_eq!(config.upstreams[0].trust, Trust::CaFile("/etc/d/ca.pem".into()));
    assert_eq!(config.upstreams[0].tls, ListenerTls::Off);
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let read = |bytes: &[u8]| format!("{:?}", Config::parse(bytes, "").unwrap());
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', " \r\n"));
    let powershell: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(windows.as_bytes()), read(CLEAN.as_bytes()));
    assert_eq!(read(&powershell), read(CLEAN.as_bytes()));
}

#[test]
fn a_mistake_gets_its_line_and_its_remedy() {
    for (good, bad, expected) in [
        ("30m", "5M", "line 3: `5M` is not a duration: write `5m`"),
        ("budget: 3m", "budget: 180", "line 6: `180` has no unit: write `180s`"),
        ("budget: 3m", "budjet: 3m", "line 6: unknown key `budjet`: did you mean `budget`?"),
        ("tls: off", "tls: { name: [a] }", "line 14: unknown key `name`: did you mean `names`?"),
        ("tls: off", "tls: { cert_file: a }", "line 14: `tls` is `off`"),
        ("tls: off", "insecure: true", "keep only one of"),
        ("tls: off", "fingerprint: AB:CD", "line 14: a fingerprint is"),
        ("tls: off", "kind: http", "line 14: duplicate"),
        ("127.0.0.1:8006", "8006", "line 11: `8006` is not an IP address and a port"),
        ("127.0.0.1:8006", "127.0.0.1:9780", "`pve` and `admin` both listen"),
        ("state_dir: state", "connect: 127.0.0.1:8006", "`pve` and `connect` both listen"),
        ("127.0.0.1:8006", "0.0.0.0:9780", "`pve` and `admin` both listen"),
        ("state_dir: state", "connect: 0.0.0.0:8006", "`pve` and `connect` both listen"),
        ("state_dir: state", "connect: 3128", "line 1: "),
        (
            "state_dir: state",
            "connect: { listen: '[::1]:1', pass_through: ['*'] }",
            "line 1: write a pass-through",
        ),
        (
            "state_dir: state",
            "connect: { listen: '[::1]:1', pass_thru: [a] }",
            "did you mean `pass_through`?",
        ),
        ("https://pve", "pve", "line 12: write the url as https://"),
        ("https://pve", "https://root:hunter2@pve", "line 12: the url must not hold a user"),
        ("  default: 30m\n", "", "`budgets.default` is missing"),
        ("default: 30m", "default:\u{a0}30m", "non-breaking space"),
        ("qemu/9*", "", "line 5: "),
        ("qemu/9*", "\u{201c}qemu/9*\u{201d}", "line 5: the pattern"),
    ] {
        let error = Config::parse(CLEAN.replace(good, bad), "").unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{bad}: {error}");
    }
}

#[test]
fn each_upstream_needs_one_way_in() {
    let check = |connect: &str, upstreams: &str| {
        let text = format!("{connect}\nbudgets: {{ default: 1m }}\nupstreams: {{ {upstreams} }}");
        let checked = Config::parse(text, "").and_then(|config| config.check_reachable());
        checked.err().map_or(String::new(), |error| error.to_string())
    };
    let (connect, a) = ("connect: 127.0.0.1:3128", "a: { kind: http, url: 'https://h' }");
    assert_eq!(check(connect, &format!("{a}, b: {{ kind: http, url: 'https://h/b' }}")), "");
    assert!(check("", a).contains("give it a `listen`, or the config a `connect`"));
    assert!(check(connect, &a.replace("http,", "kubernetes,")).contains("or `tunnel: open`"));
    let twice = format!("{a}, b: {{ kind: http, url: 'https://H:443/' }}");
    assert!(check(connect, &twice).contains("could be for `a` or `b`"));
}

#[test]
fn an_empty_string_in_a_kubeconfig_is_a_key_that_is_not_there() {
    let file = serde_json::json!({
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{ "name": "a", "cluster": {
            "server": "https://a", "certificate-authority": "", "tls-server-name": "", "proxy-url": "",
        } }],
        "users": [{ "name": "a", "user": {
            "token": "t", "tokenFile": "", "client-certificate": "", "client-key": "", "password": "", "as": "",
        } }],
    });
    let selected = kubeconfig::select_in(file, "a").unwrap();
    assert_eq!((selected.trust, selected.server_name), (Trust::System, None));
    assert!(matches!(selected.lending.identity.token, crate::identity::Token::Fixed(_)));
}
