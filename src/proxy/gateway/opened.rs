//! The requests inside a tunnel that the proxy has opened.

use std::sync::Arc;

use http::header::HOST;
use http::{Request, Uri};
use rustls::ServerConfig;

use super::{CurrentGateway, Door};
use crate::config::Destination;
use crate::engine::Labels;
use crate::proxy::Upstream;
use crate::proxy::pipeline::Way;

pub struct Opened {
    gateway: CurrentGateway,
    /// The one that it came through, which a reload may since have replaced.
    door: Arc<Door>,
    /// The run that the proxy user name gave, or what is wrong with that name.
    labels: Result<Labels, String>,
}

impl Opened {
    pub(super) fn new(
        gateway: CurrentGateway,
        door: Arc<Door>,
        labels: Result<Labels, String>,
    ) -> Self {
        Self { gateway, door, labels }
    }

    pub fn upstream(&self) -> Arc<Upstream> {
        self.door.upstream.clone()
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.door.tls.clone()
    }

    /// Finds a request's upstream and run, and takes the upstream's own path off its target.
    pub(in crate::proxy) fn enter<B>(&self, request: &mut Request<B>) -> (Arc<Upstream>, Way) {
        match self.find(request) {
            Ok((upstream, run)) => (upstream, Way::Tunnel(run)),
            Err(why) => (self.upstream(), Way::Astray(why)),
        }
    }

    fn find<B>(&self, request: &mut Request<B>) -> Result<(Arc<Upstream>, Labels), String> {
        let destination = &self.door.destination;
        let labels = self.labels.clone()?;
        if !self.is_addressed_by(request) {
            return Err(format!("its Host is not {destination}, to which its tunnel leads"));
        }
        let (gateway, target) = (self.gateway.load(), request.uri().path_and_query());
        let within = gateway
            .opened(destination)
            .filter_map(|door| Some((door, door.origin.strip_path(target?)?)))
            .min_by_key(|(_, rest)| rest.as_str().len());
        let (door, rest) =
            within.ok_or_else(|| format!("no upstream at {destination} has its path"))?;
        let mut uri = request.uri().clone().into_parts();
        uri.path_and_query = Some(rest);
        *request.uri_mut() = Uri::from_parts(uri).map_err(|error| error.to_string())?;
        Ok((door.upstream.clone(), labels))
    }

    /// A server that has many names would otherwise be reached under any of them.
    fn is_addressed_by<B>(&self, request: &Request<B>) -> bool {
        let hosts = request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or(""));
        let mut hosts = hosts.chain(request.uri().authority().map(|host| host.as_str())).peekable();
        let port = self.door.origin.default_port();
        hosts.peek().is_some()
            && hosts
                .all(|host| Destination::parse(host, port).as_ref() == Some(&self.door.destination))
    }
}
