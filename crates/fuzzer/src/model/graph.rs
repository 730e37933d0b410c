//! The differentiable operations: their values, and what each saves. Gradients use them too.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Model;
use super::peak::Restored;
use super::store::{Edge, Entry, Node, Saved, Saving, StorageId};
use super::values::{Approx, Map, Precision, Sum, Values};
use crate::program::{Capability, DType, Device};

/// Values are computed up to this many elements. The terms of a `matmul` count.
pub(super) const TERMS_MAX: usize = 1024;

/// Operations by what their gradients need.
#[derive(Clone, Copy)]
pub(super) enum GradientNeeds {
    /// Nothing.
    Linear,
    /// Each side needs the other.
    Product,
    /// Both sides need the divisor, and the divisor needs the dividend.
    Quotient,
    /// This number over a tensor needs the tensor.
    Reciprocal(f64),
    /// These need their output.
    Exp,
    /// Its gradient takes the output as a constant.
    ExpOnce,
    Tanh,
    Gate,
}

/// An input or a result of an operation.
#[derive(Clone)]
pub(super) struct Term {
    /// `None` for a value that no variable can name.
    pub storage: Option<StorageId>,
    pub edge: Option<Edge>,
    pub values: Values,
    pub elements: usize,
    pub room: Room,
}

/// Where the work on a term happens, and the largest block that it involves.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub device: Device,
    pub dtype: DType,
    pub bytes: u64,
    /// The largest of those blocks that gets a gradient.
    pub gradient_bytes: u64,
    /// What a kernel on the CPU may take meanwhile.
    pub workspace: u64,
}

/// Where the tensors that gradients need are kept.
#[derive(Clone, Default)]
pub(super) enum Keeping {
    #[default]
    InPlace,
    OnCpu,
    /// They are computed again from these inputs, by way of these blocks.
    Recomputed(SmallVec<[StorageId; 2]>, Restored),
}

impl Term {
    fn map(&self, function: impl Fn(Precision, Approx) -> Approx) -> Values {
        let precision = Precision::of(self.room.dtype);
        Some(self.values.as_ref()?.iter().map(|&a| function(precision, a)).collect())
    }

    fn zip(&self, other: &Self, function: fn(Precision, Approx, Approx) -> Approx) -> Values {
        let pairs = self.values.as_ref()?.iter().zip(&**other.values.as_ref()?);
        Some(pairs.map(|(&a, &b)| function(Precision::of(self.room.dtype), a, b)).collect())
    }
}

impl Model {
    pub(super) fn computes(&self, elements: usize) -> bool {
        self.store.computes_values && elements <= TERMS_MAX
    }

    /// The places of a `Map`, which are listed only if values are computed.
    pub(super) fn map_of(
        &self,
        kind: fn(Arc<[usize]>) -> Map,
        elements: usize,
        places: impl FnOnce() -> Vec<usize>,
    ) -> Map {
        if self.computes(elements) { kind(places().into()) } else { Map::Unknown }
    }

    pub(super) fn filled(&self, elements: usize, value: f64) -> Values {
        self.computes(elements).then(|| vec![Approx::exactly(value); elements].into())
    }

    /// The result of `rule`, with a node that saves `needed` if any input wants a gradient.
    fn result(
        &mut self,
        rule: GradientNeeds,
        inputs: &[&Term],
        needed: [Option<&Term>; 2],
        values: Values,
    ) -> Term {
        let bytes = inputs.iter().map(|input| input.room.bytes).max().unwrap_or(0);
        let differentiable = inputs.iter().filter(|input| input.edge.is_some());
        let gradient_bytes = differentiable.map(|input| input.room.gradient_bytes).max();
        let gradient_bytes = gradient_bytes.unwrap_or(inputs[0].room.gradient_bytes);
        let room = Room { bytes, gradient_bytes, ..inputs[0].room };
        let edge = inputs.iter().any(|input| input.edge.is_some()).then(|| {
            let saved =
                if needed.iter().all(Option::is_none) { Saved::Nothing } else { self.save(needed) };
            let edges = inputs.iter().map(|input| input.edge).collect();
            Edge::Node(self.store.insert_node(Node::new(rule, edges, saved, room)))
        });
        Term { storage: None, edge, values, elements: inputs[0].elements, room }
    }

    fn save(&mut self, needed: [Option<&Term>; 2]) -> Saved {
        let (mut kept, restored) = match &self.keeping {
            Keeping::Recomputed(inputs, restored) => (inputs.clone(), *restored),
            Keeping::OnCpu => {
                let sizes = needed.iter().flatten().map(|term| term.room.bytes);
                (SmallVec::new(), Restored { blocks: 2, largest: sizes.max().unwrap_or(0) })
            }
            Keeping::InPlace => (SmallVec::new(), Restored::default()),
        };
        let entries = needed.map(|term| {
            let Term { storage, values, room, .. } = term?;
            let storage = match self.keeping {
                Keeping::Recomputed(..) => storage.filter(|storage| kept.contains(storage)),
                Keeping::InPlace => {
                    kept.push(storage.unwrap_or_else(|| self.new_scratch(*room)));
                    kept.last().copied()
                }
                Keeping::OnCpu => {
                    kept.push(self.new_scratch(Room { device: Device::Cpu, ..*room }));
                    None
                }
            };
            Some(Entry { storage, values: values.clone() })
        });
        let kept = kept.into_iter().map(|id| (id, self.store.storages[id].version)).collect();
        Saved::Held(Box::new(Saving { entries, kept, restored }))
    }

