//! The state directory, and the files in it that are written whole.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::engine::Digest;

pub const SECRET: &str = "secret";
pub const ADMIN_TOKEN: &str = "admin-token";

#[derive(Clone, Debug)]
pub struct StateDir {
    root: PathBuf,
    lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lifetime {
    Lasting,
    /// It goes with the process, so no write has to wait for the disk.
    Throwaway,
}

/// Who may read a file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    Everyone,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write {}: {error}; choose a writable directory with state_dir or --state-dir", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("cannot read {}: {error}; restore it, or delete it to get a new one", path.display())]
    Read { path: PathBuf, error: io::Error },
}

impl StateDir {
    /// Makes the directory if it is missing.
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        match DirBuilder::new().recursive(true).mode(0o700).create(&path) {
            Ok(()) => Ok(Self::existing(path)),
            Err(error) => Err(Error::Write { path, error }),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Held while a file is made, so that two proxies that start together end up with the same one.
    pub fn lock(&self) -> Result<File, Error> {
        let lock =
            File::open(&self.root).and_then(|directory| directory.lock().map(|()| directory));
        lock.map_err(|error| Error::Write { path: self.root.clone(), error })
    }

    /// A directory that is only to be read.
    pub fn existing(path: PathBuf) -> Self {
        Self { root: path, lifetime: Lifetime::Lasting }
    }

    /// A directory that its maker will remove.
    pub fn throwaway(path: PathBuf) -> Self {
        Self { root: path, lifetime: Lifetime::Throwaway }
    }

    /// Locks a file for as long as the result is kept. `None` if another process has it.
    pub fn claim(&self, name: &str) -> Option<File> {
        let file =
            OpenOptions::new().append(true).create(true).mode(0o600).open(self.path(name)).ok()?;
        file.try_lock().ok().map(|()| file)
    }

    /// Writes a file unless it already says the same, and returns its path.
    pub fn write(&self, name: &str, text: &str, readers: Readers) -> Result<PathBuf, Error> {
        let path = self.path(name);
        if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(path);
        }
        match write_for(self.lifetime, &path, text, readers) {
            Ok(()) => Ok(path),
            Err(error) => Err(Error::Write { path, error }),
        }
    }

    /// The key under which identities are hashed and secrets are issued.
    pub fn secret(&self) -> Result<Digest, Error> {
        self.random(SECRET).map(Digest::from_secret)
    }

    /// Sixteen random bytes, kept in hex in a private file.
    pub fn random(&self, name: &str) -> Result<[u8; 16], Error> {
        let _lock = self.lock()?;
        if !self.path(name).exists() {
            let bytes = random().map_err(|error| Error::Write { path: self.path(name), error })?;
            self.write(name, &hex::encode(bytes), Readers::Owner)?;
        }
        let (path, mut bytes) = (self.path(name), [0; 16]);
        let read = fs::read_to_string(&path).and_then(|text| {
            hex::decode_to_slice(text.trim(), &mut bytes)
                .map_err(|_| io::Error::other("it is damaged"))
        });
        read.map(|()| bytes).map_err(|error| Error::Read { path, error })
    }
}

pub fn random() -> io::Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Whole or not at all, and never readable by others on the way.
pub fn write(path: &Path, text: &str, readers: Readers) -> io::Result<()> {
    write_for(Lifetime::Lasting, path, text, readers)
}

fn write_for(lifetime: Lifetime, path: &Path, text: &str, readers: Readers) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    let mode = match readers {
        Readers::Owner => 0o600,
        Readers::Everyone => 0o644,
    };
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    if lifetime == Lifetime::Lasting {
        file.as_file().sync_all()?;
    }
    Ok(file.persist(path).map(drop)?)
}
