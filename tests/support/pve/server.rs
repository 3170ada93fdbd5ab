//! pveproxy's HTTP layer: what it refuses, when it closes, and where faults strike.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::message::{Request, Response};
use super::{Fault, Route, State, api};
use crate::support::wire::Wire;

/// For an idle connection and for a stalled body alike.
const STALL_LIMIT: Duration = Duration::from_secs(5);
const REQUESTS_PER_CONNECTION: usize = 100;
const BODY_LIMIT: usize = 512 * 1024;

/// Aborting this task drops its connections too.
pub async fn accept(listener: TcpListener, tls: TlsAcceptor, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((tcp, _)) = listener.accept().await {
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            tcp.set_nodelay(true)?;
            Connection { wire: Wire::new(tls.accept(tcp).await?), state }.serve().await
        });
        while connections.try_join_next().is_some() {}
    }
}

struct Connection {
    wire: Wire<TlsStream<TcpStream>>,
    state: Arc<Mutex<State>>,
}

enum Next {
    KeepAlive,
    Close,
    Reset,
}

impl Connection {
    async fn serve(mut self) -> io::Result<()> {
        for _ in 0..REQUESTS_PER_CONNECTION {
            let Ok(head) = timeout(STALL_LIMIT, self.wire.read_head()).await else { break };
            match self.exchange(Request::parse(&head?)?).await? {
                Next::KeepAlive => {}
                Next::Close => break,
                Next::Reset => {
                    let tcp = self.wire.stream.get_ref().0;
                    return socket2::SockRef::from(tcp).set_linger(Some(Duration::ZERO));
                }
            }
        }
        self.wire.stream.shutdown().await
    }

    async fn exchange(&mut self, mut request: Request) -> io::Result<Next> {
        let refusal = refuse_framing(&request);
        let is_upload = Route::UPLOAD.matches(&request);
        if refusal.is_none() && !is_upload {
            let length = request.headers.content_length().unwrap_or(0);
            request.body = timeout(STALL_LIMIT, self.wire.read_exactly(length)).await??;
        }
        self.state.lock().requests.push(request.clone());
        if let Some(refusal) = refusal {
            return self.send(&request, refusal).await;
        }
        let fault = self.state.lock().faults.take(&request);
        if let Some(fault) = fault {
            return self.fail(&request, fault).await;
        }
        if is_upload {
            self.count_upload(&request).await?;
        }
        self.send(&request, self.act(&request)).await
    }

    /// A fault on an upload strikes before its body is read, which makes an early reply.
    async fn fail(&mut self, request: &Request, fault: Fault) -> io::Result<Next> {
        let response = match fault {
            Fault::Status(status, reason) => Response::bare(status, reason),
            Fault::StatusAfterActing(status, reason) => {
                self.act(request);
                Response::bare(status, reason)
            }
            Fault::ResetBeforeActing => return Ok(Next::Reset),
            Fault::ResetAfterActing => {
                self.act(request);
                return Ok(Next::Reset);
            }
            Fault::Silence => {
                self.act(request);
                self.wire.read_to_close().await?;
                return Ok(Next::Close);
            }
            Fault::Truncated => {
                let (head, body) = self.act(request).encode(request);
                self.wire.write(&[&head, &body[..body.len() / 2]].concat()).await?;
                return Ok(Next::Close);
            }
            Fault::Delay(delay) => self.act(request).after(delay),
            Fault::RedirectTo(location) => Response::redirect(&location),
            Fault::RedirectLoop => {
                let address = self.wire.stream.get_ref().0.local_addr()?;
                Response::redirect(&format!("https://{address}{}", request.target))
            }
            Fault::Body(body) => Response::bare(200, "OK").json(body),
        };
        self.send(request, response).await
    }

    fn act(&self, request: &Request) -> Response {
        api::answer(&mut self.state.lock(), request)
    }

    async fn count_upload(&mut self, request: &Request) -> io::Result<()> {
        let mut left = request.headers.content_length().unwrap_or(0);
        while left > 0 {
            let arrived = timeout(STALL_LIMIT, self.wire.read_some(left)).await??.len();
            self.state.lock().uploaded += arrived;
            left -= arrived;
        }
        Ok(())
    }

    async fn send(&mut self, request: &Request, response: Response) -> io::Result<Next> {
        let status = response.status;
        sleep(response.delay).await;
        let (head, body) = response.encode(request);
        self.wire.write(&[head, body].concat()).await?;
        match status {
            // The console echoes bytes without reading frames, and has no idle limit.
            101 => loop {
                let bytes = self.wire.read_some(usize::MAX).await?;
                self.wire.write(&bytes).await?;
            },
            400.. => Ok(Next::Close),
            _ => Ok(Next::KeepAlive),
        }
    }
}

fn refuse_framing(request: &Request) -> Option<Response> {
    let length = request.headers.content_length().unwrap_or(0);
    let content_type = request.headers.get("Content-Type");
    let readable = content_type.is_none_or(|it| it.contains("urlencoded") || it.contains("json"));
    let (status, message) = match request.method.as_str() {
        _ if request.headers.get("Transfer-Encoding").is_some() => {
            (501, "chunked transfer encoding not supported")
        }
        "GET" | "DELETE" if length > 0 => (501, "Unexpected content for method"),
        "GET" | "DELETE" => return None,
        "POST" if Route::UPLOAD.matches(request) => return None,
        "POST" | "PUT" if length > BODY_LIMIT => (501, "for data too large"),
        "POST" | "PUT" if length > 0 && !readable => (506, "upload 'Content-Type' not implemented"),
        "POST" | "PUT" => return None,
        _ => (501, "method not available"),
    };
    Some(Response::error(status, message))
}
