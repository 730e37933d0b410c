//! Values and calls.

use super::{Parser, Result, Token};
use crate::program::syntax::{Expression, Form};
use crate::program::{DType, Device, Op, Position, ProgramError, Type, Value, limits, suggest};

impl Value {
    pub(super) fn keyword(name: &str) -> Option<Self> {
        match name {
            "true" | "True" => Some(Self::Bool(true)),
            "false" | "False" => Some(Self::Bool(false)),
            "none" | "None" => Some(Self::None),
            _ => None,
        }
    }

    fn device_or_dtype(name: &str) -> Option<Self> {
        Device::named(name).map(Self::Device).or_else(|| DType::named(name).map(Self::DType))
    }
}

const NO_SLICES: &str = "for part of a tensor, write `narrow(input, dim, start, length)`";

/// The words that stand for values of a type.
fn constants(wanted: Option<Type>) -> Vec<&'static str> {
    match wanted {
        Some(Type::Device | Type::Devices) => vec!["cpu", "pinned", "cuda", "cuda:0", "cuda:1"],
        Some(Type::DType) => DType::NAMES.iter().flat_map(|(_, names)| *names).copied().collect(),
        Some(Type::Stages) => Op::STAGES.map(Op::name).into(),
        Some(Type::Flag) => vec!["true", "false"],
        _ => Vec::new(),
    }
}

impl<'a> Parser<'a> {
    /// `wanted` is the type of the parameter that this is for.
    pub(super) fn expression(&mut self, wanted: Option<Type>) -> Result<Expression> {
        let (start, nesting) = (self.here(), self.nesting);
        let mut expression = Expression { form: self.operand(wanted)?, at: self.since(start) };
        while let Token::Mark(mark @ ('[' | '.')) = self.peek() {
            let (_, at) = self.advance();
            self.descend(at)?;
            let whole = Box::new(expression);
            let form = match (mark, self.look_ahead(0), self.look_ahead(1).0) {
                ('.', (Token::Name(method), at), Token::Mark('(')) => {
                    return Err(
                        match (&whole.form, self.tokens[self.next - 2].0, Op::named(method)) {
                            (Form::Variable(_), Token::Name(receiver), Some(_)) => {
                                let is_bare = self.look_ahead(2).0 == Token::Mark(')');
                                let rest = if is_bare { "" } else { ", ..." };
                                no_methods(method, at)
                                    .help(format!("write `{method}({receiver}{rest})`"))
                            }
                            _ => no_methods(method, at),
                        },
                    );
                }
                ('.', (Token::Name(key), _), _) | ('[', (Token::Text(key), _), _) => {
                    Form::Entry(whole, key.to_owned())
                }
                ('[', (Token::Number(text), at), _) => match number(text, at)? {
                    Value::Int(index) => Form::Item(whole, index),
                    _ => return Err(at.error("an index is a whole number")),
                },
                ('[', ..) => return Err(self.expected("an index or a quoted key")),
                _ => return Err(self.expected("a key")),
            };
            self.advance();
            if mark == '[' {
                self.require(']')
                    .map_err(|program_error| program_error.help(NO_SLICES.to_owned()))?;
            }
            expression = Expression { form, at: self.since(start) };
        }
        self.nesting = nesting;
        Ok(expression)
    }

    fn operand(&mut self, wanted: Option<Type>) -> Result<Form> {
        let (token, at) = self.look_ahead(0);
        let literal = match token {
            Token::Mark('[') => return self.list(['[', ']'], wanted),
            Token::Mark('(') => return self.list(['(', ')'], wanted),
            Token::Mark('{') => return self.map(),
            Token::Name(name) if self.look_ahead(1).0 == Token::Mark('(') => {
                return self.call(name);
            }
            Token::Name(name) => return self.name(name, wanted),
            Token::Number(text) => number(text, at)?,
            Token::Text(text) => Value::device_or_dtype(text).ok_or_else(|| {
                let kind = wanted.filter(|&wanted| wanted == Type::DType).or(Some(Type::Device));
                at.error(format!("\"{text}\" is no device and no dtype"))
                    .help(suggest(text, constants(kind)))
            })?,
            _ => return Err(self.expected("a value")),
        };
        self.advance();
        Ok(self.literal(literal))
    }

    fn literal(&mut self, value: Value) -> Form {
        if let Value::Device(device) = value {
            self.uses(device);
        }
        Form::Literal(value)
    }

    fn name(&mut self, name: &'a str, wanted: Option<Type>) -> Result<Form> {
        let (_, at) = self.advance();
        if name == "cuda" && self.peek() == Token::Mark(':') {
            return Err(at.error("a GPU is `cuda:N`, with a number from 0 and no space"));
        }
        let variable = self.names.find(name);
        if wanted == Some(Type::Stages) {
            return match (Op::named(name).filter(|op| Op::STAGES.contains(op)), variable) {
                (Some(op), _) => {
                    self.program.ops.insert(op);
                    Ok(Form::Literal(Value::Function(op)))
                }
                (None, Some(slot)) => Ok(Form::Variable(slot)),
                (None, None) => Err(at
                    .error(format!("`{name}` cannot be a stage of a checkpoint"))
                    .help(suggest(name, constants(wanted)))),
            };
        }
        if let (None, "torch", Token::Mark('.'), (Token::Name(member), at)) =
            (variable, name, self.peek(), self.look_ahead(1))
        {
            self.advance();
            self.advance();
            return DType::named(member)
                .map(|dtype| Form::Literal(Value::DType(dtype)))
                .ok_or_else(|| match wanted {
                    Some(Type::DType) => self.names.unknown(member, at, &constants(wanted)),
                    _ => no_methods(member, at),
                });
        }
        // So that `pinned = to(x, pinned)` does not spoil the next `to`.
        let wants_constant = matches!(wanted, Some(Type::Device | Type::Devices | Type::DType));
        match (Value::keyword(name).or_else(|| Value::device_or_dtype(name)), variable) {
            (Some(constant), _) if wants_constant || variable.is_none() => {
                Ok(self.literal(constant))
            }
            (_, Some(slot)) => Ok(Form::Variable(slot)),
            _ => Err(self.names.unknown(name, at, &constants(wanted))),
        }
    }

