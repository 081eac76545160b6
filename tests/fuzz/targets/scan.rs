//! The scan against serde_json.
#![no_main]

#[allow(dead_code)]
#[path = "../../support/oracle.rs"]
mod oracle;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    oracle::check_scan(line);
});
