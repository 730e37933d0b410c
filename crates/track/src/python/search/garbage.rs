//! Finds what a collection would free, and frees nothing.

use rustc_hash::FxHashMap;

use super::objects::referents;
use crate::python::api::{Gil, Object};

/// Those of `objects` that only others of them keep alive. The caller has no other reference to any.
pub fn garbage_among(gil: &Gil, objects: Vec<Object>) -> Vec<Object> {
    // For each, the references that nothing here accounts for.
    let mut outside = FxHashMap::<usize, i64>::default();
    for object in &objects {
        // SAFETY: an object starts with its count, of which later releases use only the low half.
        let count = unsafe { *object.raw().cast::<usize>() } as u32;
        *outside.entry(object.address()).or_insert(count.into()) -= 1;
    }
    // One that is listed twice would be taken to hold its referents twice.
    if outside.len() < objects.len() {
        return Vec::new();
    }
    for child in objects.iter().flat_map(|object| referents(gil, object)) {
        outside.entry(child as usize).and_modify(|count| *count -= 1);
    }
    let mut alive = Vec::from_iter(outside.extract_if(|_, count| *count != 0).map(|it| it.0));
    while let Some(address) = alive.pop().filter(|_| !outside.is_empty()) {
        // SAFETY: it is one of `objects`.
        let children = referents(gil, &unsafe { gil.borrowed(address as _) });
        let children = children.into_iter().map(|child| child as usize);
        alive.extend(children.filter(|child| outside.remove(child).is_some()));
    }
    objects.into_iter().filter(|object| outside.contains_key(&object.address())).collect()
}
