//! The processes that the command has started. Its process group is no way to reach them, as that
//! also holds this process, the calling script and the rest of the pipeline.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

/// `root`, and those of its descendants that a Ctrl-C for it would reach.
pub fn job(root: Pid) -> Vec<Pid> {
    let group = getpgid(Some(root));
    let mut all = descendants(root);
    all.retain(|&pid| pid == root || getpgid(Some(pid)) == group);
    all
}

/// The processes of this group whose variables name a file in `directory`. Once their parent has
/// gone, nothing else tells them from the rest of the pipeline. None is found without `/proc`.
pub fn clients_of(directory: &Path) -> Vec<Pid> {
    let mark = [directory.as_os_str().as_bytes(), b"/"].concat();
    let is_client = |pid: &Pid| {
        let variables = std::fs::read(format!("/proc/{pid}/environ"));
        variables.is_ok_and(|variables| memchr::memmem::find(&variables, &mark).is_some())
    };
    let all = processes().into_iter().map(|process| process.pid);
    all.filter(|&pid| getpgid(Some(pid)) == Ok(getpgrp())).filter(is_client).collect()
}

pub fn signal_all(root: Pid, signal: Signal) {
    // One may have ended since it was listed.
    descendants(root).into_iter().for_each(|pid| _ = kill(pid, signal));
}

/// Drops those that have ended, and returns whether any is left.
pub fn retain_living(pids: &mut Vec<Pid>) -> bool {
    let living = processes();
    pids.retain(|pid| living.iter().any(|process| process.pid == *pid));
    !pids.is_empty()
}

struct Process {
    pid: Pid,
    parent: Pid,
}

/// With `root` first.
fn descendants(root: Pid) -> Vec<Pid> {
    let (mut others, mut found, mut next) = (processes(), vec![root], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(others.extract_if(.., |it| it.parent == parent).map(|it| it.pid));
        next += 1;
    }
    found
}

/// From a process's id, its state and its parent's id. `None` for a zombie.
fn parse<'a>(mut fields: impl Iterator<Item = &'a str>) -> Option<Process> {
    let (pid, state, parent) = (fields.next()?, fields.next()?, fields.next()?);
    let id = |text: &str| text.parse().ok().map(Pid::from_raw);
    (!state.starts_with('Z')).then_some(Process { pid: id(pid)?, parent: id(parent)? })
}

#[cfg(target_os = "linux")]
fn processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let pid =
            entry.file_name().into_string().ok().filter(|name| name.parse::<u32>().is_ok())?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name before this may hold anything, brackets and spaces too.
        let stat = String::from_utf8_lossy(&stat);
        parse([&*pid].into_iter().chain(stat.rsplit_once(')')?.1.split_whitespace()))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(not(target_os = "linux"))]
fn processes() -> Vec<Process> {
    let mut ps = std::process::Command::new("/bin/ps");
    let listed = ps.args(["-A", "-o", "pid=", "-o", "state=", "-o", "ppid="]).output();
    let text = listed.map(|listed| listed.stdout).unwrap_or_default();
    String::from_utf8_lossy(&text)
        .lines()
        .filter_map(|line| parse(line.split_whitespace()))
        .collect()
}
