//! The `#[leakgate::test]` attribute. Use it through the `leakgate` crate.
//!
//! It needs only the name and the body of a function, so it does without a parser crate and keeps
//! the light build short.

use proc_macro::{Delimiter, Group, Span, TokenStream, TokenTree};

/// Runs a test in a process of its own.
///
/// Every thread is then counted, other tests cannot disturb the counters, the C heap is exact, and
/// a stack overflow fails this test alone. It takes the place of `#[test]`, and stacks with
/// `#[tokio::test]`, `#[should_panic]` and `#[ignore]` in any order.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = match arguments.into_iter().next() {
        Some(argument) => Err((argument.span(), "`#[leakgate::test]` takes no arguments")),
        None => expand(item.clone().into_iter().collect()),
    };
    expanded
        .unwrap_or_else(|(span, message)| error(span, message).into_iter().chain(item).collect())
}

fn expand(mut tokens: Vec<TokenTree>) -> Result<TokenStream, (Span, &'static str)> {
    const NOT_A_FUNCTION: &str = "`#[leakgate::test]` goes on a function";
    let keyword = |word: &str| {
        tokens
            .iter()
            .position(|token| matches!(token, TokenTree::Ident(_)) && token.to_string() == word)
    };
    let function = keyword("fn").ok_or((Span::call_site(), NOT_A_FUNCTION))?;
    let attributes: Vec<_> = tokens[..function].iter().filter_map(attribute_name).collect();
    let is_test = attributes.iter().any(|name| name == "test" || name == "rstest");
    if let Some(asynchronous) = keyword("async").filter(|_| !is_test) {
        let message = "an async test also needs its runtime's attribute, such as `#[tokio::test]`";
        return Err((tokens[asynchronous].span(), message));
    }
    let Some(TokenTree::Group(body)) = tokens.pop() else {
        return Err((Span::call_site(), NOT_A_FUNCTION));
    };
    let name = &tokens[function + 1];
    let should_panic = attributes.iter().any(|name| name == "should_panic");
    let inside = Vec::from_iter(body.stream());
    let attributes = inside.chunks_exact(3).take_while(|three| is_inner_attribute(three)).count();
    let (inner_attributes, rest) = inside.split_at(3 * attributes);
    let mut statements = TokenStream::from_iter(inner_attributes.to_vec());
    statements.extend(code(&format!(
        "if ::leakgate::__private::ran_in_child(
            ::core::concat!(::core::module_path!(), \"::{name}\"), {should_panic}
        ) {{
            return ::leakgate::__private::Passed::passed();
        }}"
    )));
    statements.extend(rest.to_vec());
    let mut isolated_body = Group::new(Delimiter::Brace, statements);
    isolated_body.set_span(body.span());

    let mut expanded =
        if is_test { TokenStream::new() } else { code("#[::core::prelude::v1::test]") };
    // With no debug information, a report can name only a function that is still there.
    expanded.extend(code("#[inline(never)]"));
    expanded.extend(tokens);
    expanded.extend([TokenTree::Group(isolated_body)]);
    Ok(expanded)
}

/// The last part of an attribute's path: `test` for `#[tokio::test(flavor = "multi_thread")]`.
fn attribute_name(token: &TokenTree) -> Option<String> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
            let names =
                group.stream().into_iter().filter(|token| matches!(token, TokenTree::Ident(_)));
            names.last().map(|name| name.to_string())
        }
        _ => None,
    }
}

/// `#![allow(..)]` must stay first in a body.
fn is_inner_attribute(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(hash), TokenTree::Punct(bang), _] if *hash == '#' && *bang == '!')
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("the macro writes valid Rust")
}

fn error(span: Span, message: &str) -> TokenStream {
    let tokens = code(&format!("::core::compile_error!({message:?});")).into_iter();
    let at_span = |mut token: TokenTree| {
        token.set_span(span);
        token
    };
    tokens.map(at_span).collect()
}
