//! The two keys by which a command finds a running proxy.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::scalar::{Admin, Parsed};
use super::{DEFAULT_ADMIN, Error, read, resolve_path, yaml};

pub struct Location {
    pub state_dir: Option<PathBuf>,
    /// `None` if it is off.
    pub admin: Option<SocketAddr>,
}

#[derive(Deserialize)]
struct Keys {
    state_dir: Option<PathBuf>,
    admin: Option<Parsed<Admin>>,
}

impl Location {
    pub const DEFAULT: Self = Self { state_dir: None, admin: Some(DEFAULT_ADMIN) };

    /// Checks no other key: a proxy goes on while its file has a mistake, and this user may not be
    /// able to read the files that it names.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let Keys { state_dir, admin } = yaml::read(&read(path)?)?;
        Ok(Self {
            state_dir: state_dir.map(|it| resolve_path(path.parent().unwrap_or(path), &it)),
            admin: admin.map_or(Self::DEFAULT.admin, |Parsed(Admin(address))| address),
        })
    }
}
