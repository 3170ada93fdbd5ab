//! TLS: the proxy's own CA, its listeners' certificates, the check of an upstream's, and the stream.

mod authority;
mod export;
mod session;
mod stream;
#[cfg(test)]
mod tests;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, ClientConfig, NamedGroup, ServerConfig};

pub use self::authority::{Authority, encode};
pub use self::stream::Stream;
pub use self::verify::{Fingerprint, Trust, client_config, explain};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot export the CA certificate to {}: {why}; choose another directory with ca_export or --ca-export", path.display())]
    Export { path: PathBuf, why: std::io::Error },
    #[error("cannot read {what} from {}: {why}", path.display())]
    Read { what: &'static str, path: PathBuf, why: String },
    #[error(transparent)]
    State(#[from] crate::state::Error),
    #[error("{} and {} do not belong together: {why}", certificate.display(), key.display())]
    Mismatch { certificate: PathBuf, key: PathBuf, why: String },
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// A listener's TLS with the user's own certificate.
pub fn server_config_from_files(certificate: &Path, key: &Path) -> Result<ServerConfig, Error> {
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| unreadable("a private key", key, &error))?;
    server_config(read_certificates(certificate)?, private).map_err(|error| Error::Mismatch {
        certificate: certificate.to_owned(),
        key: key.to_owned(),
        why: error.to_string(),
    })
}

/// The system's roots, whatever `SSL_CERT_FILE` and `SSL_CERT_DIR` say.
pub fn usual_roots() -> Vec<CertificateDer<'static>> {
    let load = |directory| rustls_native_certs::load_certs_from_paths(None, Some(directory)).certs;
    openssl_probe::candidate_cert_dirs().flat_map(load).collect()
}

/// A certificate to show to an upstream. `None` unless both are usable PEM.
pub fn client_certificate(chain: &[u8], key: &[u8]) -> Option<Arc<CertifiedKey>> {
    let key = provider().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key).ok()?);
    Some(Arc::new(CertifiedKey::new(parse_certificates(chain).ok()?, key.ok()?)))
}

/// The same trust, for connections that show `certificate`.
pub fn presenting(base: &ClientConfig, certificate: Option<Arc<CertifiedKey>>) -> ClientConfig {
    let mut config = base.clone();
    // A resumed session keeps its certificate, so the two must not share a cache.
    config.resumption = Resumption::default();
    if let Some(certificate) = certificate {
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
    }
    config
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    // rustls ranks P-384 above X25519, and would make a client that offers both start again and
    // spend three times the CPU.
    let mut provider = provider();
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.ignore_client_order = true;
    Ok(config)
}

/// With AES-128 and X25519 first, as in Go, in which most clients and upstreams are written.
fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    provider
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let read =
        std::fs::read(path).map_err(pem::Error::Io).and_then(|text| parse_certificates(&text));
    read.map_err(|error| unreadable("a certificate", path, &error))
}

pub fn parse_certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    // The PEM reader would take a first line with a byte-order mark for a comment.
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
    if certificates.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certificates) }
}

/// Never quotes the file, which may hold a key.
fn unreadable(what: &'static str, path: &Path, error: &pem::Error) -> Error {
    let why = match error {
        pem::Error::Io(error) => error.to_string(),
        _ => "it holds none in PEM form (-----BEGIN ...)".to_owned(),
    };
    Error::Read { what, path: path.to_owned(), why }
}
