//! Writing the proxy's own requests and replies, in the client's encoding.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, COOKIE, USER_AGENT};
use http::{HeaderValue, Response};
use quick_xml::escape::escape;
use serde_json::{Map, Value, json};

use super::{Encoding, Reference};
use crate::dialect::Request;
use crate::dialect::vsphere::session::SESSION_HEADER;

/// In the schema's order, on which SOAP insists.
type Fields = Vec<(&'static str, Data)>;

#[derive(Clone)]
pub enum Data {
    Text(String),
    Flag(bool),
    Reference(Reference),
    /// The name of its type, and its fields.
    Object(&'static str, Fields),
    /// A field with many values.
    List(Vec<Data>),
    /// An `ArrayOf` this type, which is how a list is given where any type is allowed.
    Array(&'static str, Vec<Data>),
    /// These two are the upstream's own words.
    Xml {
        attributes: String,
        content: String,
    },
    Json(String),
}

impl Encoding {
    /// A call with the credential, the endpoint and the API version of the client's `request`.
    pub fn request(
        self,
        request: &Request,
        (this, method): (&Reference, &str),
        mut arguments: Fields,
    ) -> Option<Request> {
        let (path, body) = match self {
            Self::Soap => {
                arguments.insert(0, ("_this", Data::Reference(this.clone())));
                (request.path().to_owned(), envelope(&vim25(method, &arguments)))
            }
            Self::Json => {
                let root = request.path().rsplitn(4, '/').last()?;
                let id = percent_encoding::utf8_percent_encode(&this.id, super::call::SEGMENT);
                let path = format!("{root}/{}/{id}/{method}", this.kind);
                (path, Value::from(object(&arguments)).to_string())
            }
        };
        let own = http::Request::post(path).header(CONTENT_TYPE, self.content_type());
        Some(on_behalf(request, own.body(body.into()).ok()?))
    }

    pub fn response(self, method: &str, result: Data) -> Response<Bytes> {
        self.body(match self {
            Self::Soap => envelope(&vim25(&format!("{method}Response"), &[("returnval", result)])),
            Self::Json => result.json().to_string(),
        })
    }

    /// A `SystemError`, which any method may raise and which no client retries or takes for "gone".
    pub fn fault(self, message: &str) -> Response<Bytes> {
        let mut response = self.body(match self {
            Self::Soap => envelope(&format!(
                "<soapenv:Fault><faultcode>ServerFaultCode</faultcode>\
                 <faultstring>{0}</faultstring><detail>\
                 <SystemErrorFault xmlns=\"urn:vim25\" xsi:type=\"SystemError\">\
                 <reason>{0}</reason></SystemErrorFault></detail></soapenv:Fault>",
                escape(message)
            )),
            Self::Json => {
                json!({ "_typeName": "SystemError", "reason": message, "faultstring": message })
                    .to_string()
            }
        });
        *response.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR;
        response
    }

    fn body(self, body: String) -> Response<Bytes> {
        let mut response = Response::new(body.into());
        response.headers_mut().insert(CONTENT_TYPE, self.content_type());
        response
    }

    fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Soap => "text/xml; charset=utf-8",
            Self::Json => "application/json",
        })
    }
}

/// Gives the proxy's `own` request the credential of the client's.
pub fn on_behalf(client: &Request, mut own: http::Request<Bytes>) -> Request {
    let lent = client.head.headers.iter().filter(|(name, _)| {
        [COOKIE, SESSION_HEADER, USER_AGENT, ACCEPT].contains(name) || *name == "soapaction"
    });
    own.headers_mut().extend(lent.map(|(name, value)| (name.clone(), value.clone())));
    let body = own.body().clone();
    let mut own = Request::from(own);
    own.set_body(body);
    own
}

impl Data {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) | Self::Json(text) => text.len(),
            Self::Flag(_) | Self::Reference(_) => 0,
            Self::Object(_, fields) => fields.iter().map(|(_, data)| data.size()).sum(),
            Self::List(items) | Self::Array(_, items) => items.iter().map(Self::size).sum(),
            Self::Xml { attributes, content } => attributes.len() + content.len(),
        }
    }

    fn xml(&self, name: &str) -> String {
        let (attributes, content) = match self {
            Self::Text(text) => (String::new(), escape(text).into_owned()),
            Self::Flag(flag) => (String::new(), flag.to_string()),
            Self::Reference(it) => {
                (format!(r#" type="{}""#, escape(&it.kind)), escape(&it.id).into_owned())
            }
            Self::Object(_, fields) => (String::new(), elements(fields)),
            Self::List(items) => return items.iter().map(|item| item.xml(name)).collect(),
            Self::Array(of, items) => (
                format!(r#" xsi:type="ArrayOf{of}""#),
                items.iter().map(|item| item.xml(of)).collect(),
            ),
            Self::Xml { attributes, content } => (attributes.clone(), content.clone()),
            // A login that speaks both encodings on one collector has to do without.
            Self::Json(_) => return String::new(),
        };
        format!("<{name}{attributes}>{content}</{name}>")
    }

    fn json(&self) -> Value {
        let list =
            |items: &[Self]| items.iter().map(Self::json).filter(|it| !it.is_null()).collect();
        match self {
            Self::Text(text) => json!(text),
            Self::Flag(flag) => json!(flag),
            Self::Reference(it) => {
                json!({ "_typeName": "ManagedObjectReference", "type": it.kind, "value": it.id })
            }
            Self::Object(type_name, fields) => {
                let mut object = object(fields);
                object.insert("_typeName".to_owned(), json!(type_name));
                object.into()
            }
            Self::List(items) => list(items),
            Self::Array(of, items) => {
                json!({ "_typeName": format!("ArrayOf{of}"), "_value": list(items) })
            }
            Self::Xml { .. } => Value::Null,
            Self::Json(text) => serde_json::from_str(text).unwrap_or_default(),
        }
    }
}

fn object(fields: &[(&'static str, Data)]) -> Map<String, Value> {
    fields.iter().map(|(name, data)| ((*name).to_owned(), data.json())).collect()
}

fn elements(fields: &[(&'static str, Data)]) -> String {
    fields.iter().map(|(name, data)| data.xml(name)).collect()
}

fn vim25(name: &str, fields: &[(&'static str, Data)]) -> String {
    format!(r#"<{name} xmlns="urn:vim25">{}</{name}>"#, elements(fields))
}

fn envelope(payload: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <soapenv:Envelope xmlns:soapenv=\"http://schemas.xmlsoap.org/soap/envelope/\" \
         xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\">\
         <soapenv:Body>{payload}</soapenv:Body></soapenv:Envelope>"
    )
}
