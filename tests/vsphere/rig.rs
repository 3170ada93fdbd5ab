//! The binary in front of a vCenter that says what each test scripts.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::capture::{Exchange, Message};
use crate::support::client::Reply;
use crate::support::proxy::Proxy;
use crate::support::wire::{Headers, Wire};

/// Ties a client's request to its scripted reply. The proxy's own requests lack it.
const SCRIPT_HEADER: &str = "X-Script";

pub struct Rig {
    pub proxy: Proxy,
    /// The first one owns the directory with the config and the state.
    stopped: Vec<Proxy>,
    script: Arc<Mutex<Script>>,
}

#[derive(Clone)]
pub enum Act {
    Reply(Message),
    Hang,
    Close,
}

#[derive(Clone)]
pub struct Received {
    pub target: String,
    pub headers: Headers,
    pub body: String,
}

#[derive(Default)]
struct Script {
    acts: HashMap<String, Act>,
    /// The body with which to answer the proxy's own requests.
    truth: String,
    received: Vec<Received>,
}

/// A SOAP reply with this result.
pub fn soap(result: &str) -> String {
    format!(
        r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Response>{result}</Response></Body></Envelope>"#
    )
}

impl Rig {
    /// `budgets` is the inside of the config's `budgets` mapping, in YAML's flow style.
    pub async fn start(budgets: &str) -> Self {
        Self::with_options(budgets, "").await
    }

    pub async fn with_options(budgets: &str, options: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!(
            "access_log: true\nid_headers: [X-Operation-Id, operationID]\nbudgets: {{ {budgets} }}\n\
             upstreams: {{ vcenter: {{ kind: vsphere, listen: '127.0.0.1:0', \
             url: 'http://{}', options: {{ {options} }} }} }}",
            listener.local_addr().unwrap()
        );
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                tokio::spawn(serve(tcp, shared.clone()));
            }
        });
        Self { proxy: Proxy::start(&config).await, stopped: Vec::new(), script }
    }

    /// Stops the binary, and starts it again on the same state.
    pub async fn restart(&mut self) {
        assert!(self.proxy.terminate().await.success());
        let config = self.proxy.dir().join("deadlined.yaml");
        let dir = tempfile::TempDir::new().unwrap();
        let next = Proxy::serve(dir, |serve| serve.arg("--config").arg(config)).await;
        self.stopped.push(std::mem::replace(&mut self.proxy, next));
    }

    pub fn set_truth(&self, body: impl Into<String>) {
        self.script.lock().truth = body.into();
    }

    /// Replays exchanges, and checks that each request and each reply passes as it is.
    pub async fn replay(&self, exchanges: &[Exchange]) {
        for Exchange { request, reply } in exchanges {
            let got = self.send(request, Act::Reply(reply.clone())).await;
            assert_eq!(
                (got.status.to_string(), got.text()),
                (reply.first_line.clone(), reply.body.clone())
            );
            assert_eq!(got.headers.get("Proxy-Status"), None);
            assert_eq!(self.of_clients().last().unwrap().body, request.body);
        }
    }

    /// Sends a request with the framing that its client used.
    pub async fn send(&self, request: &Message, act: Act) -> Reply {
        let id = self.plan(act);
        let client = self.proxy.client("vcenter").with(SCRIPT_HEADER, id);
        let client = request.headers.iter().fold(client, |it, (name, value)| it.with(name, value));
        let ((method, target), body) = (request.first_line.split_once(' ').unwrap(), &request.body);
        if request.headers.iter().all(|(name, _)| name != "Transfer-Encoding") {
            return client.send(method, target, body).await;
        }
        let chunk =
            if body.is_empty() { String::new() } else { format!("{:x}\r\n{body}\r\n", body.len()) };
        let mut wire = client.connect().await.unwrap();
        wire.write(&[&client.head(method, target), chunk.as_bytes(), b"0\r\n\r\n"].concat())
            .await
            .unwrap();
        Reply::read(&mut wire).await.unwrap()
    }

    pub fn of_clients(&self) -> Vec<Received> {
        self.received(true)
    }

    pub fn of_proxy(&self) -> Vec<Received> {
        self.received(false)
    }

    fn received(&self, scripted: bool) -> Vec<Received> {
        let script = self.script.lock();
        let is_wanted = |it: &&Received| it.headers.get(SCRIPT_HEADER).is_some() == scripted;
        script.received.iter().filter(is_wanted).cloned().collect()
    }

    fn plan(&self, act: Act) -> String {
        let mut script = self.script.lock();
        let id = script.acts.len().to_string();
        script.acts.insert(id.clone(), act);
        id
    }
}

async fn serve(tcp: TcpStream, script: Arc<Mutex<Script>>) -> io::Result<()> {
    let mut wire = Wire::new(tcp);
    loop {
        let request = read_request(&mut wire).await?;
        let act = {
            let mut script = script.lock();
            script.received.push(request.clone());
            match request.headers.get(SCRIPT_HEADER) {
                Some(id) => script.acts[id].clone(),
                None => Act::Reply(Message::new("200", &[], &script.truth)),
            }
        };
        let reply = match act {
            Act::Reply(reply) => reply,
            Act::Hang => return wire.read_to_close().await.map(drop),
            Act::Close => return Ok(()),
        };
        let mut headers = Headers(reply.headers);
        headers.set("Content-Length", reply.body.len());
        let head = headers.head(&format!("HTTP/1.1 {} Scripted", reply.first_line));
        wire.write(&[&head, reply.body.as_bytes()].concat()).await?;
    }
}

async fn read_request(wire: &mut Wire<TcpStream>) -> io::Result<Received> {
    let head = wire.read_head().await?;
    let mut lines = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut lines);
    parsed.parse(&head).map_err(io::Error::other)?;
    let (target, headers) = (parsed.path.unwrap().to_owned(), Headers::parsed(parsed.headers));
    let body = match headers.get("Transfer-Encoding") {
        Some(_) => wire.read_chunked().await?,
        None => wire.read_exactly(headers.content_length().unwrap_or(0)).await?,
    };
    Ok(Received { target, headers, body: String::from_utf8(body).unwrap() })
}
