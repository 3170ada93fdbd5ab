//! The socket under a connection to an upstream, which knows how far its exchange has got.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Wire {
    socket: Box<dyn Socket>,
    /// Read before anything more from the socket.
    ahead: Bytes,
    /// What `poll_readable` met, for the read that follows.
    failure: Option<io::Error>,
    position: Arc<Mutex<Position>>,
}

/// Shared with the wire's owner, as hyper gives no access to a socket that it holds.
#[derive(Default)]
pub struct Position {
    pub request: Progress,
    /// The last bytes read since the last write, if there are any.
    pub heard: Option<Tail<3>>,
    /// Writes go nowhere, and reads wait.
    pub muted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Unwritten,
    Writing,
    /// All that hyper has tried to write has left.
    Flushed,
}

/// The last bytes of a stream, after zeros.
#[derive(Clone, Copy)]
pub struct Tail<const N: usize>(pub [u8; N]);

impl Wire {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, ahead: Bytes::new(), failure: None, position: Arc::default() }
    }

    pub fn position(&self) -> Arc<Mutex<Position>> {
        self.position.clone()
    }

    /// Has `bytes` read next.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.ahead = [bytes, &self.ahead].concat().into();
    }

    pub fn is_drained(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Ends when a read would.
    pub fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut byte = [0];
        let mut buf = ReadBuf::new(&mut byte);
        self.failure = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buf)).err();
        self.put_back(buf.filled());
        Poll::Ready(())
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, ahead, failure, position } = self.get_mut();
        let (mut position, before) = (position.lock(), buf.filled().len());
        if position.muted {
            return Poll::Pending;
        } else if ahead.is_empty() {
            failure.take().map_or(Ok(()), Err)?;
            ready!(Pin::new(socket).poll_read(cx, buf))?;
        } else {
            buf.put_slice(&ahead.split_to(ahead.len().min(buf.remaining())));
        }
        position.heard.get_or_insert_default().push(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

/// A server may refuse an upload and close while it is still being sent. The failed write would
/// hide that reply, so it is swallowed: the read side goes on to report the reply or the reset.
impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, position, .. } = self.get_mut();
        let mut position = position.lock();
        (position.request, position.heard) = (Progress::Writing, None);
        let written = match position.muted {
            true => None,
            false => ready!(Pin::new(socket).poll_write_vectored(cx, bufs)).ok(),
        };
        Poll::Ready(Ok(written.unwrap_or_else(|| bufs.iter().map(|buf| buf.len()).sum())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, position, .. } = self.get_mut();
        let mut position = position.lock();
        if position.request == Progress::Writing {
            if !position.muted {
                let _ = ready!(Pin::new(socket).poll_flush(cx));
            }
            position.request = Progress::Flushed;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl<const N: usize> Tail<N> {
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in &bytes[bytes.len().saturating_sub(N)..] {
            self.0.copy_within(1.., 0);
            self.0[N - 1] = byte;
        }
    }
}

impl<const N: usize> Default for Tail<N> {
    fn default() -> Self {
        Self([0; N])
    }
}
