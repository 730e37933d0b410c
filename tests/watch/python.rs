//! An interpreter that has nothing of leakgate installed.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::command::signal;
use crate::program::{assert_steady, each, first_finding, service, watch};
use crate::ran::Ran;

#[test]
fn a_global_is_named_with_the_line_and_the_type() {
    each(&["in_global", "in_global forks"], |words| {
        let finding = service().catch(&[], words);
        service().assert_blames(&finding, "in_global");
        assert_eq!(
            json!([finding["cause"], finding["holder"]]),
            json!(["held", "CACHE"]),
            "{finding:#}"
        );
        assert!(finding["origins"][0]["what"].as_str().unwrap().starts_with("str of 10,"));
        assert!(!finding.to_string().contains("secret-"), "{finding:#}");
    });
}

#[test]
fn samples_show_the_keys() {
    let finding = first_finding(&service().run(&["--samples"], "in_global fault"));
    assert!(finding["holders"].to_string().contains("secret-"), "{finding:#}");
}

#[test]
fn a_local_is_found_while_the_main_thread_waits_for_its_thread() {
    let finding = service().catch(&["--time=2.5s"], "in_local thread endless");
    service().assert_blames(&finding, "in_local");
    assert_eq!(finding["holder"], "rows", "{finding:#}");
    assert_eq!(finding["holders"][0]["root"]["description"], "the variable `rows` of `loop`");
}

#[test]
fn memory_from_ctypes_is_lost() {
    let finding = service().catch(&[], "in_malloc");
    service().assert_blames(&finding, "in_malloc");
    assert_eq!(finding["cause"], "lost", "{finding:#}");
}

#[test]
fn a_cache_with_a_bound_is_steady_while_it_fills() {
    service().assert_blames(&service().catch(&[], "in_cache"), "in_cache");
}

#[test]
fn a_named_function_gives_the_rate_for_a_step() {
    each(&["in_global", "in_coroutine"], |function| {
        let finding = service().catch(&["--step", &format!("service:{function}")], function);
        let rate = finding["bytes_per_step"].as_f64().unwrap();
        assert!((8e3..13e3).contains(&rate), "{finding:#}");
    });
}

fn served(words: &str, bursts: usize) -> Ran {
    let mut command = service().command(&[], words);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut output, mut out) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    output.read_line(&mut out).unwrap();
    let port: u16 = out.trim().parse().unwrap();
    for _ in 0..bursts {
        for _ in 0..150 {
            TcpStream::connect(("127.0.0.1", port)).unwrap().read_to_end(&mut Vec::new()).unwrap();
            sleep(Duration::from_millis(2));
        }
        sleep(Duration::from_millis(200));
    }
    sleep(Duration::from_secs(2));
    signal(child.id(), libc::SIGTERM);
    output.read_to_string(&mut out).unwrap();
    Ran { out, ..child.wait_with_output().unwrap().into() }
}

#[test]
fn a_servers_idle_time_is_no_evidence() {
    let cases =
        [("in_global serves", 3), ("in_global serves fault", 3), ("in_global serves fault", 0)];
    let ran = each(&cases, |&(words, bursts)| served(words, bursts));
    assert_steady(&ran[0]);
    assert_eq!(first_finding(&ran[1])["holder"], "CACHE");
    assert_eq!(ran[2].code, 3, "{:?}", ran[2]);
}

/// Reading a library's symbols from a cold disk can hold it up for seconds.
#[test]
fn a_supervisor_that_is_held_up_still_sees_even_growth() {
    let script = "import sys, time\nKEPT = []\nfor step in range(2000):
        block = bytes(20_000)
        KEPT += [block] * (sys.argv[1] == 'fault')
        step in (1200, 1999) and print(flush=True)
        time.sleep(0.001)";
    let ran = each(&["clean", "fault"], |fault| {
        let mut command = watch(&[]);
        command.args([&service().words[0], "-c", script, fault]).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        for signal in [libc::SIGSTOP, libc::SIGCONT] {
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            // SAFETY: it takes no pointer, and the process is this test's own child.
            assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
        }
        Ran::from(child.wait_with_output().unwrap())
    });
    assert_steady(&ran[0]);
    let finding = first_finding(&ran[1]);
    assert!(finding["kind"] == "growth" && finding["holder"] == "KEPT", "{finding:#}");
}

#[test]
fn it_attaches_inside_code_that_has_no_builtins() {
    let script = "eval('[[0] * 999 for _ in steps]', {'__builtins__': {}, 'steps': range(20_000)})";
    let mut command = watch(&[]);
    command.args([&service().words[0], "-S", "-c", script]);
    let ran = Ran::of(command);
    assert!(
        ran.report()["programs"].as_u64() > Some(0) && !ran.out.contains("attaching"),
        "{ran:?}"
    );
}
