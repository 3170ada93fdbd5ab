//! Sending a request upstream, and deciding whether a failed try may be repeated.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, AUTHORIZATION, HOST};
use http::uri::PathAndQuery;
use http::{StatusCode, Version};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;

use super::body::{Body, BodyError};
use super::connect::root_cause;
use super::connection::{Connection, SendError};
use super::lend::Loan;
use super::pool::Route;
use super::redirect::{self, Destination};
use super::{Lender, Upstream, headers, now};
use crate::config::Origin;
use crate::dialect::{
    Fault, FaultKind, Intake, Reply, Request, Standing, Traffic, Transit, masked,
};
use crate::engine::{Budgets, Mode, OperationId};
use crate::identity;

/// The most of a body that is held in memory for a dialect to read.
pub const INSPECT_LIMIT: usize = 4 << 20;
const QUICK_RETRIES: u32 = 2;
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// A poll that has had no answer for this long is asked again, each time with twice the patience.
/// A lost packet must not turn a finished task into a timeout.
const ASK_AGAIN: Duration = Duration::from_secs(35);
const MAX_REDIRECTS: usize = 10;

/// One request on its way to the upstream.
pub struct Sending {
    pub upstream: Arc<Upstream>,
    pub request: Arc<Request>,
    /// The original, if `request` is a copy. Only it knows the case of its headers' names.
    pub verbatim: Option<Arc<Request>>,
    /// Taken by the first try that sends it, unless it is all in memory.
    pub body: Option<Body>,
    pub traffic: Traffic,
    pub intake: Intake,
    pub operation: Option<OperationId>,
    pub transit: Arc<Mutex<Transit>>,
}

pub struct Answer {
    pub reply: Reply,
    pub body: Body,
    pub tunnel: Option<Box<Connection>>,
    pub route: Route,
}

impl Sending {
    pub async fn run(mut self) -> Result<Answer, Fault> {
        if self.budgets(|budgets| budgets.mode) == Mode::Observe {
            // Its one try is as the client's own would have been.
            let answer = Box::pin(self.send(&self.target())).await;
            let url = self.transit.lock().awaiting.take();
            return answer.inspect_err(|fault| self.blame(url, fault));
        }
        let (mut failing_since, mut ask_again) = (None, ASK_AGAIN);
        for retries in 0u32.. {
            let limit = (self.traffic == Traffic::Poll).then_some(ask_again);
            let attempt = self.follow_redirects();
            let outcome = match limit {
                Some(limit) => timeout(limit, attempt).await.ok(),
                None => Some(attempt.await),
            };
            let url = self.transit.lock().awaiting.take();
            let (fault, answer) = match outcome {
                Some(Ok(answer)) => match self.standing(&answer) {
                    Standing::Accepted | Standing::Rejected => return Ok(answer),
                    _ => (Fault::status(answer.reply.status()), Some(answer)),
                },
                Some(Err(fault)) => (fault, None),
                None => {
                    self.fail_over(url);
                    ask_again = ask_again.saturating_mul(2);
                    self.upstream.proxy.telemetry.retry(&self.upstream.name);
                    continue;
                }
            };
            self.blame(url, &fault);
            let mut patience = self.budgets(|budgets| budgets.outage);
            if matches!(self.traffic, Traffic::Read | Traffic::Mutation) {
                patience = patience.min(self.upstream.profile.patience);
            }
            let left = patience.saturating_sub(now() - *failing_since.get_or_insert_with(now));
            if !self.may_retry(&fault, answer.as_ref(), retries, left) {
                let is_clients =
                    self.traffic != Traffic::Poll || self.upstream.profile.has_tireless_clients();
                return answer.filter(|_| is_clients).ok_or(fault);
            }
            drop(answer);
            self.upstream.proxy.telemetry.retry(&self.upstream.name);
            self.transit.lock().fault = Some(fault);
            let pause = BACKOFF.0.saturating_mul(1 << retries.min(8)).min(BACKOFF.1);
            sleep(if left.is_zero() { pause } else { pause.min(left) }).await;
        }
        Err(Fault::new(FaultKind::Reset, "too many retries"))
    }

