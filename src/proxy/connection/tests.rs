//! A connection against a scripted server, on a paused clock.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;

use super::{Body, Connection, QUIET, SendError, State};
use crate::proxy::connect::root_cause;

const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const SENT: &[u8] = b"POST /sdk HTTP/1.1\r\nContent-Length: 4\r\n\r\nwait";
const PAUSE: Duration = QUIET.saturating_mul(5);

fn connected(pipe: usize) -> (Connection, DuplexStream) {
    let (near, far) = duplex(pipe);
    (Connection::new(Box::new(near)), far)
}

fn request() -> Request<Body> {
    Request::post("/sdk").body(Bytes::from("wait").into()).unwrap()
}

/// Takes the request, and writes each piece after a pause. Returns what else it was sent.
async fn play(mut server: DuplexStream, pieces: &[&[u8]]) -> Vec<u8> {
    let mut request = vec![0; SENT.len()];
    server.read_exact(&mut request).await.unwrap();
    assert_eq!(request, SENT);
    for piece in pieces {
        sleep(PAUSE).await;
        server.write_all(piece).await.unwrap();
    }
    sleep(PAUSE).await;
    server.shutdown().await.unwrap();
    let mut more = Vec::new();
    server.read_to_end(&mut more).await.unwrap();
    more
}

struct Read {
    data: Vec<u8>,
    whole: bool,
    parked: bool,
}

async fn read(connection: &mut Connection, response: Response<Incoming>) -> Read {
    let mut body = response.into_body();
    let mut read = Read { data: Vec::new(), whole: true, parked: false };
    loop {
        let frame = poll_fn(|cx| {
            let frame = connection.poll_frame(&mut body, cx);
            read.parked |= matches!(connection.state, State::Parked(_));
            frame
        });
        match frame.await {
            Some(Ok(frame)) => read.data.extend(frame.into_data().unwrap_or_default()),
            Some(Err(_)) => return Read { whole: false, ..read },
            None => return read,
        }
    }
}

