//! The ops that this process knows by name: the built-in ones, and those that adapters have declared.

use std::sync::{LazyLock, PoisonError, RwLock};

use super::{Op, TUNED};
use crate::names::UnknownName;
use crate::{Invalid, definition};

static REGISTERED: RwLock<Vec<&'static dyn Op>> = RwLock::new(Vec::new());

/// Those with a tuned reference, and then those that are only a file in `definitions/`.
pub fn built_in() -> &'static [&'static dyn Op] {
    static ALL: LazyLock<Vec<&dyn Op>> =
        LazyLock::new(|| TUNED.iter().copied().chain(definition::plain_ops()).collect());
    &ALL
}

/// The built-in ones come first.
pub fn all() -> Vec<&'static dyn Op> {
    [built_in(), &REGISTERED.read().unwrap_or_else(PoisonError::into_inner)].concat()
}

pub fn find(name: &str) -> Result<&'static dyn Op, UnknownName> {
    let named = |ops: &[&'static dyn Op]| ops.iter().copied().find(|op| op.name() == name);
    let found = named(built_in()).or_else(|| named(&all()));
    found.ok_or_else(|| UnknownName::new("op", name, all().iter().map(|op| op.name())))
}

/// From now on ids and suites can name the op.
pub fn register(op: &'static dyn Op) -> Result<(), Invalid> {
    if find(op.name()).is_ok() {
        return Err(Invalid(format!("there is already an op called `{}`; give this one another name", op.name())));
    }
    REGISTERED.write().unwrap_or_else(PoisonError::into_inner).push(op);
    Ok(())
}
