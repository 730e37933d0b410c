//! The blocks inside a generated program: grad modes, threads, streams, faults and chains.

use super::Theme;
use super::arguments::Term;
use super::writer::{ATTEMPTS, Writer};
use crate::program::{Capability, Class, Context, Device, Handle, Op, Type, Value};

/// Longer than anything that a backward pass may hold at once.
const SHORT_CHAIN: usize = 40;
/// Python is slow, and there the peak of a backward pass is not judged.
const SHORT_CHAIN_IN_PYTHON: usize = 3;
/// Long enough to be measured for stack depth.
const LONG_CHAIN: usize = 256;

impl Writer<'_> {
    pub(super) fn inner_block(&mut self) {
        let dialect = self.model.dialect;
        let kinds = match self.theme {
            _ if !dialect.can(Capability::FaultInjection) => {
                5 + 3 * usize::from(dialect.has(Op::Stream))
            }
            Theme::Graph | Theme::Capsule => 8,
            Theme::Loader | Theme::Mixed => 12,
            Theme::Allocator => 32,
        };
        let with = |change: fn(&mut Context)| {
            move |writer: &mut Self| {
                change(&mut writer.context);
                writer.statements(3);
            }
        };
        match self.choices.below(kinds) {
            0 | 1 => self.block("repeat 2", with(|_| {})),
            3 if dialect.follows_torch() => {
                self.block("save_on_cpu", with(|context| context.save_on_cpu = true))
            }
            2 | 3 => self.block("no_grad", with(|context| context.no_grad = true)),
            // Starting a thread costs as much as a dozen steps.
            4 if self.choices.one_in(3) => {
                self.block("thread", with(|context| *context = Context::default()))
            }
            4 if !dialect.can(Capability::FaultInjection) => self.statements(3),
            _ if !dialect.can(Capability::FaultInjection) => self.on_stream(),
            4..=7 => {
                let number = self.choices.pick(&[1, 1, 2, 1, 3, 5]);
                self.block(&format!("fail_allocation {number}"), with(|_| {}));
            }
            kind if kind % 5 == 0 => {
                let spare = self.choices.pick(&[0, 0, 2 << 20]);
                self.block(&format!("memory_limit {spare}"), with(|_| {}));
            }
            _ => self.on_stream(),
        }
    }

    /// Hands a tensor to a stream, in each of the ways that a program may order the two.
    fn on_stream(&mut self) {
        let Some(tensor) = self.argument(Type::Tensor) else { return };
        let tensor = if tensor.text.ends_with(')') { self.bind_new(tensor) } else { tensor };
        let device = self.model.storage_of(tensor.value.handle()).map(|storage| storage.device);
        let gpu =
            device.filter(|device| matches!(device, Device::Cuda(_))).unwrap_or(Device::Cuda(0));
        let at_hand = self.bound(Type::Stream).filter(|_| self.choices.one_in(2));
        let made =
            || self.call(Op::Stream, &[Term::device(gpu)]).ok().map(|made| self.bind_new(made));
        let Some(stream) = at_hand.or_else(made) else { return };
        let name = &stream.text;
        if self.choices.one_in(2) && self.model.dialect.has(Op::Stall) {
            self.line(format!("stall({name})"));
        }
        self.line(format!("fork({name})"));
        self.block(&format!("on {name}"), |writer| {
            writer.context.streams.push(stream.value.handle());
            if writer.choices.one_in(2) {
                writer.any_use_of(&tensor);
            } else {
                let op = writer.choices.pick(&[Op::Clone, Op::To, Op::ExpInPlace, Op::Sum]);
                writer.operation(op, Some(tensor.clone()));
            }
            if writer.choices.one_in(2) {
                writer.statements(2);
            }
        });
        match self.choices.below(7) {
            // Some steps order themselves. For the others, `repair` adds a wait.
            5 | 6 => {}
            0 => self.line(format!("join({name})")),
            1 => self.line(format!("synchronize({name})")),
            _ => {
                for term in self.one_name_for_each_block() {
                    let term = if self.choices.one_in(2) { self.view_of(term) } else { term };
                    self.line(format!("record_stream({}, {name})", term.text));
                }
            }
        }
        let place = self.variables.iter().position(|variable| variable.name == tensor.text);
        if let Some(place) = place.filter(|_| !self.choices.one_in(3)) {
            self.drop_variable(place);
            // A free matters once its block is wanted again, on this stream or another.
            let like_it = [self.usual_shape.clone(), Term::device(device.unwrap_or(gpu))];
            if let Ok(made) = self.call(Op::Zeros, &like_it) {
                match self.choices.one_in(3) {
                    true => {
                        self.block(&format!("on stream({gpu})"), |writer| writer.line(made.text))
                    }
                    false => self.line(made.text),
                }
            }
        }
    }

    /// The latest expression for each storage that streams can use.
    fn one_name_for_each_block(&self) -> Vec<Term> {
        let (mut storages, mut terms) = (Vec::new(), Vec::new());
        for term in self.variables.iter().flat_map(|variable| &variable.parts).rev() {
            if let Value::Handle(handle @ Handle { class: Class::Tensor, .. }) = term.value
                && let Some(storage) = self.model.storage_of(handle)
                && storage.device != Device::Cpu
                && !storages.contains(&storage.id)
            {
                storages.push(storage.id);
                terms.push(term.clone());
            }
        }
        terms
    }

    /// One or two steps that feed themselves, many times, and then mostly something that uses the result.
    pub(super) fn chain(&mut self) {
        // Most of what a chain can show needs a graph, and peaks are watched on a GPU.
        let dialect = self.model.dialect;
        let device = Term::device(dialect.nearest_device(Device::Cuda(0)));
        let leaf = [self.usual_shape.clone(), device, Term::flag(dialect.has(Op::Backward))];
        let start = if self.choices.one_in(3) {
            self.argument(Type::Tensor)
        } else {
            self.call(Op::Randn, &leaf).ok()
        };
        let Some(mut start) = start else { return };
        // Far fewer programs are tried in Python, so results and views are not left to chance.
        let lead_ins: [&[Op]; 2] =
            [&[Op::Tanh, Op::Clone], &[Op::Narrow, Op::Reshape, Op::Transpose]];
        for ops in lead_ins.into_iter().filter(|_| dialect.can(Capability::SlowSteps)) {
            if !self.choices.one_in(3) {
                start = self.step_on(start.clone(), ops).unwrap_or(start);
            }
        }
        let link = self.bind_new(start);
        let Some(next) = (0..2 * ATTEMPTS).find_map(|_| self.next_link(&link)) else { return };
        let short =
            if dialect.can(Capability::SlowSteps) { SHORT_CHAIN_IN_PYTHON } else { SHORT_CHAIN };
        let length = if self.depth == 0 && self.choices.one_in(4) { LONG_CHAIN } else { short };
        let mut end = None;
        self.block(&format!("repeat {length}"), |writer| {
            end = Some(writer.assign(link.text, next))
        });
        if dialect.can(Capability::SlowSteps) && self.choices.one_in(2) {
            return;
        }
        let op = if self.choices.one_in(3) { self.choices.pick(&self.ops) } else { Op::Backward };
        self.operation(op, end);
    }

    /// A valid call of one of `ops` with `input` as its first argument, alone or in a list.
    fn step_on(&mut self, input: Term, ops: &[Op]) -> Option<Term> {
        let listed = Term::list(vec![input.clone()]);
        let fitting = |op: Op| {
            let takes = op.parameters().first()?.takes;
            [&input, &listed].into_iter().find(|term| takes.misfit(&term.value).is_none())
        };
        let ops: Vec<_> = ops.iter().copied().filter(|&op| fitting(op).is_some()).collect();
        let op = (!ops.is_empty()).then(|| self.choices.pick(&ops))?;
        self.call(op, &[fitting(op)?.clone()]).ok()
    }

    /// What this starts, such as a collective or an export, it mostly finishes too.
    fn any_use_of(&mut self, tensor: &Term) {
        let Some(made) = (0..ATTEMPTS).find_map(|_| self.step_on(tensor.clone(), Op::ALL)) else {
            return;
        };
        let is_open = matches!(made.value, Value::Handle(handle) if handle.class != Class::Tensor);
        let finished =
            (is_open && !self.choices.one_in(4)).then(|| self.step_on(made.clone(), Op::ALL));
        self.line(finished.flatten().unwrap_or(made).text);
    }

    fn next_link(&mut self, link: &Term) -> Option<Term> {
        let mut next = link.clone();
        for steps in 1..=2 {
            next = self.step_on(next, &self.ops.clone())?.or_last_item()?;
            if Type::Tensor.misfit(&next.value).is_none() && (steps == 2 || !self.choices.one_in(3))
            {
                let bytes = |term: &Term| {
                    self.model.storage_of(term.value.handle()).map(|storage| storage.bytes)
                };
                return (bytes(&next) <= bytes(link) && bytes(link) < Some(1 << 12))
                    .then_some(next);
            }
        }
        None
    }
}
