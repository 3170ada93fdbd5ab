//! One entry of `upstreams:`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::kubeconfig::{self, Lending, Selected};
use super::scalar::{Address, OneOrMany, Parsed};
use super::yaml::Spanned;
use super::{Error, Located, Origin, Tunnel, resolve_path};
use crate::tls::{Fingerprint, Trust};

const KUBERNETES: &str = "kubernetes";

#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    pub name: Arc<str>,
    /// The dialect.
    pub kind: Located<String>,
    /// `None` if only tunnels reach it.
    pub listen: Option<SocketAddr>,
    pub tunnel: Tunnel,
    pub url: Origin,
    /// The rest of its list of URLs.
    pub fallbacks: Vec<Origin>,
    pub trust: Trust,
    /// The name to expect in its certificate, if not the URL's host.
    pub server_name: Option<String>,
    pub tls: ListenerTls,
    /// The identity that it lends, if it came from a kubeconfig.
    pub lending: Option<Lending>,
    /// The dialect's own settings.
    pub options: Vec<(Located<String>, bool)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenerTls {
    /// From the proxy's own CA, for loopback, the listen address and these names.
    Issued {
        names: Vec<String>,
    },
    Files {
        cert_file: PathBuf,
        key_file: PathBuf,
    },
    Off,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    kind: Spanned<String>,
    listen: Option<Parsed<Address>>,
    tunnel: Option<Tunnel>,
    url: Option<OneOrMany<Origin>>,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    ca_file: Option<PathBuf>,
    fingerprint: Option<OneOrMany<Fingerprint>>,
    insecure: Option<bool>,
    server_name: Option<String>,
    tls: Option<ListenerTls>,
    options: Option<BTreeMap<String, Spanned<bool>>>,
}

pub fn resolve(
    name: &str,
    Located { value: section, line }: Located<Section>,
    base: &Path,
) -> Result<UpstreamConfig, Error> {
    let invalid =
        |why: &str| Error::new(line, format!("upstream `{}`: {why}", name.escape_debug()));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(invalid("a name has only ASCII letters, digits, `-`, `_` and `.`"));
    }
    let ca_file = section.ca_file.map(|path| resolve_path(base, &path));
    let pins = section.fingerprint.map(|OneOrMany(pins)| pins).unwrap_or_default();
    let trust = Trust::choose(ca_file, pins, section.insecure.unwrap_or(false))
        .ok_or_else(|| invalid("keep only one of `ca_file`, `fingerprint` and `insecure`"))?;
    let tls = match section.tls.unwrap_or_default() {
        ListenerTls::Files { cert_file, key_file } => ListenerTls::Files {
            cert_file: resolve_path(base, &cert_file),
            key_file: resolve_path(base, &key_file),
        },
        other => other,
    };
    let options = section.options.unwrap_or_default().into_iter().map(|(name, on)| {
        let Located { value: on, line } = on.into();
        (Located { value: name, line }, on)
    });
    let (kind, listen) =
        (Located::from(section.kind), section.listen.map(|Parsed(Address(listen))| listen));
    let upstream = match (section.url, section.kubeconfig) {
        (Some(_), None) if section.context.is_some() => {
            return Err(invalid("`context` needs a `kubeconfig`"));
        }
        (Some(OneOrMany(urls)), None) => {
            let mut urls = urls.into_iter();
            let url = urls.next().ok_or_else(|| invalid("its list of urls is empty"))?;
            UpstreamConfig {
                trust,
                fallbacks: urls.collect(),
                ..UpstreamConfig::new(name, kind, listen, url)
            }
        }
        (None, Some(_)) if kind.value != KUBERNETES => {
            return Err(invalid("`kubeconfig` needs `kind: kubernetes`"));
        }
        (None, Some(_)) if trust != Trust::System => {
            return Err(invalid(
                "a `kubeconfig` says whom to trust: remove `ca_file`, `fingerprint` and `insecure`",
            ));
        }
        (None, Some(_)) if tls == ListenerTls::Off => {
            return Err(invalid(
                "without TLS, Kubernetes clients send no token: remove `tls: off`",
            ));
        }
        (None, Some(_)) if listen.is_none() => {
            return Err(invalid("a `kubeconfig` lends its identity on a listener: add `listen`"));
        }
        (None, Some(path)) => {
            let selected = kubeconfig::load(&resolve_path(base, &path), section.context.as_deref());
            UpstreamConfig::from_kubeconfig(name, listen, selected.map_err(|why| invalid(&why))?)
        }
        _ => return Err(invalid("give it either a `url` or, for Kubernetes, a `kubeconfig`")),
    };
    let server_name = section.server_name.or(upstream.server_name);
    let tunnel = section.tunnel.unwrap_or(upstream.tunnel);
    Ok(UpstreamConfig { server_name, tls, tunnel, options: options.collect(), ..upstream })
}

