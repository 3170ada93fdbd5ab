//! The apiserver's HTTP layer: who calls, encodings, watches, logs and upgrades.

use std::io;
use std::sync::Arc;

use serde_json::{Value, json};

use super::State;
use super::store::{Target, failure};
use crate::support::kube::message::{Connection, Request};
use crate::support::kube::pki::CERTIFIED_USER;
use crate::support::kube::protobuf;
use crate::support::wire::Headers;

const JSON: &str = "application/json";

pub async fn serve(mut connection: Connection, state: Arc<State>) -> io::Result<()> {
    loop {
        let request = Request::read(&mut connection).await?;
        state.requests.lock().push(request.clone());
        let (code, object) = match (user(&request), Target::of(&request)) {
            (Err(refusal), _) => refusal,
            (Ok(_), None) => (200, json!({ "major": "1", "minor": "34" })),
            (Ok(user), Some(target)) => match target.subresource.as_deref() {
                _ if request.path().ends_with("/selfsubjectreviews") => {
                    (201, json!({ "status": { "userInfo": { "username": user } } }))
                }
                _ if request.param("watch").is_some() => {
                    return watch(connection, &request, &target, &state).await;
                }
                Some("exec" | "attach" | "portforward") => return echo(connection, &request).await,
                Some("log") => return follow_log(connection, &state).await,
                Some("restart") => (202, Value::Null),
                _ => state.store.lock().answer(&request, &target),
            },
        };
        if request.method != "GET" {
            state.changed.send_replace(());
        }
        let (media_type, body) = match object {
            Value::Null => (JSON, Vec::new()),
            _ if request.is_protobuf("Accept") && object["kind"] != "Status" => {
                (protobuf::MEDIA_TYPE, protobuf::encode(&object))
            }
            _ => (JSON, format!("{object}\n").into_bytes()),
        };
        let head = head(
            code,
            &[("Content-Type", media_type), ("Content-Length", &body.len().to_string())],
        );
        connection.write(&[head, body].concat()).await?;
    }
}

fn user(request: &Request) -> Result<&str, (u16, Value)> {
    match request.token() {
        _ if request.certified => Ok(CERTIFIED_USER),
        Some(token) => token.strip_prefix("token-").ok_or_else(|| failure(401, "Unauthorized")),
        None => Err(failure(403, "Forbidden")),
    }
}

async fn watch(
    mut connection: Connection,
    request: &Request,
    target: &Target,
    state: &State,
) -> io::Result<()> {
    let in_protobuf = request.is_protobuf("Accept");
    let framed = format!("{};stream=watch", protobuf::MEDIA_TYPE);
    connection.write(&stream_head(if in_protobuf { &framed } else { JSON })).await?;
    let mut version = request.param("resourceVersion").and_then(|it| it.parse().ok());
    let (mut changed, mut stalled) = (state.changed.subscribe(), state.stalled.subscribe());
    loop {
        let events = {
            let store = state.store.lock();
            store.events(target, version.replace(store.version()))
        };
        for (event_type, object) in events {
            let event = match in_protobuf {
                true => protobuf::encode_event(event_type, &object),
                false => format!("{{\"type\":\"{event_type}\",\"object\":{object}}}\n").into(),
            };
            // Chunks and events need not line up, so here they never do.
            let (first, second) = event.split_at(event.len() / 2);
            connection.write_chunk(first).await?;
            stalled.wait_for(|stalled| !stalled).await.map_err(io::Error::other)?;
            connection.write_chunk(second).await?;
        }
        changed.changed().await.map_err(io::Error::other)?;
    }
}

/// Logs a dot, and no line end, at each write to the cluster.
async fn follow_log(mut connection: Connection, state: &State) -> io::Result<()> {
    let mut changed = state.changed.subscribe();
    connection.write(&stream_head("text/plain")).await?;
    while changed.changed().await.is_ok() {
        connection.write_chunk(b".").await?;
    }
    Ok(())
}

/// Switches to whatever was asked for, and echoes bytes without reading frames.
async fn echo(mut connection: Connection, request: &Request) -> io::Result<()> {
    let protocol = request.headers.get("Upgrade").unwrap_or_default();
    connection.write(&head(101, &[("Connection", "Upgrade"), ("Upgrade", protocol)])).await?;
    loop {
        let bytes = connection.read_some(usize::MAX).await?;
        connection.write(&bytes).await?;
    }
}

fn stream_head(media_type: &str) -> Vec<u8> {
    head(200, &[("Content-Type", media_type), ("Transfer-Encoding", "chunked")])
}

fn head(code: u16, lines: &[(&str, &str)]) -> Vec<u8> {
    let mut headers = Headers::default();
    lines.iter().for_each(|(name, value)| headers.set(name, value));
    headers.head(&format!("HTTP/1.1 {}", http::StatusCode::from_u16(code).unwrap()))
}