    /// The sum of a linear function of each part.
    pub(super) fn linear(&mut self, parts: &[(&Term, Map)], elements: usize) -> Term {
        let precision = Precision::of(parts[0].0.room.dtype);
        let values = self.computes(elements).then(|| {
            let mut sums = vec![Sum::default(); elements];
            for (part, map) in parts {
                map.add_to(&mut sums, part.values.as_ref()?, precision)?;
            }
            Some(sums.into_iter().map(|sum| sum.total(precision)).collect())
        });
        let inputs: SmallVec<[_; 2]> = parts.iter().map(|(part, _)| *part).collect();
        let result = self.result(GradientNeeds::Linear, &inputs, [None, None], values.flatten());
        if let (Some(Edge::Node(node)), true) = (result.edge, self.store.computes_values) {
            let ways_back = parts.iter().map(|(part, map)| (map.transposed(), part.elements));
            self.store.nodes[node].ways_back = Some(ways_back.collect());
        }
        Term { elements, ..result }
    }

    pub(super) fn scale(&mut self, term: &Term, factor: f64) -> Term {
        self.linear(&[(term, Map::Scale(factor))], term.elements)
    }

    /// `factor` times `term`, plus `number`.
    pub(super) fn affine(&mut self, term: &Term, factor: f64, number: f64) -> Term {
        let ones = Term { edge: None, values: self.filled(term.elements, 1.0), ..term.clone() };
        self.linear(&[(term, Map::Scale(factor)), (&ones, Map::Scale(number))], term.elements)
    }

    pub(super) fn product(&mut self, a: &Term, b: &Term) -> Term {
        self.result(
            GradientNeeds::Product,
            &[a, b],
            [b.edge.map(|_| a), a.edge.map(|_| b)],
            a.zip(b, Precision::mul),
        )
    }

    /// A product as people write one by hand, which saves both sides whatever is needed.
    pub(super) fn custom_product(&mut self, a: &Term, b: &Term) -> Term {
        self.result(GradientNeeds::Product, &[a, b], [Some(a), Some(b)], a.zip(b, Precision::mul))
    }

    fn division(&self) -> fn(Precision, Approx, Approx) -> Approx {
        if self.dialect.can(Capability::ExactDivision) {
            Precision::div
        } else {
            Precision::div_either_way
        }
    }

    /// `slope` is `g` times `a`, over `b` twice. Other libraries square `b` first, which overflows
    /// and underflows sooner.
    pub(super) fn allowing_a_square(&mut self, slope: Term, [g, a, b]: [&Term; 3]) -> Term {
        if self.dialect.can(Capability::ExactDivision) {
            return slope;
        }
        let (square, above) = (self.product(b, b), self.product(g, a));
        let (late, ratio) = (self.quotient(&above, &square), self.quotient(a, &square));
        [late, self.product(g, &ratio)].iter().fold(slope, |slope, other| Term {
            values: slope.zip(other, |_, own, other| own.or(other)),
            ..slope
        })
    }

    pub(super) fn quotient(&mut self, a: &Term, b: &Term) -> Term {
        self.result(
            GradientNeeds::Quotient,
            &[a, b],
            [b.edge.map(|_| a), Some(b)],
            a.zip(b, self.division()),
        )
    }

    pub(super) fn reciprocal(&mut self, number: f64, a: &Term) -> Term {
        let values = a.map(|precision, a| self.division()(precision, precision.number(number), a));
        self.result(GradientNeeds::Reciprocal(number), &[a], [Some(a), None], values)
    }

    pub(super) fn gate(&mut self, a: &Term, sign: &Term) -> Term {
        self.result(GradientNeeds::Gate, &[a], [Some(sign), None], a.zip(sign, Precision::gate))
    }

    /// One of the rules that save their output, which goes to `storage`.
    pub(super) fn function(&mut self, rule: GradientNeeds, a: &Term, storage: StorageId) -> Term {
        let output = |values| Term { storage: Some(storage), values, ..a.clone() };
        let values = match rule {
            GradientNeeds::Exp | GradientNeeds::ExpOnce => a.map(Precision::exp),
            GradientNeeds::Tanh => a.map(Precision::tanh),
            // The input has the same signs, and is surer of those that are negative.
            _ if self.dialect.follows_torch() => return self.gate(a, &output(a.values.clone())),
            // Libraries differ on the slope at zero.
            _ => return self.gate(a, &output(a.map(|_, a| a.widened()))),
        };
        self.result(rule, &[a], [Some(&output(values.clone())), None], values)
    }
}
