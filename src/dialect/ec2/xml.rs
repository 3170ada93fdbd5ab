//! The little that is read from EC2's replies.

use quick_xml::Reader;
use quick_xml::events::Event;

use super::instances::State;

/// EC2's documents are about ten elements deep.
const DEEPEST: usize = 32;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: Option<State>,
}

/// The instances that a reply lists, or `None` if it is not a whole XML document.
pub fn instances(document: &[u8]) -> Option<Vec<Instance>> {
    let is_list = |name: &str| matches!(name, "instancesSet" | "instanceStatusSet");
    let (mut all, mut current) = (Vec::new(), Instance::default());
    walk(document, |path, text| match path {
        [.., list, "item", "instanceId"] if is_list(list) => current.id = text.to_owned(),
        [.., list, "item", "instanceState", "name"] if is_list(list) => {
            current.state = State::parse(text);
        }
        [.., list, "item"] if is_list(list) => all.push(std::mem::take(&mut current)),
        _ => {}
    })?;
    Some(all)
}

pub fn error_code(document: &[u8]) -> Option<String> {
    let mut code = None;
    walk(document, |path, text| {
        if let [.., "Error", "Code"] = path {
            code.get_or_insert_with(|| text.to_owned());
        }
    })?;
    code
}

/// All of a reply's text but its request id, which differs even when the answer does not.
pub fn substance(document: &[u8]) -> Option<String> {
    let mut all = String::new();
    walk(document, |path, text| {
        if !path.last().is_some_and(|name| name.eq_ignore_ascii_case("requestId")) {
            all.extend([text, "\n"]);
        }
    })?;
    Some(all)
}

/// Calls `closed` at the end of each element, with its path and the text just before that end.
fn walk(document: &[u8], mut closed: impl FnMut(&[&str], &str)) -> Option<()> {
    let document = std::str::from_utf8(document).ok()?;
    let mut reader = Reader::from_str(document);
    let (mut path, mut text) = (Vec::new(), "");
    loop {
        let start = usize::try_from(reader.buffer_position()).ok()?;
        let event = reader.read_event().ok()?;
        let source = document.get(start..usize::try_from(reader.buffer_position()).ok()?)?;
        match event {
            Event::Start(_) if path.len() < DEEPEST => {
                path.push(source.split(['<', '>', ' ', '\t', '\r', '\n']).nth(1)?);
                text = "";
            }
            Event::Text(_) => text = source.trim(),
            Event::End(_) => {
                closed(&path, std::mem::take(&mut text));
                path.pop();
                if path.is_empty() {
                    return Some(());
                }
            }
            Event::Start(_) | Event::Eof => return None,
            _ => {}
        }
    }
}