    fn list(&mut self, brackets: [char; 2], wanted: Option<Type>) -> Result<Form> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        self.bracketed(brackets, |parser| {
            items.push(parser.expression(wanted)?);
            has_comma |= parser.peek() == Token::Mark(',');
            Ok(())
        })?;
        let is_grouping = brackets[0] == '(' && items.len() == 1 && !has_comma;
        Ok(if is_grouping { items.remove(0).form } else { Form::List(items) })
    }

    fn map(&mut self) -> Result<Form> {
        let mut entries: Vec<(String, Expression)> = Vec::new();
        self.bracketed(['{', '}'], |parser| {
            let (Token::Name(key) | Token::Text(key), at) = parser.look_ahead(0) else {
                return Err(parser.expected("a key"));
            };
            if entries.len() == limits::ITEMS {
                return Err(
                    at.over_limit(format!("this is over the limit of {} items", limits::ITEMS))
                );
            }
            if entries.iter().any(|(earlier, _)| earlier == key) {
                return Err(at.error(format!("the key `{key}` is given twice")));
            }
            parser.advance();
            parser.require(':')?;
            entries.push((key.to_owned(), parser.expression(None)?));
            Ok(())
        })?;
        Ok(Form::Map(entries))
    }

    fn call(&mut self, name: &str) -> Result<Form> {
        let (_, start) = self.advance();
        let op = Op::named(name).ok_or_else(|| unknown_operation(name, start))?;
        self.program.ops.insert(op);
        let parameters = op.parameters();
        let usage = || format!("it is `{}`", op.usage());
        let mut arguments: Vec<Option<Expression>> = vec![None; parameters.len()];
        let mut next_by_place = Some(0);
        self.bracketed(['(', ')'], |parser| {
            let (token, at) = parser.look_ahead(0);
            let index = match (token, parser.look_ahead(1).0, next_by_place) {
                (Token::Name(keyword), Token::Mark('='), _) => {
                    parser.advance();
                    parser.advance();
                    next_by_place = None;
                    let names = || parameters.iter().map(|parameter| parameter.name);
                    names().position(|name| name == keyword).ok_or_else(|| {
                        at.error(format!("`{name}` has no parameter `{keyword}`"))
                            .help(suggest(keyword, names()))
                    })?
                }
                (Token::Number(_), _, Some(1))
                    if matches!(op, Op::Zeros | Op::Ones | Op::Randn)
                        && is_number(&arguments[0]) =>
                {
                    let help = format!("write `{name}([8, 16])`");
                    return Err(at.error("a shape is one list").help(help));
                }
                (.., Some(index)) if index < parameters.len() => {
                    next_by_place = Some(index + 1);
                    index
                }
                _ if parser.tokens[parser.next].0 == Token::LineEnd
                    && token == Token::Mark('}') =>
                {
                    return Err(start
                        .error("this call is not closed")
                        .help("add a `)`".to_owned()));
                }
                (.., Some(_)) => {
                    return Err(at.error(format!("`{name}` has too many arguments")).help(usage()));
                }
                (.., None) => {
                    return Err(at
                        .error("an argument after a named one needs a name too")
                        .help(usage()));
                }
            };
            if arguments[index].is_some() {
                return Err(at.error(format!("`{}` is given twice", parameters[index].name)));
            }
            arguments[index] = Some(parser.expression(Some(parameters[index].takes))?);
            Ok(())
        })?;
        for (parameter, _) in parameters.iter().zip(&arguments).filter(|(_, given)| given.is_none())
        {
            match parameter.default.map(|default| default()) {
                Some(Value::Device(device)) => self.uses(device),
                Some(_) => {}
                None => {
                    let message = format!("`{name}` needs its `{}`", parameter.name);
                    return Err(self.since(start).error(message).help(usage()));
                }
            }
        }
        Ok(Form::Call(op, arguments))
    }
}

fn is_number(argument: &Option<Expression>) -> bool {
    matches!(argument, Some(Expression { form: Form::Literal(Value::Int(_)), .. }))
}

fn number(text: &str, at: Position) -> Result<Value> {
    let digits = text.replace('_', "");
    let value = match digits.contains(['.', 'e', 'E']) {
        true => digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float),
        false => digits.parse().ok().map(Value::Int),
    };
    value.ok_or_else(|| match digits.parse::<f64>() {
        Ok(_) => at.error("this number is too large"),
        Err(_) => at.error(format!("`{text}` is not a number")),
    })
}

fn unknown_operation(name: &str, at: Position) -> ProgramError {
    if name == "drop" {
        return at.error("`drop` is a statement, and has no value");
    }
    let help = match name {
        "sub_" => "in place, write `add_(a, mul(b, -1))`".to_owned(),
        "item" => "to keep a value without its graph, write `detach(a)`".to_owned(),
        "div_" => "in place, write `mul_(a, div(1, b))`".to_owned(),
        _ => suggest(name, Op::ALL.iter().map(|op| op.name()).chain(["drop"])),
    };
    at.error(format!("unknown operation `{name}`")).help(help)
}

fn no_methods(name: &str, at: Position) -> ProgramError {
    match Op::named(name) {
        Some(op) => {
            at.error("an operation has no `.` before it").help(format!("write `{}`", op.usage()))
        }
        None => unknown_operation(name, at),
    }
}
