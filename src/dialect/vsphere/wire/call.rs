//! Which of vSphere's APIs a request is for, and which method it calls.

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};

use super::xml::Tree;
use super::{Document, Node, Reference};
use crate::dialect::Request;

/// What is escaped in one segment of a path.
pub const SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Methods of managed objects.
    Vim(Encoding),
    /// `/api`
    Rest,
    /// `/rest`, which wraps each body in an object.
    OldRest,
    /// Datastore files, NFC disks, consoles and whatever else vCenter serves.
    Transfer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Soap,
    Json,
}

/// A method and its target. The arguments are read only where they matter.
pub struct Call {
    pub encoding: Encoding,
    pub method: String,
    pub this: Reference,
    /// The property that a `Fetch` asks for.
    pub fetched: Option<String>,
}

impl Api {
    pub fn of(request: &Request) -> Self {
        let path = request.path();
        let is_post = request.head.method == Method::POST;
        if path.starts_with("/api/") {
            Self::Rest
        } else if path.starts_with("/rest/") {
            Self::OldRest
        } else if is_post && (path == "/sdk" || request.head.headers.contains_key("soapaction")) {
            Self::Vim(Encoding::Soap)
        } else if json_path(path).is_some() {
            Self::Vim(Encoding::Json)
        } else {
            Self::Transfer
        }
    }
}

impl Call {
    pub fn of(encoding: Encoding, request: &Request) -> Option<Self> {
        let (method, this, fetched) = match encoding {
            Encoding::Soap => {
                let tree = Tree::parse_head(request.bytes())?;
                let method = tree.payload()?;
                let this = Node::Soap(method.child("_this")?).reference()?;
                (
                    method.name().to_owned(),
                    this,
                    method.child("prop").map(|it| it.text().into_owned()),
                )
            }
            Encoding::Json => {
                let [kind, id, member] = json_path(request.path())?;
                let this = Reference::checked(kind, &percent_decode_str(id).decode_utf8().ok()?)?;
                // A GET reads one property, as SOAP's `Fetch` does.
                let fetched = request.is_read().then(|| member.to_owned());
                (if request.is_read() { "Fetch" } else { member }.to_owned(), this, fetched)
            }
        };
        Some(Self { encoding, method, this, fetched })
    }

    /// Reads the whole request, and gives its arguments to `read`.
    pub fn read<T>(
        &self,
        request: &Request,
        read: impl FnOnce(Node<'_>) -> Option<T>,
    ) -> Option<T> {
        read(Document::parse(self.encoding, request.bytes())?.arguments()?)
    }
}

/// The last three of `/sdk/vim25/VERSION/TYPE/ID/MEMBER`.
fn json_path(path: &str) -> Option<[&str; 3]> {
    let mut segments = path.strip_prefix("/sdk/")?.split('/').skip(2);
    let found = [segments.next()?, segments.next()?, segments.next()?];
    segments.next().is_none().then_some(found)
}
