#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| leakgate::__private::fuzz_parser(text));
