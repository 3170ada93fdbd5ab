//! Reading a body, whichever its encoding.

use std::borrow::Cow;

use http::StatusCode;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::xml::{Element, Tree};
use super::{Data, Encoding};
use crate::dialect::Reply;

/// No real id comes near this. Ids are remembered, so their size has to have a bound.
const MAX_ID: usize = 512;

pub enum Document<'a> {
    Soap(Tree<'a>),
    Json(Value),
}

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Soap(Element<'a>),
    Json(&'a Value),
}

/// A managed object, such as the `VirtualMachine` `vm-57`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub kind: String,
    pub id: String,
}

impl Reference {
    pub fn new(kind: &str, id: &str) -> Self {
        Self { kind: kind.to_owned(), id: id.to_owned() }
    }

    /// From outside text.
    pub fn checked(kind: &str, id: &str) -> Option<Self> {
        (kind.len() <= MAX_ID && (1..=MAX_ID).contains(&id.len())).then(|| Self::new(kind, id))
    }

    /// The id as it may be shown. That of a login's own object is `session[KEY]UUID`, and the key
    /// can be the cookie.
    pub fn public_id(&self) -> &str {
        self.id.rsplit_once(']').map_or(&self.id, |(_, rest)| rest)
    }
}

impl<'a> Document<'a> {
    pub fn parse(encoding: Encoding, body: &'a [u8]) -> Option<Self> {
        match encoding {
            Encoding::Soap => Tree::parse(body).map(Self::Soap),
            Encoding::Json if body.is_empty() => Some(Self::Json(Value::Null)),
            Encoding::Json => serde_json::from_slice(body).ok().map(Self::Json),
        }
    }

    /// The body of a reply that is no fault.
    pub fn of_success(encoding: Encoding, reply: &'a Reply) -> Option<Self> {
        matches!(reply.status(), StatusCode::OK | StatusCode::NO_CONTENT).then_some(())?;
        Self::parse(encoding, reply.body.as_deref()?)
    }

    /// Of a request: the node whose fields are the method's arguments.
    pub fn arguments(&self) -> Option<Node<'_>> {
        match self {
            Self::Soap(tree) => tree.payload().map(Node::Soap),
            Self::Json(value) => Some(Node::Json(value)),
        }
    }

    /// Of a reply: the method's result, or each item of it.
    pub fn results(&self) -> Vec<Node<'_>> {
        match self {
            Self::Soap(_) => self.arguments().map(|it| it.all("returnval")).unwrap_or_default(),
            Self::Json(value) => spread(value),
        }
    }

    /// Of a reply to `RetrieveProperties` or its `Ex` form: each object, with its `propSet`.
    pub fn objects(&self) -> Vec<Node<'_>> {
        let objects = |it: Node<'_>| it.get("obj").is_some();
        let results = self.results().into_iter();
        results.flat_map(|it| if objects(it) { vec![it] } else { it.all("objects") }).collect()
    }

    pub fn result(&self) -> Option<Node<'_>> {
        self.results().first().copied()
    }
}

impl<'a> Node<'a> {
    pub fn get(self, field: &str) -> Option<Self> {
        match self {
            Self::Soap(element) => element.child(field).map(Self::Soap),
            Self::Json(value) => value.get(field).filter(|it| !it.is_null()).map(Self::Json),
        }
    }

    /// Each value of a field that is a list.
    pub fn all(self, field: &str) -> Vec<Self> {
        match self {
            Self::Soap(it) => {
                it.children().filter(|it| it.name() == field).map(Self::Soap).collect()
            }
            Self::Json(value) => value.get(field).map(spread).unwrap_or_default(),
        }
    }

    /// The items of an `ArrayOf...`.
    pub fn items(self) -> Vec<Self> {
        match self {
            Self::Soap(element) => element.children().map(Self::Soap).collect(),
            Self::Json(_) => self.all("_value"),
        }
    }

    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Soap(element) => element.text(),
            // Where any type is allowed, a plain value comes boxed with its type's name.
            Self::Json(value) => match value.get("_value").unwrap_or(value) {
                Value::String(text) => text.into(),
                plain @ (Value::Bool(_) | Value::Number(_)) => plain.to_string().into(),
                _ => "".into(),
            },
        }
    }

    /// A field's text, or the empty string.
    pub fn text_of(self, field: &str) -> Cow<'a, str> {
        self.get(field).map(Self::text).unwrap_or_default()
    }

    pub fn is_true(self, field: &str) -> bool {
        matches!(&*self.text_of(field), "true" | "1")
    }

    pub fn time(self) -> Option<OffsetDateTime> {
        OffsetDateTime::parse(&self.text(), &Rfc3339).ok()
    }

    pub fn type_name(self) -> Cow<'a, str> {
        match self {
            Self::Soap(element) => element.type_name().unwrap_or_default(),
            Self::Json(_) => self.text_of("_typeName"),
        }
    }

    pub fn reference(self) -> Option<Reference> {
        match self {
            Self::Soap(element) => Reference::checked(&element.kind()?, &element.text()),
            Self::Json(_) => Reference::checked(&self.text_of("type"), &self.text_of("value")),
        }
    }

    /// The names and values of an object's `propSet`, or of an update's `changeSet`.
    pub fn properties(self, field: &str) -> Vec<(Cow<'a, str>, Self)> {
        let set = |it: Self| Some((it.text_of("name"), it.get("val")?));
        self.all(field).into_iter().filter_map(set).collect()
    }

    /// The node as the upstream wrote it, to be quoted in a reply.
    pub fn detach(self) -> Data {
        match self {
            Self::Soap(element) => {
                let (attributes, content) = element.detach();
                Data::Xml { attributes, content }
            }
            Self::Json(value) => Data::Json(value.to_string()),
        }
    }
}

fn spread(value: &Value) -> Vec<Node<'_>> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(Node::Json).collect(),
        single => vec![Node::Json(single)],
    }
}
