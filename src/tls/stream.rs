//! TLS on a socket, with no buffer while the connection is quiet.
//!
//! tokio-rustls keeps 4 KiB for each connection, and reads no more than that at a time. Here all
//! connections share one large buffer, and each keeps only what could not be passed on at once.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::session::{Outbound, Session, invalid};

/// The most data in one read or write.
const BURST: usize = 128 << 10;
/// The largest record, as it is sent.
const RECORD: usize = (16 << 10) + 2048 + 5;
/// The most that may wait for its end: rustls's limit on a handshake message, and one record.
const MAX_PARTIAL: usize = (64 << 10) + RECORD;
/// Room for a burst before and after its encryption, or for the most that one read can leave.
const SCRATCH_SIZE: usize = 2 * BURST + RECORD;
const _: () = assert!(MAX_PARTIAL + BURST + RECORD <= SCRATCH_SIZE);

thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

pub struct Stream<T> {
    socket: T,
    session: Session,
    /// The start of a record.
    partial: BytesMut,
    /// Decrypted, but more than the reader had room for.
    unread: BytesMut,
    /// Encrypted, but more than the socket had room for.
    unsent: BytesMut,
    /// Why nothing more will arrive, which the reader is told after `unread`.
    ended: Option<io::Result<()>>,
    writing: Writing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Writing {
    Open,
    /// By `close_notify`, or by an error of the session.
    Closed,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream<T> {
    /// A fault of the peer's TLS is `InvalidData`, with rustls's error inside.
    pub async fn accept(config: Arc<ServerConfig>, socket: T) -> io::Result<Box<Self>> {
        let session = UnbufferedServerConnection::new(config).map_err(invalid).map(Session::Server);
        Self::new(session?, socket).handshake().await
    }

    pub async fn connect(
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
        socket: T,
    ) -> io::Result<Box<Self>> {
        let session = UnbufferedClientConnection::new(config, name).map_err(invalid);
        Self::new(Session::Client(session?), socket).handshake().await
    }

    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.session.state().alpn_protocol()
    }

    #[cfg(test)]
    pub fn buffered(&self) -> usize {
        self.partial.capacity() + self.unread.capacity() + self.unsent.capacity()
    }

    /// Boxed, as a session is large and hyper's connection is moved about.
    fn new(session: Session, socket: T) -> Box<Self> {
        let [partial, unread, unsent] = Default::default();
        let writing = Writing::Open;
        Box::new(Self { socket, session, partial, unread, unsent, ended: None, writing })
    }

    async fn handshake(mut self: Box<Self>) -> io::Result<Box<Self>> {
        self.session.receive(&mut [], |_| {}, &mut self.unsent)?;
        while self.session.state().is_handshaking() {
            if let Some(ended) = self.ended.take() {
                let failed = ended.err().filter(|error| error.kind() != ErrorKind::UnexpectedEof);
                let closed =
                    || io::Error::new(ErrorKind::UnexpectedEof, "closed in the TLS handshake");
                return Err(failed.unwrap_or_else(closed));
            }
            poll_fn(|cx| self.poll_send(cx)).await?;
            poll_fn(|cx| self.poll_receive(cx, &mut ReadBuf::new(&mut []))).await;
        }
        poll_fn(|cx| self.poll_send(cx)).await?;
        Ok(self)
    }

    /// Reads the socket once, and decrypts into `buf` and then into `unread`.
    fn poll_receive(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<()> {
        with_scratch(|scratch| {
            let (kept, unsent) = (self.partial.len(), self.unsent.len());
            let mut input =
                ReadBuf::new(&mut scratch[..kept + buf.remaining().min(BURST) + RECORD]);
            input.advance(kept);
            self.ended = match ready!(Pin::new(&mut self.socket).poll_read(cx, &mut input)) {
                Err(error) => Some(Err(error)),
                // With no `close_notify`, what has arrived may have been cut short.
                Ok(()) if input.filled().len() == kept => {
                    Some(Err(ErrorKind::UnexpectedEof.into()))
                }
                Ok(()) => self.decrypt(input.filled_mut(), buf).unwrap_or_else(|error| {
                    self.writing = Writing::Closed;
                    Some(Err(error))
                }),
            };
            if self.unsent.len() > unsent {
                // The peer may be waiting for this, as for the refusal to renegotiate.
                let _ = self.poll_send(cx);
            }
            Poll::Ready(())
        })
    }

    /// `input` begins with room for `partial`. Returns the new value of `ended`.
    fn decrypt(
        &mut self,
        input: &mut [u8],
        buf: &mut ReadBuf<'_>,
    ) -> io::Result<Option<io::Result<()>>> {
        input[..self.partial.len()].copy_from_slice(&self.partial);
        let deliver = |data: &[u8]| {
            let (fits, rest) = data.split_at(data.len().min(buf.remaining()));
            buf.put_slice(fits);
            self.unread.extend_from_slice(rest);
        };
        let received = self.session.receive(input, deliver, &mut self.unsent)?;
        self.partial = input.get(received.used..).unwrap_or_default().into();
        if received.close_notify {
            return Ok(Some(Ok(())));
        }
        if self.partial.len() > MAX_PARTIAL {
            return Err(invalid(rustls::InvalidMessage::HandshakePayloadTooLarge.into()));
        }
        Ok(None)
    }

    /// Encrypts, and sends what the socket takes at once. `unsent` must be empty.
    fn send(
        &mut self,
        cx: &mut Context<'_>,
        outbound: Outbound<'_>,
        output: &mut [u8],
    ) -> io::Result<()> {
        let length = self.session.encrypt(outbound, &mut self.partial, output)?;
        let sent = match Pin::new(&mut self.socket).poll_write(cx, &output[..length])? {
            Poll::Ready(sent) => sent,
            Poll::Pending => 0,
        };
        self.unsent.extend_from_slice(&output[sent..length]);
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                sent => consume(&mut self.unsent, sent),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Stream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        if !self.unread.is_empty() {
            let length = self.unread.len().min(room);
            buf.put_slice(&self.unread[..length]);
            consume(&mut self.unread, length);
        }
        while buf.remaining() > 0 && self.ended.is_none() {
            let read = self.poll_receive(cx, buf);
            if buf.remaining() < room {
                break;
            }
            ready!(read);
        }
        match &mut self.ended {
            Some(Err(error)) if room > 0 && buf.remaining() == room => {
                Poll::Ready(Err(std::mem::replace(error, error.kind().into())))
            }
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Stream<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.writing == Writing::Closed {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        ready!(self.poll_send(cx))?;
        Poll::Ready(with_scratch(|scratch| {
            let (joined, output) = scratch.split_at_mut(BURST);
            let data = match bufs {
                [lone] => &lone[..lone.len().min(BURST)],
                [first, ..] if first.len() >= BURST => &first[..BURST],
                _ => {
                    let length = io::Write::write_vectored(&mut &mut *joined, bufs)?;
                    &joined[..length]
                }
            };
            self.send(cx, Outbound::Data(data), output).map(|()| data.len())
        }))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        if std::mem::replace(&mut self.writing, Writing::Closed) == Writing::Open {
            with_scratch(|output| self.send(cx, Outbound::CloseNotify, output))?;
            ready!(self.poll_send(cx))?;
        }
        match ready!(Pin::new(&mut self.socket).poll_shutdown(cx)) {
            // The peer has closed first.
            Err(error) if error.kind() == ErrorKind::NotConnected => Poll::Ready(Ok(())),
            result => Poll::Ready(result),
        }
    }
}

fn with_scratch<R>(work: impl FnOnce(&mut [u8]) -> R) -> R {
    let mut scratch = SCRATCH.take();
    if scratch.is_empty() {
        scratch = vec![0; SCRATCH_SIZE];
    }
    let result = work(&mut scratch);
    SCRATCH.set(scratch);
    result
}

/// Gives the memory back with the last byte.
fn consume(buffer: &mut BytesMut, length: usize) {
    if length < buffer.len() { buffer.advance(length) } else { *buffer = BytesMut::new() }
}
