//! Hooks: the user's functions of the gradient that reaches a node or a leaf.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use super::{Edge, Variable};
use crate::flat::Flat;
use crate::planted::Bug;
use crate::sync::Mutex;
use crate::tensor::Description;
use crate::{Error, Result, Tensor, lock};

type Hook = Flat<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;
type List = Mutex<Vec<Arc<Hook>>>;

/// In order of registration. Most nodes have none, and make no list.
#[derive(Default)]
pub(super) struct Hooks(OnceLock<Arc<List>>);

/// Removes a hook. It keeps nothing alive, and dropping it leaves the hook in place.
pub struct HookHandle {
    list: Weak<List>,
    hook: Weak<Hook>,
}

impl Hooks {
    fn add(&self, hook: Hook) -> HookHandle {
        let (list, hook) = (self.0.get_or_init(Arc::default), Arc::new(hook));
        let handle = HookHandle { list: Arc::downgrade(list), hook: Arc::downgrade(&hook) };
        lock(list).push(hook);
        handle
    }

    pub fn run(&self, mut gradient: Variable) -> Result<Variable> {
        let Some(list) = self.0.get() else { return Ok(gradient) };
        // A copy, since a hook may add or remove hooks.
        let hooks = lock(list).clone();
        if gradient.edge.is_some() && gradient.data.engine().has(Bug::HookKeepsGradient) {
            let seen = gradient.clone();
            self.add(Hook::new(Box::new(move |next| {
                let _kept = &seen;
                Ok(next.clone())
            })));
        }
        for hook in hooks {
            let expected = Description::of(&gradient.data);
            gradient = hook(&gradient.into_user_tensor()?)?.variable();
            expected.check("a gradient hook", &gradient.data)?;
        }
        Ok(gradient)
    }
}

impl Tensor {
    /// Has backward replace this tensor's whole gradient with `hook` of it, which must have the same
    /// shape, type and device. Hooks run in order of registration.
    ///
    /// The hook lives as long as this leaf, or as the node that made this tensor's present values.
    /// It must not change its argument in place, and one that captures this tensor, or a result of
    /// it, keeps both alive until it is removed. A view takes no hook.
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<HookHandle> {
        let refusal = |reason| Error::invalid("register_hook", reason);
        if self.is_view() {
            return Err(refusal("a view has no node of its own to keep a hook"));
        }
        let hook = Hook::new(Box::new(hook));
        match self.edge().ok_or_else(|| refusal("the tensor does not require a gradient"))? {
            Edge::Node(node) => Ok(node.hooks.add(hook)),
            to_leaf => {
                Ok(to_leaf.leaf().ok_or_else(|| refusal("the leaf is gone"))?.hooks.add(hook))
            }
        }
    }
}

impl HookHandle {
    /// Removes the hook and drops it, if it is still there.
    pub fn remove(&self) {
        // This holds the hook until the list is unlocked, as dropping it may run the user's code.
        if let (Some(list), Some(hook)) = (self.list.upgrade(), self.hook.upgrade()) {
            lock(&list).retain(|other| !Arc::ptr_eq(other, &hook));
        }
    }
}

impl fmt::Debug for HookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookHandle").finish_non_exhaustive()
    }
}
