//! A node certificate under a root of the cluster's own, as a new Proxmox installation has.

use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::support::wire::crypto;

pub struct Certificate {
    pub acceptor: TlsAcceptor,
    pub fingerprint: String,
    root: NamedTempFile,
}

impl Certificate {
    pub fn new() -> Self {
        let root_key = KeyPair::generate().unwrap();
        // Like Proxmox's root, this one has no key usage extension.
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "Proxmox Virtual Environment");
        root.distinguished_name.push(DnType::OrganizationName, "PVE Cluster Manager CA");
        let root_file = NamedTempFile::with_suffix(".pem").unwrap();
        std::fs::write(&root_file, root.self_signed(&root_key).unwrap().pem()).unwrap();

        let key = KeyPair::generate().unwrap();
        let names = ["127.0.0.1", "::1", "localhost", "pve1"].map(String::from);
        let mut node = CertificateParams::new(names).unwrap();
        node.distinguished_name.push(DnType::CommonName, "pve1");
        node.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let node = node.signed_by(&key, &Issuer::new(root, root_key)).unwrap();

        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, node.der());
        let pairs: Vec<_> = digest.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = rustls::ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![node.der().clone()], key.into())
            .unwrap();
        Self { acceptor: Arc::new(config).into(), fingerprint: pairs.join(":"), root: root_file }
    }

    pub fn ca_file(&self) -> PathBuf {
        self.root.path().to_owned()
    }
}
