//! A request's phases, in order: read it, run its exchange, and finish the reply.

use std::future::pending;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, HOST};
use http::{Response, Version, response};
use http_body_util::Either;
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use tokio::sync::oneshot;

use super::body::Body;
use super::call::{Call, Ending, render};
use super::connect::root_cause;
use super::follow::Stream;
use super::forward::INSPECT_LIMIT;
use super::pool::Route;
use super::{Upstream, headers, now, redirect};
use crate::dialect::{Cause, Failure, FaultKind, Intake, Request, masked};
use crate::engine::{Labels, Stamp};

/// The call ended with no reply to give. hyper closes the connection.
#[derive(Debug, thiserror::Error)]
#[error("the request was abandoned")]
pub struct Abandoned;

#[derive(Clone, Copy)]
pub enum Scheme {
    Http,
    Https,
}

/// How a request reached the proxy.
pub enum Way {
    Listener(Scheme),
    /// With the run that the tunnel names, if any.
    Tunnel(Labels),
    /// Through a tunnel that it may not use, for this reason.
    Astray(String),
}

/// What is known of a client's connection.
pub struct Client {
    pub way: Way,
    /// Whether it was within the limit on connections.
    pub admitted: bool,
}

pub async fn handle(
    upstream: Arc<Upstream>,
    client: Client,
    request: http::Request<Incoming>,
) -> Result<Response<Either<Body, Stream>>, Abandoned> {
    upstream.proxy.telemetry.arrived(&upstream.name);
    let logged = upstream
        .settings
        .access_log
        .then(|| (now(), request.method().clone(), request.uri().clone()));
    let response = respond(&upstream, client, request).await?;
    if let Some((began, method, uri)) = logged {
        let operation = headers::operation(response.headers());
        upstream.proxy.telemetry.request(
            &upstream.name,
            (&method, &masked(uri.path())),
            response.status(),
            operation,
            now() - began,
        );
    }
    Ok(response)
}

