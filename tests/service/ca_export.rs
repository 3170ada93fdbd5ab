//! The directory that is given to other users and containers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use crate::support::check::*;
use crate::support::client::Client;
use crate::support::proxy::Proxy;
use crate::support::pve::{Pve, TOKEN};
use crate::{CONFIG, config, configured, deadlined};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn assert_trusted(proxy: &Proxy, file: &Path) {
    let client = Client::https(proxy.address("pve"), file).with("Authorization", TOKEN);
    assert_eq!(client.get("/api2/json/version").await.status, 200);
}

#[tokio::test]
async fn it_holds_the_certificates_and_no_key_and_the_banner_points_there() {
    let pve = Pve::start();
    let dir = configured(&pve, "ca_export: public");
    let proxy = Proxy::serve(dir, |serve| serve.args(["--config", CONFIG])).await;
    let public = proxy.dir().canonicalize().unwrap().join("public");
    assert_eq!(names(&public), ["ca.pem", "trust.pem"]);
    for file in ["ca.pem", "trust.pem"].map(|name| public.join(name)) {
        assert_omits(&fs::read_to_string(&file).unwrap(), &["PRIVATE"]);
        assert_trusted(&proxy, &file).await;
    }
    assert_eq!(proxy.ca_file(), public.join("ca.pem"));
    assert_says(proxy.banner(), &[&format!("SSL_CERT_FILE={}/trust.pem", public.display())]);
}

#[tokio::test]
async fn anyone_can_read_it_whatever_the_umask() {
    let pve = Pve::start();
    let dir = configured(&pve, "ca_export: a/b");
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "umask 077; exec \"$0\" serve --config \"$1\""]);
    shell.args([env!("CARGO_BIN_EXE_deadlined"), CONFIG]).current_dir(&dir).env_clear();
    let _serve = shell.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("the export", async || dir.path().join("a/b/trust.pem").exists()).await;
    let modes = ["", "state", "a", "a/b", "a/b/ca.pem", "a/b/trust.pem"]
        .map(|name| mode(&dir.path().join(name)));
    assert_eq!(modes, [0o700, 0o700, 0o755, 0o755, 0o644, 0o644]);
}

#[tokio::test]
async fn the_flag_wins_over_the_variable_and_that_over_the_file() {
    let pve = Pve::start();
    for (flag, expected) in [(&["--ca-export", "flag"][..], "flag"), (&[], "variable")] {
        let proxy = Proxy::serve(configured(&pve, "ca_export: file"), |serve| {
            serve.args(["--config", CONFIG]).args(flag).env("DEADLINED_CA_EXPORT", "variable")
        })
        .await;
        let mut made = names(proxy.dir());
        made.retain(|name| ["flag", "variable", "file"].contains(&name.as_str()));
        assert_eq!(made, [expected]);
    }
}

#[tokio::test]
async fn a_reload_can_add_it_and_a_new_ca_replaces_the_old() {
    let pve = Pve::start();
    let mut proxy = Proxy::serve(configured(&pve, ""), |s| s.args(["--config", CONFIG])).await;
    let file = proxy.dir().join("public/ca.pem");
    fs::write(proxy.dir().join(CONFIG), config(&pve, "ca_export: public")).unwrap();
    proxy.event("config reloaded").await;
    assert_trusted(&proxy, &file).await;

    proxy.kill().await;
    fs::remove_dir_all(proxy.dir().join("state")).unwrap();
    proxy.start_again().await;
    assert_trusted(&proxy, &file).await;
}

#[tokio::test]
async fn a_place_that_would_leak_the_key_or_lose_a_file_is_refused() {
    let pve = Pve::start();
    let dir = configured(&pve, "");
    let theirs = fs::read(pve.ca_file()).unwrap();
    for (directory, name) in [("pve", "ca.pem"), ("roots", "trust.pem")] {
        fs::create_dir(dir.path().join(directory)).unwrap();
        fs::write(dir.path().join(directory).join(name), &theirs).unwrap();
    }
    std::os::unix::fs::symlink("state", dir.path().join("link")).unwrap();
    for (place, why) in [
        ("state", "it holds the CA's key"),
        ("link", "it holds the CA's key"),
        (".", "it holds the CA's key"),
        ("pve", "the ca.pem there is not one that deadlined wrote"),
        ("roots", "the trust.pem there is not one that deadlined wrote"),
        ("out/ca.pem", "it takes a directory"),
        (CONFIG, "File exists"),
    ] {
        let served =
            deadlined(dir.path(), &["serve", "--config", CONFIG, "--ca-export", place]).await;
        assert_says(&served.unwrap_err(), &["cannot export the CA", why, "--ca-export"]);
    }
    assert_eq!(fs::read(dir.path().join("pve/ca.pem")).unwrap(), theirs);
    assert_eq!(fs::read(dir.path().join("roots/trust.pem")).unwrap(), theirs);
}
