//! A cluster's CA and the certificates under it, as files.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

use crate::support::wire::crypto;

/// Whom `client.crt` names.
pub const CERTIFIED_USER: &str = "cert-user";

/// A directory with `ca.crt`, `server.crt`, `server.key`, `client.crt` and `client.key`.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        let key = KeyPair::generate().unwrap();
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "kubernetes");
        pki.write("ca.crt", &ca.self_signed(&key).unwrap().pem());
        let issuer = Issuer::new(ca, key);

        for (file, name, purpose) in [
            ("server", "apiserver", ExtendedKeyUsagePurpose::ServerAuth),
            ("client", CERTIFIED_USER, ExtendedKeyUsagePurpose::ClientAuth),
        ] {
            let key = KeyPair::generate().unwrap();
            let mut leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            leaf.distinguished_name.push(DnType::CommonName, name);
            leaf.distinguished_name.push(DnType::OrganizationName, "system:masters");
            leaf.extended_key_usages.push(purpose);
            pki.write(&format!("{file}.crt"), &leaf.signed_by(&key, &issuer).unwrap().pem());
            pki.write(&format!("{file}.key"), &key.serialize_pem());
        }
        pki
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.file(name), text).unwrap();
        self.file(name)
    }

    /// Asks for a client certificate and does without one, as an apiserver does.
    pub fn acceptor(&self) -> TlsAcceptor {
        let certificate = |name| CertificateDer::from_pem_file(self.file(name)).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate("ca.crt")).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
        let key = PrivateKeyDer::from_pem_file(self.file("server.key")).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.allow_unauthenticated().build().unwrap())
            .with_single_cert(vec![certificate("server.crt")], key)
            .unwrap();
        Arc::new(config).into()
    }

    /// Writes a kubeconfig beside the certificates, to which its paths are relative. `user` is
    /// the inside of a mapping, in YAML's flow style.
    pub fn kubeconfig(&self, server: &str, namespace: &str, user: &str) -> PathBuf {
        let text = format!(
            "apiVersion: v1
kind: Config
current-context: test
clusters: [{{ name: test, cluster: {{ server: '{server}', certificate-authority: ca.crt }} }}]
contexts: [{{ name: test, context: {{ cluster: test, user: test, namespace: {namespace} }} }}]
users: [{{ name: test, user: {{ {user} }} }}]
"
        );
        self.write(&format!("{namespace}.kubeconfig"), &text)
    }
}

/// The `user` of a kubeconfig that presents `client.crt`.
pub const CERTIFICATE_FILES: &str = "client-certificate: client.crt, client-key: client.key";
