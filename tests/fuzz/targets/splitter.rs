//! The splitter against a naive one, for any input, limit and sizes of reads.
#![no_main]

#[allow(dead_code)]
#[path = "../../support/oracle.rs"]
mod oracle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [limit, a, b, c, input @ ..] = data else { return };
    let mut sizes = [usize::from(*a), usize::from(*b), usize::from(*c) * 32].into_iter().cycle();
    oracle::check_splitter(input, usize::from(*limit).pow(2) / 8, || sizes.next().unwrap());
});
