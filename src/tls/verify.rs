//! Deciding whether to trust an upstream's certificate, and explaining why not.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
};

use super::{Error, provider, read_certificates};

/// What an upstream's certificate is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    System,
    CaFile(PathBuf),
    Cas(Vec<CertificateDer<'static>>),
    /// Several, so that a renewal can be prepared.
    Fingerprints(Vec<Fingerprint>),
    Insecure,
}

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

#[derive(Debug)]
struct Verifier {
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Check {
    Roots(RootCertStore),
    Pins(Vec<Fingerprint>),
    Nothing,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "its certificate is not trusted: {why}. Its SHA-256 fingerprint is {fingerprint}. {remedy}"
)]
struct Untrusted {
    why: String,
    fingerprint: Fingerprint,
    remedy: &'static str,
}

impl Trust {
    /// `None` if more than one way is asked for.
    pub fn choose(
        ca_file: Option<PathBuf>,
        pins: Vec<Fingerprint>,
        insecure: bool,
    ) -> Option<Self> {
        match (ca_file, pins.is_empty(), insecure) {
            (None, true, false) => Some(Self::System),
            (Some(path), true, false) => Some(Self::CaFile(path)),
            (None, false, false) => Some(Self::Fingerprints(pins)),
            (None, true, true) => Some(Self::Insecure),
            _ => None,
        }
    }
}

pub fn client_config(trust: &Trust) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    let check = match trust {
        Trust::System => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Check::Roots(roots)
        }
        Trust::CaFile(path) => match roots.add_parsable_certificates(read_certificates(path)?) {
            (0, _) => {
                return Err(Error::Read {
                    what: "a certificate",
                    path: path.clone(),
                    why: "it is damaged".into(),
                });
            }
            _ => Check::Roots(roots),
        },
        Trust::Cas(certificates) => {
            roots.add_parsable_certificates(certificates.iter().cloned());
            Check::Roots(roots)
        }
        Trust::Fingerprints(pins) => Check::Pins(pins.clone()),
        Trust::Insecure => Check::Nothing,
    };
    let provider = provider();
    let verifier = Verifier { check, algorithms: provider.signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// A failed handshake, with its remedy.
pub fn explain(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.to_string(),
        rustls::Error::InvalidMessage(_) => {
            "it does not speak TLS: check the url's scheme and port".to_owned()
        }
        other => format!("the TLS handshake failed: {other}"),
    }
}

impl Verifier {
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), (String, &'static str)> {
        const ISSUER: &str = "Give its CA with ca_file (--ca-file), pin it with fingerprint (--fingerprint), \
                              or turn the check off with insecure (--insecure)";
        const NAME: &str = "Use one of its names in the url or in server_name, or pin it with fingerprint (--fingerprint)";
        match &self.check {
            Check::Roots(roots) => {
                let leaf =
                    ParsedCertificate::try_from(leaf).map_err(|error| (why(&error), ISSUER))?;
                verify_server_cert_signed_by_trust_anchor(
                    &leaf,
                    roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )
                .map_err(|error| (why(&error), ISSUER))?;
                verify_server_name(&leaf, name).map_err(|error| (why(&error), NAME))
            }
            Check::Pins(pins) if !pins.contains(&Fingerprint::of(leaf)) => Err((
                "it is not the pinned one".into(),
                "If it was renewed, update fingerprint (--fingerprint)",
            )),
            Check::Pins(_) | Check::Nothing => Ok(()),
        }
    }
}

fn why(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its issuer is unknown".to_owned()
        }
        rustls::Error::InvalidCertificate(error) => error.to_string(),
        other => other.to_string(),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(leaf, intermediates, name, now).map_err(|(why, remedy)| {
            let untrusted = Untrusted { why, fingerprint: Fingerprint::of(leaf), remedy };
            CertificateError::Other(OtherError(Arc::new(untrusted)))
        })?;
        Ok(ServerCertVerified::assertion())
    }

    // A pin proves nothing unless the server also shows that it holds the key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Fingerprint {
    fn of(certificate: &CertificateDer<'_>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, certificate).as_ref(),
        );
        Self(hash)
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // openssl prints `sha256 Fingerprint=AB:CD:...`.
        let digits = text.rsplit('=').next().unwrap_or(text).trim().replace(':', "");
        let mut hash = [0; 32];
        hex::decode_to_slice(digits, &mut hash).map_err(
            |_| "a fingerprint is the certificate's SHA-256: 64 hex digits, with or without colons",
        )?;
        Ok(Self(hash))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}
