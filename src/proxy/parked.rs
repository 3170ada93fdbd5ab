//! A stream that is read only when there may be something to read.
//!
//! hyper tries a read each time that its task wakes, for whatever reason, and rustls clears a
//! buffer for each try. That came to a twentieth of a request's CPU.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct Parked<T> {
    /// Boxed, as a TLS session is large and hyper's connection is moved about.
    stream: Box<T>,
    bell: Arc<Bell>,
    /// Rings the bell.
    waker: Waker,
}

struct Bell {
    rung: AtomicBool,
    reader: AtomicWaker,
}

impl<T> Parked<T> {
    pub fn new(stream: T) -> Self {
        let bell = Arc::new(Bell { rung: AtomicBool::new(true), reader: AtomicWaker::new() });
        Self { stream: Box::new(stream), waker: bell.clone().into(), bell }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.reader.wake();
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Parked<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, bell, waker } = self.get_mut();
        bell.reader.register(cx.waker());
        if !bell.rung.swap(false, Ordering::Acquire) {
            return Poll::Pending;
        }
        let read = Pin::new(&mut **stream).poll_read(&mut Context::from_waker(waker), buf);
        if read.is_ready() {
            bell.rung.store(true, Ordering::Relaxed);
        }
        read
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Parked<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
