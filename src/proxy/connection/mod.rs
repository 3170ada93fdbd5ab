//! One HTTP/1 connection to an upstream, driven by the request that uses it.
//!
//! hyper keeps 24 KiB of buffers for a connection, however quiet it is. So while a long poll waits
//! for its reply, or a watch for its next event, the connection is *parked*: hyper's part of it is
//! dropped. When the socket has news, a stand-in request that is written nowhere brings a new one to
//! the same point. Every byte of the real reply is still parsed by hyper.

#[cfg(test)]
mod tests;
mod wire;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::TRANSFER_ENCODING;
use http::{Request, Response, StatusCode};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::wire::{Position, Progress, Socket, Tail, Wire};
use super::body::Body;
use super::turn::give_way;

/// A stream that has sent nothing for this long is parked.
const QUIET: Duration = Duration::from_millis(100);
/// Read in place of the head that a parked stream has already had.
const STAND_IN_HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

/// Closed when dropped, whatever it is in the middle of.
pub struct Connection {
    state: State,
    position: Arc<Mutex<Position>>,
    /// While a chunked reply is being read.
    stream: Option<Box<Stream>>,
    /// Whether the request's body comes as a stream, so that a flush need not be its end.
    uploading: bool,
    /// Whether it has had a stand-in's head, which does not say if the server means to close.
    resumed: bool,
}

enum State {
    Active(Box<Active>),
    Parked(Wire),
    /// The reply began before the request had ended. A client may read none of it until it has sent
    /// everything, so the sending goes on in a task of its own.
    Duplex {
        _task: AbortOnDropHandle<()>,
    },
    /// After a 101, the wire goes on as a tunnel.
    Ended(Option<Wire>),
}

struct Active {
    sender: SendRequest<Body>,
    driver: http1::Connection<TokioIo<Wire>, Body>,
}

#[derive(Default)]
struct Stream {
    /// The end of the data so far.
    data: Tail<2>,
    /// Runs while it could be parked, and whether data has come meanwhile.
    quiet: Option<(Pin<Box<Sleep>>, bool)>,
}

pub enum SendError {
    /// None of it was written, and here is its body back.
    Unsent(Box<Body>, Option<hyper::Error>),
    /// The upstream may have seen it.
    Broken(Option<hyper::Error>),
}

