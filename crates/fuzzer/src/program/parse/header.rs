//! The lines that say what a program is for.

use leakgate_core::finding::Kind;

use super::{Parser, Result, Token};
use crate::program::syntax::Catch;
use crate::program::{Position, suggest};

impl Parser<'_> {
    pub(super) fn header(&mut self, name: &str) -> Result<()> {
        let (_, start) = self.advance();
        let mut words = Vec::new();
        while let (Token::Text(word), at) = self.look_ahead(0) {
            words.push((word, at));
            self.advance();
        }
        match (name, &words[..]) {
            ("format", [("1", _)]) => {}
            ("format", [(version, at)]) => {
                return Err(at
                    .error(format!("this leakgate reads format 1, and the file has {version}"))
                    .help("a newer leakgate may read it".to_owned()));
            }
            ("source", [(link, _)]) => self.program.sources.push((*link).to_owned()),
            ("catches", &[(bug, at), kind]) => {
                self.program.catches.push(Catch { bug: bug.to_owned(), kind: kind_of(kind)?, at });
            }
            ("expect", &[kind]) => self.program.expects.push(kind_of(kind)?),
            _ => return Err(malformed(name, self.since(start))),
        }
        Ok(())
    }
}

pub(super) fn malformed(name: &str, at: Position) -> crate::program::ProgramError {
    let (words, example) = match name {
        "format" => ("a version", "1"),
        "source" => ("a link", "https://github.com/pytorch/pytorch/pull/9297"),
        "catches" => ("a bug and a kind of finding", "unconsumed-capsule growth"),
        _ => ("a kind of finding", "growth"),
    };
    at.error(format!("`{name}` takes {words}")).help(format!("as in `{name} {example}`"))
}

fn kind_of((word, at): (&str, Position)) -> Result<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.name() == word).ok_or_else(|| {
        at.error(format!("unknown kind of finding `{word}`"))
            .help(suggest(word, Kind::ALL.map(Kind::name)))
    })
}
