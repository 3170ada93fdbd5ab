//! A request's phases, in order: read it, run its exchange, and finish the reply.

use std::future::pending;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, HOST};
use http::{Response, Version, response};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tokio::sync::oneshot;

use super::arrival::{Arrival, Unsent};
use super::body::Body;
use super::call::{Call, Ending, render};
use super::follow::{Stream, follow};
use super::pool::Route;
use super::{Upstream, headers, now, redirect, tunnel};
use crate::dialect::{Cause, FaultKind, Request, masked};
use crate::engine::{ConnectionId, Labels};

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
    pub connection: ConnectionId,
}

type Reply = Response<Either<Body, Stream>>;

/// No `async fn`, whose future would keep room for the whole request for as long as it is held.
pub fn handle(
    upstream: Arc<Upstream>,
    client: Client,
    request: http::Request<Incoming>,
) -> impl Future<Output = Result<Reply, Abandoned>> {
    upstream.proxy.telemetry.arrived(&upstream.name);
    let logged = (upstream.settings.access_log)
        .then(|| Box::new((now(), request.method().clone(), masked(request.uri().path()))));
    let (arrival, upgrade) = Arrival::new(&upstream, request);
    async move {
        let response = respond(&upstream, &client, arrival, upgrade).await?;
        if let Some((began, method, path)) = logged.as_deref() {
            let (operation, took) = (headers::operation(response.headers()), now() - *began);
            let telemetry = &upstream.proxy.telemetry;
            telemetry.request(&upstream.name, (method, path), response.status(), operation, took);
        }
        Ok(response)
    }
}

async fn respond(
    upstream: &Arc<Upstream>,
    client: &Client,
    mut arrival: Box<Arrival>,
    upgrade: Option<OnUpgrade>,
) -> Result<Reply, Abandoned> {
    let mut call = match arrival.read(upstream, client).await {
        Ok(labels) => arrival.into_call(upstream, (labels, client.connection)),
        Err(Unsent::HungUp) => return Err(Abandoned),
        Err(Unsent::Refused(failure)) => {
            return Ok(render(upstream, &arrival.request, &failure, None).map(Either::Left));
        }
    };
    let (ending, call) = if call.outlives_client() {
        run_detached(upstream.clone(), call).await.map_err(|_| Abandoned)?
    } else {
        (call.run(pending()).await, call)
    };
    finish(upstream, &client.way, call, ending.ok_or(Abandoned)?, upgrade)
}

/// In a task of its own, so that the client's leaving does not drop it.
fn run_detached(
    upstream: Arc<Upstream>,
    mut call: Box<Call>,
) -> oneshot::Receiver<(Option<Ending>, Box<Call>)> {
    let (mut sender, receiver) = oneshot::channel();
    upstream.proxy.clone().tasks.spawn(async move {
        let ending = call.run(sender.closed()).await;
        if let Err((ending, call)) = sender.send((ending, call)) {
            let telemetry = &upstream.proxy.telemetry;
            telemetry.hung_up(&upstream.name, &call.request.describe(), ending.is_some());
            if let Some(Ending::Failed(failure)) = ending {
                render(&upstream, &call.request, &failure, call.stamp.as_ref());
            }
        }
    });
    receiver
}

fn finish(
    upstream: &Upstream,
    way: &Way,
    mut call: Box<Call>,
    ending: Ending,
    upgrade: Option<OnUpgrade>,
) -> Result<Reply, Abandoned> {
    let (stamp, request) = (call.stamp.take(), &*call.request);
    let mut response = match ending {
        Ending::Answered(answer) => {
            if let Some((client, server)) = upgrade.zip(answer.tunnel) {
                tokio::spawn(tunnel::join(client, server, upstream.proxy.telemetry.connection()));
            }
            let head = deliver(Some(answer.route), way, request, answer.reply.head);
            Response::from_parts(head, Either::Left(answer.body))
        }
        Ending::Followed(answer) => {
            let mut head = deliver(Some(answer.route), way, request, answer.reply.head);
            head.headers.remove(CONTENT_LENGTH);
            Response::from_parts(head, Either::Right(follow(call, answer.body)))
        }
        Ending::Made(response) => {
            let (mut head, body) = response.into_parts();
            headers::set_proxy_status(&mut head.headers, None);
            Response::from_parts(deliver(None, way, request, head), Either::Left(body.into()))
        }
        Ending::Failed(failure) => {
            let response = render(upstream, request, &failure, stamp.as_ref());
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
