//! The Debian package, unpacked into a directory. `containers::service` installs it.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::job;
use crate::programs::*;
use crate::support::check::assert_says;

/// The package of the binary under test.
pub async fn built() -> &'static Path {
    static PACKAGE: OnceCell<PathBuf> = OnceCell::const_new();
    let build = async || {
        let mut build = program(repo("deploy/debian/build"), &[BINARY]);
        run(build.arg(repo("target/deploy/debian"))).await.trim().into()
    };
    PACKAGE.get_or_init(build).await
}

#[tokio::test]
async fn it_holds_all_that_the_service_needs_owned_by_root() {
    let listing = run(program("dpkg-deb", &["--contents"]).arg(built().await)).await;
    for (mode, file) in [
        ("-rwxr-xr-x", "usr/bin/deadlined"),
        ("-rw-r--r--", "lib/systemd/system/deadlined.service"),
        ("-rw-r--r--", "lib/systemd/system/deadlined.socket"),
        ("-rw-r--r--", "etc/deadlined/deadlined.yaml"),
        ("-rw-r--r--", "usr/share/bash-completion/completions/deadlined"),
        ("-rw-r--r--", "usr/share/zsh/vendor-completions/_deadlined"),
        ("-rw-r--r--", "usr/share/fish/vendor_completions.d/deadlined.fish"),
        ("-rw-r--r--", "usr/share/man/man1/deadlined.1.gz"),
        ("-rw-r--r--", "usr/share/doc/deadlined/copyright"),
        ("-rw-r--r--", "usr/share/doc/deadlined/docs/deploy.md"),
        ("drwxr-xr-x", ""),
    ] {
        let line = listing.lines().find(|line| line.ends_with(&format!(" ./{file}")));
        assert_says(line.expect(file), &[&format!("{mode} root/root")]);
    }
    let control = run(program("dpkg-deb", &["--field"]).arg(built().await)).await;
    assert_says(&control, &[concat!("Version: ", env!("CARGO_PKG_VERSION")), "libc6 (>= "]);
}

#[tokio::test]
async fn its_binary_does_the_job_and_man_shows_its_pages() {
    let root = TempDir::new().unwrap();
    run(program("dpkg-deb", &["--extract"]).arg(built().await).arg(root.path())).await;
    job::prove(&root.path().join("usr/bin/deadlined")).await;

    let mut man = program("man", &["deadlined", "serve"]);
    man.env("MANPATH", root.path().join("usr/share/man")).env("LC_ALL", "C");
    assert_says(&run(&mut man).await, &["SYNOPSIS", "--ca-export"]);
}
