//! The settings that a dialect declares for its upstreams.

/// A setting that is on or off.
#[derive(Debug)]
pub struct Switch {
    pub name: &'static str,
    pub default: bool,
}

/// The switches that one upstream's config sets.
#[derive(Clone, Debug, Default)]
pub struct Options(Vec<(&'static str, bool)>);

impl Options {
    pub fn set(&mut self, switch: &Switch, on: bool) {
        self.0.insert(0, (switch.name, on));
    }

    pub fn is_on(&self, switch: &Switch) -> bool {
        self.0.iter().find(|(name, _)| *name == switch.name).map_or(switch.default, |(_, on)| *on)
    }
}
