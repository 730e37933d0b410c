//! Dropping the user's closures and other libraries' deleters without recursion.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;

use crate::sync::thread_local;

thread_local! {
    /// There while this thread drops a closure, for those that die with it.
    static DUE: RefCell<Option<Vec<Box<dyn Any>>>> = const { RefCell::new(None) };
}

/// What may own more of its kind without end: a closure that has captured another graph, or the
/// deleter of a tensor that went back and forth between libraries. The outermost drop works through them.
pub(super) struct Flat<F: ?Sized + 'static>(Option<Box<F>>);

impl<F: ?Sized> Flat<F> {
    pub fn new(closure: Box<F>) -> Self {
        Self(Some(closure))
    }
}

impl<F: ?Sized> Deref for Flat<F> {
    type Target = F;

    fn deref(&self) -> &F {
        self.0.as_deref().expect("only a drop takes the closure")
    }
}

impl<F: ?Sized> Drop for Flat<F> {
    fn drop(&mut self) {
        struct Finish;
        impl Drop for Finish {
            fn drop(&mut self) {
                drop(DUE.take());
            }
        }
        let is_outermost = DUE.try_with(|due| match &mut *due.borrow_mut() {
            Some(waiting) => {
                waiting.push(Box::new(self.0.take()));
                false
            }
            idle => idle.replace(Vec::new()).is_none(),
        });
        if is_outermost == Ok(true) {
            let _finish = Finish;
            self.0 = None;
            while let Some(closure) = DUE.with_borrow_mut(|due| due.as_mut()?.pop()) {
                drop(closure);
            }
        }
    }
}
