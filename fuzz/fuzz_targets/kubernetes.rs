#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| deadlined_fuzz::play("kubernetes", script));
