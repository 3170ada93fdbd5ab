//! Any bytes are a config that can be explained, or an error that says something.

#![no_main]

use deadlined::config::Config;
use deadlined::engine::Action;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    match Config::parse(text, "/nonexistent") {
        Ok(config) => {
            let upstream = &config.upstreams[0].name;
            assert!(!config.budgets.explain(upstream, "qemu/9001", Action("shutdown")).is_empty());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
