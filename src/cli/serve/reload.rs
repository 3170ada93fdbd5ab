//! Noticing that the config, or a file that it names, has changed and is whole.
//!
//! The content is polled, because a watch on a file dies when the file is replaced.

use std::path::PathBuf;
use std::time::Duration;

use super::settings::Settings;
use crate::config::Config;
use crate::engine::Digest;

pub const INTERVAL: Duration = Duration::from_millis(500);
/// Between the two reads after a SIGHUP, whose sender has most likely finished writing.
pub const SETTLE: Duration = Duration::from_millis(100);

pub struct Reloader {
    settings: Settings,
    /// The files that the last good config names.
    named: Vec<PathBuf>,
    /// The content that was last applied or refused. `None` once a reload has been asked for.
    handled: Option<Digest>,
    /// The content at the last look.
    seen: Option<Digest>,
}

impl Reloader {
    /// Loads the first config.
    pub fn new(settings: Settings) -> anyhow::Result<(Self, Config)> {
        let mut reloader = Self { settings, named: Vec::new(), handled: None, seen: None };
        let before = reloader.content();
        let config = reloader.settings.load()?;
        let steady = reloader.content() == before;
        reloader.named = config.files();
        reloader.handled = steady.then(|| reloader.content());
        Ok((reloader, config))
    }

    /// Reloads even if nothing seems to have changed.
    pub fn ask(&mut self) {
        (self.handled, self.seen) = (None, Some(self.content()));
    }

    /// Call it every [`INTERVAL`]. It gives a config after two equal reads of new content.
    pub fn look(&mut self) -> Option<anyhow::Result<Config>> {
        let content = Some(self.content());
        if std::mem::replace(&mut self.seen, content) != content || self.handled == content {
            return None;
        }
        let config = self.settings.load();
        if Some(self.content()) != content {
            return None;
        }
        self.handled = content;
        if let Some(named) =
            config.as_ref().ok().map(Config::files).filter(|named| *named != self.named)
        {
            // Files that are named for the first time need their two reads too.
            self.named = named;
            self.ask();
            return None;
        }
        Some(config)
    }

    fn content(&self) -> Digest {
        let files = self.settings.file().into_iter().chain(self.named.iter().map(PathBuf::as_path));
        // A pipe, as `--config <(...)` gives, can be read only once.
        let read =
            |file: &std::path::Path| file.is_file().then(|| std::fs::read(file).ok()).flatten();
        files.fold(Digest::PUBLIC, |hash, file| hash.with(&[&read(file).unwrap_or_default()]))
    }
}
