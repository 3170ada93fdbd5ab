//! `health`, `man` and `completions`.

use std::fs;

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::support::check::*;
use crate::support::rig::Rig;
use crate::{CONFIG, config, deadlined};

#[tokio::test]
async fn health_follows_the_proxy_and_readiness_the_upstream() {
    let mut rig = Rig::start("default: 1h").await;
    let (dir, admin) = (TempDir::new().unwrap(), rig.proxy.address("admin").to_string());
    let health = async |more: &[&str]| {
        deadlined(dir.path(), &[&["health", "--admin", &admin], more].concat()).await
    };
    assert_eq!(health(&["--ready"]).await.unwrap(), "ok\n");

    rig.pve.close_port();
    eventually("not ready", async || health(&["--ready"]).await.is_err()).await;
    assert_says(&health(&["--ready"]).await.unwrap_err(), &["deadlined: pve: "]);
    assert_eq!(health(&[]).await.unwrap(), "ok\n");

    rig.proxy.kill().await;
    assert_says(&health(&[]).await.unwrap_err(), &["no proxy answers at", &admin]);
}

#[tokio::test]
async fn health_finds_the_admin_port_in_the_config() {
    let (rig, dir) = (Rig::start("default: 1h").await, TempDir::new().unwrap());
    let health = async |admin: &str| {
        let config = config(&rig.pve, "").replace("admin: 127.0.0.1:0", &format!("admin: {admin}"));
        fs::write(dir.path().join(CONFIG), config).unwrap();
        deadlined(dir.path(), &["health", "--config", CONFIG]).await
    };
    let everywhere = format!("0.0.0.0:{}", rig.proxy.address("admin").port());
    assert_eq!(health(&everywhere).await.unwrap(), "ok\n");
    let mistaken = format!("{everywhere}\nmdoe: observe");
    assert_eq!(health(&mistaken).await.unwrap(), "ok\n", "it goes on with its old config");
    assert_says(&health("off").await.unwrap_err(), &["the admin port is off"]);
}

#[tokio::test]
async fn health_gives_up_on_a_port_that_never_answers() {
    let (silent, dir) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TempDir::new().unwrap());
    let admin = silent.local_addr().unwrap().to_string();
    let error = deadlined(dir.path(), &["health", "--admin", &admin]).await.unwrap_err();
    assert_says(&error, &["does not answer"]);
}

#[tokio::test]
async fn each_command_has_a_manual_page() {
    let dir = TempDir::new().unwrap();
    deadlined(dir.path(), &["man", "man1"]).await.unwrap();
    let page = |name: &str| fs::read_to_string(dir.path().join(format!("man1/{name}.1"))).unwrap();
    let help = deadlined(dir.path(), &["--help"]).await.unwrap();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"serve"), "{help}");
    for name in names.into_iter().filter(|name| *name != "help") {
        assert_says(&page("deadlined"), &[&format!("deadlined\\-{name}(1)")]);
        assert_says(&page(&format!("deadlined-{name}")), &[".SH SYNOPSIS"]);
    }
    assert_says(&page("deadlined-serve"), &["\\-\\-ca\\-export", "DEADLINED_CA_EXPORT"]);

    let error = deadlined(dir.path(), &["man", "man1/deadlined.1"]).await.unwrap_err();
    assert_says(&error, &["cannot write to man1/deadlined.1"]);
}

#[tokio::test]
async fn bash_completes_a_flag() {
    let dir = TempDir::new().unwrap();
    let script = deadlined(dir.path(), &["completions", "bash"]).await.unwrap();
    let typed = "COMP_WORDS=(deadlined serve --ca-e) COMP_CWORD=2
        _deadlined deadlined --ca-e serve; echo \"${COMPREPLY[@]}\"";
    fs::write(dir.path().join("script"), script + typed).unwrap();
    let output = Command::new("bash").arg(dir.path().join("script")).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--ca-export\n", "{output:?}");
}
