//! A request's parameters, which may come in the query, a form or a JSON object.

use http::header::CONTENT_TYPE;
use serde_json::{Map, Value};

use crate::dialect::Request;
use crate::dialect::message::form_value;

/// The query wins over the body, as it does in pveproxy.
pub fn get(request: &Request, name: &str) -> Option<String> {
    request.parameter(name).map(String::from).or_else(|| match json(request) {
        Some(mut object) => match object.remove(name)? {
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        },
        None => form_value(request.bytes(), name).map(String::from),
    })
}

pub fn is_set(request: &Request, name: &str) -> bool {
    get(request, name)
        .is_some_and(|value| matches!(&*value.to_ascii_lowercase(), "1" | "true" | "on" | "yes"))
}

/// A copy of the request with one number set, and every other parameter as it was.
pub fn with(request: &Request, name: &str, value: u64) -> Option<Request> {
    let mut request = request.clone();
    let in_query = request.parameter(name).is_some();
    if in_query || request.bytes().is_empty() {
        let query = set_in_form(request.query(), name, value);
        request.head.uri = format!("{}?{query}", request.path()).parse().ok()?;
    } else if let Some(mut object) = json(&request) {
        object.insert(name.to_owned(), value.into());
        request.set_body(Value::Object(object).to_string().into());
    } else {
        let form = set_in_form(std::str::from_utf8(request.bytes()).ok()?, name, value);
        request.set_body(form.into());
    }
    Some(request)
}

fn json(request: &Request) -> Option<Map<String, Value>> {
    let is_json = request.header(CONTENT_TYPE).starts_with("application/json");
    is_json.then(|| serde_json::from_slice(request.bytes()).ok())?
}

fn set_in_form(form: &str, name: &str, value: u64) -> String {
    let pair = format!("{name}={value}");
    let others = form
        .split('&')
        .filter(|other| !other.is_empty() && form_value(other.as_bytes(), name).is_none());
    others.chain([pair.as_str()]).collect::<Vec<_>>().join("&")
}
