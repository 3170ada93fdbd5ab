//! What a URL names: a resource, an action on one, or a task.

use http::Uri;
use percent_encoding::percent_decode_str;

use crate::dialect::Reply;
use crate::engine::{Digest, Resource};

/// Parameters that differ between polls of one task. The last four are a signature that Azure
/// renews in each reply.
const UNSTABLE: &[&str] = &["api-version", "t", "c", "s", "h"];

/// A decoded path. Azure ignores its case, and spells it differently in requests and replies.
pub struct Path(Vec<String>);

impl Path {
    pub fn parse(path: &str) -> Self {
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        Self(
            segments
                .map(|segment| percent_decode_str(segment).decode_utf8_lossy().into())
                .collect(),
        )
    }

    /// A resource's path is pairs of type and name, so an odd segment at its end is an action.
    pub fn take_action(&mut self) -> Option<String> {
        (self.0.len() % 2 == 1).then(|| self.0.pop()).flatten()
    }

    /// Named by the whole id in lower case, and shown as `virtualMachines/web`.
    pub fn resource(&self) -> Resource {
        Resource::new(&self.name(), &self.0[self.0.len().saturating_sub(2)..].join("/"))
    }

    pub fn name(&self) -> String {
        self.0.join("/").to_ascii_lowercase()
    }
}

/// The name of the task that is polled at `url`. Names are shown and saved and a query can hold a
/// secret, so only its hash is part of one.
pub fn task(url: &Uri) -> String {
    let path = Path::parse(url.path()).name();
    let query = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    let mut pairs: Vec<_> = query.filter(|(key, _)| !UNSTABLE.contains(&&**key)).collect();
    if pairs.is_empty() {
        return path;
    }
    pairs.sort();
    let hash = pairs
        .iter()
        .fold(Digest::PUBLIC, |hash, (key, value)| hash.with(&[key.as_bytes(), value.as_bytes()]));
    format!("{path}#{}", hex::encode(&hash.to_bytes()[..8]))
}

/// The tasks that a reply says to poll, the one that clients prefer first. A URL that is only the
/// `resource` again is none.
pub fn tasks(reply: &Reply, resource: &str) -> Vec<String> {
    let url = |name| reply.header(name).parse::<Uri>().ok();
    let urls = ["azure-asyncoperation", "location"].into_iter().filter_map(url);
    urls.map(|url| task(&url)).filter(|task| task != resource).collect()
}
