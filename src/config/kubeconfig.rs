//! A kubeconfig as an upstream: where the cluster is, how to trust it, and who to be there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Origin, suggest, yaml};
use crate::engine::Digest;
use crate::identity::{self, Identity, Issuer, Plugin, Token};
use crate::tls::{self, Trust};

/// One context of a kubeconfig.
pub struct Selected {
    pub url: Origin,
    pub trust: Trust,
    pub server_name: Option<String>,
    pub lending: Lending,
}

#[derive(Clone, Debug)]
pub struct Lending {
    pub identity: Identity,
    /// These two go into the file that points clients at the proxy.
    pub context: String,
    pub namespace: Option<String>,
    /// The kubeconfig, and the certificates that it names.
    pub files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<Option<User>>>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    value: T,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
    user: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
    tls_server_name: Option<String>,
    proxy_url: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    exec: Option<Exec>,
    auth_provider: Option<Value>,
    password: Option<Value>,
    #[serde(rename = "as")]
    impersonate: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exec {
    api_version: Option<String>,
    command: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    provide_cluster_info: Option<bool>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

/// Reads `context`, or the current one. No error quotes a credential.
pub fn load(path: &Path, context: Option<&str>) -> Result<Selected, String> {
    let load = || {
        let text = std::fs::read(path).map_err(|error| format!("cannot read it: {error}"))?;
        let file = yaml::read(&text).map_err(|error| match error.line {
            Some(line) => format!("line {line} is not what a kubeconfig has there"),
            None => "it is not a kubeconfig".to_owned(),
        })?;
        select(file, context, path)
    };
    load().map_err(|why| format!("kubeconfig {}: {why}", path.display()))
}

/// The same for a kubeconfig that is already read, and whose paths are absolute.
pub(super) fn select_in(file: Value, context: &str) -> Result<Selected, String> {
    // serde's error would quote the value.
    let file = serde_json::from_value(file).map_err(|_| "it is not a kubeconfig")?;
    select(file, Some(context), Path::new(""))
}

fn select(file: File, context: Option<&str>, path: &Path) -> Result<Selected, String> {
    let base = path.parent().unwrap_or(path);
    let current = || Some(first_seen(path, file.current_context.filter(|name| !name.is_empty())?));
    let name = context.map(str::to_owned).or_else(current);
    let name = name.ok_or("it has no current-context: choose one with `context` or --context")?;
    let context = find("context", &name, file.contexts)?;
    let cluster = find("cluster", &context.cluster, file.clusters)?;
    let user_name = context.user.unwrap_or_default();
    let user = if user_name.is_empty() { None } else { find("user", &user_name, file.users)? };
    if is_set(&cluster.proxy_url) {
        return Err("`proxy-url` is not supported: the cluster must be reachable directly".into());
    }
    let ca = read(
        "certificate-authority",
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
        base,
    )?;
    let trust = match &ca {
        _ if cluster.insecure_skip_tls_verify == Some(true) => Trust::Insecure,
        Some(pem) => Trust::Cas(
            tls::parse_certificates(pem).map_err(|_| "its certificate-authority is not PEM")?,
        ),
        None => Trust::System,
    };
    let about = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": trust == Trust::Insecure,
        "certificate-authority-data": ca.map(|pem| STANDARD.encode(pem)),
    });
    let user = user.unwrap_or_default();
    let named = [&cluster.certificate_authority, &user.client_certificate, &user.client_key];
    let files =
        named.into_iter().flatten().map(|file| base.join(file)).chain([path.to_owned()]).collect();
    let identity = user.resolve(user_name, about, base)?;
    Ok(Selected {
        url: cluster.server.parse().map_err(|why| format!("its server: {why}"))?,
        trust,
        server_name: cluster.tls_server_name.filter(|name| !name.is_empty()),
        lending: Lending { identity, context: name, namespace: context.namespace, files },
    })
}

/// A process keeps the current context that it first read. Otherwise `kubectl config use-context`
/// would send a running proxy's callers, and their tokens, to another cluster.
fn first_seen(path: &Path, current: String) -> String {
    static SEEN: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    SEEN.lock().entry(path.to_owned()).or_insert(current).clone()
}

