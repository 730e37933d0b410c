//! Scatter and gather, over tensors in lists and maps.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::planted::Bug;
use crate::{Device, Error, Result, Tensor};

/// Tensors and numbers in lists and maps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Nested {
    /// It is split or joined along its first dimension.
    Tensor(Tensor),
    /// Each device gets it whole.
    Number(f64),
    /// Its items are scattered one by one.
    List(Vec<Nested>),
    /// Its values are scattered one by one.
    Map(Vec<(String, Nested)>),
}

impl Nested {
    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Tensor(_) | Self::Number(_) => Vec::new(),
            Self::List(items) => items.iter().collect(),
            Self::Map(entries) => entries.iter().map(|(_, value)| value).collect(),
        }
    }

    /// The same container or number, around other children.
    fn with_children(&self, children: Vec<Self>) -> Self {
        match self {
            Self::Tensor(_) | Self::Number(_) => self.clone(),
            Self::List(_) => Self::List(children),
            Self::Map(entries) => {
                Self::Map(entries.iter().map(|(key, _)| key.clone()).zip(children).collect())
            }
        }
    }

    fn has_form_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tensor(_), Self::Tensor(_)) | (Self::Number(_), Self::Number(_)) => true,
            (Self::List(a), Self::List(b)) => a.len() == b.len(),
            (Self::Map(a), Self::Map(b)) => {
                a.iter().map(|(key, _)| key).eq(b.iter().map(|(key, _)| key))
            }
            _ => false,
        }
    }

    fn has(&self, bug: Bug) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.data().engine().has(bug),
            _ => self.children().iter().any(|child| child.has(bug)),
        }
    }
}

/// A value like `value` for each device, with each tensor's rows dealt out in equal runs. The last
/// devices get fewer rows, or none, when they do not divide. Gradients flow back.
pub fn scatter(value: &Nested, devices: &[Device]) -> Result<Vec<Nested>> {
    if devices.is_empty() {
        return Err(Error::invalid("scatter", "there are no devices"));
    }
    if value.has(Bug::ScatterCycle) {
        let devices = devices.to_vec();
        return through_itself(value, move |value| scatter_value(value, &devices));
    }
    scatter_value(value, devices)
}

fn scatter_value(value: &Nested, devices: &[Device]) -> Result<Vec<Nested>> {
    if let Nested::Tensor(tensor) = value {
        let no_rows = || Error::invalid("scatter", "a tensor with no dimensions has no rows");
        let rows = *tensor.shape().first().ok_or_else(no_rows)?;
        let run = rows.div_ceil(devices.len());
        let deal = |(index, &device): (usize, &Device)| {
            let start = rows.min(index * run);
            tensor.narrow(0, start, run.min(rows - start))?.to(device).map(Nested::Tensor)
        };
        return devices.iter().enumerate().map(deal).collect();
    }
    let mut children_by_device = vec![Vec::new(); devices.len()];
    for child in value.children() {
        for (children, part) in children_by_device.iter_mut().zip(scatter_value(child, devices)?) {
            children.push(part);
        }
    }
    Ok(children_by_device.into_iter().map(|children| value.with_children(children)).collect())
}

/// Undoes [`scatter`]: joins the tensors at each place on `device`. A tensor with no dimensions
/// counts as one row, and of numbers the first is kept.
pub fn gather(parts: &[Nested], device: Device) -> Result<Nested> {
    let gather_all =
        move |parts: &[Nested]| gather_values(&parts.iter().collect::<Vec<_>>(), device);
    if parts.iter().any(|part| part.has(Bug::GatherCycle)) {
        return through_itself(parts, gather_all);
    }
    gather_all(parts)
}

fn gather_values(parts: &[&Nested], device: Device) -> Result<Nested> {
    let first = parts.first().ok_or_else(|| Error::invalid("gather", "there are no parts"))?;
    if !parts.iter().all(|part| part.has_form_of(first)) {
        return Err(Error::invalid("gather", "the parts are not nested alike"));
    }
    let rows = parts.iter().filter_map(|part| match part {
        Nested::Tensor(scalar) if scalar.shape().is_empty() => {
            Some(scalar.reshape(&[1]).and_then(|row| row.to(device)))
        }
        Nested::Tensor(tensor) => Some(tensor.to(device)),
        _ => None,
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;
    if !rows.is_empty() {
        return Tensor::cat(&rows, 0)?.to(device).map(Nested::Tensor);
    }
    let children_by_part: Vec<_> = parts.iter().map(|part| part.children()).collect();
    let gather_child = |index| {
        gather_values(
            &children_by_part.iter().map(|children| children[index]).collect::<Vec<_>>(),
            device,
        )
    };
    let children = (0..children_by_part[0].len()).map(gather_child).collect::<Result<_>>()?;
    Ok(first.with_children(children))
}

/// The planted cycle. Calls `walk` as Python calls a recursive inner function: through a cell that
/// the function itself has captured, so that each owns the other and whatever `walk` captured.
fn through_itself<I: ?Sized + 'static, O: 'static>(
    input: &I,
    walk: impl Fn(&I) -> O + 'static,
) -> O {
    type Function<I, O> = Box<dyn Fn(&I) -> O>;
    let cell: Rc<OnceCell<Function<I, O>>> = Rc::default();
    let own_name = cell.clone();
    let function = cell.get_or_init(|| {
        Box::new(move |input| {
            assert!(own_name.get().is_some(), "the function is bound before it is called");
            walk(input)
        })
    });
    function(input)
}
