//! What clients can make of the proxy's errors, whatever outside text is in them.

use proptest::prelude::*;
use quick_xml::escape::escape;
use serde_json::Value;

use super::*;
use crate::dialect::properties::{outside_text, seeded};
use crate::dialect::vsphere::error;
use crate::dialect::vsphere::wire::{Document, Encoding};
use crate::dialect::{Cause, Fault, FaultKind};
use crate::engine::OperationId;

/// What the Terraform provider searches errors for.
const MISREAD: &[&str] = &[
    "404 Not Found",
    "Profile not found",
    "The object or item referred to could not be found",
    "com.vmware.vapi.std.errors.not_found",
    "no snapshots for this VM",
    "snapshot \"",
    "is not connectable",
];
const MARKUP: &[&str] =
    &["</faultstring>", "<ManagedObjectNotFoundFault/>", "]]>", "&e;", r#"","_typeName":"x\"#];

fn outside() -> impl Strategy<Value = String> {
    outside_text(MISREAD, MARKUP)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_error_reads_as_gone_and_outside_text_stays_text(
        id in outside(),
        name in outside(),
        os_error in outside(),
    ) {
        let mut lab = Lab::new("default: 1s");
        lab.labels.operation = OperationId::parse(id.as_bytes());
        lab.start("CloneVM_Task", "vm-1", &format!("<name>{}</name>", escape(&name)), "task-1");
        lab.sleep(1);
        let poll = lab.soap("Fetch", ("Task", "task-1"), "<prop>info</prop>");
        let (mut open, _) = lab.open(poll.clone());
        let fault = Fault::new(FaultKind::Connect, &os_error);
        let cut = lab.tell(&mut open, |exchange, cx| exchange.fault(fault, cx));
        let message = lab.close(open, cut).unwrap();
        prop_assert!(message.starts_with("deadlined: clone of "));
        prop_assert_eq!(MISREAD.iter().find(|phrase| message.contains(*phrase)), None);

        let soap = error::reply(&poll, Cause::Cut, &message);
        let document = Document::parse(Encoding::Soap, soap.body()).unwrap();
        let fault = document.arguments().unwrap();
        let [detail] = fault.get("detail").unwrap().items()[..] else { panic!("one fault") };
        prop_assert_eq!(detail.type_name(), "SystemError");
        prop_assert_eq!([fault.text_of("faultstring"), detail.text_of("reason")], [&*message; 2]);

        for (path, place) in [
            ("/sdk/vim25/8.0.1.0/Task/task-1/info", "/faultstring"),
            ("/api/cis/tasks/t", "/messages/0/default_message"),
            ("/rest/cis/tasks/t", "/value/messages/0/default_message"),
        ] {
            let response = error::reply(&request("GET", path, &[], ""), Cause::Cut, &message);
            let body: Value = serde_json::from_slice(response.body()).unwrap();
            prop_assert_eq!(body.pointer(place).and_then(Value::as_str), Some(&*message));
        }
    }
}