type Replied = Result<Response<Incoming>, TrySendError<Request<Body>>>;

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        let wire = Wire::new(socket);
        Self {
            position: wire.position(),
            state: State::active(wire),
            stream: None,
            uploading: false,
            resumed: false,
        }
    }

    /// Whether it can take a request. Nothing else notices that an idle connection has closed.
    pub fn is_ready(&mut self) -> bool {
        self.drive_now();
        matches!(&self.state, State::Active(active) if active.sender.is_ready())
    }

    /// Whether it is worth keeping once its reply has ended.
    pub fn is_reusable(&self) -> bool {
        !self.resumed && matches!(self.state, State::Active(_))
    }

    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let started = self.start(request);
        async move {
            give_way().await;
            self.reply(started?).await
        }
    }

    /// The same for a request that is long in being answered. It calls `parked` once it has left.
    pub fn send_and_park(
        &mut self,
        request: Request<Body>,
        parked: impl FnOnce(),
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let started = self.start(request);
        async move {
            let mut reply = started?;
            let early = poll_fn(|cx| match self.poll_reply(reply.as_mut(), cx) {
                Poll::Pending if self.has_sent_all() && self.position.lock().heard.is_none() => {
                    Poll::Ready(None)
                }
                replied => replied.map(Some),
            });
            if let Some(replied) = early.await {
                return replied;
            }
            self.park();
            drop(reply);
            parked();
            self.reply_when_parked().await
        }
    }

    /// The next piece of the latest reply's `body`, which is replaced when the connection unparks.
    pub fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.state {
            State::Duplex { .. } => return Pin::new(body).poll_frame(cx),
            State::Parked(wire) => {
                ready!(wire.poll_readable(cx));
                // If this fails, the old body reports that it is incomplete.
                if let Some(resumed) = self.unpark_stream() {
                    *body = resumed;
                }
            }
            State::Active(_) | State::Ended(_) => {}
        }
        // The body has news only when the driver is polled, so it needs no waker of its own.
        let mut next = || Pin::new(&mut *body).poll_frame(&mut Context::from_waker(Waker::noop()));
        let frame = match next() {
            Poll::Pending => {
                self.drive(cx);
                next()
            }
            frame => frame,
        };
        match (&frame, &mut self.stream) {
            (Poll::Ready(Some(Ok(frame))), Some(stream)) => stream.moved(frame),
            (Poll::Pending, Some(stream)) => {
                let between_chunks = stream.is_between_chunks(&self.position.lock());
                if between_chunks && stream.poll_quiet(cx).is_ready() {
                    self.park();
                }
            }
            _ => {}
        }
        frame
    }

    /// The socket, after a 101.
    pub async fn upgraded(mut self) -> Option<Wire> {
        poll_fn(|cx| {
            self.drive(cx);
            match &mut self.state {
                State::Ended(wire) => Poll::Ready(wire.take()),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Boxed, or each future that passes the reply along would keep room for a copy.
    fn start(
        &mut self,
        request: Request<Body>,
    ) -> Result<Pin<Box<impl Future<Output = Replied> + use<>>>, SendError> {
        self.position.lock().request = Progress::Unwritten;
        self.uploading = request.body().is_streaming();
        match &mut self.state {
            State::Active(active) => Ok(Box::pin(active.sender.try_send_request(request))),
            _ => Err(SendError::Unsent(request.into_body().into(), None)),
        }
    }

    async fn reply(
        &mut self,
        reply: impl Future<Output = Replied>,
    ) -> Result<Response<Incoming>, SendError> {
        let mut reply = pin!(reply);
        poll_fn(|cx| self.poll_reply(reply.as_mut(), cx)).await
    }

    async fn reply_when_parked(&mut self) -> Result<Response<Incoming>, SendError> {
        if let State::Parked(wire) = &mut self.state {
            poll_fn(|cx| wire.poll_readable(cx)).await;
        }
        let stand_in = self.unpark(b"").ok_or(SendError::Broken(None))?;
        let replied = Box::pin(self.reply(stand_in)).await;
        // Whatever became of the stand-in, the request itself has been sent.
        replied
            .map_err(|(SendError::Unsent(_, why) | SendError::Broken(why))| SendError::Broken(why))
    }

    fn poll_reply(
        &mut self,
        reply: Pin<&mut impl Future<Output = Replied>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<Incoming>, SendError>> {
        self.drive(cx);
        Poll::Ready(match ready!(poll_now(reply)) {
            Ok(response) => {
                let mut codings = response.headers().get_all(TRANSFER_ENCODING).iter();
                let chunked = codings.next_back().is_some_and(|coding| coding == "chunked");
                self.stream = chunked.then(Box::default);
                if !self.has_sent_all() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    self.go_duplex();
                }
                Ok(response)
            }
            // hyper hands a request back only if it has written none of it.
            Err(mut error) => Err(match error.take_message() {
                Some(request) => {
                    SendError::Unsent(request.into_body().into(), Some(error.into_error()))
                }
                None => SendError::Broken(Some(error.into_error())),
            }),
        })
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        // An error reaches the reply or its body.
        if let State::Active(active) = &mut self.state
            && Pin::new(&mut active.driver).poll(cx).is_ready()
        {
            self.state = State::Ended(self.take_wire());
        }
    }

    fn drive_now(&mut self) {
        let _ = poll_now(poll_fn(|cx| {
            self.drive(cx);
            Poll::Ready(())
        }));
    }

    fn has_sent_all(&self) -> bool {
        !self.uploading && self.position.lock().request == Progress::Flushed
    }

    fn go_duplex(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Ended(None)) {
            State::Active(mut active) => {
                let task = tokio::spawn(async move { drop((&mut active.driver).await) });
                State::Duplex { _task: AbortOnDropHandle::new(task) }
            }
            ended => ended,
        };
    }

    /// The socket keeps the waker that the driver last gave it.
    fn park(&mut self) {
        // Bytes that hyper had yet to parse would mean that it was not where it seemed to be.
        let wire = self.take_wire().filter(Wire::is_drained);
        self.state = wire.map_or(State::Ended(None), State::Parked);
    }

    /// Returns the stand-in's reply, which is read from `head` and then from the socket.
    fn unpark(&mut self, head: &[u8]) -> Option<impl Future<Output = Replied> + use<>> {
        let mut wire = self.take_wire()?;
        wire.put_back(head);
        self.state = State::active(wire);
        self.position.lock().muted = true;
        let reply = self.start(Request::default()).ok();
        self.drive_now();
        let mut position = self.position.lock();
        // Unless the stand-in is out of the way, the wire stays muted and the connection ends.
        position.muted = position.request != Progress::Flushed;
        if position.muted {
            self.state = State::Ended(None);
            return None;
        }
        reply
    }

    fn unpark_stream(&mut self) -> Option<Incoming> {
        self.resumed = true;
        let reply = self.unpark(STAND_IN_HEAD)?;
        self.drive_now();
        let Poll::Ready(Ok(response)) = poll_now(reply) else { return None };
        Some(response.into_body())
    }

    fn take_wire(&mut self) -> Option<Wire> {
        match std::mem::replace(&mut self.state, State::Ended(None)) {
            State::Active(active) => {
                let parts = active.driver.into_parts();
                let mut wire = parts.io.into_inner();
                wire.put_back(&parts.read_buf);
                Some(wire)
            }
            State::Parked(wire) => Some(wire),
            State::Ended(wire) => wire,
            State::Duplex { .. } => None,
        }
    }
}

impl State {
    fn active(wire: Wire) -> Self {
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).title_case_headers(true);
        // HTTP/1 has no handshake, so this neither waits nor fails.
        match poll_now(builder.handshake(TokioIo::new(wire))) {
            Poll::Ready(Ok((sender, driver))) => Self::Active(Box::new(Active { sender, driver })),
            _ => Self::Ended(None),
        }
    }
}

impl Stream {
    fn moved(&mut self, frame: &Frame<Bytes>) {
        self.data.push(frame.data_ref().map_or(&[], |data| data));
        self.quiet.iter_mut().for_each(|(_, moved)| *moved = true);
    }

    /// True after the head, and after a chunk that ends with a line feed, as a watch's events and a
    /// log's lines do. A CRLF that is not data can follow a line feed nowhere else.
    fn is_between_chunks(&self, position: &Position) -> bool {
        let ends_a_chunk = position.heard.is_some_and(|Tail(wire)| wire == *b"\n\r\n");
        ends_a_chunk && self.data.0 != *b"\r\n"
    }

    fn poll_quiet(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let (timer, _) = self.quiet.get_or_insert_with(|| (Box::pin(sleep(QUIET)), false));
            ready!(timer.as_mut().poll(cx));
            if let Some((_, false)) = self.quiet.take() {
                return Poll::Ready(());
            }
        }
    }
}

/// Polls once, with nothing to wake. Tokio's budget for the task must not be what holds it up.
fn poll_now<F: Future>(future: F) -> Poll<F::Output> {
    pin!(unconstrained(future)).poll(&mut Context::from_waker(Waker::noop()))
}