    fn may_retry(
        &self,
        fault: &Fault,
        answer: Option<&Answer>,
        retries: u32,
        left: Duration,
    ) -> bool {
        let allowed = match self.traffic {
            // An upgrade can run a command, as `kubectl exec` does.
            Traffic::Read if self.request.is_upgrade() && self.transit.lock().sent.is_some() => {
                false
            }
            Traffic::Read if fault.kind == FaultKind::RedirectLoop => false,
            Traffic::Read => match answer {
                Some(answer) => {
                    self.standing(answer) == Standing::Glitch && retries < QUICK_RETRIES
                }
                None => retries < QUICK_RETRIES || !left.is_zero(),
            },
            Traffic::Poll => !left.is_zero(),
            Traffic::Mutation | Traffic::FurtherStep | Traffic::LongPoll => {
                !left.is_zero() && self.transit.lock().sent.is_none()
            }
        };
        allowed && fault.kind.is_transient() && self.body.is_some()
    }

    /// Read when needed, as a reload may have changed them.
    fn budgets<T>(&self, read: impl FnOnce(&Budgets) -> T) -> T {
        read(self.upstream.proxy.engine.lock().budgets())
    }

    /// Counts a failed try against the upstream and leaves its `url`, unless the client caused it.
    fn blame(&self, url: Option<usize>, fault: &Fault) {
        if fault.kind != FaultKind::Upload {
            self.fail_over(url);
            self.upstream.proxy.telemetry.upstream_error(&self.upstream.name, fault.kind.as_str());
        }
    }

    fn fail_over(&self, url: Option<usize>) {
        url.into_iter().for_each(|url| self.upstream.pool.fail(url));
    }

    fn target(&self) -> PathAndQuery {
        self.request.head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"))
    }

    fn standing(&self, answer: &Answer) -> Standing {
        (self.upstream.profile.standing)(&answer.reply)
    }

    /// Only a read is led on, and only within the upstream, so credentials reach no other origin.
    async fn follow_redirects(&mut self) -> Result<Answer, Fault> {
        let (mut target, mut visited) = (self.target(), Vec::new());
        loop {
            let answer = self.send(&target).await?;
            if !matches!(answer.reply.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(answer);
            }
            let follows =
                !self.traffic.is_mutation() && self.request.is_read() && self.body.is_some();
            match redirect::destination(
                &answer.reply.head.headers,
                answer.route.origin(),
                target.path(),
            ) {
                Some(Destination::Within(next)) if follows => {
                    visited.push(std::mem::replace(&mut target, next))
                }
                Some(Destination::Secure) => {
                    let origin = answer.route.origin();
                    let advice = format_args!(
                        "{origin} redirects to https: write the upstream's url with https://"
                    );
                    return Err(Fault::new(FaultKind::Misdirected, advice));
                }
                _ => return Ok(answer),
            }
            if visited.contains(&target) || visited.len() > MAX_REDIRECTS {
                let path = masked(target.path());
                let detail = format_args!("the upstream sent a redirect loop through {path}");
                return Err(Fault::new(FaultKind::RedirectLoop, detail));
            }
        }
    }

