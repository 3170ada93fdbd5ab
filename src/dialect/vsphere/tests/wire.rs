//! Reading XML that is odd, broken or hostile.

use proptest::prelude::*;

use super::*;
use crate::dialect::properties::seeded;
use crate::dialect::vsphere::wire::{Call, Document, Encoding};

fn call(body: &str) -> Option<(String, String, String)> {
    let call = Call::of(Encoding::Soap, &request("POST", "/sdk", &[], body))?;
    Some((call.method, call.this.kind, call.this.id))
}

#[test]
fn a_call_is_read_by_local_names_and_only_as_far_as_its_target() {
    let expected = Some(("Fetch".to_owned(), "Task".to_owned(), "a&b".to_owned()));
    for payload in [
        r#"<Fetch><_this type="Task">a&amp;b</_this></Fetch>"#,
        r#"<!-- c --> <v:Fetch><v:_this i:type="Ref" type='Task'> a&#38;b </v:_this></v:Fetch>"#,
        r#"<Fetch><_this type="Task"><![CDATA[a&b]]></_this><prop>info</prop><never closed"#,
    ] {
        assert_eq!(call(&envelope(payload)), expected, "{payload}");
        let marked = format!("\u{feff}<?xml version=\"1.0\"?>\n{}", envelope(payload));
        assert_eq!(call(&marked), expected, "{payload}");
    }
}

#[test]
fn entities_are_never_expanded() {
    let body = envelope(r#"<Fetch><_this type="Task">&e;</_this></Fetch>"#);
    assert_eq!(call(&body), None);
    let plain = body.replace("&e;", "task-1");
    assert_eq!(call(&format!(r#"<!DOCTYPE x [<!ENTITY e "task-1">]>{plain}"#)), None);
}

#[test]
fn depth_costs_no_stack_and_size_has_a_limit() {
    let nested = |depth| envelope(&format!("{}{}", "<a>".repeat(depth), "</a>".repeat(depth)));
    assert!(Document::parse(Encoding::Soap, nested(90_000).as_bytes()).is_some());
    assert!(Document::parse(Encoding::Soap, nested(110_000).as_bytes()).is_none());
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_damaged_update_is_delivered_as_it_is(
        at: proptest::sample::Index,
        length in 0..40usize,
        patch in r#"[<>/&"' =:!\[\]a-zé]{0,6}"#,
    ) {
        let mut lab = Lab::new("default: 1m");
        lab.watch_task(SHARED, "CloneVM_Task", "task-1");
        lab.watch_task(SHARED, "CloneVM_Task", "task-2");
        let mut body = update("Task", "task-1", &info("success")).bytes().to_vec();
        let start = at.index(body.len());
        body.splice(start..body.len().min(start + length), patch.bytes());
        lab.deliver(SHARED, &reply(200, body));
    }
}

#[test]
fn a_filter_is_not_remembered_at_any_size() {
    let mut lab = Lab::new("default: 1m");
    lab.filter(SHARED, ("Task", "task-1"), &["info", &"x".repeat(1 << 20)]);
    assert!(lab.restart(0).len() < 1000);
}
