//! The `status` of a task and the `provisioningState` of a resource.

use serde::Deserialize;
use serde_json::Value;

use crate::dialect::Reply;

/// Beside the words in -ing, those that are known to mean that work goes on.
const BUSY: &[&str] = &["accepted", "inprogress", "notstarted", "queued", "resolvingdns"];

/// What a body says about progress. Either word may be missing.
#[derive(Default)]
pub struct Report {
    pub status: Option<Word>,
    pub provisioning_state: Option<Word>,
}

pub struct Word(pub String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Succeeded,
    Failed,
    Busy,
    /// Each service may add words of its own.
    Unknown,
}

impl Report {
    pub fn of(reply: &Reply) -> Self {
        #[derive(Deserialize)]
        struct Body {
            #[serde(default)]
            status: Value,
            properties: Option<Properties>,
        }
        #[derive(Deserialize)]
        struct Properties {
            #[serde(default, rename = "provisioningState")]
            state: Value,
        }

        let word = |value: Value| value.as_str().map(|word| Word(word.to_owned()));
        reply.json::<Body>().map_or_else(Self::default, |body| Self {
            status: word(body.status),
            provisioning_state: body.properties.and_then(|properties| word(properties.state)),
        })
    }

    pub fn is_provisioning(&self, word: &str) -> bool {
        self.provisioning_state.as_ref().is_some_and(|state| state.0.eq_ignore_ascii_case(word))
    }
}

impl Word {
    pub fn meaning(&self) -> Meaning {
        match &*self.0.to_ascii_lowercase() {
            "succeeded" => Meaning::Succeeded,
            "failed" | "canceled" | "cancelled" => Meaning::Failed,
            word if word.ends_with("ing") || BUSY.contains(&word) => Meaning::Busy,
            _ => Meaning::Unknown,
        }
    }
}