impl Lending {
    /// What issues and checks the secrets that borrow this identity at `url`.
    pub fn issuer(&self, key: Digest, url: &Origin) -> Issuer {
        Issuer::new(key, &url.to_string(), &self.identity.name)
    }
}

impl User {
    fn resolve(self, name: String, cluster: Value, base: &Path) -> Result<Identity, String> {
        // Ignoring `as` would lend more than the kubeconfig means to use.
        for (key, given) in [
            ("auth-provider", self.auth_provider),
            ("password", self.password),
            ("as", self.impersonate),
        ] {
            if is_set(&given) {
                return Err(format!(
                    "`{key}` is not supported: use a token, a client certificate or an exec plugin"
                ));
            }
        }
        let chain = read(
            "client-certificate",
            &self.client_certificate_data,
            &self.client_certificate,
            base,
        )?;
        let key = read("client-key", &self.client_key_data, &self.client_key, base)?;
        let certificate = chain.map(|chain| {
            tls::client_certificate(&chain, &key.unwrap_or_default())
                .ok_or("its client certificate and key are not both usable PEM")
        });
        let token_file = self.token_file.filter(|path| !path.as_os_str().is_empty());
        let token = match (token_file, self.token.filter(|token| !token.is_empty()), self.exec) {
            (Some(path), ..) => Token::File(base.join(path)),
            (_, Some(token), _) if identity::is_secret(token.as_bytes()) => {
                return Err(
                    "it points at a deadlined proxy: give the cluster's own kubeconfig".into()
                );
            }
            (_, Some(token), _) => Token::Fixed(token),
            (.., Some(exec)) => Token::Plugin(exec.resolve(cluster, base)),
            _ => Token::None,
        };
        Ok(Identity { name, token, certificate: certificate.transpose()? })
    }
}

impl Exec {
    fn resolve(self, cluster: Value, base: &Path) -> Plugin {
        let mut info = json!({ "apiVersion": self.api_version, "kind": "ExecCredential", "spec": { "interactive": false } });
        if self.provide_cluster_info == Some(true) {
            info["spec"]["cluster"] = cluster;
        }
        let variables =
            self.env.into_iter().flatten().map(|variable| (variable.name, variable.value));
        // A bare name is looked up on the PATH.
        let is_path = self.command.components().count() > 1;
        Plugin {
            command: if is_path { base.join(self.command) } else { self.command },
            arguments: self.args.unwrap_or_default(),
            variables: variables
                .chain([("KUBERNETES_EXEC_INFO".into(), info.to_string())])
                .collect(),
        }
    }
}

/// To clients, an empty string is a key that is not there.
fn is_set(value: &Option<Value>) -> bool {
    value.as_ref().is_some_and(|value| value != "")
}

fn find<T>(what: &str, name: &str, entries: Option<Vec<Named<T>>>) -> Result<T, String> {
    let mut entries = entries.unwrap_or_default();
    match entries.iter().position(|entry| entry.name == name) {
        Some(position) => Ok(entries.swap_remove(position).value),
        None => {
            let names: Vec<_> = entries.iter().map(|entry| &*entry.name).collect();
            Err(format!("unknown {what} `{}`: {}", name.escape_debug(), suggest(name, &names)))
        }
    }
}

/// What is given inline, in base64, or else in a file.
fn read(
    key: &str,
    data: &Option<String>,
    file: &Option<PathBuf>,
    base: &Path,
) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = data.as_ref().filter(|data| !data.is_empty()) {
        let data: String = data.split_whitespace().collect();
        return STANDARD
            .decode(data)
            .map(Some)
            .map_err(|_| format!("its {key}-data is not base64"));
    }
    let read = |path: PathBuf| {
        std::fs::read(&path)
            .map_err(|error| format!("cannot read its {key} {}: {error}", path.display()))
    };
    file.as_ref()
        .filter(|file| !file.as_os_str().is_empty())
        .map(|file| read(base.join(file)))
        .transpose()
}
