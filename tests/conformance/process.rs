//! A process of its own, for a test that needs or spoils the driver's first state.

use std::env;
use std::process::Command;

use crate::calls::require_driver;

const IS_FRESH: &str = "LEAKGATE_CONFORMANCE_FRESH";

/// `body` is a closure written directly in the test, because its type gives the test's name.
pub fn in_fresh_process(body: impl FnOnce()) {
    require_driver();
    if env::var_os(IS_FRESH).is_some() {
        return body();
    }
    let (_crate, path) = std::any::type_name_of_val(&body).split_once("::").unwrap();
    let (test, _closure) = path.rsplit_once("::").unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([test, "--exact", "--include-ignored", "--test-threads=1"]).env(IS_FRESH, "1");
    let output = child.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    // A name that matches no test would succeed too.
    let passed = output.status.success() && out.contains(" 1 passed;");
    assert!(passed, "{}\n{out}\n{errors}", output.status);
}
