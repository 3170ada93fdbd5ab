//! A list of kubeconfig files as the one that clients make of it, in which a context can be
//! pointed at the proxy while the others stay as they are.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::kubeconfig::{self, Selected};
use super::yaml;

const CURRENT: &str = "current-context";
const LISTS: [&str; 3] = ["contexts", "clusters", "users"];
/// Within an entry, the paths that start at the file's directory.
const PATHS: [&str; 4] = [
    "/cluster/certificate-authority",
    "/user/client-certificate",
    "/user/client-key",
    "/user/tokenFile",
];

#[derive(Clone)]
pub struct Merged {
    current: Option<String>,
    /// In the order of `LISTS`.
    lists: [Vec<Value>; 3],
}

impl Merged {
    /// The first file to have a name or a current context wins, and missing files are passed over.
    /// No error quotes a credential.
    pub fn load(paths: &[PathBuf]) -> Result<Self, String> {
        let (mut merged, mut found) = (Self { current: None, lists: Default::default() }, false);
        for path in paths {
            let invalid = |why: &dyn std::fmt::Display| format!("{}: {why}", path.display());
            let text = match std::fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(|error| invalid(&error))?,
            };
            found = true;
            if !text.trim_ascii().is_empty() {
                let file = yaml::read(&text).map_err(|_| invalid(&"it is not a kubeconfig"))?;
                let path = std::path::absolute(path).map_err(|error| invalid(&error))?;
                merged.add(file, path.parent().unwrap_or(&path));
            }
        }
        if found { Ok(merged) } else { Err("there is no such file".into()) }
    }

    pub fn current(&self) -> Option<&str> {
        self.current.as_deref()
    }

    pub fn set_current(&mut self, context: &str) {
        self.current = Some(context.to_owned());
    }

    pub fn select(&self, context: &str) -> Result<Selected, String> {
        kubeconfig::select_in(self.value(), context)
    }

    /// Gives `context` the cluster and the user of `proxy`, a kubeconfig in JSON with one of each.
    /// The credentials that it had are dropped, unless another context has them too.
    pub fn redirect(&mut self, context: &str, proxy: &Value) {
        let [contexts, clusters, users] = &mut self.lists;
        let name = format!("deadlined:{context}");
        for (key, list, theirs) in [("cluster", clusters, "clusters"), ("user", users, "users")] {
            let entry = contexts.iter_mut().find(|entry| entry["name"] == context);
            let Some(fields) = entry.and_then(|entry| entry.get_mut("context")?.as_object_mut())
            else {
                return;
            };
            let old = fields.insert(key.into(), name.as_str().into()).unwrap_or_default();
            if contexts.iter().all(|entry| entry["context"][key] != old) {
                list.retain(|entry| entry["name"] != old);
            }
            list.push(json!({ "name": name, key: proxy[theirs][0][key] }));
        }
    }

    pub fn text(&self) -> String {
        format!("{:#}\n", self.value())
    }

    fn value(&self) -> Value {
        let mut file = json!({ "apiVersion": "v1", "kind": "Config" });
        file[CURRENT] = self.current().unwrap_or_default().into();
        for (key, list) in LISTS.iter().zip(&self.lists) {
            file[key] = list.clone().into();
        }
        file
    }

    fn add(&mut self, mut file: Map<String, Value>, base: &Path) {
        let current = file.get(CURRENT).and_then(Value::as_str).filter(|name| !name.is_empty());
        self.current = self.current.take().or(current.map(str::to_owned));
        for (key, list) in LISTS.iter().zip(&mut self.lists) {
            let Some(Value::Array(entries)) = file.remove(*key) else { continue };
            for mut entry in entries {
                if list.iter().all(|known| known["name"] != entry["name"]) {
                    anchor(&mut entry, base);
                    list.push(entry);
                }
            }
        }
    }
}

/// Makes an entry's paths absolute, as it is about to leave its directory.
fn anchor(entry: &mut Value, base: &Path) {
    const COMMAND: &str = "/user/exec/command";
    for pointer in PATHS.into_iter().chain([COMMAND]) {
        if let Some(Value::String(path)) = entry.pointer_mut(pointer)
            && !path.is_empty()
            // A bare name is looked up on the PATH.
            && (pointer != COMMAND || path.contains('/'))
        {
            *path = base.join(&*path).to_string_lossy().into_owned();
        }
    }
}
