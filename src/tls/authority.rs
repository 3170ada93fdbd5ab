//! The CA that the proxy makes for itself, so that clients have one file to trust.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};

use super::{Error, export, read_certificates, server_config};
use crate::state::{Readers, StateDir};

const CA_LIFETIME: Duration = Duration::days(3650);
/// Apple's platforms refuse a server certificate that lasts more than 825 days.
const LEAF_LIFETIME: Duration = Duration::days(820);
pub(super) const CA_FILE: &str = "ca.pem";
pub(super) const KEY_FILE: &str = "ca-key.pem";
pub(super) const BUNDLE_FILE: &str = "trust.pem";
pub(super) const NAME_PREFIX: &str = "deadlined CA ";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    /// Where clients read the certificate.
    directory: StateDir,
}

impl Authority {
    /// Loads the CA in `directory`, or makes one there.
    pub fn open(directory: &StateDir) -> Result<Self, Error> {
        let _lock = directory.lock()?;
        let (key_file, ca_file) = (directory.path(KEY_FILE), directory.path(CA_FILE));
        if !key_file.exists() && !ca_file.exists() {
            directory.write(KEY_FILE, &KeyPair::generate()?.serialize_pem(), Readers::Owner)?;
        }
        let key = read_key(&key_file)?;
        let params = ca_params(&key);
        if !ca_file.exists() {
            directory.write(CA_FILE, &params.self_signed(&key)?.pem(), Readers::Everyone)?;
        }
        let certificate = read_certificates(&ca_file)?.swap_remove(0);
        if memchr::memmem::find(&certificate, common_name(&key).as_bytes()).is_none() {
            let why =
                "delete both to get a new CA, or give your own certificate under `tls`".to_owned();
            return Err(Error::Mismatch { certificate: ca_file, key: key_file, why });
        }
        Ok(Self { issuer: Issuer::new(params, key), certificate, directory: directory.clone() })
    }

    /// Copies the certificate to a directory that anyone may read, if one is given. From then on
    /// the files for clients are those in that directory.
    pub fn export(mut self, to: Option<&Path>) -> Result<Self, Error> {
        if let Some(to) = to {
            let written = export::write(to, &self.directory.path(KEY_FILE), &self.ca_pem());
            self.directory = written.map_err(|why| Error::Export { path: to.to_owned(), why })?;
        }
        Ok(self)
    }

    pub fn directory(&self) -> &StateDir {
        &self.directory
    }

    pub fn ca_file(&self) -> PathBuf {
        self.directory.path(CA_FILE)
    }

    pub fn ca_pem(&self) -> String {
        encode([&self.certificate])
    }

    /// Writes the system's roots and this CA to one file. `SSL_CERT_FILE` replaces a program's
    /// roots, and Terraform still has its registry to reach.
    pub fn write_trust_bundle(&self, directory: &StateDir) -> Result<PathBuf, Error> {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.retain(|root| *root != self.certificate);
        roots.push(self.certificate.clone());
        Ok(directory.write(BUNDLE_FILE, &encode(&roots), Readers::Everyone)?)
    }

    /// A listener's TLS, with a new certificate for these host names and addresses.
    pub fn server_config(&self, names: Vec<String>) -> Result<ServerConfig, Error> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "deadlined");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 insists on it.
        params.use_authority_key_identifier_extension = true;
        valid_for(&mut params, LEAF_LIFETIME);
        let certificate = params.signed_by(&key, &self.issuer)?;
        Ok(server_config(vec![certificate.der().clone()], key.into())?)
    }
}

pub fn encode<'c>(certificates: impl IntoIterator<Item = &'c CertificateDer<'static>>) -> String {
    let block =
        |certificate: &CertificateDer<'_>| pem::Pem::new("CERTIFICATE", certificate.to_vec());
    let blocks: Vec<_> = certificates.into_iter().map(block).collect();
    pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// Derived from the key alone, so that the issuer can be rebuilt without parsing its certificate.
fn ca_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name(key));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    valid_for(&mut params, CA_LIFETIME);
    params
}

/// Unique, because a trust store that holds two CAs of one name may try only the first.
fn common_name(key: &KeyPair) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.der_bytes());
    format!("{NAME_PREFIX}{}", hex::encode(&hash.as_ref()[..6]))
}

fn valid_for(params: &mut CertificateParams, lifetime: Duration) {
    // A client's clock may be behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + lifetime;
}

fn read_key(path: &Path) -> Result<KeyPair, Error> {
    let unreadable = |why: &dyn std::fmt::Display| Error::Read {
        what: "the CA's key",
        path: path.to_owned(),
        why: format!("{why}; restore it, or delete it and ca.pem to get a new CA"),
    };
    let text = fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    KeyPair::from_pem(&text).map_err(|_| unreadable(&"it is damaged"))
}
