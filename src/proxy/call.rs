//! Drives one [`Exchange`]: does what it asks, and tells it what happens.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;

use super::body::Body;
use super::forward::{Answer, Sending};
use super::turn::{due, give_way};
use super::{Upstream, headers, now};
use crate::dialect::{
    Cause, Context, Errand, Exchange, Failure, Fault, Forward, Intake, Next, Request, Traffic,
    Transit,
};
use crate::engine::{ConnectionId, Labels, OperationId, Scope, Stamp, Visit};

/// A request that is given up on after this long sends later ones to the upstream's next URL.
const SILENT: Duration = Duration::from_millis(900);

type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A request, from the moment that its dialect has read it.
pub struct Call {
    upstream: Arc<Upstream>,
    pub request: Arc<Request>,
    body: Option<Body>,
    transit: Arc<Mutex<Transit>>,
    exchange: Box<dyn Exchange>,
    /// Until the call ends.
    visit: Option<Visit>,
    wake_at: Option<Instant>,
    /// For the next request that is sent.
    operation: Option<OperationId>,
    /// What the reply's headers say, once the call has ended.
    pub stamp: Option<Stamp>,
}

/// How a call ended.
pub enum Ending {
    Answered(Answer),
    /// The call goes on for as long as the answer's body does.
    Followed(Answer),
    /// The dialect wrote the reply.
    Made(Box<Response<Bytes>>),
    Failed(Box<Failure>),
}

