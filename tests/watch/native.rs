//! Each cause of growth, and what is none, in a C program.

use std::io::Read;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::command::signal;
use crate::program::{assert_steady, daemon, each, first_finding, registry};
use crate::ran::Ran;

#[test]
fn held_memory_names_its_static_whatever_comes_before_or_after() {
    each(&["held", "held loads", "held tidy", "held idles"], |words| {
        let finding = daemon().catch(&[], words);
        daemon().assert_blames(&finding, "held");
        assert_eq!(
            json!([finding["cause"], finding["holder"]]),
            json!(["held", "sessions"]),
            "{finding:#}"
        );
        let bytes = finding["origins"][0]["bytes"].as_f64().unwrap();
        assert!((0.8..1.2).contains(&(bytes / 20e6)), "{finding:#}");
        assert!(finding["seconds_left"].as_f64() > Some(0.0), "{finding:#}");
    });
}

#[test]
fn each_other_cause_and_resource_is_named_with_its_line() {
    let cases = [
        ("lost", "c-heap", json!("lost")),
        ("holes", "resident", json!("fragmentation")),
        ("own_arena", "resident", json!("untracked")),
        ("shared", "shared-memory", json!(null)),
        ("descriptors", "descriptors", json!(null)),
        ("threads", "threads", json!(null)),
        ("unjoined", "threads", json!(null)),
        ("concatenates", "c-heap", json!("held")),
        ("ring", "c-heap", json!("held")),
        ("activations", "c-heap", json!("lost")),
    ];
    for cases in cases.chunks(5) {
        each(cases, |(function, resource, cause)| {
            let finding = daemon().catch(&[], function);
            assert_eq!(
                (&finding["resource"], &finding["cause"]),
                (&json!(resource), cause),
                "{finding:#}"
            );
            daemon().assert_blames(&finding, function);
        });
    }
}

#[test]
fn memory_that_two_stacks_replace_in_turn_is_growth() {
    daemon().assert_blames(&daemon().catch(&[], "alternates"), "hooks");
}

#[test]
fn a_supervisor_that_is_held_up_gives_the_same_verdict() {
    let ran = each(&["ring", "ring fault"], |words| {
        let mut command = daemon().command(&[], words);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0; b"started\n".len()]).unwrap();
        for (milliseconds, number) in [(500, libc::SIGSTOP), (1000, libc::SIGCONT)] {
            sleep(Duration::from_millis(milliseconds));
            signal(child.id(), number);
        }
        Ran::from(child.wait_with_output().unwrap())
    });
    assert_steady(&ran[0]);
    daemon().assert_blames(&first_finding(&ran[1]), "ring");
}

#[test]
fn a_cpp_program_is_blamed_and_not_its_standard_library_on_any_allocator() {
    let jemalloc =
        ["/usr/lib/x86_64-linux-gnu", "/usr/lib64"].map(|it| format!("{it}/libjemalloc.so.2"));
    let installed = jemalloc.into_iter().filter(|path| std::path::Path::new(path).exists());
    let program = registry();
    each(&Vec::from_iter(installed.chain([String::new()])), |allocator| {
        let ran = each(&["clean", "fault"], |words| {
            let mut command = program.command(&[], words);
            command.env("LD_PRELOAD", allocator);
            Ran::of(command)
        });
        assert_steady(&ran[0]);
        program.assert_blames(&first_finding(&ran[1]), "record(int)");
    });
}

#[test]
fn children_that_are_never_reaped_are_growth() {
    assert_eq!(daemon().catch(&[], "children")["resource"], "processes");
}

#[test]
fn filling_a_buffer_that_was_allocated_at_the_start_is_steady() {
    assert_steady(&daemon().run(&[], "replay_buffer"));
}

#[test]
fn identical_workers_give_one_finding() {
    each(&[("held", "held"), ("copying", "copy-on-write")], |(words, cause)| {
        let words = format!("{words} workers");
        assert_steady(&daemon().run(&[], &words));
        let ran = daemon().run(&[], &format!("{words} fault"));
        let finding = first_finding(&ran);
        assert_eq!(ran.report()["findings"].as_array().unwrap().len(), 1, "{ran:?}");
        assert_eq!(
            (&finding["cause"], finding["pids"].as_array().unwrap().len()),
            (&json!(cause), 2)
        );
    });
}

#[test]
fn a_killed_process_is_still_judged() {
    let ran = each(&["held killed", "held killed fault"], |words| daemon().run(&[], words));
    assert_eq!((ran[0].code, &ran[0].report()["findings"]), (128 + 9, &json!([])), "{:?}", ran[0]);
    daemon().assert_blames(&first_finding(&ran[1]), "held");
}

#[test]
fn growth_under_the_least_is_a_note() {
    let ran =
        each(&["1MiB", "100KiB"], |least| daemon().run(&["--min-growth", least], "small fault"));
    assert_steady(&ran[0]);
    assert!(ran[0].report()["notes"][0].as_str().unwrap().contains("`small`"), "{:?}", ran[0]);
    daemon().assert_blames(&first_finding(&ran[1]), "small");
}

#[test]
fn a_known_finding_hides_no_other() {
    let (folder, mut entries) = (tempfile::tempdir().unwrap(), String::new());
    let run = |entries: &str| {
        std::fs::write(folder.path().join("known.toml"), format!("format = 1\n{entries}")).unwrap();
        let mut command = daemon().command(&[], "two_leaks fault");
        command.env("LEAKGATE_CONFIG", folder.path().join("known.toml"));
        Ran::of(command)
    };
    for function in ["held", "lost"] {
        let ran = run(&entries);
        let findings = ran.report()["findings"].as_array().unwrap().clone();
        let new = findings.iter().find(|finding| finding["known"] == false).expect("a new finding");
        daemon().assert_blames(new, function);
        let (fingerprint, link) = (&new["fingerprint"], "https://example.com");
        entries +=
            &format!("[[known]]\nfingerprint = {fingerprint}\nreason = 'later'\nlink = '{link}'\n");
    }
    assert_eq!(run(&entries).code, 0);
}
