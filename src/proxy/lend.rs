//! Lending an upstream's identity to the callers that hold a secret for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use rustls::sign::CertifiedKey;

use super::connect::Connector;
use super::now;
use super::pool::Pool;
use crate::dialect::{Fault, FaultKind};
use crate::identity::{Identity, Issuer};

pub struct Lender {
    identity: Identity,
    issuer: Issuer,
    connectors: Vec<Connector>,
    /// Locked while a plugin runs, so that it runs once for all who need it.
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    loan: Option<Arc<Loan>>,
    /// `None` once the loan must be renewed.
    lasts: Option<Term>,
    failure: Option<(Instant, Fault)>,
}

#[derive(Clone, Copy)]
enum Term {
    Until(Instant),
    UntilRejected,
}

pub struct Loan {
    pub authorization: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    /// A certificate belongs to the connection, so these carry no other caller's requests.
    pub pool: Arc<Pool>,
}

impl Lender {
    pub fn new(identity: Identity, issuer: Issuer, connectors: Vec<Connector>) -> Self {
        Self { identity, issuer, connectors, state: tokio::sync::Mutex::default() }
    }

    pub fn accepts(&self, authorization: &HeaderValue) -> bool {
        self.issuer.accepts(authorization.as_bytes())
    }

    pub async fn loan(&self, patience: Duration) -> Result<Arc<Loan>, Fault> {
        let asked = now();
        let mut state = self.state.lock().await;
        match (&state.loan, state.lasts, &state.failure) {
            (Some(loan), Some(Term::UntilRejected), _) => return Ok(loan.clone()),
            (Some(loan), Some(Term::Until(end)), _) if asked < end => return Ok(loan.clone()),
            (.., Some((at, fault))) if *at > asked => return Err(fault.clone()),
            _ => {}
        }
        let credential = self.identity.credential(patience).await.map_err(|why| {
            let fault = Fault::new(
                FaultKind::Identity,
                format_args!("the proxy's identity cannot be used: {why}"),
            );
            state.failure.insert((now(), fault)).1.clone()
        })?;
        let chain = |key: &Option<Arc<CertifiedKey>>| key.as_ref().map(|key| key.cert.clone());
        let pool = match &state.loan {
            Some(old) if chain(&old.certificate) == chain(&credential.certificate) => {
                old.pool.clone()
            }
            _ => {
                let presenting =
                    |connector: &Connector| connector.presenting(credential.certificate.clone());
                Arc::new(Pool::new(self.connectors.iter().map(presenting).collect()))
            }
        };
        let end = credential.lasts.and_then(|lasts| now().checked_add(lasts));
        state.lasts = Some(end.map_or(Term::UntilRejected, Term::Until));
        let loan = Loan {
            authorization: credential.authorization,
            certificate: credential.certificate,
            pool,
        };
        Ok(state.loan.insert(Arc::new(loan)).clone())
    }

    /// The upstream rejected this loan, so the next request fetches a new credential.
    pub fn recall(&self, loan: &Arc<Loan>) {
        if let Ok(mut state) = self.state.try_lock()
            && state.loan.as_ref().is_some_and(|current| Arc::ptr_eq(current, loan))
        {
            state.lasts = None;
        }
    }

    pub fn pool(&self) -> Option<Arc<Pool>> {
        Some(self.state.try_lock().ok()?.loan.as_ref()?.pool.clone())
    }
}
