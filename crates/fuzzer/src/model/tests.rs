use super::*;
use crate::program::{Machine, Variables, parse, walk};

/// Notes the live bytes at each `settle()`.
#[derive(Default)]
struct Scales {
    model: Model,
    bytes: Vec<u64>,
    /// With this, it also sweeps as a run does, and notes the most objects that it held.
    size_max: Option<usize>,
}

impl Machine for Scales {
    fn call(&mut self, step: &Step, site: StepLocation) -> std::result::Result<Value, Halt> {
        if step.op == Op::Settle {
            self.model.sweep();
            self.bytes.push(self.model.footprint().bytes);
        }
        self.model.apply(step).map_err(|invalid| invalid.into_halt(step.op, site))
    }

    fn release(
        &mut self,
        handle: Handle,
        _: Option<Handle>,
        _: StepLocation,
    ) -> std::result::Result<(), Halt> {
        self.model.release(handle);
        Ok(())
    }

    fn end_statement(&mut self, site: StepLocation, _: Variables) -> std::result::Result<(), Halt> {
        if let Some(size_max) = &mut self.size_max {
            *size_max = self.model.store.len().max(*size_max);
            self.model.sweep_if_due(site);
        }
        Ok(())
    }

    fn wants_pass(
        &mut self,
        _: usize,
        _: StepLocation,
        _: Variables,
    ) -> std::result::Result<bool, Halt> {
        Ok(false)
    }
}

/// `w` is a leaf of 40 bytes.
fn live_bytes(body: &str) -> Vec<u64> {
    let program = parse(&format!("w = ones([10], requires_grad=true); {body}")).unwrap();
    let mut scales = Scales::default();
    walk(&program, &mut scales).unwrap();
    scales.model.sweep();
    assert_eq!(scales.model.footprint(), Footprint::default(), "{body}");
    scales.bytes
}

#[test]
fn the_dead_do_not_put_off_the_sweep() {
    let live = String::from_iter((0..40).map(|number| format!("x{number} = ones([]); ")));
    let program = parse(&format!("{live} repeat 5000 {{ y = exp(x0) }}")).unwrap();
    let mut scales = Scales { size_max: Some(0), ..Scales::default() };
    walk(&program, &mut scales).unwrap();
    assert!(scales.size_max < Some(1000), "{:?}", scales.size_max);
}

#[test]
fn a_storage_lives_as_long_as_something_reaches_it() {
    for (body, expected) in [
        (
            "y = sum(exp(w)); settle(); backward(y); settle(); zero_grad(w); settle()",
            &[84, 84, 44][..],
        ),
        ("y = sum(exp(w)); backward(y, retain_graph=true); settle()", &[124]),
        ("y = sum(mul(add(w, 1), ones([10]))); settle()", &[84]),
        ("y = sum(mul(add(w, 1), add(w, 2))); settle()", &[124]),
        ("y = sum(add(w, 1)); drop(w); settle()", &[4]),
        ("no_grad { y = sum(exp(w)); settle() }; settle()", &[44, 40]),
        ("v = narrow(exp(exp(w)), 0, 0, 1); settle(); v = detach(v); settle()", &[120, 80]),
        ("c = to_dlpack(exp(exp(w))); settle(); from_dlpack(c); settle()", &[80, 40]),
        ("a = reshape(w, [2, -1]); settle(); b = reshape(transpose(a), [10]); settle()", &[40, 80]),
        ("a, b = scatter([w], [cpu, cuda:0]); drop(w); settle(); drop(a); settle()", &[60, 20]),
        ("try { scatter([w, ones([])], [cuda:0]) }; settle()", &[40]),
        (
            "i = iter(loader([1], batches=3, workers=1)); settle(); next(i); next(i); settle()",
            &[48, 44],
        ),
    ] {
        assert_eq!(live_bytes(body), expected, "{body}");
    }
}

fn dry(body: &str) -> std::result::Result<Option<&'static str>, String> {
    let program = parse(&format!("w = ones([10], requires_grad=true); {body}")).unwrap();
    let name = |flaw| if let Flaw::Race(_) = flaw { "race" } else { "unsteady" };
    dry_run(&program, Default::default())
        .map(|flaw| flaw.map(name))
        .map_err(|program_error| program_error.message)
}

