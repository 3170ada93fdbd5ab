//! Real clients under `deadlined run`, with the environment that they would have without it.

mod hypervisors;
mod kubernetes;

use std::process::{Output, Stdio};

use tokio::process::{Child, Command};

use crate::support::check::secs;

/// Runs of white space are single spaces, because Terraform wraps long messages.
struct Ended {
    code: Option<i32>,
    /// All that the command printed.
    output: String,
    /// From its first heading on.
    summary: String,
}

fn start(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the program starts")
}

async fn ended(child: Child) -> Ended {
    let output = tokio::time::timeout(secs(120), child.wait_with_output()).await;
    let Output { status, stdout, stderr } = output.expect("the program ends").unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    println!("{text}");
    let heading = |line: &&str| line.starts_with("deadlined: ") && line.ends_with(':');
    // The log repeats each message, and must not pass for the command's own output.
    let lines: Vec<_> = text.lines().filter(|line| !line.contains("Z  WARN ")).collect();
    let (output, summary) = lines.split_at(lines.iter().position(heading).unwrap_or(lines.len()));
    let unwrap = |lines: &[&str]| lines.join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
    Ended { code: status.code(), output: unwrap(output), summary: unwrap(summary) }
}

async fn outcome(command: &mut Command) -> Ended {
    ended(start(command)).await
}
