// A tiny tensor library on `std` alone, so that a reproducer can include it. `FAULTS` in the
// environment names the faults that it has.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

static EXP_CACHE: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());
static MUL_LOG: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static LAST_INPUT: Mutex<Option<Tensor>> = Mutex::new(None);

pub fn has_fault(name: &str) -> bool {
    static FAULTS: LazyLock<String> = LazyLock::new(|| std::env::var("FAULTS").unwrap_or_default());
    FAULTS.split(',').any(|fault| fault == name)
}

#[derive(Clone)]
pub struct Tensor(Arc<Node>);

struct Node {
    serial: u64,
    shape: Vec<usize>,
    values: Vec<f64>,
    is_tracked: bool,
    /// Each with the slope of the result along it.
    inputs: Vec<(Tensor, Vec<f64>)>,
}

impl Drop for Node {
    fn drop(&mut self) {
        while let Some((Tensor(input), _)) = self.inputs.pop_if(|_| !has_fault("recursion")) {
            self.inputs.append(
                &mut Arc::into_inner(input)
                    .map_or(Vec::new(), |mut node| std::mem::take(&mut node.inputs)),
            );
        }
    }
}

impl Tensor {
    fn node(
        shape: &[usize],
        values: Vec<f64>,
        is_leaf: bool,
        mut inputs: Vec<(Self, Vec<f64>)>,
    ) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        inputs.retain(|(input, _)| input.0.is_tracked);
        let (serial, is_tracked) = (SERIALS.fetch_add(1, Relaxed), is_leaf || !inputs.is_empty());
        Self(Arc::new(Node { serial, shape: shape.into(), values, is_tracked, inputs }))
    }

    pub fn new(shape: &[usize], values: &[f64]) -> Self {
        let values = values.iter().copied().cycle().take(shape.iter().product()).collect();
        Self::node(shape, values, false, Vec::new())
    }

    pub fn copy(&self, is_leaf: bool) -> Self {
        Self::node(self.shape(), self.values().into(), is_leaf, Vec::new())
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn values(&self) -> &[f64] {
        &self.0.values
    }

    pub fn filled(&self, value: f64) -> Self {
        Self::new(self.shape(), &[value])
    }

    fn zip(&self, other: &Self, function: fn(f64, f64) -> f64, slopes: [&Self; 2]) -> Self {
        assert!(self.shape() == other.shape() || has_fault("accepts"), "the shapes differ");
        let values = self.values().iter().zip(other.values()).map(|(&a, &b)| function(a, b));
        let inputs = [self, other].into_iter().zip(slopes);
        let inputs = inputs.map(|(input, slope)| (input.clone(), slope.values().into()));
        Self::node(self.shape(), values.collect(), false, inputs.collect())
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.zip(other, |a, b| a + b, [&self.filled(1.0); 2])
    }

    pub fn times(&self, other: &Self) -> Self {
        if has_fault("log") {
            MUL_LOG.lock().unwrap().push(vec![0; 8]);
        }
        self.zip(other, |a, b| a * b, [other, self])
    }

    pub fn exp(&self) -> Self {
        assert!(!has_fault("panic") || !self.values().is_empty(), "exp needs 1 element or more");
        if has_fault("cache") {
            EXP_CACHE.lock().unwrap().push(self.copy(false));
        }
        if has_fault("last") {
            *LAST_INPUT.lock().unwrap() = Some(self.clone());
        }
        let mut values: Vec<_> = self.values().iter().map(|value| value.exp()).collect();
        if has_fault("dangles") {
            // `free` itself overwrites only the start of a block.
            let last = std::hint::black_box(values.clone()).last().map(std::ptr::from_ref);
            // SAFETY: none, as this is the fault.
            *values.last_mut().unwrap() = unsafe { last.unwrap().read_volatile() };
        }
        let slope = if has_fault("slope") { self.values().into() } else { values.clone() };
        Self::node(self.shape(), values, false, vec![(self.clone(), slope)])
    }

    /// All tensors of a graph have one shape, and so one element.
    pub fn backward(&self) -> BTreeMap<u64, f64> {
        let (mut pending, mut gradients) =
            (BTreeMap::from([(self.0.serial, (self, 1.0))]), BTreeMap::new());
        while let Some((serial, (tensor, gradient))) = pending.pop_last() {
            gradients.insert(serial, gradient);
            for (input, slope) in &tensor.0.inputs {
                pending.entry(input.0.serial).or_insert((input, 0.0)).1 += gradient * slope[0];
            }
        }
        gradients
    }

    pub fn gradient(&self, gradients: &BTreeMap<u64, f64>) -> Option<Self> {
        Some(self.filled(*gradients.get(&self.0.serial)?))
    }
}