impl Call {
    pub fn new(
        upstream: Arc<Upstream>,
        (request, body): (Arc<Request>, Body),
        transit: Arc<Mutex<Transit>>,
        (labels, connection): (Labels, ConnectionId),
        exchange: impl FnOnce(&mut Context<'_>) -> Box<dyn Exchange>,
    ) -> Box<Self> {
        let scope = scope(&upstream, &request, labels).on(connection);
        let (visit, exchange) = upstream.proxy.with_engine(|engine| {
            let now = now();
            let mut visit = engine.arrive(scope, now);
            let exchange = exchange(&mut Context {
                now,
                engine,
                visit: &mut visit,
                profile: upstream.profile,
                options: &upstream.options,
                draining: upstream.proxy.is_draining(),
                request: &request,
                transit: &Transit::default(),
                errands: &mut Vec::new(),
            });
            (Some(visit), exchange)
        });
        Box::new(Self {
            upstream,
            request,
            body: Some(body),
            transit,
            exchange,
            visit,
            wake_at: None,
            operation: None,
            stamp: None,
        })
    }

    pub fn outlives_client(&self) -> bool {
        self.exchange.outlives_client()
    }

    /// Returns `None` if the client is `gone` while nothing has been sent for it.
    pub async fn run(&mut self, gone: impl Future<Output = ()>) -> Option<Ending> {
        let mut gone = pin!(gone);
        let mut sending: Option<Pending<Result<Answer, Fault>>> = None;
        let mut looking: Option<Pending<Result<Answer, Fault>>> = None;
        let (mut answer, mut client_left) = (None, false);
        let mut next = self.tell(|exchange, cx| exchange.start(cx))?;
        loop {
            match next {
                Next::Forward(forward) => sending = Some(Box::pin(self.sending(forward).run())),
                Next::LookUp(request) => {
                    self.leave_silent_url();
                    looking = Some(Box::pin(self.look_up(*request).run()));
                }
                Next::Hold => {}
                Next::Deliver => return answer.map(Ending::Answered),
                Next::Follow => {
                    self.detach();
                    return answer.map(Ending::Followed);
                }
                Next::Answer(response) => return Some(Ending::Made(response)),
                Next::Fail(failure) => return Some(Ending::Failed(failure.into())),
            }
            next = tokio::select! {
                // An answer that is already here wins over the deadline.
                biased;
                () = &mut gone, if !client_left => {
                    client_left = true;
                    self.transit.lock().sent?;
                    Next::Hold
                }
                result = finish(&mut sending) => {
                    give_way().await;
                    match result {
                        Ok(received) => self.replied(answer.insert(received))?,
                        Err(fault) => self.tell(|exchange, cx| exchange.fault(fault, cx))?,
                    }
                }
                result = finish(&mut looking) => {
                    let result = result.map(|answer| answer.reply);
                    self.tell(|exchange, cx| {
                        result.iter().for_each(|reply| cx.accept_if_answered(reply));
                        exchange.looked_up(result, cx)
                    })?
                }
                () = self.alarm() => self.check_timer()?,
            };
        }
    }

    /// Ends when the exchange's timer may be due.
    pub async fn alarm(&mut self) {
        let stirred = self.upstream.proxy.stirred.notified();
        match self.wake_at {
            Some(at) => tokio::select! {
                biased;
                () = stirred => {}
                () = due(at) => {}
            },
            None => stirred.await,
        }
    }

    pub fn check_timer(&mut self) -> Option<Next> {
        self.tell(|exchange, cx| match exchange.wake_at(cx) {
            Some(at) if at <= cx.now => exchange.timer(cx),
            _ => Next::Hold,
        })
    }

    /// The last bytes of a followed reply, which carry its failure if it has one.
    pub fn end_stream(&mut self, failure: Option<&Failure>) -> Bytes {
        let message = failure.map(|failure| report(&self.upstream, failure, self.stamp.as_ref()));
        self.exchange.end_stream(message.as_deref())
    }

    fn replied(&mut self, answer: &Answer) -> Option<Next> {
        self.tell(|exchange, cx| {
            cx.accept_if_answered(&answer.reply);
            exchange.reply(&answer.reply, cx)
        })
    }

    /// Gives the exchange one input. The visit ends with the exchange's last word.
    pub fn tell(
        &mut self,
        input: impl FnOnce(&mut dyn Exchange, &mut Context<'_>) -> Next,
    ) -> Option<Next> {
        let mut errands = Vec::new();
        let next = self.upstream.proxy.with_engine(|engine| {
            let now = now();
            let cx = &mut Context {
                now,
                engine,
                visit: self.visit.as_mut()?,
                profile: self.upstream.profile,
                options: &self.upstream.options,
                draining: self.upstream.proxy.is_draining(),
                request: &self.request,
                transit: &self.transit.lock().clone(),
                errands: &mut errands,
            };
            let next = input(&mut *self.exchange, cx);
            match next {
                Next::Forward(_) | Next::LookUp(_) => {
                    self.operation = cx.engine.operation_id(cx.visit)
                }
                Next::Hold => {}
                _ => self.stamp = cx.engine.stamp(cx.visit, now),
            }
            match next {
                Next::Deliver | Next::Answer(_) | Next::Fail(_) => {
                    engine.leave(self.visit.take()?, now)
                }
                _ => self.wake_at = self.exchange.wake_at(cx),
            }
            Some(next)
        });
        errands.into_iter().for_each(|errand| run_errand(&self.upstream, errand));
        next
    }

    fn sending(&mut self, forward: Forward) -> Sending {
        let is_long = forward.traffic == Traffic::LongPoll && forward.rewritten.is_none();
        let verbatim = is_long.then(|| self.detach());
        let (request, body) = match forward.rewritten {
            Some(request) => {
                let body = request.body.clone().map(Body::from).or_else(|| self.body.take());
                (Arc::from(request), body)
            }
            None => {
                let replica = self.body.as_ref().and_then(Body::replica);
                (self.request.clone(), replica.or_else(|| self.body.take()))
            }
        };
        Sending {
            upstream: self.upstream.clone(),
            request,
            verbatim,
            body,
            traffic: forward.traffic,
            intake: forward.reply,
            operation: self.operation.take(),
            transit: self.transit.clone(),
        }
    }

    /// Goes on with a copy of the request, and returns the original, which holds on to its
    /// connection's read buffer.
    fn detach(&mut self) -> Arc<Request> {
        let copy = Arc::new(self.request.detached());
        if let Some((body, bytes)) = self.body.as_mut().zip(copy.body.clone()) {
            body.detach(bytes);
        }
        std::mem::replace(&mut self.request, copy)
    }

    /// A server that has hung still takes connections, so only its silence can show it.
    fn leave_silent_url(&self) {
        let transit = self.transit.lock();
        if let Some((url, sent)) = transit.awaiting.zip(transit.sent)
            && now() >= sent + SILENT
        {
            self.upstream.pool.fail(url);
        }
    }

    fn look_up(&mut self, request: Request) -> Sending {
        let rewritten =
            Some(Box::new(Request { body: Some(request.body.unwrap_or_default()), ..request }));
        let forward = Forward { traffic: Traffic::Read, reply: Intake::Inspect, rewritten };
        Sending { transit: Arc::default(), ..self.sending(forward) }
    }
}

/// hyper drops a request's future when its client hangs up.
impl Drop for Call {
    fn drop(&mut self) {
        self.leave_silent_url();
        if self.visit.is_some() {
            self.tell(|exchange, cx| {
                exchange.hung_up(cx);
                Next::Deliver
            });
        }
    }
}

/// The one place where a failure becomes a reply.
pub fn render(
    upstream: &Upstream,
    request: &Request,
    failure: &Failure,
    stamp: Option<&Stamp>,
) -> Response<Body> {
    let message = report(upstream, failure, stamp);
    let mut response = upstream.dialect.error(request, failure.cause, &message).map(Body::from);
    headers::set_proxy_status(response.headers_mut(), Some(failure.cause));
    response
}

/// Logs a failure, and returns its message.
fn report(upstream: &Upstream, failure: &Failure, stamp: Option<&Stamp>) -> String {
    let message = failure
        .message(upstream.profile, stamp.filter(|stamp| stamp.owned).map(|stamp| &stamp.operation));
    let telemetry = &upstream.proxy.telemetry;
    match (&failure.summary, failure.cause) {
        (Some(summary), Cause::Cut) => telemetry.cut(summary, &message),
        (_, Cause::CutAgain) => {}
        (_, Cause::Cut | Cause::Refused | Cause::Silence) => {
            telemetry.timed_out(&upstream.name, &message)
        }
        _ => telemetry.failed(&upstream.name, &message),
    }
    failure.others.iter().for_each(|summary| telemetry.cut(summary, &message));
    message
}

/// With no identity there is no caller to keep an id or a run for.
fn scope(upstream: &Upstream, request: &Request, labels: Labels) -> Scope {
    let scope = |credentials, labels| {
        Scope::new(
            upstream.proxy.secret,
            upstream.name.clone(),
            upstream.profile.silence,
            credentials,
            labels,
            upstream.dialect.program(request),
        )
    };
    match upstream.dialect.credentials(request) {
        Some(found) => scope((&found.identity, found.credential), labels),
        None => scope((b"", b""), Labels::default()),
    }
}

fn run_errand(upstream: &Arc<Upstream>, Errand { request, exchange }: Errand) {
    let body = request.body.clone().unwrap_or_default().into();
    let request = Arc::new(request);
    let mut call =
        Call::new(upstream.clone(), (request, body), Arc::default(), Default::default(), |_| {
            exchange
        });
    let owner = upstream.clone();
    upstream.proxy.tasks.spawn(async move {
        if let Some(Ending::Failed(failure)) = call.run(pending()).await {
            owner.proxy.telemetry.failed(&owner.name, &failure.message(owner.profile, None));
        }
    });
}

/// Waits for what is under way, or for ever if nothing is.
async fn finish<T>(slot: &mut Option<Pending<T>>) -> T {
    let Some(future) = slot else { return pending().await };
    let output = future.await;
    *slot = None;
    output
}
