//! Exchanges of real clients with govmomi's simulator, without most of their property reads.
//!
//! Each is `>>> METHOD TARGET` and then `<<< STATUS`, both with headers, a blank line and a body.

use std::ops::Range;

pub const TERRAFORM: &str = include_str!("captures/terraform-create.txt");
pub const GOVMOMI: &str = include_str!("captures/govmomi-power-off.txt");
pub const GOVMOMI_SHARED: &str = include_str!("captures/govmomi-clone-shared.txt");
pub const PYVMOMI: &str = include_str!("captures/pyvmomi-power-off.txt");

#[derive(Clone)]
pub struct Exchange {
    pub request: Message,
    pub reply: Message,
}

#[derive(Clone)]
pub struct Message {
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub fn load(capture: &str) -> Vec<Exchange> {
    let exchange = |text: &str| {
        let (request, reply) = text.split_once("<<< ").unwrap();
        Exchange { request: Message::parse(request), reply: Message::parse(reply) }
    };
    capture.split(">>> ").skip(1).map(exchange).collect()
}

/// The position of the first exchange whose request has all of these texts.
pub fn position(capture: &[Exchange], texts: &[&str]) -> usize {
    let has_all = |it: &Exchange| texts.iter().all(|text| it.request.body.contains(text));
    capture.iter().position(has_all).unwrap_or_else(|| panic!("no request has {texts:?}"))
}

/// Where each element of this name is in `xml`. They must not nest.
pub fn elements(xml: &str, name: &str) -> Vec<Range<usize>> {
    let close = format!("</{name}>");
    let opens = |&(at, tag): &(usize, &str)| xml[at + tag.len()..].starts_with([' ', '>']);
    let starts = xml.match_indices(&format!("<{name}")).filter(opens).collect::<Vec<_>>();
    starts
        .into_iter()
        .map(|(at, _)| at..at + xml[at..].find(&close).unwrap() + close.len())
        .collect()
}

impl Exchange {
    /// The same exchange with a text replaced in both bodies, of which one must have it.
    pub fn replace(&self, from: &str, to: &str) -> Self {
        assert!(self.request.body.contains(from) || self.reply.body.contains(from), "no {from}");
        let mut copy = self.clone();
        copy.request.body = copy.request.body.replace(from, to);
        copy.reply.body = copy.reply.body.replace(from, to);
        copy
    }
}

impl Message {
    pub fn new(first_line: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { first_line: first_line.into(), headers, body: body.into() }
    }

    fn parse(text: &str) -> Self {
        let (head, body) = text.split_once("\n\n").unwrap();
        let mut lines = head.lines();
        let first_line = lines.next().unwrap();
        let headers: Vec<_> = lines.map(|line| line.split_once(": ").unwrap()).collect();
        Self::new(first_line, &headers, body.trim_end())
    }
}
