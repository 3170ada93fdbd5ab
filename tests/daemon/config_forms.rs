//! The example configs, as people really save and type them.

use std::fs;
use std::path::Path;

use deadlined::config::Config;
use tempfile::TempDir;

use crate::rig::cli;
use crate::support::check::*;
use crate::support::farm::{Farm, Style};
use crate::support::proxy::{Proxy, whole_config};

fn examples() -> Vec<String> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let texts: Vec<_> = files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()).collect();
    assert!(texts.len() >= 4);
    texts
}

/// All that was read. No form below moves a line, so the line numbers must agree too.
fn read(bytes: &[u8]) -> Result<String, String> {
    Config::parse(bytes, "/etc/d").map(|config| format!("{config:?}")).map_err(|it| it.to_string())
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    text.lines().map(|line| change(line) + "\n").collect::<String>().into()
}

/// Quotes each value that is a plain word or address. In quotes, a boolean would be a string.
fn quoted(text: &str, quote: char) -> Vec<u8> {
    each_line(text, |line| match line.split_once(": ") {
        Some((key, value))
            if !line.contains(['#', '{', '[', '"', '\''])
                && value != "true"
                && value != "false" =>
        {
            format!("{key}: {quote}{value}{quote}")
        }
        _ => line.to_owned(),
    })
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn the_way_an_example_is_saved_or_typed_changes_nothing() {
    for text in examples() {
        let windows = text.replace('\n', "\r\n");
        let indent = |line: &str| " ".repeat(line.len() - line.trim_start().len());
        for (form, bytes) in [
            ("CRLF", windows.clone().into()),
            ("CR", text.replace('\n', "\r").into()),
            ("mixed line ends", text.replacen('\n', "\r\n", 5).into()),
            ("no last line end", text.trim_end().into()),
            ("byte-order mark", format!("\u{feff}{windows}").into()),
            ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&text, u16::to_be_bytes)),
            ("trailing spaces", each_line(&text, |line| format!("{line}  \t"))),
            ("accents", each_line(&text, |line| format!("{line} # délai: 5m, größer, 期限"))),
            ("single quotes", quoted(&text, '\'')),
            ("double quotes", quoted(&text, '"')),
            ("aligned values", text.replace(": ", ":   ").into()),
            ("all indented", each_line(&text, |line| format!("  {}{}", indent(line), line.trim()))),
        ] {
            assert_eq!(read(&bytes), Ok(read(text.as_bytes()).unwrap()), "{form} of:\n{text}");
        }
    }
}

#[test]
fn a_form_that_cannot_be_read_is_refused_with_its_line_and_its_cause() {
    for text in examples() {
        let with = |from: &str, to: &str| text.replacen(from, to, 1).into_bytes();
        let default = text.lines().find(|line| line.starts_with("  default:")).unwrap();
        for (bytes, cause) in [
            (with("  default:", "\tdefault:"), "tabs"),
            (with("  default: ", "  default:\u{a0}"), "non-breaking space"),
            (with(default, "  default: 10"), "has no unit"),
            (with(default, "  default: 10 minutes"), "write `10m`"),
            (with(default, "  default: 10M"), "write `10m`"),
            (with(default, "  default: 1,5h"), "not a duration"),
            (with(default, "  default: \u{201c}10m\u{201d}"), "not a duration"),
            (with(default, "  default: 10m# a note"), "not a duration"),
            (with(default, &format!("{default}\n{default}")), "duplicate"),
            (with("  default:", "  Default:"), "did you mean `default`"),
            (with("\nupstreams:", "\n---\nupstreams:"), "document"),
            (with("\nupstreams:", "\naccess_log: 'true'\nupstreams:"), "boolean"),
            // An editor's Latin-1.
            ([text.as_bytes(), b"# d\xE9lai\n"].concat(), "UTF-8"),
        ] {
            let error = read(&bytes).expect_err(cause);
            assert_says(&error, &["line ", cause]);
        }
    }
}

#[tokio::test]
async fn every_example_passes_check_as_windows_saves_it() {
    let dir = TempDir::new().unwrap();
    for text in examples() {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        fs::write(dir.path().join("mes délais.yaml"), windows).unwrap();
        let report = cli(dir.path(), &["check", "--config", "mes délais.yaml"]).await.unwrap();
        assert_says(&report, &["mes délais.yaml: ok"]);
    }
}

#[tokio::test]
async fn paths_with_accents_and_spaces_are_used_as_they_are_written() {
    let (farm, dir) = (Farm::start(), TempDir::new().unwrap());
    let config = whole_config(&format!("budgets: {{ default: 1m }}\n{}", farm.upstreams()));
    let config = config.replace(": state", ": données d'état/café  ").replace('\n', "\r\n");
    fs::write(dir.path().join("deadlined.yaml"), config).unwrap();
    let proxy = Proxy::serve(dir, |serve| serve.args(["--config", "deadlined.yaml"])).await;
    Style::ProxmoxPoll.worker(&proxy).launch(101).await;
    assert_says(&crate::rig::ops(&proxy, &[]).await.unwrap(), &["qemu/101"]);
    assert!(proxy.dir().join("données d'état/café/operations.db").exists());
}
