//! Helm: a release is one operation for as long as its record is `pending-*` or `uninstalling`.

mod release;
mod test_runs;
mod waits;
mod writes;

use std::sync::Arc;

use http::Method;

pub use self::release::Releases;
pub use self::test_runs::TestRuns;
use super::Kubernetes;
use super::address::{Address, Form};
use super::client::Client;
use super::kinds::Ending;
use crate::dialect::mutation::Mutation;
use crate::dialect::poll::Read;
use crate::dialect::{Context, Exchange, Request};

const RECORD_PREFIX: &str = "sh.helm.release.v1.";

/// Whether the request may write a release record, which is a Secret or, by choice, a ConfigMap.
pub fn is_record(address: &Address<'_>, request: &Request) -> bool {
    matches!((address.group, address.plural), ("", "secrets" | "configmaps"))
        && matches!(request.head.method, Method::POST | Method::PUT | Method::DELETE)
        && address.name.as_ref().is_none_or(|name| name.starts_with(RECORD_PREFIX))
        && Client::of(request) == Client::Helm
}

/// `None` while the caller has no release under way.
pub fn exchange(
    dialect: Arc<Kubernetes>,
    address: &Address<'_>,
    cx: &mut Context<'_>,
) -> Option<Box<dyn Exchange>> {
    if is_record(address, cx.request)
        && let Some(exchange) = writes::record(&dialect, address, cx)
    {
        return Some(exchange);
    }
    if !dialect.releases.with(address, cx, |releases| !releases.is_empty()) {
        return None;
    }
    if let Some(name) = history_of(address, cx.request) {
        dialect.releases.with(address, cx, |releases| {
            releases
                .iter_mut()
                .for_each(|release| release.looked_up |= release.record.name == name);
        });
    }
    let plain = matches!(address.row().ending, Ending::Ignored)
        || address.subresource.is_some()
        || address.name.as_ref().is_some_and(|name| name.starts_with(RECORD_PREFIX));
    Some(match (cx.request.is_read(), address.form) {
        (false, _) if plain => Box::new(Mutation::untracked(cx)),
        (false, _) => writes::object(dialect, address, cx),
        (true, Form::Watch) if !plain && !dialect.tests.may_await(address, cx) => {
            waits::watch(dialect, address, cx)
        }
        (true, Form::Object) if !plain => waits::poll(dialect, address, cx),
        // Lists always pass, so Helm still learns of a release that became ready at the last moment.
        (true, _) => Box::new(Read::new(cx)),
    })
}

/// The release whose records a request lists.
fn history_of(address: &Address<'_>, request: &Request) -> Option<String> {
    let labels = request.parameter("labelSelector").filter(|_| address.form == Form::List)?;
    let name = labels.split(',').find_map(|label| label.strip_prefix("name="))?;
    labels.contains("owner=helm").then(|| name.to_owned())
}
