//! A streamed reply that its exchange goes on reading, and may end.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::body::{Body, BodyError};
use super::call::Call;
use crate::dialect::Next;

pub type Stream = UnsyncBoxBody<Bytes, BodyError>;

struct Reader {
    call: Box<Call>,
    /// Until the reply has ended.
    body: Option<Body>,
}

pub fn follow(call: Box<Call>, body: Body) -> Stream {
    let frames =
        futures_util::stream::unfold(Reader { call, body: Some(body) }, async |mut reader| {
            Some((reader.next().await?.map(Frame::data), reader))
        });
    StreamBody::new(frames).boxed_unsync()
}

impl Reader {
    async fn next(&mut self) -> Option<Result<Bytes, BodyError>> {
        loop {
            let body = self.body.as_mut()?;
            // On every round, so that a busy stream cannot starve the timer.
            if let Next::Fail(failure) = self.call.check_timer()? {
                self.body = None;
                return Some(Ok(self.call.end_stream(Some(&failure))));
            }
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = self.call.alarm() => continue,
            };
            let mut passed = Bytes::new();
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.call.tell(|exchange, cx| {
                    passed = exchange.chunk(data, cx);
                    Next::Hold
                })?,
                Some(Ok(Err(_trailers))) => continue,
                Some(Err(error)) => {
                    self.close();
                    return Some(Err(error));
                }
                None => return Some(Ok(self.close())),
            };
            if !passed.is_empty() {
                return Some(Ok(passed));
            }
        }
    }

    fn close(&mut self) -> Bytes {
        self.body = None;
        self.call.tell(|exchange, cx| {
            exchange.stream_closed(cx);
            Next::Deliver
        });
        self.call.end_stream(None)
    }
}
