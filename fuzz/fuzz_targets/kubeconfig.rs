//! Any bytes are a kubeconfig or an error. Loading one runs no plugin and opens no connection.

#![no_main]

use deadlined::config::kubeconfig;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    std::fs::write(&path, text).unwrap();
    match kubeconfig::load(&path, None) {
        Ok(selected) => assert!(selected.url.to_string().starts_with("http")),
        Err(error) => assert!(error.starts_with("kubeconfig ")),
    }
});
