//! What a variable can hold.

use smallvec::SmallVec;

use super::{DType, Device, Op};

pub type Dims = SmallVec<[usize; 4]>;

/// What a handle stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Tensor,
    Capsule,
    Stream,
    Loader,
    Iterator,
    Hook,
    Work,
    Wrapper,
}

/// Something that a model or a subject holds, by a small number of its own choosing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub class: Class,
    pub id: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Device(Device),
    DType(DType),
    /// An operation as a stage of a checkpoint.
    Function(Op),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
    Handle(Handle),
}

impl Value {
    /// Five sizes from 1 to 8. No two of 32,768 passes in a row have the same, and they come in a
    /// scattered order, so that the bytes have no trend.
    pub fn pass_shape(pass: usize) -> Self {
        let digits = pass.wrapping_mul(20_251);
        Self::List((0..5).map(|place| Self::Int(1 + (digits >> (3 * place) & 7) as i64)).collect())
    }

    /// What this is, for a message.
    pub fn description(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Bool(_) => "true or false",
            Self::Int(number) if *number < 0 => "a negative number",
            Self::Int(_) => "a whole number",
            Self::Float(_) => "a decimal number",
            Self::Device(_) => "a device",
            Self::DType(_) => "a dtype",
            Self::Function(_) => "an operation",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Handle(handle) => match handle.class {
                Class::Tensor => "a tensor",
                Class::Capsule => "a capsule",
                Class::Stream => "a stream",
                Class::Loader => "a loader",
                Class::Iterator => "an iterator",
                Class::Hook => "a hook",
                Class::Work => "the work of a collective",
                Class::Wrapper => "a data-parallel wrapper",
            },
        }
    }

    /// The items of a list or the values of a map.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let (items, entries): (&[_], &[_]) = match self {
            Self::List(items) => (items, &[]),
            Self::Map(entries) => (&[], entries),
            _ => (&[], &[]),
        };
        items.iter().chain(entries.iter().map(|(_, value)| value))
    }

    /// The same list or map around other children. Anything else is given back as it is.
    pub fn with_children(&self, children: impl IntoIterator<Item = Self>) -> Self {
        match self {
            Self::List(_) => Self::List(children.into_iter().collect()),
            Self::Map(entries) => {
                Self::Map(entries.iter().map(|(key, _)| key.clone()).zip(children).collect())
            }
            _ => self.clone(),
        }
    }

    /// Whether the two are alike at the top: the same class, length or keys, or both numbers.
    pub fn has_form_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Handle(a), Self::Handle(b)) => a.class == b.class,
            (Self::List(a), Self::List(b)) => a.len() == b.len(),
            (Self::Map(a), Self::Map(b)) => {
                a.iter().map(|(key, _)| key).eq(b.iter().map(|(key, _)| key))
            }
            (Self::Int(_) | Self::Float(_), Self::Int(_) | Self::Float(_)) => true,
            _ => self == other,
        }
    }

    pub fn for_each_handle(&self, visit: &mut impl FnMut(Handle)) {
        match self {
            Self::Handle(handle) => visit(*handle),
            _ => self.children().for_each(|child| child.for_each_handle(visit)),
        }
    }

    pub fn map_handles(&self, convert: &impl Fn(Handle) -> Handle) -> Self {
        match self {
            Self::Handle(handle) => Self::Handle(convert(*handle)),
            _ => self.with_children(self.children().map(|child| child.map_handles(convert))),
        }
    }

    /// The items at every depth.
    pub fn items(&self) -> usize {
        self.children().map(|child| 1 + child.items()).sum()
    }

    pub(super) fn depth(&self) -> usize {
        self.children().map(|child| 1 + child.depth()).max().unwrap_or(0)
    }
}

/// For the arguments of a step, whose types have been checked against the table of operations.
impl Value {
    fn unchecked(&self) -> ! {
        unreachable!("the table of operations let {} through", self.description())
    }

    pub fn handle(&self) -> Handle {
        if let Self::Handle(handle) = self { *handle } else { self.unchecked() }
    }

    pub fn flag(&self) -> bool {
        if let Self::Bool(flag) = self { *flag } else { self.unchecked() }
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(number) = self { *number } else { self.unchecked() }
    }

    pub fn size(&self) -> usize {
        usize::try_from(self.int()).unwrap_or(usize::MAX)
    }

    pub fn device(&self) -> Device {
        if let Self::Device(device) = self { *device } else { self.unchecked() }
    }

    pub fn dtype(&self) -> DType {
        if let Self::DType(dtype) = self { *dtype } else { self.unchecked() }
    }

    pub fn function(&self) -> Op {
        if let Self::Function(op) = self { *op } else { self.unchecked() }
    }

    /// `None` for a tensor.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn shape(&self) -> Dims {
        self.children().map(Self::size).collect()
    }

    /// A shape in which -1 stands for what is left of `elements`, if that can be told.
    pub fn shape_for(&self, elements: usize) -> Option<Dims> {
        let is_open = |size: &Self| size.int() == -1;
        let mut given = self.children().filter(|size| !is_open(size));
        let given = given.try_fold(1_usize, |product, size| product.checked_mul(size.size()));
        let open = match self.children().filter(|size| is_open(size)).count() {
            0 => 0,
            1 => elements.checked_div(given?)?,
            _ => return None,
        };
        Some(self.children().map(|size| if is_open(size) { open } else { size.size() }).collect())
    }
}