impl UpstreamConfig {
    /// Everything else at its default.
    pub fn new(name: &str, kind: Located<String>, listen: Option<SocketAddr>, url: Origin) -> Self {
        // A cluster's clients pin its CA, or have a certificate that cannot cross an opened tunnel.
        let tunnel = if kind.value == KUBERNETES { Tunnel::Pass } else { Tunnel::Open };
        Self {
            name: name.into(),
            tunnel,
            kind,
            listen,
            url,
            fallbacks: Vec::new(),
            trust: Trust::System,
            server_name: None,
            tls: ListenerTls::default(),
            lending: None,
            options: Vec::new(),
        }
    }

    /// In the order in which to try them.
    pub fn urls(&self) -> impl Iterator<Item = &Origin> {
        [&self.url].into_iter().chain(&self.fallbacks)
    }

    pub fn is_cluster(&self) -> bool {
        self.kind.value == KUBERNETES
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        let mut files =
            self.lending.as_ref().map(|lending| lending.files.clone()).unwrap_or_default();
        if let Trust::CaFile(path) = &self.trust {
            files.push(path.clone());
        }
        if let ListenerTls::Files { cert_file, key_file } = &self.tls {
            files.extend([cert_file.clone(), key_file.clone()]);
        }
        files
    }

    pub fn from_kubeconfig(name: &str, listen: Option<SocketAddr>, selected: Selected) -> Self {
        let Selected { url, trust, server_name, lending } = selected;
        Self {
            trust,
            server_name,
            lending: Some(lending),
            ..Self::new(name, KUBERNETES.into(), listen, url)
        }
    }
}

impl Default for ListenerTls {
    fn default() -> Self {
        Self::Issued { names: Vec::new() }
    }
}

impl ListenerTls {
    /// What else a certificate of the proxy's own is for.
    pub fn names(&self) -> &[String] {
        if let Self::Issued { names } = self { names } else { &[] }
    }
}

impl<'de> Deserialize<'de> for ListenerTls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const FORMS: &str = "`off`, `{ names: [...] }` or `{ cert_file: ..., key_file: ... }`";

        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            names: Option<Vec<String>>,
            cert_file: Option<PathBuf>,
            key_file: Option<PathBuf>,
        }

        struct Form;

        impl<'de> Visitor<'de> for Form {
            type Value = ListenerTls;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(FORMS)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ListenerTls, E> {
                if text == "off" {
                    Ok(ListenerTls::Off)
                } else {
                    Err(E::custom(format!("`tls` is {FORMS}")))
                }
            }

            /// A tool that reads YAML 1.1 writes `off` back as `false`.
            fn visit_bool<E: de::Error>(self, on: bool) -> Result<ListenerTls, E> {
                Ok(if on { ListenerTls::default() } else { ListenerTls::Off })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ListenerTls, A::Error> {
                match Keys::deserialize(MapAccessDeserializer::new(map))? {
                    Keys { names, cert_file: None, key_file: None } => {
                        Ok(ListenerTls::Issued { names: names.unwrap_or_default() })
                    }
                    Keys { names: None, cert_file: Some(cert_file), key_file: Some(key_file) } => {
                        Ok(ListenerTls::Files { cert_file, key_file })
                    }
                    _ => Err(de::Error::custom(format!("`tls` is {FORMS}"))),
                }
            }
        }

        deserializer.deserialize_any(Form)
    }
}
