//! Ways to fail, and which requests they hit.

use std::time::Duration;

use super::message::Request;

/// A method, and how the decoded path ends.
#[derive(Clone, Copy, Debug)]
pub struct Route(pub &'static str, pub &'static str);

impl Route {
    // A UPID ends in a colon.
    pub const TASK_POLL: Self = Self("GET", ":/status");
    pub const TASK_STOP: Self = Self("DELETE", ":");
    pub const STATUS: Self = Self("GET", "/status/current");
    pub const SHUTDOWN: Self = Self("POST", "/status/shutdown");
    pub const START: Self = Self("POST", "/status/start");
    pub const STOP: Self = Self("POST", "/status/stop");
    pub const CREATE: Self = Self("POST", "/qemu");
    pub const RECONFIGURE: Self = Self("PUT", "/config");
    pub const SNAPSHOT: Self = Self("POST", "/snapshot");
    pub const UPLOAD: Self = Self("POST", "/upload");
    pub const VERSION: Self = Self("GET", "/version");

    pub fn matches(self, request: &Request) -> bool {
        request.method == self.0 && request.path().ends_with(self.1)
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers with only a status line, as pveproxy does when its internal hop fails.
    Status(u16, &'static str),
    /// The same, after carrying out the request.
    StatusAfterActing(u16, &'static str),
    ResetBeforeActing,
    ResetAfterActing,
    /// Carries out the request and never answers.
    Silence,
    /// Carries out the request and closes halfway through the body of the reply.
    Truncated,
    /// Carries out the request and answers late.
    Delay(Duration),
    RedirectTo(String),
    RedirectLoop,
    /// Answers 200 with this body.
    Body(&'static str),
}

impl Fault {
    /// Neither a redirect nor a timeout: pveproxy lost its connection to pvedaemon.
    pub const TOO_MANY_REDIRECTIONS: Self = Self::Status(599, "Too many redirections");
}

#[derive(Default)]
pub struct Plan(Vec<(Route, usize, Fault)>);

impl Plan {
    pub fn add(&mut self, route: Route, times: usize, fault: Fault) {
        self.0.push((route, times, fault));
    }

    pub fn take(&mut self, request: &Request) -> Option<Fault> {
        let (_, left, fault) =
            self.0.iter_mut().find(|(route, left, _)| *left > 0 && route.matches(request))?;
        *left -= 1;
        Some(fault.clone())
    }
}
