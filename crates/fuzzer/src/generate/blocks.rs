//! The blocks inside a generated program: grad modes, threads, streams, faults and chains.

use std::mem::discriminant;

use super::Theme;
use super::arguments::Term;
use super::writer::{ATTEMPTS, Writer};
use crate::program::{Capability, Context, Device, Op, Type};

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
            _ if !self.has_faults && self.theme == Theme::Allocator => self.on_stream(),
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

    /// A stream matters only to work on its own GPU or on pinned memory, so the block starts with such work. `repair` adds
    /// a wait wherever the statements around it do not order that.
    fn on_stream(&mut self) {
        let device = self.choices.pick(&[Device::Cuda(0), Device::Pinned]);
        let Some(tensor) = self.variable_like(device) else { return };
        let Some(storage) = self.model.storage_of(tensor.value.handle()) else { return };
        let at_hand = self.bound(Type::Stream).filter(|_| !self.choices.one_in(4));
        let gpu = Some(storage.device).filter(|&it| it != Device::Pinned).map(Term::device);
        let made = || self.call(Op::Stream, gpu.as_slice()).ok().map(|made| self.bind_new(made));
        let stream = at_hand.or_else(made);
        let Some(stream) = stream else { return };
        self.block(&format!("on {}", stream.text), |writer| {
            writer.context.streams.push(stream.value.handle());
            let op = writer.op_that_takes(&tensor);
            op.into_iter().for_each(|op| writer.operation(op, Some(tensor.clone())));
            if writer.choices.one_in(2) {
                writer.statements(2);
            }
        });
        self.used.extend([tensor.value, stream.value]);
        if !self.choices.one_in(4) {
            self.follow_up();
        }
        if self.choices.one_in(2) {
            self.drop_used();
        }
    }

    /// A tensor on a device of this kind: one that is there already, or else a new one.
    fn variable_like(&mut self, device: Device) -> Option<Term> {
        let at_hand = self.bound(Type::Tensor).filter(|tensor| {
            let storage = self.model.storage_of(tensor.value.handle());
            storage.is_some_and(|storage| discriminant(&storage.device) == discriminant(&device))
        });
        at_hand.filter(|_| !self.choices.one_in(self.temporary_odds)).or_else(|| {
            let device = Term::device(self.model.dialect.nearest_device(device));
            let shape = self.argument(Type::Shape)?;
            self.call(Op::Randn, &[shape, device]).ok().map(|made| self.bind_new(made))
        })
    }

    /// One or two steps that feed themselves, many times.
    pub(super) fn chain(&mut self) {
        // Only on a GPU is the peak of small tensors not lost in bookkeeping.
        let start = if self.choices.one_in(3) {
            self.argument(Type::Tensor)
        } else {
            self.variable_like(Device::Cuda(0))
        };
        let Some(start) = start.map(|start| self.maybe_view_of(start)) else { return };
        let link = self.bind_new(start);
        let Some(next) = (0..2 * ATTEMPTS).find_map(|_| self.next_link(&link)) else { return };
        let is_slow = self.model.dialect.can(Capability::SlowSteps);
        let short = if is_slow { SHORT_CHAIN_IN_PYTHON } else { SHORT_CHAIN };
        let length = if self.depth == 0 && self.choices.one_in(4) { LONG_CHAIN } else { short };
        self.block(&format!("repeat {length}"), |writer| _ = writer.assign(link.text, next));
        self.differentiate();
    }

    fn next_link(&mut self, link: &Term) -> Option<Term> {
        let mut next = link.clone();
        for steps in 1..=2 {
            let op = self.op_that_takes(&next)?;
            let made = (0..ATTEMPTS).find_map(|_| self.call(op, std::slice::from_ref(&next)).ok());
            next = made?.or_last_item()?;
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
