//! Reading a request as far as its dialect needs: its labels, and its body if that matters.

use std::sync::Arc;

use bytes::Bytes;
use http::Version;
use http::header::CONTENT_LENGTH;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;

use super::body::Body;
use super::call::Call;
use super::forward::INSPECT_LIMIT;
use super::pipeline::{Client, Way};
use super::{Upstream, headers};
use crate::dialect::{Cause, Failure, Intake, Request, Transit};
use crate::engine::{ConnectionId, Labels};

pub struct Arrival {
    pub request: Request,
    body: Body,
    transit: Arc<Mutex<Transit>>,
}

/// Why a request is not sent.
pub enum Unsent {
    Refused(Failure),
    /// Its client left before it was whole, which is nobody's failure.
    HungUp,
}

impl Arrival {
    /// Also returns the client's half of a tunnel, if it asks for one.
    pub fn new(
        upstream: &Upstream,
        request: http::Request<Incoming>,
    ) -> (Box<Self>, Option<OnUpgrade>) {
        let (mut head, incoming) = request.into_parts();
        let upgrade = head.extensions.remove();
        if head.version == Version::HTTP_2 {
            headers::downgrade(&mut head);
        }
        headers::strip_hop_by_hop(&mut head.headers);
        let transit = Arc::default();
        let patience = upstream.proxy.engine.lock().budgets().stall();
        let body = Body::from_client(incoming, &transit, patience);
        (Box::new(Self { request: Request { head, body: None }, body, transit }), upgrade)
    }

    pub async fn read(&mut self, upstream: &Upstream, client: &Client) -> Result<Labels, Unsent> {
        if !client.admitted {
            upstream.proxy.telemetry.limit_refusal("connections");
            let limit = upstream.settings.max_connections;
            return Err(Failure::overloaded(&self.request, "limits.connections", limit).into());
        }
        let labels = labels(upstream, &client.way, &self.request)?;
        if self.body.is_end_stream() {
            self.request.body = Some(Bytes::new());
        } else {
            Box::pin(take_in(upstream, &mut self.request, &mut self.body)).await?;
        }
        Ok(with_carried_id(upstream, &self.request, labels)?)
    }

    pub fn into_call(
        self: Box<Self>,
        upstream: &Arc<Upstream>,
        whose: (Labels, ConnectionId),
    ) -> Box<Call> {
        let (Self { request, body, transit }, dialect) = (*self, upstream.dialect.clone());
        Call::new(upstream.clone(), (Arc::new(request), body), transit, whose, |cx| {
            dialect.exchange(cx)
        })
    }
}

impl From<Failure> for Unsent {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

/// A run that the request's own headers name wins over its tunnel's.
fn labels(upstream: &Upstream, way: &Way, request: &Request) -> Result<Labels, Failure> {
    let own = headers::labels(&request.head.headers, &upstream.settings.id_headers)?;
    match way {
        Way::Tunnel(tunnel) if own.run.is_none() => {
            Ok(Labels { run: tunnel.run.clone(), run_budget: tunnel.run_budget, ..own })
        }
        Way::Astray(why) => Err(invalid(request, why)),
        _ => Ok(own),
    }
}

fn with_carried_id(
    upstream: &Upstream,
    request: &Request,
    mut labels: Labels,
) -> Result<Labels, Failure> {
    if labels.operation.is_none()
        && let Some((name, value)) =
            upstream.dialect.operation_id(request, &upstream.settings.id_headers)
    {
        labels.operation = Some(headers::carried_id(name, &value)?);
    }
    Ok(labels)
}

fn invalid(request: &Request, why: &str) -> Failure {
    Failure::new(Cause::Invalid, format!("{} was not sent: {why}", request.describe()))
}

/// Reads the body if the dialect needs it, or if the upstream needs its length.
async fn take_in(
    upstream: &Upstream,
    request: &mut Request,
    body: &mut Body,
) -> Result<(), Unsent> {
    let unframed =
        upstream.profile.needs_length && !request.head.headers.contains_key(CONTENT_LENGTH);
    if !unframed && upstream.dialect.intake(request) == Intake::Stream {
        return Ok(());
    }
    match body.inspect(INSPECT_LIMIT).await {
        Ok(Some(whole)) if unframed => {
            request.set_body(whole.clone());
            *body = whole.into();
        }
        Ok(None) if unframed => {
            let limit = INSPECT_LIMIT >> 20;
            let why =
                format!("this API takes no chunked body; above {limit} MiB, send a Content-Length");
            return Err(invalid(request, &why).into());
        }
        Ok(whole) => request.body = whole,
        Err(error) if error.is_hang_up() => return Err(Unsent::HungUp),
        Err(error) => return Err(invalid(request, &error.of_request()).into()),
    }
    Ok(())
}
