//! Starting the program: what it prints, and what it says when something is wrong.

mod support;

use std::fs;
use std::path::Path;
use std::process::Output;

use support::check::*;
use support::client::{Client, Reply};
use support::proxy::{Proxy, command};
use support::pve::{Pve, TOKEN};
use tempfile::TempDir;

const CONFIG: &str = "\
state_dir: state
admin: 127.0.0.1:0
budgets:
  default: 30m
upstreams:
  pve:
    kind: proxmox
    listen: 127.0.0.1:0
    url: https://127.0.0.1:1
    insecure: true
";
const CHECK: [&str; 3] = ["check", "--config", "deadlined.yaml"];
const SERVE: [&str; 3] = ["serve", "--config", "deadlined.yaml"];
const ANY_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];

/// Runs the program to its end in a new directory that holds `config`.
async fn run(config: &str, args: &[&str]) -> Output {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("deadlined.yaml"), config).unwrap();
    let output = tokio::time::timeout(secs(20), command(dir.path()).args(args).output()).await;
    output.expect("the program ends").unwrap()
}

/// The one message of a run that must fail.
async fn failure(config: &str, args: &[&str]) -> String {
    let output = run(config, args).await;
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert_omits(&message, &["panicked", "backtrace", "Os {"]);
    message
}

async fn serve_flags(pve: &Pve, trust: &[&str]) -> Proxy {
    Proxy::serve(TempDir::new().unwrap(), |serve| {
        serve.args(["--budget", "10m", "--proxmox", &pve.url()]).args(ANY_PORTS).args(trust)
    })
    .await
}

async fn version(proxy: &Proxy) -> Reply {
    proxy.client("pve").with("Authorization", TOKEN).get("/api2/json/version").await
}

#[tokio::test]
async fn every_example_config_passes_check() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let examples: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let output = run("", &["check", "--config", example.to_str().unwrap()]).await;
        assert!(output.status.success(), "{}: {output:?}", example.display());
    }
}

#[tokio::test]
async fn a_config_saved_on_windows_works() {
    let crlf = CONFIG.replace('\n', "\r\n");
    for config in [format!("\u{feff}{CONFIG}"), format!("\u{feff}{crlf}"), crlf] {
        let output = run(&config, &CHECK).await;
        assert!(output.status.success(), "{output:?}");
    }
}

#[tokio::test]
async fn a_context_that_a_config_would_overrule_is_refused() {
    let arguments = [&SERVE[..], &["--context", "staging"]].concat();
    assert_says(&failure(CONFIG, &arguments).await, &["--config", "--context"]);
}

#[tokio::test]
async fn an_ambiguous_budget_is_refused_with_the_spelling_to_use() {
    for (budget, spelling) in [("5M", "5m"), ("180", "180s")] {
        let message = failure(&CONFIG.replace("30m", budget), &CHECK).await;
        assert_says(&message, &["deadlined.yaml", spelling]);
        let flags = ["serve", "--budget", budget, "--proxmox", "https://127.0.0.1:1"];
        assert_says(&failure("", &flags).await, &["--budget", spelling]);
    }
}

#[tokio::test]
async fn an_unknown_key_is_reported_with_its_line_and_the_nearest_valid_key() {
    for command in [CHECK, SERVE] {
        let message = failure(&CONFIG.replace("insecure", "insecur"), &command).await;
        assert_says(&message, &["deadlined.yaml", "10", "`insecur`", "`insecure`"]);
    }
}

#[tokio::test]
async fn each_mistake_in_a_config_names_its_cause() {
    let rule = |rule: &str| format!("30m\n  rules: [{rule}]");
    for (right, wrong, phrases) in [
        ("  default: 30m", "  create: 30m", &["default"][..]),
        ("kind: proxmox", "kind: proxmoxx", &["`proxmoxx`", "`proxmox`"]),
        ("https://127.0.0.1:1", "127.0.0.1:1", &["https://"]),
        ("insecure: true", "ca_file: missing.pem", &["missing.pem"]),
        ("insecure: true", "fingerprint: AB:CD", &["fingerprint", "SHA-256"]),
        ("30m", &rule("{ match: { action: shutdwn }, budget: 3m }"), &["shutdwn", "shutdown"]),
        ("30m", &rule("{ match: { upstream: pvf }, budget: 3m }"), &["pvf", "pve"]),
        ("budgets:", "budgets: [", &["deadlined.yaml"]),
    ] {
        assert_says(&failure(&CONFIG.replace(right, wrong), &SERVE).await, phrases);
    }
}

