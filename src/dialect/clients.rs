//! How an API's clients read their environment, so that `run` can find the upstream there and put
//! the proxy in its place.

use super::{Endpoint, Variable};

pub struct Clients {
    /// What to call an upstream that no config has named.
    pub upstream: &'static str,
    pub all: &'static [Client],
}

/// The flag, named for the API's kind, that gives `serve` or `run` an upstream with no config file.
#[derive(Clone, Copy)]
pub struct Flag {
    pub help: &'static str,
    pub takes: Takes,
}

#[derive(Clone, Copy)]
pub enum Takes {
    /// The upstream's URL. `serve` listens for it on `port`.
    Url { port: u16 },
    /// Any number of regions, each an upstream that only tunnels reach.
    Region { url: fn(&str) -> Result<String, &'static str> },
    /// No value, as the API has one address. Only tunnels reach it.
    Nothing { url: &'static str },
}

/// The clients that read one variable.
pub struct Client {
    /// It says where the API is.
    pub variable: &'static str,
    pub form: Form,
    /// The variables that name CA files in place of the system's roots. The first that is set counts.
    pub ca_files: &'static [&'static str],
    pub check: Check,
    /// Variables with which the client would not work through the proxy, so that it is left alone.
    pub obstacles: &'static [&'static str],
}

/// How a variable gives the address.
#[derive(Clone, Copy)]
pub enum Form {
    /// With or without the scheme.
    Url,
    /// `HOST` or `HOST:PORT`.
    Authority,
    /// `HOST`, with the port in a variable of its own. If it `takes_port`, every such client also
    /// reads `HOST:PORT`, and then ignores that variable.
    Host { port: &'static str, default_port: u16, takes_port: bool },
    /// Kubeconfig files, and the variable that picks another context than the current one.
    Kubeconfig { context: Choice, files: Files },
}

/// A variable that picks a context, by how many of the kubeconfig's readers obey it.
#[derive(Clone, Copy)]
pub enum Choice {
    ForAll(&'static str),
    ForSome(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Files {
    One,
    /// Separated as in `PATH`.
    List,
}

/// The variable that turns off a client's check of the upstream's certificate.
#[derive(Clone, Copy)]
pub enum Check {
    Always,
    OffIfTrue(&'static str),
    OffIfFalse(&'static str),
}

impl Client {
    /// One with no settings but its address.
    pub const fn new(variable: &'static str, form: Form) -> Self {
        Self { variable, form, ca_files: &[], check: Check::Always, obstacles: &[] }
    }
}

impl Variable {
    pub fn new(name: &'static str, value: impl ToString, clients: &'static str) -> Self {
        Self { name, value: value.to_string(), clients }
    }
}

impl Endpoint<'_> {
    /// Names the proxy's CA, if the listener uses it.
    pub fn ca_variable(&self, name: &'static str, clients: &'static str) -> Option<Variable> {
        self.ca_file.map(|file| Variable::new(name, file.display(), clients))
    }
}

impl Choice {
    pub fn variable(self) -> &'static str {
        let (Self::ForAll(variable) | Self::ForSome(variable)) = self;
        variable
    }
}

impl Check {
    /// Only a value that the client itself would take that way turns the check off.
    pub fn is_off(self, read: impl Fn(&str) -> Option<String>) -> bool {
        let (variable, words): (_, &[_]) = match self {
            Self::Always => return false,
            // Go's ParseBool.
            Self::OffIfTrue(variable) => (variable, &["1", "t", "true"]),
            // Ansible's booleans.
            Self::OffIfFalse(variable) => (variable, &["0", "f", "false", "n", "no", "off"]),
        };
        read(variable).is_some_and(|value| words.contains(&&*value.to_ascii_lowercase()))
    }
}
