//! A finding names the line that made the memory, and its holder. `tests/profiles` runs these with
//! no optimisation, and in release.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::rc::{Rc, Weak};
use std::sync::{Mutex, mpsc};
use std::thread;

use leakgate::probe::{self, Memory};
use leakgate::{Check, Report};
use serde_json::Value;

/// The report of `body` with `leaks` set, as JSON and as text. Without it the body must be clean.
fn finding_of(mut body: impl FnMut(usize, bool)) -> (Value, Report) {
    Check::new().passes(512).assert_steady(|pass| body(pass, false));
    let folder = tempfile::tempdir().unwrap();
    let report = Check::new().passes(512).report(folder.path()).run(|pass| body(pass, true));
    let mut whole: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    assert_eq!(whole["findings"][0]["kind"], "growth", "{report}");
    (whole["findings"][0].take(), report)
}

/// The text of the user's innermost line.
fn line_of(allocation: &Value) -> &str {
    let mut frames = allocation["frames"].as_array().unwrap().iter();
    frames
        .find(|frame| frame["code"] == "user")
        .and_then(|frame| frame["text"].as_str())
        .unwrap_or("")
}

/// `hops` has the comment at the end of each line on the path. The last is the largest origin too.
#[track_caller]
fn assert_held((finding, report): (Value, Report), kind: &str, name: &str, hops: &[&str]) {
    println!("{report}");
    let [holder] = &finding["holders"].as_array().unwrap()[..] else { panic!("not one holder") };
    assert_eq!(holder["root"]["kind"], kind);
    assert!(holder["root"]["name"].as_str().unwrap_or("").ends_with(name));
    assert!(report.to_string().contains(holder["root"]["description"].as_str().unwrap()));
    let mark = |allocation| line_of(allocation).rsplit("// ").next().unwrap();
    let mut marks: Vec<_> = holder["hops"].as_array().unwrap().iter().map(mark).collect();
    marks.dedup();
    assert_eq!(marks, hops);
    assert_eq!(mark(&finding["origins"][0]), hops[hops.len() - 1]);
}

fn record(pass: usize) -> Vec<u8> {
    black_box(vec![pass as u8; 1000]) // record
}

#[leakgate::test]
fn a_static_map() {
    static CACHE: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let found = finding_of(|pass, leaks| {
        CACHE.lock().unwrap().insert(if leaks { pass } else { 0 }, record(pass)); // map
    });
    assert_eq!(
        (found.0["origins"][0]["bytes"].as_f64(), found.0["origins"][0]["blocks"].as_f64()),
        (Some(1000.0), Some(1.0))
    );
    let text = found.1.to_string();
    assert!(text.contains("^ its holder is allocated here"), "{text}");
    assert!(text.contains("if the BTreeMap is a cache with a bound"), "{text}");
    assert_held(found, "static", "::CACHE", &["map", "record"]);
}

