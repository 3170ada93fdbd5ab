//! The one body type of both directions: bytes already read, then whatever is still to come.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::connect::root_cause;
use super::now;
use super::pool::Lease;
use super::turn::due;
use crate::dialect::Transit;

/// How long an upload that nobody wants is still read, so that its sender gets to see the reply.
const LINGER: Duration = Duration::from_secs(10 * 60);
/// The most that all bodies being read ahead may hold together. Past it, a large one goes unread.
const READ_AHEAD: usize = 256 << 20;
const ALWAYS_READ: usize = 64 << 10;
static READING: AtomicUsize = AtomicUsize::new(0);

/// One body's share of [`READ_AHEAD`].
struct Reading(usize);

#[derive(Default)]
pub struct Body {
    front: Bytes,
    rest: Option<Box<Rest>>,
    trailers: Option<Box<HeaderMap>>,
    /// It came with no length, and leaves that way.
    open_ended: bool,
}

struct Rest {
    incoming: Incoming,
    peer: Peer,
    /// How long it may go without progress, and the timer while it does.
    patience: Option<Duration>,
    stall: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

enum Peer {
    /// Each chunk that leaves moves the request's sending time.
    Client(Arc<Mutex<Transit>>),
    Upstream(Lease),
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error(transparent)]
    Broken(#[from] hyper::Error),
    #[error("the body stopped arriving")]
    Stalled,
}

impl Body {
    pub fn from_client(
        incoming: Incoming,
        transit: &Arc<Mutex<Transit>>,
        patience: Option<Duration>,
    ) -> Self {
        if incoming.is_end_stream() {
            return Self::default();
        }
        Self::streaming(incoming, Peer::Client(transit.clone()), patience)
    }

    /// A reply with a length is finite, so a stall is a hang. One without may be a quiet stream.
    pub fn from_upstream(incoming: Incoming, lease: Lease, patience: Option<Duration>) -> Self {
        if incoming.is_end_stream() {
            lease.release();
            return Self::default();
        }
        let patience = incoming.size_hint().exact().and(patience);
        Self::streaming(incoming, Peer::Upstream(lease), patience)
    }

    fn streaming(incoming: Incoming, peer: Peer, patience: Option<Duration>) -> Self {
        let open_ended = incoming.size_hint().exact().is_none();
        let rest = Rest { incoming, peer, patience, stall: None };
        Self { front: Bytes::new(), rest: Some(Box::new(rest)), trailers: None, open_ended }
    }

    /// Reads ahead, and returns the whole body if it is within `limit`. Nothing is consumed.
    pub async fn inspect(&mut self, limit: usize) -> Result<Option<Bytes>, BodyError> {
        if self.size_hint().lower() > limit as u64 {
            return Ok(None);
        }
        let (mut joined, mut reading) = (BytesMut::new(), Reading(0));
        while self.rest.is_some()
            && joined.len() + self.front.len() <= limit
            && reading.grow(joined.len())
        {
            match std::future::poll_fn(|cx| self.poll_rest(cx))
                .await
                .transpose()?
                .map(Frame::into_data)
            {
                // Most bodies are one chunk, which is then never copied.
                Some(Ok(data)) => {
                    joined.extend_from_slice(&std::mem::replace(&mut self.front, data))
                }
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok().map(Box::new),
                None => {}
            }
        }
        if !joined.is_empty() {
            joined.extend_from_slice(&self.front);
            self.front = joined.freeze();
        }
        Ok(self.rest.is_none().then(|| self.front.clone()))
    }

    /// A copy to send, if it has all been read.
    pub fn replica(&self) -> Option<Self> {
        let Self { front, rest: None, trailers, open_ended } = self else { return None };
        Some(Self {
            front: front.clone(),
            rest: None,
            trailers: trailers.clone(),
            open_ended: *open_ended,
        })
    }

    pub fn is_streaming(&self) -> bool {
        self.rest.is_some()
    }

    /// Takes a `copy` of a body that has all been read in place of the original.
    pub fn detach(&mut self, copy: Bytes) {
        self.front = copy;
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let frame = match &mut rest.peer {
            Peer::Client(_) => Pin::new(&mut rest.incoming).poll_frame(cx),
            Peer::Upstream(lease) => lease.connection.poll_frame(&mut rest.incoming, cx),
        };
        let Poll::Ready(frame) = frame else {
            let Some(patience) = rest.patience else { return Poll::Pending };
            ready!(
                rest.stall.get_or_insert_with(|| Box::pin(due(now() + patience))).as_mut().poll(cx)
            );
            self.rest = None;
            return Poll::Ready(Some(Err(BodyError::Stalled)));
        };
        rest.stall = None;
        if let Peer::Client(transit) = &rest.peer
            && let Some(sent) = &mut transit.lock().sent
        {
            *sent = now();
        }
        let whole =
            frame.as_ref().is_none_or(|frame| frame.is_ok() && rest.incoming.is_end_stream());
        if let Some(Peer::Upstream(lease)) = self.rest.take_if(|_| whole).map(|rest| rest.peer) {
            lease.release();
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }
}

impl BodyError {
    /// Whether the peer has closed or cancelled, and not stalled or sent what is no body.
    pub fn is_hang_up(&self) -> bool {
        let kind = root_cause(self).downcast_ref().map(io::Error::kind);
        matches!(self, Self::Broken(_))
            && !matches!(kind, Some(ErrorKind::InvalidData | ErrorKind::InvalidInput))
    }

    pub fn of_request(&self) -> String {
        format!("its body could not be read: {}", root_cause(self))
    }
}

impl Reading {
    /// Whether there is room to go on from this size.
    fn grow(&mut self, size: usize) -> bool {
        let more = size - std::mem::replace(&mut self.0, size);
        READING.fetch_add(more, Ordering::Relaxed) + more <= READ_AHEAD || size <= ALWAYS_READ
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        READING.fetch_sub(self.0, Ordering::Relaxed);
    }
}

impl From<Bytes> for Body {
    fn from(front: Bytes) -> Self {
        Self { front, rest: None, trailers: None, open_ended: false }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if !self.front.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.front)))));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(Frame::trailers(*trailers)))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        !self.open_ended && self.front.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.open_ended {
            return SizeHint::default();
        }
        let rest = self.rest.as_ref().map_or(0, |rest| rest.incoming.size_hint().lower());
        SizeHint::with_exact(self.front.len() as u64 + rest)
    }
}

/// Many clients read no reply until they have sent everything, and closing on them loses it.
impl Drop for Body {
    fn drop(&mut self) {
        if let Some(Rest { mut incoming, peer: Peer::Client(_), .. }) =
            self.rest.take().map(|rest| *rest)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move {
                timeout(LINGER, async { while let Some(Ok(_)) = incoming.frame().await {} }).await
            });
        }
    }
}
