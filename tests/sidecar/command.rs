//! The command runs as it would without `run`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::job::*;
use crate::support::check::*;
use crate::support::sidecar::Workspace;

/// Runs a script in which `$RUN` is `deadlined run` up to its command.
async fn script(text: &str) -> Ended {
    let (workspace, pve) = (Workspace::new(), node());
    let text = format!("RUN=\"$0 run --budget 1m --\"; {text}");
    let mut shell = workspace.program("sh");
    outcome(shell.envs(bpg(&pve)).args(["-c", &text, env!("CARGO_BIN_EXE_deadlined")])).await
}

#[tokio::test]
async fn it_keeps_its_input_its_output_and_its_exit_code() {
    let ended = script("echo in | $RUN sh -c 'cat; echo err >&2; exit 2'").await;
    assert_eq!((ended.code, &*ended.stdout), (Some(2), "in\n"));
    assert!(ended.stderr.starts_with("err\n"), "{ended:?}");
}

#[tokio::test]
async fn its_arguments_and_variables_pass_byte_for_byte() {
    let odd = OsStr::from_bytes(b"a b\xff");
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m");
    run.args(["sh", "-c", r#"printf '%s|' "$ODD" "$@""#, "sh", "--strict", ""]).arg(odd);
    assert_eq!(run.env("ODD", odd).output().await.unwrap().stdout, b"a b\xff|--strict||a b\xff|");
}

#[tokio::test]
async fn what_cannot_run_gets_a_shells_exit_codes_and_leaves_nothing() {
    let workspace = Workspace::new();
    workspace.write("data", "");
    for (program, code) in [("no-such-program", 127), ("./data", 126)] {
        let ended = outcome(workspace.run("--budget 1m").arg(program)).await;
        assert_eq!(ended.code, Some(code));
        assert_says(&ended.stderr, &[&format!("deadlined: cannot run `{program}`")]);
        assert!(workspace.throwaways().is_empty());
    }
}

/// clap's own 2 is what `terraform plan -detailed-exitcode` gives for success with changes.
#[tokio::test]
async fn a_usage_error_is_125_and_starts_nothing() {
    let workspace = Workspace::new();
    for flags in ["", "--budget 10", "--budget 1m --ec2 east", "--budget 1m --azure --no-connect"] {
        let ended = outcome(workspace.run(flags).args(["touch", "ran"])).await;
        assert_eq!((ended.code, workspace.path("ran").exists()), (Some(125), false), "{ended:?}");
    }
    assert_eq!(outcome(&mut workspace.run("--help")).await.code, Some(0));
}

#[tokio::test]
async fn death_by_a_signal_reads_as_it_would_in_a_shell() {
    assert_eq!(script("$RUN sh -c 'kill -KILL $$'; echo $?").await.stdout, "137\n");
    // A script stops after Ctrl-C only if its child died of the signal.
    let workspace = Workspace::new();
    let mut run = workspace.run("--budget 1m");
    let status = run.args(["sh", "-c", "kill -INT $$"]).output().await.unwrap().status;
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(2));
    assert!(workspace.throwaways().is_empty());
}

#[tokio::test]
async fn the_raised_limit_on_open_files_is_not_passed_on() {
    assert_eq!(script("ulimit -Sn 500; $RUN sh -c 'ulimit -Sn'").await.stdout, "500\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_allocators_refusal_of_huge_pages_is_not_passed_on() {
    let look = "grep THP_enabled /proc/self/status";
    let ended = script(&format!("{look}; $RUN {look}; exit")).await;
    let lines: Vec<_> = ended.stdout.lines().collect();
    assert!(matches!(lines[..], [without, with] if without == with), "{ended:?}");
}

#[tokio::test]
async fn a_closed_standard_error_does_not_change_the_exit_code() {
    let ended = script("{ $RUN sh -c 'sleep 1; exit 7' 2>&1; echo $? >&3; } 3>&2 | true").await;
    assert_eq!(ended.stderr, "7\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn it_gets_the_signal_mask_the_ignored_signals_and_the_descriptors_of_the_caller() {
    for set_up in [":", "trap '' HUP INT; exec 7</dev/null"] {
        let look = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
        let both = |look| format!("{set_up}; {look}; echo; $RUN {look}");
        let ended = script(&both(look)).await;
        // glibc's posix_spawn has a way of its own with the real-time signals.
        let standard = |text: &str| {
            let masks = text.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap());
            masks.map(|mask| mask & 0x7fff_ffff).collect::<Vec<_>>()
        };
        let (direct, under_run) = ended.stdout.split_once("\n\n").unwrap();
        assert_eq!((standard(direct).len(), standard(direct)), (2, standard(under_run)));

        let ended = script(&both("ls /proc/self/fd")).await;
        let (direct, under_run) = ended.stdout.split_once("\n\n").unwrap();
        assert_eq!(direct, under_run.trim_end());
    }
}