#[tokio::test]
async fn a_missing_config_file_or_budget_is_named() {
    assert_says(&failure("", &["serve", "--config", "absent.yaml"]).await, &["absent.yaml"]);
    assert_says(&failure("", &["serve", "--proxmox", "https://127.0.0.1:1"]).await, &["--budget"]);
}

#[tokio::test]
async fn a_taken_port_is_named_with_the_setting_that_moves_it() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for key in ["listen", "admin"] {
        let config = CONFIG.replace(&format!("{key}: 127.0.0.1:0"), &format!("{key}: {address}"));
        assert_says(&failure(&config, &SERVE).await, &[&address, "in use", key]);
    }
}

#[tokio::test]
async fn an_untrusted_upstream_gets_no_request_and_the_error_gives_the_remedies() {
    let (pve, stranger) = (Pve::start(), Pve::start());
    let wrong_ca = stranger.ca_file().display().to_string();
    for trust in [&[][..], &["--ca-file", &wrong_ca], &["--fingerprint", stranger.fingerprint()]] {
        let proxy = serve_flags(&pve, trust).await;
        eventually("a warning", async || proxy.log().contains(pve.fingerprint())).await;
        assert_eq!(proxy.log().matches(pve.fingerprint()).count(), 1);

        let reply = version(&proxy).await;
        assert_says(&reply.reason, &["deadlined: ", pve.fingerprint(), "fingerprint"]);
        if trust.is_empty() {
            assert_says(&reply.reason.replace('-', "_"), &["ca_file", "insecure"]);
        }
    }
    assert_eq!(pve.requests().len(), 0);
}

#[tokio::test]
async fn each_way_of_trusting_proxmox_works() {
    let pve = Pve::start();
    let ca_file = pve.ca_file().display().to_string();
    let bare = pve.fingerprint().replace(':', "").to_lowercase();
    for trust in [
        &["--ca-file", &ca_file][..],
        &["--fingerprint", pve.fingerprint()],
        &["--fingerprint", &bare],
        &["--insecure"],
    ] {
        assert_eq!(version(&serve_flags(&pve, trust).await).await.status, 200, "{trust:?}");
    }
}

#[tokio::test]
async fn variables_stand_in_for_flags() {
    let pve = Pve::start();
    let proxy = Proxy::serve(TempDir::new().unwrap(), |serve| {
        serve.args(ANY_PORTS).env("DEADLINED_BUDGET", "10m").env("DEADLINED_PROXMOX", pve.url());
        serve.env("DEADLINED_CA_FILE", pve.ca_file())
    })
    .await;
    assert_eq!(version(&proxy).await.status, 200);
    assert_eq!(proxy.admin().get("/healthz").await.status, 200);
}

#[tokio::test]
async fn what_serve_prints_is_shell_that_points_each_client_at_it() {
    let pve = Pve::start();
    let proxy = serve_flags(&pve, &["--insecure", "--state-dir", "Ann's state $HOME"]).await;
    let variable = async |name: &str| {
        let output = proxy.shell("printenv").arg(name).output().await.unwrap();
        assert!(output.status.success(), "{name}: {output:?} after\n{}", proxy.banner());
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    };
    let address = proxy.address("pve");
    assert_eq!(variable("PROXMOX_VE_ENDPOINT").await, format!("https://{address}/"));
    assert_eq!(variable("PM_API_URL").await, format!("https://{address}/api2/json"));
    assert_eq!(variable("PROXMOX_URL").await, format!("https://{address}/api2/json"));
    assert_eq!(variable("PROXMOX_HOST").await, "127.0.0.1");
    assert_eq!(variable("PROXMOX_PORT").await, address.port().to_string());
    for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PROXMOX_CA_PATH"] {
        let client = Client::https(address, Path::new(&variable(name).await));
        let reply = client.with("Authorization", TOKEN).get("/api2/json/version").await;
        assert_eq!(reply.status, 200, "{name}");
    }
}

#[tokio::test]
async fn clients_go_on_trusting_the_proxy_after_a_restart() {
    let (pve, state) = (Pve::start(), TempDir::new().unwrap());
    let flags = ["--insecure", "--state-dir", state.path().to_str().unwrap()];
    let trusted = state.path().join("copy.pem");
    fs::copy(serve_flags(&pve, &flags).await.ca_file(), &trusted).unwrap();

    let restarted = serve_flags(&pve, &flags).await;
    let client = Client::https(restarted.address("pve"), &trusted).with("Authorization", TOKEN);
    assert_eq!(client.get("/api2/json/version").await.status, 200);
}
