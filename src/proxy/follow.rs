//! A streamed reply that its exchange goes on reading, and may end.

use bytes::Bytes;
use http::response::Parts;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::body::{Body, BodyError};
use super::call::Call;
use super::forward::Answer;
use super::pool::Route;
use crate::dialect::Next;

pub type Stream = UnsyncBoxBody<Bytes, BodyError>;

pub struct Followed {
    head: Parts,
    pub route: Route,
    reader: Reader,
}

struct Reader {
    call: Call,
    /// Until the reply has ended.
    body: Option<Body>,
}

impl Followed {
    pub fn new(call: Call, answer: Answer) -> Self {
        Self {
            head: answer.reply.head,
            route: answer.route,
            reader: Reader { call, body: Some(answer.body) },
        }
    }

    pub fn into_parts(mut self) -> (Parts, Stream) {
        self.head.headers.remove(http::header::CONTENT_LENGTH);
        let frames = futures_util::stream::unfold(self.reader, async |mut reader| {
            Some((reader.next().await?.map(Frame::data), reader))
        });
        (self.head, StreamBody::new(frames).boxed_unsync())
    }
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
