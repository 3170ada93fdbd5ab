//! The private directory for one command's CA, kubeconfigs and trust bundles.
//!
//! `run` removes it. If `run` is killed, the witness does; if both are, the next `run` does. A
//! lock, which goes with the process, tells them that nobody is using it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Context;
use tempfile::TempDir;

const PREFIX: &str = "deadlined-run-";
const LOCK: &str = "in-use";

pub struct Throwaway {
    directory: TempDir,
    _lock: File,
}

impl Throwaway {
    pub fn make() -> anyhow::Result<Self> {
        // Absolute, as the command may change its directory.
        let parent = std::path::absolute(std::env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
        sweep(&parent);
        let make = || {
            let private = Permissions::from_mode(0o700);
            let directory =
                tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
            // Locked before it has its name, or another's sweep could find it free.
            let lock = tempfile::NamedTempFile::new_in(&directory)?;
            lock.as_file().lock()?;
            let lock = lock.persist(directory.path().join(LOCK))?;
            std::io::Result::Ok(Self { directory, _lock: lock })
        };
        make().with_context(|| {
            format!("cannot write in {}; choose another directory with TMPDIR", parent.display())
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Waits for its user to go.
pub fn remove_when_free(directory: &Path) {
    if lock_of(directory).is_some_and(|lock| lock.lock().is_ok()) {
        let _ = fs::remove_dir_all(directory);
    }
}

fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if lock_of(&entry.path()).is_some_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// `None` unless this is a throwaway directory of this user's, and no link to something else.
fn lock_of(directory: &Path) -> Option<File> {
    directory.file_name()?.to_str()?.strip_prefix(PREFIX)?;
    let found = fs::symlink_metadata(directory).ok()?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    is_ours.then(|| File::open(directory.join(LOCK)).ok())?
}
