//! The table of operations: their names and parameters.

use super::Value::{self, Bool, Int};
use super::{Class, DType, Device};

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "`DType` is the word that users know")]
pub enum Type {
    Tensor,
    /// A tensor or a number.
    Operand,
    Tensors,
    /// Tensors and numbers, in any lists and maps.
    Nested,
    /// A list of `Nested`.
    Parts,
    Capsule,
    Stream,
    Loader,
    Iterator,
    Hook,
    Work,
    /// One of `Op::STAGES`.
    Stage,
    Stages,
    Shape,
    /// A shape that may hold a -1.
    NewShape,
    /// A dimension's number, negative to count from the end.
    Dim,
    Size,
    Flag,
    Device,
    Devices,
    DType,
}

impl Type {
    pub fn description(self) -> &'static str {
        match self {
            Self::Tensor => "a tensor",
            Self::Operand => "a tensor or a number",
            Self::Tensors => "a list of tensors",
            Self::Nested => "tensors and numbers, alone or in lists and maps",
            Self::Parts => "a list with a part from each device",
            Self::Capsule => "a capsule",
            Self::Stream => "a stream",
            Self::Loader => "a loader",
            Self::Iterator => "an iterator, which `iter` makes of a loader",
            Self::Hook => "a hook, which `register_hook` gives",
            Self::Work => "the work that `all_reduce` gives",
            Self::Stage | Self::Stages => "a list of operations, such as [mul, tanh]",
            Self::Shape | Self::NewShape => "a list of sizes, such as [8, 16]",
            Self::Dim => "a whole number",
            Self::Size => "a whole number from 0",
            Self::Flag => "true or false",
            Self::Device => "a device: cpu, pinned or cuda:N",
            Self::Devices => "a list of devices",
            Self::DType => "a dtype, such as f32",
        }
    }

    /// The part of `value` that does not fit, if any.
    pub fn misfit(self, value: &Value) -> Option<&Value> {
        let each = |item: Self| value.children().find_map(|child| item.misfit(child));
        let is = |class| matches!(value, Value::Handle(handle) if handle.class == class);
        let fits = match (self, value) {
            (Self::Tensors, Value::List(_)) => return each(Self::Tensor),
            (Self::Parts, Value::List(_)) | (Self::Nested, Value::List(_) | Value::Map(_)) => {
                return each(Self::Nested);
            }
            (Self::Shape, Value::List(_)) => return each(Self::Size),
            (Self::NewShape, Value::List(sizes)) => {
                return sizes.iter().find(|size| !matches!(size, Int(-1..)));
            }
            (Self::Devices, Value::List(_)) => return each(Self::Device),
            (Self::Stages, Value::List(_)) => return each(Self::Stage),
            (Self::Stage, Value::Function(_)) => true,
            (Self::Hook, _) => is(Class::Hook),
            (Self::Work, _) => is(Class::Work),
            (Self::Operand | Self::Nested, _) => is(Class::Tensor) || value.number().is_some(),
            (Self::Tensor, _) => is(Class::Tensor),
            (Self::Capsule, _) => is(Class::Capsule),
            (Self::Stream, _) => is(Class::Stream),
            (Self::Loader, _) => is(Class::Loader),
            (Self::Iterator, _) => is(Class::Iterator),
            (Self::Dim, Int(_)) | (Self::Size, Int(0..)) | (Self::Flag, Bool(_)) => true,
            (Self::Device, Value::Device(_)) | (Self::DType, Value::DType(_)) => true,
            _ => false,
        };
        (!fits).then_some(value)
    }
}

pub struct Parameter {
    pub name: &'static str,
    pub takes: Type,
    /// `None` where the argument must be given.
    pub default: Option<fn() -> Value>,
}

macro_rules! operations {
    (@default) => { None };
    (@default $default:expr) => { Some(|| $default) };
    ($($family:ident {
        $($op:ident $name:literal ($($parameter:ident: $takes:ident $(= $default:expr)?),*);)*
    })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op { $($($op,)*)* }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Family { $($family),* }

        impl Op {
            pub const ALL: &[Self] = &[$($(Self::$op,)*)*];

            pub fn name(self) -> &'static str {
                match self { $($(Self::$op => $name,)*)* }
            }

            pub fn family(self) -> Family {
                match self { $($(Self::$op => Family::$family,)*)* }
            }

            pub fn parameters(self) -> &'static [Parameter] {
                match self {
                    $($(Self::$op => const { &[$(Parameter {
                        name: stringify!($parameter),
                        takes: Type::$takes,
                        default: operations!(@default $($default)?),
                    }),*] },)*)*
                }
            }
        }
    };
}

const CPU: Value = Value::Device(Device::Cpu);
const F32: Value = Value::DType(DType::F32);
const NO: Value = Bool(false);