    async fn send(&mut self, target: &PathAndQuery) -> Result<Answer, Fault> {
        let profile = self.upstream.profile;
        let max_idle = if self.traffic.is_mutation() || self.traffic == Traffic::LongPoll {
            profile.idle_for_mutations
        } else {
            profile.idle_for_reads
        };
        let loan = match self.lender()? {
            Some(lender) => Some(Box::pin(lender.loan(self.budgets(|it| it.read))).await?),
            None => None,
        };
        let (response, lease) = loop {
            let pool = loan.as_ref().map_or(&self.upstream.pool, |loan| &loan.pool);
            let mut lease = pool.take(max_idle).await?;
            let body = self.body.as_ref().and_then(Body::replica).or_else(|| self.body.take());
            let before = {
                let mut transit = self.transit.lock();
                transit.awaiting = Some(lease.route.url);
                transit.sent.replace(now())
            };
            let request =
                self.build(lease.route.origin(), target, loan.as_deref(), body.unwrap_or_default());
            let sent = if self.traffic == Traffic::LongPoll {
                Either::Left(lease.connection.send_and_park(request, || self.verbatim = None))
            } else {
                Either::Right(lease.connection.send(request))
            };
            let why = match sent.await {
                Ok(response) => break (response, lease),
                Err(SendError::Unsent(body, why)) => {
                    self.transit.lock().sent = before;
                    self.body.get_or_insert(*body);
                    if lease.reused {
                        continue;
                    }
                    why
                }
                Err(SendError::Broken(why)) => why,
            };
            return Err(why.as_ref().map_or_else(closed, unanswered));
        };

        if let Some((lender, loan)) = self.upstream.lender.as_ref().zip(loan)
            && response.status() == StatusCode::UNAUTHORIZED
        {
            lender.recall(&loan);
        }
        let route = lease.route.clone();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let tunnel = Some(Box::new(lease.connection));
            let reply = Reply { head: response.into_parts().0, body: None };
            return Ok(Answer { reply, body: Body::default(), tunnel, route });
        }
        let (head, incoming) = response.into_parts();
        let mut body = Body::from_upstream(incoming, lease, self.budgets(Budgets::stall));
        let whole = match self.intake {
            Intake::Inspect => body.inspect(INSPECT_LIMIT).await.map_err(|error| broken(&error))?,
            Intake::Stream => None,
        };
        Ok(Answer { reply: Reply { head, body: whole }, body, tunnel: None, route })
    }

    /// The lender, if the request presents one of its secrets. No secret goes upstream, good or bad.
    fn lender(&self) -> Result<Option<&Lender>, Fault> {
        let mut values = self.request.head.headers.get_all(AUTHORIZATION).into_iter();
        let Some(secret) = values.find(|value| identity::is_secret(value.as_bytes())) else {
            return Ok(None);
        };
        let advice =
            "its token was not issued for this upstream: get a new one with `deadlined kubeconfig`";
        let lender = self.upstream.lender.as_ref().filter(|lender| lender.accepts(secret));
        lender.map(Some).ok_or_else(|| Fault::new(FaultKind::Identity, advice))
    }

    fn build(
        &self,
        origin: &Origin,
        target: &PathAndQuery,
        loan: Option<&Loan>,
        body: Body,
    ) -> http::Request<Body> {
        let mut head = self.verbatim.as_ref().unwrap_or(&self.request).head.clone();
        head.uri = origin.target(target);
        head.version = Version::HTTP_11;
        let is_signed = |header| {
            self.upstream.dialect.is_signed(&self.request, &header)
                && self.request.head.headers.contains_key(header)
        };
        if !is_signed(HOST) {
            head.headers.insert(HOST, origin.host_header().clone());
        }
        if self.intake == Intake::Inspect && !is_signed(ACCEPT_ENCODING) {
            head.headers.remove(ACCEPT_ENCODING);
        }
        if let Some(operation) = &self.operation {
            headers::set_operation(&mut head.headers, operation);
        }
        if let Some(loan) = loan {
            head.headers.remove(AUTHORIZATION);
            head.headers.extend(loan.authorization.clone().map(|value| (AUTHORIZATION, value)));
        }
        http::Request::from_parts(head, body)
    }
}

/// hyper reports an error of the request's own body as it does the connection's.
fn unanswered(error: &hyper::Error) -> Fault {
    match error.source().and_then(|source| source.downcast_ref::<BodyError>()) {
        Some(upload) => Fault::new(FaultKind::Upload, upload.of_request()),
        None => broken(error),
    }
}

fn broken(error: &(dyn Error + 'static)) -> Fault {
    let cause = root_cause(error);
    match cause.downcast_ref().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::UnexpectedEof) => closed(),
        _ => Fault::new(FaultKind::Reset, format_args!("the connection broke: {cause}")),
    }
}

fn closed() -> Fault {
    Fault::new(FaultKind::Reset, "the connection broke: closed before the reply was whole")
}
