//! The directory in which other users and containers find the CA certificate.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::authority::{BUNDLE_FILE, CA_FILE, KEY_FILE, NAME_PREFIX};
use super::read_certificates;
use crate::state::{self, Readers, StateDir};

/// Puts `certificate` in `directory`, which is made if it is missing.
pub fn write(directory: &Path, key_file: &Path, certificate: &str) -> io::Result<StateDir> {
    let directory = std::path::absolute(directory)?;
    if directory.extension().is_some_and(|end| end == "pem" || end == "crt") {
        return Err(io::Error::other("that is a file's name, and it takes a directory"));
    }
    make(&directory)?;
    // Whoever is given this directory is given all that is below it.
    if directory.join(KEY_FILE).exists()
        || key_file.canonicalize()?.starts_with(directory.canonicalize()?)
    {
        return Err(io::Error::other("it holds the CA's key"));
    }
    // An upstream's CA is often called ca.pem too.
    if let Some(name) = [CA_FILE, BUNDLE_FILE].iter().find(|it| is_foreign(&directory.join(it))) {
        return Err(io::Error::other(format!("the {name} there is not one that deadlined wrote")));
    }
    let file = directory.join(CA_FILE);
    if !fs::read(&file).is_ok_and(|old| old == certificate.as_bytes()) {
        state::write(&file, certificate, Readers::Everyone)?;
    }
    Ok(StateDir::existing(directory))
}

/// Open to all, whatever the umask. A directory that is already there keeps its mode.
fn make(directory: &Path) -> io::Result<()> {
    let mut path = PathBuf::new();
    for part in directory {
        path.push(part);
        match fs::create_dir(&path) {
            Ok(()) => fs::set_permissions(&path, Permissions::from_mode(0o755))?,
            Err(_) if path.is_dir() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Both files end with a CA of the proxy's, which may be an earlier one.
fn is_foreign(file: &Path) -> bool {
    let last = read_certificates(file).ok().and_then(|mut certificates| certificates.pop());
    file.exists()
        && last.is_none_or(|last| memchr::memmem::find(&last, NAME_PREFIX.as_bytes()).is_none())
}
