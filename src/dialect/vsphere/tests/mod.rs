//! The dialect on passed-in time, with the test in the part of vCenter.

mod blocking;
mod crowd;
mod customization;
mod errors;
mod guests;
mod sessions;
mod shared;
mod tasks;
mod wire;

use std::ops::{Deref, DerefMut};
use std::time::Instant;

use super::PROFILE;
use crate::dialect::testing::{Bench, Open, reply, request};
use crate::dialect::{Next, Reply, Request};
use crate::engine::Event;

const COOKIE: &str = "c00k1e";
/// The default collector.
const SHARED: &str = "propertyCollector";
const QUEUED: &str = "2027-01-02T17:00:00Z";

/// One login.
struct Lab {
    bench: Bench,
    began: Instant,
    session: String,
}

fn envelope(payload: &str) -> String {
    format!(
        r#"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"
        xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><s:Body>{payload}</s:Body></s:Envelope>"#
    )
}

fn answer(content: &str) -> Reply {
    reply(200, envelope(&format!(r#"<Response xmlns="urn:vim25">{content}</Response>"#)))
}

fn object(kind: &str, id: &str) -> Reply {
    answer(&format!(r#"<returnval type="{kind}">{id}</returnval>"#))
}

/// The id of one of the login's own objects, which has the cookie in it.
fn own(name: &str) -> String {
    format!("session[{COOKIE}]{name}")
}

/// A property's name and value, as they stand in a `propSet` or a `changeSet`.
fn property(name: &str, type_name: &str, value: &str) -> String {
    format!(r#"<name>{name}</name><val i:type="{type_name}">{value}</val>"#)
}

fn task_info(state: &str) -> String {
    format!("<state>{state}</state><cancelable>true</cancelable><queueTime>{QUEUED}</queueTime>")
}

fn info(state: &str) -> String {
    property("info", "TaskInfo", &task_info(state))
}

/// An update from the filter that [`Lab::filter`] made for this object.
fn update(kind: &str, id: &str, property: &str) -> Reply {
    answer(&format!(
        r#"<returnval><version>7</version><filterSet><filter type="PropertyFilter">{}</filter>
        <objectSet><kind>modify</kind><obj type="{kind}">{id}</obj><changeSet>{property}</changeSet>
        </objectSet></filterSet></returnval>"#,
        own(&format!("on-{id}"))
    ))
}

/// The answer to `RetrieveProperties`.
fn found(kind: &str, objects: &[(&str, String)]) -> Reply {
    let one = |(id, property): &(&str, String)| {
        format!(
            r#"<returnval><obj type="{kind}">{id}</obj><propSet>{property}</propSet></returnval>"#
        )
    };
    answer(&objects.iter().map(one).collect::<String>())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

impl Lab {
    fn new(budgets: &str) -> Self {
        let bench = Bench::new(&PROFILE, &format!("{{ {budgets} }}"));
        Self { began: bench.now, bench, session: COOKIE.to_owned() }
    }

    fn seconds(&self) -> f64 {
        (self.now - self.began).as_secs_f64()
    }

    fn soap(&self, method: &str, (kind, id): (&str, &str), arguments: &str) -> Request {
        let call = format!(r#"<{method}><_this type="{kind}">{id}</_this>{arguments}</{method}>"#);
        let cookie = format!("other=1; vmware_soap_session=\"{}\"", self.session);
        request("POST", "/sdk", &[("cookie", &cookie)], &envelope(&call))
    }

    /// A call that must pass.
    fn pass(&mut self, method: &str, this: (&str, &str), arguments: &str, reply: &Reply) {
        let request = self.soap(method, this, arguments);
        assert_eq!(self.call(request, reply), None);
    }

    fn start(&mut self, method: &str, vm: &str, arguments: &str, task: &str) {
        self.pass(method, ("VirtualMachine", vm), arguments, &object("Task", task));
    }

    fn fetch(&mut self, task: &str, info: &str) -> Option<String> {
        let request = self.soap("Fetch", ("Task", task), "<prop>info</prop>");
        self.call(request, &answer(&format!("<returnval>{info}</returnval>")))
    }

    fn private_collector(&mut self, name: &str) -> String {
        let made = object("PropertyCollector", &own(name));
        self.pass("CreatePropertyCollector", ("PropertyCollector", SHARED), "", &made);
        own(name)
    }

    fn filter(&mut self, collector: &str, (kind, id): (&str, &str), paths: &[&str]) {
        let paths: String = paths.iter().map(|it| format!("<pathSet>{it}</pathSet>")).collect();
        let spec = format!(
            r#"<spec><propSet><type>{kind}</type>{paths}</propSet>
            <objectSet><obj type="{kind}">{id}</obj></objectSet></spec>"#
        );
        let made = object("PropertyFilter", &own(&format!("on-{id}")));
        self.pass("CreateFilter", ("PropertyCollector", collector), &spec, &made);
    }

    fn destroy_filter(&mut self, id: &str) {
        let filter = own(&format!("on-{id}"));
        self.pass("DestroyPropertyFilter", ("PropertyFilter", &filter), "", &answer(""));
    }

    /// Starts a task on a VM of its own, and puts a filter on it.
    fn watch_task(&mut self, collector: &str, method: &str, task: &str) {
        self.start(method, &task.replace("task", "vm"), "<name>web</name>", task);
        self.filter(collector, ("Task", task), &["info"]);
    }

    /// A wait that is not the client's first.
    fn wait_or_hold(&mut self, collector: &str) -> (Open, Next) {
        let this = ("PropertyCollector", collector);
        let request = self.soap("WaitForUpdatesEx", this, "<version>6</version>");
        self.open(request)
    }

    fn wait(&mut self, collector: &str) -> Open {
        let (open, next) = self.wait_or_hold(collector);
        assert!(matches!(next, Next::Forward(_)));
        open
    }

    /// A wait that the upstream answers at once, and whose answer the client gets.
    fn deliver(&mut self, collector: &str, update: &Reply) {
        let mut open = self.wait(collector);
        let next = self.answer(&mut open, update);
        assert!(matches!(next, Next::Deliver));
        self.close(open, next);
    }

    /// Lets time pass for a wait that gets no update, until it ends or the lab's clock would pass
    /// `until`. Each look-up gets what `truth` returns for that second.
    fn run(
        &mut self,
        open: &mut Open,
        until: u64,
        truth: impl Fn(f64) -> Option<Reply>,
    ) -> Option<Next> {
        let until = self.began + std::time::Duration::from_secs(until);
        for _ in 0..100_000 {
            if self.tell(open, |exchange, cx| exchange.wake_at(cx)).is_none_or(|at| at > until) {
                self.now = until;
                return None;
            }
            let mut next = self.wake(open);
            while let Some(reply) =
                truth(self.seconds()).filter(|_| matches!(next, Next::LookUp(_)))
            {
                next = self.tell(open, |exchange, cx| exchange.looked_up(Ok(reply), cx));
            }
            if !matches!(next, Next::Hold | Next::LookUp(_)) {
                return Some(next);
            }
        }
        panic!("the timer spins at {}", self.seconds());
    }

    /// Runs a wait to its end, and returns the proxy's error or the body of its answer.
    fn end(&mut self, mut open: Open, truth: impl Fn(f64) -> Option<Reply>) -> String {
        match self.run(&mut open, 100_000, truth).expect("the wait ends") {
            Next::Answer(response) => {
                let body = text(response.body());
                self.close(open, Next::Answer(response));
                body
            }
            other => self.close(open, other).expect("an error"),
        }
    }

    fn count_events(&mut self, is_wanted: fn(&Event) -> bool) -> usize {
        self.engine.take_events().iter().filter(|event| is_wanted(event)).count()
    }
}

fn running(task: &str) -> impl Fn(f64) -> Option<Reply> {
    move |_| Some(found("Task", &[(task, info("running"))]))
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
    }
}

impl Deref for Lab {
    type Target = Bench;

    fn deref(&self) -> &Bench {
        &self.bench
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Bench {
        &mut self.bench
    }
}