thread_local! {
    static LOG: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

fn log(pass: usize, leaks: bool) {
    LOG.with_borrow_mut(|log| {
        log.truncate(if leaks { usize::MAX } else { 0 });
        log.push(record(pass)); // log
    });
}

#[leakgate::test]
fn a_thread_local() {
    assert_held(finding_of(log), "thread-local", "::LOG", &["log", "record"]);
}

#[leakgate::test]
fn a_thread_local_of_another_thread() {
    let ((ask, orders), (answer, answers)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
    let serve = move || {
        for (pass, leaks) in orders {
            log(pass, leaks);
            answer.send(()).unwrap();
        }
    };
    thread::Builder::new().name("logger".into()).spawn(serve).unwrap();
    let found = finding_of(|pass, leaks| {
        ask.send((pass, leaks)).map(|()| answers.recv().unwrap()).unwrap()
    });
    assert_eq!(found.0["holders"][0]["root"]["thread"], "logger");
    assert_held(found, "thread-local", "::LOG", &["log", "record"]);
}

#[derive(Default)]
struct Trainer {
    history: Vec<Vec<u8>>,
}

impl Trainer {
    fn step(&mut self, pass: usize, leaks: bool) {
        self.history.truncate(if leaks { usize::MAX } else { 0 });
        self.history.push(record(pass)); // history
    }
}

#[leakgate::test]
fn a_vec_in_the_tests_own_struct() {
    let mut trainer = Trainer::default();
    let found = finding_of(|pass, leaks| trainer.step(pass, leaks));
    assert_held(found, "stack", "a_vec_in_the_tests_own_struct", &["history", "record"]);
}

#[leakgate::test]
fn a_struct_that_the_body_owns() {
    let mut trainer = Trainer::default();
    let report = leakgate::check(move || trainer.step(0, true));
    assert!(
        report.findings()[0].holder.as_ref().unwrap().ends_with("a_struct_that_the_body_owns"),
        "{report}"
    );
}

#[leakgate::test]
fn a_hash_map_behind_a_box() {
    let mut index = black_box(Box::new(HashMap::new())); // box
    let found = finding_of(|pass, leaks| {
        index.insert(if leaks { pass } else { 0 }, record(pass)); // table
    });
    assert_held(found, "stack", "a_hash_map_behind_a_box", &["box", "table", "record"]);
}

#[derive(Default)]
struct Node {
    _data: Vec<u8>,
    strong: RefCell<Option<Rc<Node>>>,
    _weak: Weak<Node>,
}

#[leakgate::test]
fn an_rc_cycle() {
    let found = finding_of(|pass, leaks| {
        let parent = Rc::new(Node::default()); // parent
        let (strong, _weak) = (leaks.then(|| parent.clone()).into(), Rc::downgrade(&parent));
        let child = Rc::new(Node { _data: record(pass), strong, _weak }); // child
        black_box(&parent).strong.replace(Some(child));
    });
    assert_held(found, "cycle", "", &["parent", "child", "record"]);
}

#[leakgate::test]
fn a_channel_that_nobody_reads() {
    let (sender, receiver) = mpsc::channel(); // channel
    let found = finding_of(|pass, leaks| {
        sender.send(record(pass)).unwrap(); // send
        drop((!leaks).then(|| receiver.recv()));
    });
    assert_eq!(found.0["holders"][0]["hops"][0]["what"], "channel");
    assert_held(found, "stack", "a_channel_that_nobody_reads", &["channel", "send", "record"]);
}

struct Button {
    label: Vec<u8>,
    on_click: RefCell<Option<Box<dyn Fn() -> usize>>>,
}

#[leakgate::test]
fn a_callback_that_captures_its_owner() {
    let found = finding_of(|pass, leaks| {
        let button = Rc::new(Button { label: record(pass), on_click: None.into() }); // owner
        let owner = leaks.then(|| button.clone());
        let callback = Box::new(move || owner.as_ref().map_or(0, |owner| owner.label.len())); // callback
        black_box(&button).on_click.replace(Some(callback));
    });
    assert_held(found, "cycle", "", &["callback", "owner", "record"]);
}

#[leakgate::test]
fn a_block_that_is_forgotten() {
    let found = finding_of(|pass, leaks| _ = leaks.then(|| record(pass).leak()));
    assert!(found.0["holders"][0]["guess"].is_string());
    assert_held(found, "lost", "", &["record"]);
}

#[leakgate::test]
fn a_pools_block_is_traced_through_its_owner_and_not_the_pools_books() {
    static BOOKS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    BOOKS.lock().unwrap().reserve(1024);
    let mut tensors: Vec<Box<u64>> = Vec::new();
    let found = finding_of(|_, leaks| {
        let address = 0x7000_0000 + 4096 * tensors.len() as u64;
        BOOKS.lock().unwrap().push(address);
        probe::gave_out(Memory::Device, address, 4096); // block
        let tensor = Box::new(address); // tensor
        tensors.push(tensor); // list
        if !leaks {
            BOOKS.lock().unwrap().pop();
            probe::took_back(Memory::Device, *tensors.pop().unwrap());
        }
    });
    assert_held(found, "stack", "not_the_pools_books", &["list", "tensor", "block"]);
}

#[leakgate::test]
fn a_cache_that_turns_over_is_no_origin() {
    let (mut cache, mut trainer) = (vec![String::new(); 64], Trainer::default());
    let found = finding_of(|pass, leaks| {
        cache[pass % 64] = "x".repeat(100_000);
        trainer.step(pass, leaks);
    });
    assert!(!found.0["origins"].to_string().contains("repeat(100_000)"), "{}", found.1);
    assert_held(found, "stack", "a_cache_that_turns_over_is_no_origin", &["history", "record"]);
}