async fn respond(
    upstream: &Arc<Upstream>,
    Client { way, admitted }: Client,
    request: http::Request<Incoming>,
) -> Result<Response<Either<Body, Stream>>, Abandoned> {
    let (mut head, incoming) = request.into_parts();
    let upgrade = head.extensions.remove::<OnUpgrade>();
    if head.version == Version::HTTP_2 {
        headers::downgrade(&mut head);
    }
    headers::strip_hop_by_hop(&mut head.headers);
    let transit = Arc::default();
    let patience = upstream.proxy.engine.lock().budgets().stall();
    let mut body = Body::from_client(incoming, &transit, patience);
    let mut request = Request { head, body: None };
    if !admitted {
        let failure =
            Failure::overloaded(&request, "limits.connections", upstream.settings.max_connections);
        upstream.proxy.telemetry.limit_refusal("connections");
        return Ok(render(upstream, &request, &failure, None).map(Either::Left));
    }

    let labels = match labels(upstream, &way, &request) {
        Ok(labels) => take_in(upstream, &mut request, &mut body).await.map(|()| labels),
        Err(failure) => Err(failure),
    };
    let labels = match labels.and_then(|labels| with_carried_id(upstream, &request, labels)) {
        Ok(labels) => labels,
        Err(failure) => return Ok(render(upstream, &request, &failure, None).map(Either::Left)),
    };

    let request = Arc::new(request);
    let dialect = upstream.dialect.clone();
    let call = Call::new(upstream.clone(), (request.clone(), body), transit, labels, |cx| {
        dialect.exchange(cx)
    });
    let (ending, stamp) = if call.outlives_client() {
        run_detached(upstream, &request, call).await
    } else {
        call.run(pending()).await
    }
    .ok_or(Abandoned)?;

    let deliver =
        |head, route, body| Response::from_parts(deliver(route, &way, &request, head), body);
    let mut response = match ending {
        Ending::Answered(answer) => {
            if let Some((tunnel, client)) = answer.tunnel.zip(upgrade) {
                tokio::spawn(tunnel.join(client, upstream.proxy.telemetry.connection()));
            }
            deliver(answer.reply.head, Some(answer.route), Either::Left(answer.body))
        }
        Ending::Followed(followed) => {
            let route = followed.route.clone();
            let (head, stream) = followed.into_parts();
            deliver(head, Some(route), Either::Right(stream))
        }
        Ending::Made(response) => {
            let (mut head, body) = response.into_parts();
            headers::set_proxy_status(&mut head.headers, None);
            deliver(head, None, Either::Left(body.into()))
        }
        Ending::Failed(failure) => {
            let response = render(upstream, &request, &failure, stamp.as_ref());
            let broken =
                matches!(failure.cause, Cause::Upstream(FaultKind::Connect | FaultKind::Reset));
            if broken && request.is_read() && upstream.proxy.engine.lock().is_observing() {
                // A client may ride out a broken connection, where the proxy's error would stop it.
                return Err(Abandoned);
            }
            response.map(Either::Left)
        }
    };
    if let Some(stamp) = stamp.filter(|stamp| stamp.owned) {
        headers::set_operation(response.headers_mut(), &stamp.operation);
        if let Some(deadline) = stamp.deadline {
            headers::set_deadline(response.headers_mut(), upstream.proxy.clock().rfc3339(deadline));
        }
    }
    Ok(response)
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
) -> Result<(), Failure> {
    let unframed = upstream.profile.needs_length
        && !body.is_end_stream()
        && !request.head.headers.contains_key(CONTENT_LENGTH);
    if !body.is_end_stream() && !unframed && upstream.dialect.intake(request) == Intake::Stream {
        return Ok(());
    }
    match body.inspect(INSPECT_LIMIT).await {
        Ok(Some(whole)) if unframed => {
            request.set_body(whole.clone());
            *body = whole.into();
        }
        Ok(None) if unframed => {
            let limit = INSPECT_LIMIT >> 20;
            return Err(invalid(
                request,
                &format!(
                    "this API takes no chunked body; above {limit} MiB, send a Content-Length"
                ),
            ));
        }
        Ok(whole) => request.body = whole,
        Err(error) => {
            return Err(invalid(
                request,
                &format!("its body could not be read: {}", root_cause(&error)),
            ));
        }
    }
    Ok(())
}

/// In a task of its own, so that the client's leaving does not drop it.
async fn run_detached(
    upstream: &Arc<Upstream>,
    request: &Arc<Request>,
    call: Call,
) -> Option<(Ending, Option<Stamp>)> {
    let (mut sender, receiver) = oneshot::channel();
    let (owner, request) = (upstream.clone(), request.clone());
    upstream.proxy.tasks.spawn(async move {
        let result = call.run(sender.closed()).await;
        if let Err(result) = sender.send(result) {
            owner.proxy.telemetry.hung_up(&owner.name, &request.describe(), result.is_some());
            if let Some((Ending::Failed(failure), stamp)) = result {
                render(&owner, &request, &failure, stamp.as_ref());
            }
        }
    });
    receiver.await.ok()?
}

fn deliver(
    route: Option<Route>,
    way: &Way,
    request: &Request,
    mut head: response::Parts,
) -> response::Parts {
    head.version = Version::HTTP_11;
    headers::strip_hop_by_hop(&mut head.headers);
    // To a client with a tunnel, the upstream's own URLs lead through the proxy.
    let Way::Listener(scheme) = way else { return head };
    let proxy = || match (request.header(HOST), scheme) {
        ("", _) => String::new(),
        (host, Scheme::Http) => format!("http://{host}"),
        (host, Scheme::Https) => format!("https://{host}"),
    };
    if let Some(route) = route {
        redirect::point_at_proxy(&mut head.headers, route.origin(), request.path(), proxy);
    }
    head
}
