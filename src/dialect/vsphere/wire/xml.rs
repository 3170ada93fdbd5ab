//! XML as a flat list of elements that borrow from the body. Names are local names, since each
//! client picks its own prefixes, and no entity is known but XML's own five.

use std::borrow::Cow;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use quick_xml::events::attributes::{Attribute, Attributes};

/// Bounds the list, which for a body of nothing but tags would be many times the body's size.
const MAX_ELEMENTS: usize = 100_000;

/// In document order.
pub struct Tree<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    name: &'a str,
    attributes: &'a str,
    content: &'a str,
    /// The position of the first element that is not within this one.
    end: usize,
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    entries: &'a [Entry<'a>],
    at: usize,
}

/// The `operationID` of a SOAP request's header.
pub fn operation_id(body: &[u8]) -> Option<String> {
    let tree = Tree::parse_head(body)?;
    Some(tree.envelope()?.child("Header")?.child("operationID")?.text().into_owned())
}

impl<'a> Tree<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        Self::parse_through(body, |_, _| false)
    }

    /// Reads a request only as far as its target, which comes before the arguments. A `Fetch` has
    /// one short argument, which says what it is for, so that is read too.
    pub fn parse_head(body: &'a [u8]) -> Option<Self> {
        Self::parse_through(body, |parent, name| {
            name == if parent == "Fetch" { "prop" } else { "_this" }
        })
    }

    /// The method's element in a request, and the response's or the fault's in a reply.
    pub fn payload(&self) -> Option<Element<'_>> {
        self.envelope()?.child("Body")?.children().next()
    }

    fn envelope(&self) -> Option<Element<'_>> {
        (self.0.first()?.name == "Envelope").then_some(Element { entries: &self.0, at: 0 })
    }

    /// Stops after the element for which `is_last` holds, given its parent's name and its own.
    fn parse_through(body: &'a [u8], is_last: fn(&str, &str) -> bool) -> Option<Self> {
        let text = std::str::from_utf8(body).ok()?.trim_start_matches('\u{feff}');
        let mut reader = Reader::from_str(text);
        let position = |reader: &Reader<_>| usize::try_from(reader.buffer_position()).ok();
        let mut entries = Vec::with_capacity(16);
        // Each open element, and where its content starts.
        let mut open = smallvec::SmallVec::<[(usize, usize); 16]>::new();
        loop {
            let before = position(&reader)?;
            let event = reader.read_event().ok()?;
            match &event {
                Event::Start(tag) | Event::Empty(tag) if entries.len() < MAX_ELEMENTS => {
                    let whole = text.get(before + 1..before + 1 + tag.len())?;
                    let (name, attributes) = whole.split_at_checked(tag.name().0.len())?;
                    let name = name.rsplit_once(':').map_or(name, |(_, local)| local);
                    let mut end = entries.len() + 1;
                    if matches!(event, Event::Start(_)) {
                        open.push((entries.len(), position(&reader)?));
                        end = usize::MAX;
                    }
                    entries.push(Entry { name, attributes, content: "", end });
                }
                Event::End(_) => {
                    let ((at, start), end) = (open.pop()?, entries.len());
                    let entry = entries.get_mut(at)?;
                    (entry.content, entry.end) = (text.get(start..before)?, end);
                    let name = entry.name;
                    if open.last().is_none_or(|&(parent, _)| is_last(entries[parent].name, name)) {
                        return Some(Self(entries));
                    }
                }
                // SOAP forbids a DTD, and that is where entities would be declared.
                Event::Start(_) | Event::Empty(_) | Event::DocType(_) | Event::Eof => return None,
                _ => {}
            }
        }
    }
}

impl<'a> Element<'a> {
    pub fn name(self) -> &'a str {
        self.entry().name
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let end = self.entry().end.min(self.entries.len());
        let within = move |at: usize| (at < end).then_some(Self { at, ..self });
        std::iter::successors(within(self.at + 1), move |child| within(child.entry().end))
    }

    pub fn child(self, name: &str) -> Option<Self> {
        self.children().find(|child| child.name() == name)
    }

    /// Empty unless the element holds only text.
    pub fn text(self) -> Cow<'a, str> {
        let content = self.entry().content.trim();
        match content.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>")) {
            Some(literal) => literal.into(),
            None if content.contains('<') => "".into(),
            None => unescape(content).unwrap_or_default(),
        }
    }

    /// The plain `type` attribute, which a reference to a managed object has.
    pub fn kind(self) -> Option<Cow<'a, str>> {
        self.attributes().find(|it| it.key.0 == "type").map(|it| it.value)
    }

    /// `xsi:type`, under whichever prefix.
    pub fn type_name(self) -> Option<Cow<'a, str>> {
        let value = self.attributes().find(|it| it.key.0.ends_with(":type"))?.value;
        Some(value.split_once(':').map(|(_, local)| local.to_owned().into()).unwrap_or(value))
    }

    /// Its attributes and its content, to be written under another name in another document. The
    /// prefixes that it inherits are declared with it.
    pub fn detach(self) -> (String, String) {
        let mut attributes = self.entry().attributes.to_owned();
        let mut declared: Vec<_> = self.attributes().map(|it| it.key).collect();
        let earlier = (0..self.at).rev().map(|at| Self { at, ..self });
        for it in earlier.filter(|it| it.entry().end > self.at).flat_map(Self::attributes) {
            if it.key.0.starts_with("xmlns:") && !declared.contains(&it.key) {
                attributes += &format!(r#" {}="{}""#, it.key.0, it.value.replace('"', "&quot;"));
                declared.push(it.key);
            }
        }
        (attributes, self.entry().content.to_owned())
    }

    fn attributes(self) -> impl Iterator<Item = Attribute<'a>> {
        let mut attributes = Attributes::new(self.entry().attributes, 0);
        attributes.with_checks(false);
        attributes.map_while(Result::ok).take(64)
    }

    fn entry(self) -> &'a Entry<'a> {
        &self.entries[self.at]
    }
}
