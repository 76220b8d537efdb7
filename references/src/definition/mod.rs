//! The definitions of the built-in ops: short formulas with named steps, in `definitions/`.
//!
//! A definition says what an op computes. It is compiled to a [formula](crate::formula), whose engine derives the bound.
//! Most ops also have a tuned reference in [`ops`](crate::ops), which is a fast path. The definition takes over where a
//! `precision` rule lets a step round, where a failure is graded, and with `--no-fast-paths`.

mod builder;
mod comparing;
mod compiled;
mod compiler;
mod expression;
mod grading;
mod plain_op;
mod rules;
mod screening;
mod source;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use self::comparing::compare;
pub use self::compiled::{declared_shapes, evaluate};
pub(crate) use self::grading::grade;
pub use self::plain_op::PlainOp;
pub use self::rules::{Acceptance, acceptance, has_effect, step_names};
pub(crate) use self::screening::Separable;
pub use self::source::Definition;
use crate::Op;

/// They are part of the source code, so an error in one is a programmer's, and every test shows it.
static DEFINITIONS: LazyLock<BTreeMap<String, Definition>> = LazyLock::new(|| {
    let parse = |(name, text): (String, String)| {
        let definition = Definition::parse(&name, &text).unwrap_or_else(|why| panic!("{why}"));
        (name, definition)
    };
    source::files().map(parse).collect()
});

/// An op that an adapter declares has none, since its formula is traced.
pub fn of(op: &dyn Op) -> Option<&'static Definition> {
    DEFINITIONS.get(op.name())
}

/// The ops that have no Rust code. Their files have a `shape` line.
pub(crate) fn plain_ops() -> impl Iterator<Item = &'static dyn Op> {
    DEFINITIONS.iter().filter(|(_, definition)| !definition.header.dims.is_empty()).map(|(name, definition)| {
        let op = PlainOp::new(name, definition).unwrap_or_else(|why| panic!("definitions/{name}.op: {why}"));
        &*Box::leak(Box::new(op)) as &dyn Op
    })
}
