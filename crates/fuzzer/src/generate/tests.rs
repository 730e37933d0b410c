use super::*;
use crate::model::dry_run;

fn programs(theme: Theme, count: usize) -> impl Iterator<Item = Program> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| generate(theme, Dialect::WHOLE, &[(); 400].map(|()| random.u8(..))))
}

#[test]
fn every_operation_and_block_is_generated() {
    let text: String = programs(Theme::Mixed, 3000).map(|program| program.to_string()).collect();
    let calls = Op::ALL.iter().map(|op| format!("{}(", op.name()));
    let blocks = [
        "loop {",
        "repeat 256",
        "no_grad",
        "save_on_cpu",
        "thread",
        " on v",
        "try",
        "fail_allocation",
        "memory_limit",
    ];
    for wanted in calls.chain(blocks.map(String::from)) {
        assert!(text.contains(&wanted), "{wanted}");
    }
}

#[test]
fn printing_and_then_parsing_gives_the_same_program() {
    let typed = "source a#b\ncatches c error\nexpect race\ncpu = 1e-7; f16 = 'half'; x, = [{'a \"b': 'cpu', c: -2.0}]
        on ({s: stream()}.s) { y = [x['a \"b'], (1)['c'], x.c[-1], cpu]; drop(x, y) }";
    let generated = Theme::ALL.into_iter().flat_map(|theme| programs(theme, 200));
    for program in generated.chain([parse(typed).unwrap()]) {
        assert_eq!(parse(&program.to_string()).unwrap().meaning(), program.meaning(), "{program}");
    }
}

#[test]
fn any_bytes_give_a_program() {
    for byte in 0..=255 {
        for length in [0, 1, 60, 2000] {
            let program = generate(Theme::Mixed, Dialect::WHOLE, &vec![byte; length]);
            assert!(dry_run(&program, Dialect::WHOLE).unwrap().is_none(), "{program}");
        }
    }
}

#[test]
fn shrinking_leaves_only_what_the_predicate_needs() {
    let calls_tanh = |program: &Program| program.to_string().contains("tanh(");
    for program in programs(Theme::Graph, 200).filter(calls_tanh) {
        let small = shrink(&program, Dialect::WHOLE, &mut |candidate| Some(calls_tanh(candidate)));
        assert!(calls_tanh(&small) && small.statements() <= 2, "{small}\nfrom\n{program}");
    }
}

#[test]
fn shrinking_takes_an_operation_out_of_a_checkpoint_and_prefers_a_built_in_one() {
    let text = "a = ones([2]); add_(a, checkpoint([split(a, 2)[0]], [tanh, custom_mul])[1])";
    let small = shrink(&parse(text).unwrap(), Dialect::WHOLE, &mut |candidate| {
        Some(candidate.to_string().contains("mul"))
    });
    let small = small.to_string();
    assert!(small.starts_with("mul(") && !small.contains("split"), "{small}");
}

#[test]
fn shrinking_brings_in_no_race() {
    let text = "s = stream(); x = ones([4], cuda:0); exp(x); fork(s); on s { tanh(x) }; join(s)";
    let small = shrink(&parse(text).unwrap(), Dialect::WHOLE, &mut |candidate| {
        assert!(dry_run(candidate, Dialect::WHOLE).unwrap().is_none(), "{candidate}");
        Some(
            ["cuda:0", "tanh(x)", "on s", "x = "]
                .iter()
                .all(|part| candidate.to_string().contains(part)),
        )
    });
    assert!(small.statements() <= 6 && !small.to_string().contains("exp"), "{small}");
}

#[test]
fn a_corpus_builds_on_earlier_programs() {
    let (mut corpus, mut random) = (Corpus::empty(), fastrand::Rng::with_seed(1));
    let guided = (0..500).map(|_| corpus.next_program(Theme::Graph, Dialect::WHOLE, &mut random));
    let with_an_earlier_start = |programs: Vec<Program>| {
        let mut starts = std::collections::BTreeSet::new();
        let start = |program: &Program| String::from_iter(program.to_string().lines().take(5));
        programs.iter().filter(|program| !starts.insert(start(program))).count()
    };
    let guided = with_an_earlier_start(guided.collect());
    let fresh = with_an_earlier_start(programs(Theme::Graph, 500).collect());
    assert!(guided > 100 && fresh < 20, "{guided} against {fresh}");
}

#[test]
fn a_refused_step_may_have_read_its_tensors() {
    let flaw = |order: &str| {
        let text = format!(
            "a = ones([2], cuda:0); s = stream(); {order}
            on s {{ try {{ scatter([a, ones([])], [cpu]) }} }}; synchronize()"
        );
        dry_run(&parse(&text).unwrap(), Dialect::WHOLE).unwrap()
    };
    assert!(matches!(flaw(""), Some(Flaw::Race(_))) && flaw("fork(s)").is_none());
}