#[test]
fn a_loop_that_keeps_more_with_each_pass_is_unsteady() {
    for (body, flaw) in [
        ("t = zeros([]); loop { t = add(t, sum(w)) }", Some("unsteady")),
        ("t = zeros([]); loop { t = add(t, detach(sum(w))) }", None),
        ("t = zeros([1]); loop { t = cat([t, ones([1])]) }", Some("unsteady")),
        ("t = zeros([10]); loop { add_(t, w) }", Some("unsteady")),
        ("loop { backward(sum(exp(w)), create_graph=true) }", Some("unsteady")),
        ("loop { backward(sum(exp(w)), create_graph=true); zero_grad(w) }", None),
        ("a = none; b = none; loop { b = a; a = exp(w) }", None),
    ] {
        assert_eq!(dry(body), Ok(flaw), "{body}");
    }
}

#[test]
fn an_invalid_step_is_a_program_error_unless_it_is_under_try() {
    for (body, reason) in [
        ("add(w, ones([3]))", "do not broadcast"),
        ("add(w, ones([10], cuda:0))", "on cpu and cuda:0"),
        ("exp_(narrow(w, 0, 0, 1))", "under `no_grad`"),
        ("y = sum(exp(w)); backward(y); backward(y)", "released the graph"),
        ("e = exp(w); y = sum(e); add_(e, 1); backward(y)", "changed in place"),
        ("c = to_dlpack(w); from_dlpack(c); from_dlpack(c)", "consumed"),
        ("reshape(w, [3, -1])", "cannot become"),
    ] {
        assert!(dry(body).unwrap_err().contains(reason), "{body}");
        assert_eq!(dry(&format!("try {{ {body} }}")), Ok(None));
    }
}

#[test]
fn a_limit_holds_under_try_too() {
    for body in [
        "zeros([100000, 100000])",
        "zeros([0, 9000000000000000000])",
        "zeros([1, 1, 1, 1, 1, 1, 1, 1, 1])",
        "add(zeros([100000, 1]), zeros([100000]))",
        "x = zeros([200000000]); y = [exp(x), exp(x), exp(x), exp(x), exp(x)]",
        "x = zeros([8000, 8000]); matmul(x, x)",
        "split(zeros([5000]), 1)",
        "repeat 20 { w = [w, w] }",
        "repeat 40 { w = [w] }",
        "loader([1], workers=1000)",
    ] {
        assert!(dry(&format!("try {{ {body} }}")).unwrap_err().contains("limit"), "{body}");
    }
}

#[test]
fn a_program_races_unless_it_orders_its_streams() {
    let setting = "s = stream(cuda:0); x = ones([4], cuda:0); p = ones([4], pinned)";
    for (body, flaw) in [
        ("on s { exp(x) }; synchronize()", Some("race")),
        ("fork(s); on s { exp(x) }; drop(x)", Some("race")),
        ("fork(s); on s { exp(x) }; record_stream(x, s); drop(x)", None),
        ("fork(s); on s { exp(x) }; join(s); drop(x)", None),
        ("fork(s); on s { exp(x) }; exp_(x); join(s)", Some("race")),
        ("y = to(p, cuda:0, non_blocking=true); exp_(p)", Some("race")),
        ("y = to(p, cuda:0, non_blocking=true); exp(p); drop(p)", None),
        ("k = all_reduce([x]); exp(x)", Some("race")),
        ("wait(all_reduce([x])); exp(x)", None),
        ("stall(s); loop { record_stream(exp(x), s) }", Some("unsteady")),
        ("loop { stall(s); record_stream(exp(x), s); synchronize(s) }", None),
    ] {
        assert_eq!(dry(&format!("{setting}; {body}")), Ok(flaw), "{body}");
    }
}

#[test]
fn a_race_is_seen_also_beside_a_large_graph() {
    let setting = "y = w; repeat 2000 { y = exp(y) }; s = stream(); x = ones([1], cuda:0); fork(s)";
    let flaw = |ending: &str| dry(&format!("{setting}; on s {{ exp(x) }}; {ending}"));
    assert_eq!(
        (flaw("drop(x)"), flaw("record_stream(x, s); drop(x)")),
        (Ok(Some("race")), Ok(None))
    );
}