async fn stream(pieces: &[&[u8]]) -> Read {
    let (mut connection, server) = connected(1 << 16);
    let client = async move {
        let response = connection.send(request()).await.ok().unwrap();
        read(&mut connection, response).await
    };
    let (read, more) = tokio::join!(client, play(server, pieces));
    assert_eq!(more, b"", "a stand-in reached the server");
    read
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_parked_before_its_first_event_and_between_events() {
    let event: &[u8] = b"3\r\n{}\n\r\n";
    let (first, last) = ([CHUNKED, event].concat(), [event, b"0\r\n\r\n"].concat());
    for (pieces, data) in [([CHUNKED, &last], "{}\n"), ([&first, &last], "{}\n{}\n")] {
        let read = stream(&pieces).await;
        assert_eq!((&*read.data, read.whole, read.parked), (data.as_bytes(), true, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_stream_that_breaks_is_not_taken_for_whole() {
    let read = stream(&[CHUNKED, b"3\r\n{}\n\r\n"]).await;
    assert_eq!((&*read.data, read.whole, read.parked), (&b"{}\n"[..], false, true));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_not_chunked_is_never_parked() {
    for head in ["Content-Length: 6\r\n", "Connection: close\r\n"] {
        let head = format!("HTTP/1.1 200 OK\r\n{head}\r\n");
        let read = stream(&[head.as_bytes(), b"a\n\r\n", b"b\n"]).await;
        assert_eq!((&*read.data, read.whole, read.parked), (&b"a\n\r\nb\n"[..], true, false));
    }
}

/// Data that looks like framing, with pauses at any byte.
#[tokio::test(start_paused = true)]
async fn a_stream_reads_the_same_wherever_it_pauses() {
    let mut parked = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut data, mut wire) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..5) {
            let chunk: Vec<u8> =
                (0..random.usize(1..6)).map(|_| *random.choice(b"\n\n\r\r0a").unwrap()).collect();
            let size =
                format!("{:x}{}\r\n", chunk.len(), random.choice(["", " ", ";a=b"]).unwrap());
            wire.extend([size.as_bytes(), &chunk, b"\r\n"].concat());
            data.extend(chunk);
        }
        wire.extend(random.choice(["0\r\n\r\n", "0\r\nA: b\r\n\r\n"]).unwrap().bytes());
        let (mut pieces, mut rest) = (vec![CHUNKED], &wire[..]);
        while let Some(piece) = rest.split_off(..random.usize(1..6).min(rest.len()).max(1)) {
            pieces.push(piece);
        }
        // The first pause would park every stream.
        let first = [pieces.remove(0), pieces[0]].concat();
        pieces[0] = &first;
        let read = stream(&pieces).await;
        assert_eq!((read.data, read.whole), (data, true), "seed {seed}");
        parked += u32::from(read.parked);
    }
    assert!(parked > 100, "only {parked} were parked");
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_sent_once_and_gets_its_reply_as_it_was_written() {
    // The narrow pipe takes the request in many writes.
    for pipe in [3, 1 << 16] {
        let ((mut connection, server), parked) = (connected(pipe), Cell::new(false));
        let client = async {
            let sent = connection.send_and_park(request(), || parked.set(true)).await;
            let response = sent.ok().unwrap();
            assert_eq!(response.extensions().get::<ReasonPhrase>().unwrap().as_bytes(), b"No VM");
            assert_eq!(read(&mut connection, response).await.data, b"fault");
            assert!(connection.is_ready());
            drop(connection);
        };
        let pieces: [&[u8]; 2] = [b"H", b"TTP/1.1 500 No VM\r\nContent-Length: 5\r\n\r\nfault"];
        assert_eq!(tokio::join!(client, play(server, &pieces)).1, b"");
        assert!(parked.get());
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_long_poll_that_breaks_counts_as_sent() {
    let (mut connection, server) = connected(1 << 16);
    let client = async move { connection.send_and_park(request(), || {}).await };
    let (sent, more) = tokio::join!(client, play(server, &[]));
    assert!(matches!(sent, Err(SendError::Broken(_))) && more.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_wakes_a_parked_long_poll_is_named_as_the_cause() {
    // As a socket does, it gives the error once and then reads as closed.
    let reset = Box::pin(stream::once(async {
        sleep(PAUSE).await;
        Err::<Bytes, _>(io::Error::from(ErrorKind::ConnectionReset))
    }));
    let socket = tokio::io::join(StreamReader::new(reset), tokio::io::sink());
    let sent = Connection::new(Box::new(socket)).send_and_park(request(), || {}).await;
    let Err(SendError::Broken(Some(why))) = sent else { panic!("it gives no cause") };
    assert_eq!(root_cause(&why).to_string(), "connection reset");
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_has_closed_takes_no_request() {
    for asks_first in [true, false] {
        let (mut connection, server) = connected(1 << 16);
        assert!(connection.is_ready());
        drop(server);
        assert!(!asks_first || !connection.is_ready());
        assert!(matches!(connection.send(request()).await, Err(SendError::Unsent(..))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_on_being_sent_while_nobody_reads_its_early_reply() {
    let (mut connection, mut server) = connected(1000);
    let request = Request::post("/").body(Bytes::from(vec![b'x'; 100_000]).into()).unwrap();
    let early = async {
        server.read_u8().await.unwrap();
        server.write_all(CHUNKED).await.unwrap();
    };
    let response = tokio::join!(connection.send(request), early).0.ok().unwrap();
    let mut most = vec![0; 100_000];
    timeout(PAUSE, server.read_exact(&mut most)).await.unwrap().unwrap();
    server.write_all(b"2\r\nok\r\n0\r\n\r\n").await.unwrap();
    assert_eq!(read(&mut connection, response).await.data, b"ok");
    assert!(!connection.is_reusable());
}
