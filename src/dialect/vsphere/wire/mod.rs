//! The two encodings of vSphere's method calls, SOAP and VI/JSON, behind one reader and one writer.

mod call;
mod data;
mod node;
mod xml;

pub use self::call::{Api, Call, Encoding, SEGMENT};
pub use self::data::{Data, on_behalf};
pub use self::node::{Document, Node, Reference};
pub use self::xml::operation_id;
