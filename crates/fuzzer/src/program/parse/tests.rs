use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::parse;
use crate::program::source::decode;

fn meaning(bytes: &[u8]) -> String {
    parse(&decode(bytes)).unwrap().meaning()
}

const CLEAN: &str = "# A comment.
source https://example.org/pull/1#part
catches scatter-cycle growth
loop {
    x = randn([8, 16], device=cuda:0, dtype=f32, requires_grad=true)
    parts = scatter({input: x, extras: [x, 2]}, [cuda:0, cuda:1])
}
";

#[test]
fn files_as_people_type_them_mean_the_same() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(unit).collect()
    };
    let mut variants = vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    variants.push([b"# caf\xe9\n", CLEAN.as_bytes()].concat());
    variants.extend([format!("\u{feff}{CLEAN}").into_bytes(), CLEAN.trim_end().into()]);
    for (from, to) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \n\n"),
        ("\n", "  # why\n"),
        (" ", "\t"),
        (" ", "\u{a0}"),
        ("]", ",]"),
        (")", ",)"),
        (")\n", ");\n"),
        (", ", ",\n"),
        ("=", " = "),
        ("loop {", "loop\n{"),
        ("true", "True"),
        ("cuda:0", "'cuda:0'"),
        ("cuda:0", "\"cuda\""),
        ("cuda:1", "“cuda:1”"),
        ("input", "'input'"),
        ("f32", "torch.float32"),
        ("[8, 16]", "(8, 1_6)"),
        ("# A comment.", "format 1"),
    ] {
        variants.push(CLEAN.replace(from, to).into_bytes());
    }
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(CLEAN.as_bytes()), "{}", decode(&variant));
    }
    assert_ne!(meaning(CLEAN.replace("true", "False").as_bytes()), meaning(CLEAN.as_bytes()));
}

#[test]
fn each_program_error_has_its_place_and_its_advice() {
    for (text, place, message, help) in [
        ("x = rand([1])", (1, 5), "unknown operation `rand`", "`randn`"),
        ("total = 1\n\tx = exp(totl)", (2, 10), "unknown name `totl`", "`total`"),
        ("x = ones([1], devcie=cpu)", (1, 15), "no parameter `devcie`", "`device`"),
        ("l = loader([1], num_workers=1)", (1, 17), "no parameter", "`workers`"),
        ("x = ones([1], device=cdua)", (1, 22), "unknown name", "`cuda`"),
        ("x = ones([1], dtype=flaot32)", (1, 21), "unknown name", "`float32`"),
        ("x = ones([1], requires_grad=ture)", (1, 29), "unknown name", "`true`"),
        ("lop {\n}", (1, 1), "unknown statement", "`loop`"),
        ("sorce https://a.b/c", (1, 1), "unknown statement", "`source`"),
        ("catches a-bug grwth", (1, 15), "unknown kind", "`growth`"),
        ("catches growth", (1, 1), "takes a bug and a kind", "as in"),
        ("format 2", (1, 8), "reads format 1", "newer"),
        ("loop { x = 1 }\ny = x", (2, 5), "unknown name `x`", "line 1"),
        ("loop {\n  x = ones([1]\n  y = x\n}", (2, 11), "not closed", "line 2"),
        ("loop {\n  x = 1", (1, 6), "not closed", "`}`"),
        ("x = 1\ny = x + x", (2, 7), "end of the statement", "`add(a, b)`"),
        ("x = 1\nx.backward()", (2, 3), "no `.`", "`backward(x)`"),
        ("x = 1\ny = x.add(2)", (2, 7), "no `.`", "`add(x, ...)`"),
        ("x = randn(8, 16, device=cpu)", (1, 14), "one list", "`randn([8, 16])`"),
        ("x = ones([1], cuda1)", (1, 15), "unknown name", "`cuda:1`"),
        ("x = torch.randn([1])", (1, 11), "no `.`", "`randn(shape"),
        ("x = narrow(1, 0)", (1, 5), "needs its `start`", "narrow(input"),
        ("loop { loop { x = 1 } }", (1, 8), "inside `loop`", "repeat"),
        ("repeat 100000 { repeat 100000 { x = 1 } }", (1, 24), "limit", ""),
        ("x = 99999999999999999999", (1, 5), "too large", ""),
        ("# nothing\n", (1, 1), "no statements", ""),
    ] {
        let program_error = parse(text).unwrap_err();
        assert_eq!((program_error.at.line, program_error.at.column), place, "{program_error:?}");
        assert!(program_error.message.contains(message), "{program_error:?}");
        assert!(program_error.help.as_deref().unwrap_or("").contains(help), "{program_error:?}");
    }
}

#[test]
fn nesting_is_refused_past_its_limit() {
    let nested = |open: &str, middle, close: &str, depth| {
        parse(&format!("x = 1\n{}{middle}{}", open.repeat(depth), close.repeat(depth)))
    };
    for (open, middle, close) in
        [("no_grad {", "x = 1", "}"), ("exp(", "x", ")"), ("", "y = x", "[0]")]
    {
        assert!(nested(open, middle, close, 32).is_ok());
        for depth in [33, 100_000] {
            assert!(
                nested(open, middle, close, depth).unwrap_err().message.contains("limit of 32")
            );
        }
    }
}

#[test]
fn a_variable_may_be_named_like_a_header_or_a_device() {
    let program = parse("source = ones([1])\npinned = to(source, pinned)\nb = to(pinned, pinned)");
    assert_eq!(program.unwrap().variables, ["source", "pinned", "b"]);
}

#[test]
fn a_program_error_is_shown_under_its_line() {
    let text = "\n\tx = rand([1]) # \x1b[31m";
    let expected = "unknown operation `rand`
 --> a.leak:2:6
  |
2 |     x = rand([1]) # \u{fffd}[31m
  |         ^^^^
  = help: did you mean `randn`?";
    assert_eq!(parse(text).unwrap_err().render("a.leak", text), expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_parses_or_names_one_of_its_lines(
        edits in prop::collection::vec((0..CLEAN.len(), any::<u8>(), 0..CLEAN.len()), 1..6),
    ) {
        let mut bytes = CLEAN.as_bytes().to_vec();
        for (place, byte, other) in edits {
            bytes[place] = if byte % 4 == 0 { byte } else { CLEAN.as_bytes()[other] };
        }
        let text = decode(&bytes);
        if let Err(program_error) = parse(&text) {
            prop_assert!((1..=text.lines().count()).contains(&(program_error.at.line as usize)));
            prop_assert!(program_error.render("a.leak", &text).contains('^'));
        }
    }
}
