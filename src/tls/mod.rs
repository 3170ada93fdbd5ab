//! Certificates: the proxy's own CA, its listeners', and the check of an upstream's.

mod authority;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub use self::authority::Authority;
pub use self::verify::{Fingerprint, Trust, client_config, explain};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {what} from {}: {why}", path.display())]
    Read { what: &'static str, path: PathBuf, why: String },
    #[error("cannot write {}: {error}; choose a writable directory with state_dir or --state-dir", path.display())]
    Write { path: PathBuf, error: io::Error },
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

/// Sixteen bytes from the operating system.
pub fn random_secret() -> Result<[u8; 16], Error> {
    let mut secret = [0; 16];
    provider().secure_random.fill(&mut secret).map_err(rustls::Error::from)?;
    Ok(secret)
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let read = || {
        let text = std::fs::read(path).map_err(pem::Error::Io)?;
        // The PEM reader would take a first line with a byte-order mark for a comment.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        if certificates.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certificates) }
    };
    read().map_err(|error| unreadable("a certificate", path, &error))
}

/// Never quotes the file, which may hold a key.
fn unreadable(what: &'static str, path: &Path, error: &pem::Error) -> Error {
    let why = match error {
        pem::Error::Io(error) => error.to_string(),
        _ => "it holds none in PEM form (-----BEGIN ...)".to_owned(),
    };
    Error::Read { what, path: path.to_owned(), why }
}
