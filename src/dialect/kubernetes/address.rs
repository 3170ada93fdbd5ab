//! What a request's path and query point at.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::kinds::{self, Row};
use crate::dialect::Request;
use crate::engine::Resource;

/// An object or a collection. The API version is left out: every version is the same object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    /// The ID of Rancher's `/k8s/clusters/ID`.
    pub cluster: Option<&'a str>,
    pub group: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    /// From the path, or from a selector that picks one name.
    pub name: Option<Cow<'a, str>>,
    pub subresource: Option<&'a str>,
    pub form: Form,
}

/// What a read of an address gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Object,
    List,
    Watch,
}

impl<'a> Address<'a> {
    /// `None` for discovery, health checks, Rancher's own API and the like.
    pub fn of(request: &'a Request) -> Option<Self> {
        let segments: SmallVec<[&str; 12]> =
            request.path().split('/').filter(|segment| !segment.is_empty()).take(12).collect();
        let (cluster, rest) = match segments[..] {
            ["k8s", "clusters", id, ref rest @ ..] => (Some(id), rest),
            ref rest => (None, rest),
        };
        let (group, rest) = match *rest {
            ["api", _, ref rest @ ..] => ("", rest),
            ["apis", "subresources.kubevirt.io", _, ref rest @ ..] => ("kubevirt.io", rest),
            ["apis", group, _, ref rest @ ..] => (group, rest),
            _ => return None,
        };
        let (watch, rest) =
            rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match *rest {
            ["namespaces", namespace, plural, ..] if !matches!(plural, "status" | "finalize") => {
                (Some(namespace), &rest[2..])
            }
            _ => (None, rest),
        };
        let mut address = Self {
            cluster,
            group,
            plural: rest.first()?,
            namespace,
            name: rest.get(1).map(|name| percent_decode_str(name).decode_utf8_lossy()),
            subresource: rest.get(2).copied(),
            form: if rest.len() > 1 { Form::Object } else { Form::List },
        };
        if request.is_read() && address.form == Form::List {
            address.name = request.parameter("fieldSelector").and_then(|fields| one_name(&fields));
            let asked = request.parameter("watch");
            if asked.is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false")) {
                address.form = Form::Watch;
            }
        }
        if watch {
            address.form = Form::Watch;
        }
        Some(address)
    }

    pub fn row(&self) -> &'static Row {
        kinds::row(self.group, self.plural)
    }

    /// How rules and the engine know the object called `name` here: `deployments.apps/prod/web`.
    pub fn key(&self, name: &str) -> String {
        let mut key = self.plural.to_owned();
        for (separator, part) in [
            ('.', Some(self.group).filter(|group| !group.is_empty())),
            ('/', self.namespace),
            ('/', Some(name)),
            ('@', self.cluster),
        ] {
            if let Some(part) = part {
                key.push(separator);
                key.push_str(part);
            }
        }
        key
    }

    pub fn resource(&self, name: &str) -> Resource {
        Resource::new(&self.key(name), &self.label(name))
    }

    /// `Deployment prod/web`
    pub fn label(&self, name: &str) -> String {
        let kind = self.row().kind.unwrap_or(self.plural);
        match self.namespace {
            Some(namespace) => format!("{kind} {namespace}/{name}"),
            None => format!("{kind} {name}"),
        }
    }
}

fn one_name(selector: &str) -> Option<Cow<'static, str>> {
    let name = selector.split(',').find_map(|term| term.strip_prefix("metadata.name="))?;
    Some(name.trim_start_matches('=').to_owned().into())
}