operations! {
    Create {
        Zeros "zeros" (shape: Shape, device: Device = CPU, dtype: DType = F32, requires_grad: Flag = NO);
        Ones "ones" (shape: Shape, device: Device = CPU, dtype: DType = F32, requires_grad: Flag = NO);
        Randn "randn" (shape: Shape, device: Device = CPU, dtype: DType = F32, requires_grad: Flag = NO);
    }
    Compute {
        Add "add" (input: Operand, other: Operand);
        Sub "sub" (input: Operand, other: Operand);
        Mul "mul" (input: Operand, other: Operand);
        Div "div" (input: Operand, other: Operand);
        Matmul "matmul" (input: Tensor, other: Tensor);
        Exp "exp" (input: Tensor);
        Tanh "tanh" (input: Tensor);
        Relu "relu" (input: Tensor);
        Sum "sum" (input: Tensor);
        Mean "mean" (input: Tensor);
        AddInPlace "add_" (input: Tensor, other: Operand);
        MulInPlace "mul_" (input: Tensor, other: Operand);
        ExpInPlace "exp_" (input: Tensor);
        ReluInPlace "relu_" (input: Tensor);
    }
    Shape {
        Narrow "narrow" (input: Tensor, dim: Dim, start: Size, length: Size);
        Reshape "reshape" (input: Tensor, shape: NewShape);
        Transpose "transpose" (input: Tensor, dim0: Dim = Int(0), dim1: Dim = Int(1));
        Split "split" (input: Tensor, size: Size, dim: Dim = Int(0));
        Cat "cat" (tensors: Tensors, dim: Dim = Int(0));
        Clone "clone" (input: Tensor);
        Detach "detach" (input: Tensor);
        To "to" (input: Tensor, device: Device, non_blocking: Flag = NO);
    }
    Autograd {
        Backward "backward" (input: Tensor, retain_graph: Flag = Value::None, create_graph: Flag = NO);
        Grad "grad" (input: Tensor);
        ZeroGrad "zero_grad" (input: Tensor);
        RegisterHook "register_hook" (input: Tensor, factor: Operand);
        RemoveHook "remove_hook" (hook: Hook);
        CustomExp "custom_exp" (input: Tensor);
        CustomView "custom_view" (input: Tensor);
        CustomMul "custom_mul" (input: Tensor, other: Tensor);
        Checkpoint "checkpoint" (inputs: Tensors, stages: Stages);
    }
    Dlpack {
        ToDlpack "to_dlpack" (input: Tensor, versioned: Flag = Bool(true));
        FromDlpack "from_dlpack" (capsule: Capsule);
        Foreign "foreign" (
            shape: Shape,
            dtype: DType = F32,
            versioned: Flag = Bool(true),
            read_only: Flag = NO,
            offset: Size = Int(0),
            deleter: Flag = Bool(true),
            strides: Flag = Bool(true),
            major: Size = Value::None,
            minor: Size = Value::None
        );
    }
    Streams {
        Stream "stream" (device: Device = Value::Device(Device::Cuda(0)));
        RecordStream "record_stream" (input: Tensor, stream: Stream);
        Fork "fork" (stream: Stream);
        Join "join" (stream: Stream);
        Stall "stall" (stream: Stream);
        Synchronize "synchronize" (stream: Stream = Value::None);
        EmptyCache "empty_cache" ();
    }
    Parallel {
        Scatter "scatter" (value: Nested, devices: Devices);
        Gather "gather" (parts: Parts, device: Device);
        Broadcast "broadcast" (input: Tensor, devices: Devices);
        Replicate "replicate" (parameters: Tensors, devices: Devices);
        AllReduce "all_reduce" (tensors: Tensors, out: Tensors = Value::None);
        Wait "wait" (work: Work);
        DataParallel "data_parallel" (replicas: Tensors);
    }
    Loader {
        Loader "loader" (
            shape: Shape,
            batches: Size = Int(8),
            workers: Size = Int(0),
            prefetch: Size = Int(2),
            pin_memory: Flag = NO,
            persistent: Flag = NO,
            device: Device = CPU
        );
        Iter "iter" (loader: Loader);
        Next "next" (iterator: Iterator);
    }
    Control {
        Settle "settle" ();
        PassShape "pass_shape" ();
    }
}

impl Op {
    /// What a checkpoint can run. Each takes the stage before it, and maybe one of the inputs.
    pub const STAGES: [Self; 14] = [
        Self::Exp,
        Self::Tanh,
        Self::Relu,
        Self::CustomExp,
        Self::CustomView,
        Self::Clone,
        Self::Sum,
        Self::Mean,
        Self::Mul,
        Self::Add,
        Self::Sub,
        Self::Div,
        Self::Matmul,
        Self::CustomMul,
    ];

    /// For each stage of a checkpoint, which of `inputs` inputs is its second operand, if it has
    /// one. They are taken in turn from the second, and then from the first again.
    pub fn second_operands(
        stages: &[Self],
        inputs: usize,
    ) -> impl Iterator<Item = (Self, Option<usize>)> {
        let mut turns = (0..inputs).cycle().skip(1);
        stages
            .iter()
            .map(move |&op| (op, if op.parameters().len() == 2 { turns.next() } else { None }))
    }

    pub fn changes_in_place(self) -> bool {
        self.name().ends_with('_')
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }

    /// How it is called, as in `to(input, device, non_blocking=)`.
    pub fn usage(self) -> String {
        let spell = |parameter: &Parameter| {
            format!("{}{}", parameter.name, if parameter.default.is_some() { "=" } else { "" })
        };
        let parameters: Vec<_> = self.parameters().iter().map(spell).collect();
        format!("{}({})", self.name(), parameters.join(", "))
    }
}
