//! Drives a dialect as the proxy does, on passed-in time and with no sockets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Context, Dialect, Errand, Exchange, Next, Options, Profile, Reply, Request, Transit};
use crate::config::Config;
use crate::engine::{Budgets, Change, ConnectionId, Digest, Engine, Labels, Mode, Scope, Visit};

pub struct Bench {
    pub engine: Engine,
    pub now: Instant,
    pub labels: Labels,
    pub connection: ConnectionId,
    pub options: Options,
    pub draining: bool,
    pub errands: Vec<Errand>,
    profile: &'static Profile,
    dialect: Arc<dyn Dialect>,
}

/// A request whose exchange is under way.
pub struct Open {
    request: Request,
    visit: Visit,
    transit: Transit,
    exchange: Option<Box<dyn Exchange>>,
}

pub fn request(method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Request {
    let builder = http::Request::builder().method(method).uri(target);
    let builder =
        headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, *value));
    builder.body(Bytes::from(body.to_owned())).unwrap().into()
}

pub fn reply(status: u16, body: impl Into<Bytes>) -> Reply {
    let (head, ()) = http::Response::builder().status(status).body(()).unwrap().into_parts();
    Reply { head, body: Some(body.into()) }
}

impl Open {
    pub fn mark_sent(&mut self, now: Instant) {
        self.transit.sent.get_or_insert(now);
    }
}

/// `block` is that of a config file.
pub fn budgets(block: &str) -> Budgets {
    let upstream = "{ u: { kind: http, listen: '127.0.0.1:0', url: 'http://u' } }";
    Config::parse(format!("budgets: {block}\nupstreams: {upstream}"), "").unwrap().budgets
}

impl Bench {
    pub fn new(profile: &'static Profile, block: &str) -> Self {
        Self::with_budgets(profile, budgets(block))
    }

    pub fn with_budgets(profile: &'static Profile, budgets: Budgets) -> Self {
        Self {
            engine: Engine::new(budgets, 1),
            now: Instant::now(),
            labels: Labels::default(),
            connection: ConnectionId::default(),
            options: Options::default(),
            draining: false,
            errands: Vec::new(),
            profile,
            dialect: (profile.build)(),
        }
    }

    pub fn observing(profile: &'static Profile, block: &str) -> Self {
        Self::with_budgets(profile, Budgets { mode: Mode::Observe, ..budgets(block) })
    }

    /// Replaces the engine and the dialect with ones that have only what these save, `downtime`
    /// seconds later. Returns what the dialect saved.
    pub fn restart(&mut self, downtime: u64) -> String {
        let (then, saved) = (self.now, self.dialect.save(self.now).unwrap_or_default());
        assert_eq!(self.dialect.save(then), None, "nothing has changed");
        let changes = self.engine.take_changes(usize::MAX, then);
        self.sleep(downtime);
        self.engine = Engine::new(self.engine.budgets().clone(), 2);
        for change in changes {
            if let Change::Operation(record) = change
                && let Some(saved) = record.saved
            {
                self.engine.restore(record.report.serial, saved, Profile::action, then, self.now);
            }
        }
        self.dialect = (self.profile.build)();
        self.dialect.restore(&saved, self.now);
        saved
    }

    pub fn sleep(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    pub fn open(&mut self, request: Request) -> (Open, Next) {
        let found = self.dialect.credentials(&request);
        let credentials = found
            .as_ref()
            .map_or((&b""[..], &b""[..]), |found| (&*found.identity, found.credential));
        let scope = Scope::new(
            Digest::PUBLIC,
            "u".into(),
            self.profile.silence,
            credentials,
            self.labels.clone(),
            self.dialect.program(&request),
        );
        let visit = self.engine.arrive(scope.on(self.connection), self.now);
        let mut open = Open { request, visit, transit: Transit::default(), exchange: None };
        let dialect = self.dialect.clone();
        open.exchange = Some(dialect.exchange(&mut self.context(&mut open)));
        let next = self.tell(&mut open, |exchange, cx| exchange.start(cx));
        (open, next)
    }

    pub fn tell<T>(
        &mut self,
        open: &mut Open,
        input: impl FnOnce(&mut dyn Exchange, &mut Context<'_>) -> T,
    ) -> T {
        let mut exchange = open.exchange.take().unwrap();
        let output = input(&mut *exchange, &mut self.context(open));
        open.exchange = Some(exchange);
        output
    }

    pub fn answer(&mut self, open: &mut Open, reply: &Reply) -> Next {
        open.mark_sent(self.now);
        self.tell(open, |exchange, cx| {
            cx.accept_if_answered(reply);
            exchange.reply(reply, cx)
        })
    }

    /// Jumps to the exchange's wake-up.
    pub fn wake(&mut self, open: &mut Open) -> Next {
        self.now =
            self.tell(open, |exchange, cx| exchange.wake_at(cx)).expect("a timer").max(self.now);
        self.tell(open, |exchange, cx| exchange.timer(cx))
    }

    /// The message that the client gets, if it is an error of the proxy's.
    pub fn close(&mut self, open: Open, last: Next) -> Option<String> {
        self.engine.leave(open.visit, self.now);
        match last {
            Next::Deliver | Next::Answer(_) => None,
            Next::Fail(failure) => Some(failure.message(self.profile, None)),
            _ => panic!("the exchange has not ended"),
        }
    }

    /// A whole exchange in which the upstream, if it is asked, answers at once.
    pub fn call(&mut self, request: Request, reply: &Reply) -> Option<String> {
        let (mut open, mut next) = self.open(request);
        if matches!(next, Next::Forward(_)) {
            next = self.answer(&mut open, reply);
        }
        self.close(open, next)
    }

    fn context<'a>(&'a mut self, open: &'a mut Open) -> Context<'a> {
        Context {
            now: self.now,
            engine: &mut self.engine,
            visit: &mut open.visit,
            profile: self.profile,
            options: &self.options,
            draining: self.draining,
            request: &open.request,
            transit: &open.transit,
            errands: &mut self.errands,
        }
    }
}
