//! `/v1/operations`

use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Admin, Error};
use crate::clock::now;
use crate::engine::{Engine, Report, Serial, parse_duration};
use crate::store::{View, history};

/// The most open operations in one listing, and the most ended ones.
const PAGE: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// How many there are, which may be more than are listed.
    pub total: usize,
    /// The open ones by deadline, then those that left something running, then the rest, latest first.
    pub operations: Vec<View>,
}

impl Admin {
    pub(super) async fn operations(&self, request: &Parts) -> Result<Value, Error> {
        let parameter = |name: &str| {
            let mut pairs = form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let decode = |id| percent_decode_str(id).decode_utf8_lossy().into_owned();
        let segments: Vec<_> = request.uri.path().split('/').skip(2).collect();
        Ok(match (&request.method, &segments[..]) {
            (&Method::GET, ["operations"]) => json!(self.list(parameter("all").is_some()).await?),
            (&Method::GET, ["operations", id]) => json!(self.show(decode(id)).await?),
            (&Method::POST, ["operations", id, "extend"]) => {
                let by = parse_duration(&parameter("by").unwrap_or_default());
                let by = by.map_err(|error| Error::BadRequest(format!("`by`: {error}")))?;
                let extend = |engine: &mut Engine, serial| engine.extend(serial, by, now());
                json!(self.decide(decode(id), "operation extended", extend).await?)
            }
            (&Method::POST, ["operations", id, "expire"]) => {
                let expire = |engine: &mut Engine, serial| engine.expire(serial, now());
                json!(self.decide(decode(id), "operation expired", expire).await?)
            }
            _ => return Err(Error::NoRoute),
        })
    }

    async fn list(&self, all: bool) -> Result<Listing, Error> {
        let (mut total, open) = self.proxy.with_engine(|engine| engine.reports(None, PAGE, now()));
        let mut operations: Vec<_> = open.iter().map(|report| self.view(report)).collect();
        if all {
            self.flush();
            let (count, ended) =
                self.store.ask(|connection| history::ended(connection, None, PAGE)).await?;
            total += count;
            operations.extend(ended);
        }
        Ok(Listing { total, operations })
    }

    async fn show(&self, id: String) -> Result<View, Error> {
        self.flush();
        let mut view = match self.open(&id)? {
            Some(report) => self.view(&report),
            None => self.ended(id).await?,
        };
        if let Ok(serial) = view.key.parse() {
            // An open operation can be shown even while the store is failing.
            view.timeline =
                self.store.ask(move |connection| history::timeline(connection, serial)).await.ok();
        }
        Ok(view)
    }

    async fn decide(
        &self,
        id: String,
        message: &'static str,
        decision: impl FnOnce(&mut Engine, Serial) -> Option<Report>,
    ) -> Result<View, Error> {
        let decided = self
            .open(&id)?
            .and_then(|open| self.proxy.with_engine(|engine| decision(engine, open.serial)));
        self.flush();
        let Some(view) = decided.map(|report| self.view(&report)) else {
            return self.ended(id).await.and(Err(Error::Ended));
        };
        tracing::info!(
            upstream = view.upstream,
            operation = view.id,
            deadline = view.deadline,
            "{message}"
        );
        Ok(view)
    }

    fn open(&self, id: &str) -> Result<Option<Report>, Error> {
        let (count, mut open) =
            self.proxy.with_engine(|engine| engine.reports(Some(id), 10, now()));
        if count > 1 {
            let keys: Vec<_> = open.iter().map(|report| report.serial.to_string()).collect();
            return Err(Error::Ambiguous(keys.join(", ")));
        }
        Ok(open.pop())
    }

    /// The latest of those with this id.
    async fn ended(&self, id: String) -> Result<View, Error> {
        let (_, mut ended) =
            self.store.ask(move |connection| history::ended(connection, Some(&id), 1)).await?;
        ended.pop().ok_or(Error::NoOperation)
    }

    /// So that the history includes what has only just happened.
    fn flush(&self) {
        let (at, clock) = (now(), self.proxy.clock());
        let changes = self.proxy.with_engine(|engine| engine.take_changes(PAGE, at));
        self.store.write(crate::store::Batch { changes, dialects: Vec::new(), at, clock });
    }

    fn view(&self, report: &Report) -> View {
        View::new(report, self.proxy.clock())
    }
}
