//! The fingerprints of Rust checks. They hash this file's name and the names of its functions.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use leakgate::Check;
use leakgate::probe::{self, Memory};

use crate::released::assert_as_released;

fn assert_first_as_released(case: &str, check: Check, body: impl FnMut(usize)) {
    let report = check.passes(256).run(body);
    let finding = report.findings().first().unwrap_or_else(|| panic!("{case}: {report}"));
    assert_as_released(&format!("check {case} {}", finding.kind), &finding.fingerprint);
}

#[inline(never)]
fn record() -> Vec<u8> {
    black_box(vec![1; 100])
}

#[leakgate::test]
fn containers() {
    let grows = |case, body: &mut dyn FnMut(usize)| {
        assert_first_as_released(case, Check::new(), body);
    };
    let (mut hashed, mut sorted) = (HashMap::new(), BTreeMap::new());
    let (mut queue, mut list) = (VecDeque::new(), LinkedList::new());
    let (outbox, _inbox) = mpsc::channel();
    grows("box", &mut |pass| _ = black_box(Box::leak(Box::new(pass))));
    grows("string", &mut |pass| _ = black_box(format!("{pass:9}").leak()));
    grows("vec", &mut |_| _ = record().leak());
    grows("arc", &mut |pass| std::mem::forget(black_box(Arc::new(pass))));
    grows("hash-map", &mut |pass| _ = hashed.insert(pass, record()));
    grows("b-tree-map", &mut |pass| _ = sorted.insert(pass, [0_u8; 100]));
    grows("vec-deque", &mut |_| queue.push_back(record()));
    grows("linked-list", &mut |pass| {
        list.push_back(pass);
        // A tail call would take the closure off the stack in some builds.
        black_box(&list);
    });
    grows("channel", &mut |pass| outbox.send([pass; 100]).unwrap());
}

#[leakgate::test]
fn cycle() {
    struct Node(RefCell<Option<Rc<Node>>>);
    assert_first_as_released("cycle", Check::new(), |_| {
        let node = Rc::new(Node(RefCell::new(None)));
        node.0.replace(Some(black_box(node.clone())));
    });
}

#[leakgate::test]
fn other_resources() {
    let (mut files, count) = (Vec::with_capacity(1000), std::cell::Cell::new(0));
    assert_first_as_released("descriptors", Check::new(), |_| {
        files.push(std::fs::File::open("/dev/null").unwrap());
    });
    for name in ["queue", "events"] {
        let check = Check::new().counter(name, || count.get());
        assert_first_as_released(name, check, |_| count.set(count.get() + 1));
    }
    // A sanitizer has its own `malloc`.
    #[cfg(not(leakgate_sanitized))]
    assert_first_as_released("malloc", Check::new(), |_| {
        // SAFETY: no precondition.
        black_box(unsafe { libc::malloc(10_000) });
    });
    assert_first_as_released("pool", Check::new(), |pass| {
        probe::gave_out(Memory::Device, 4096 * (1 + pass as u64), 4096);
    });
}

#[leakgate::test]
fn limits() {
    let mut kept = None;
    let retained = Check::new().max_retained(10);
    assert_first_as_released("retained", retained, |_| _ = kept.get_or_insert_with(record));
    assert_first_as_released("peak", Check::new().max_peak(10), |_| drop(record()));
}
