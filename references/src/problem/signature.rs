//! The pieces that an op declares itself with: dtype slots, parameters and tensors.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::Invalid;
use crate::{Dtype, DtypeChoice, Fp8Flavour, names};

/// A dtype that a problem chooses, named after the tensor that has it.
#[derive(Debug)]
pub struct Slot {
    pub name: &'static str,
    pub dtypes: &'static [DtypeChoice],
    /// `None` follows the op's first slot.
    pub default: Option<DtypeChoice>,
}

impl Slot {
    pub(super) fn takes(&self, dtype: DtypeChoice) -> bool {
        self.dtypes.iter().any(|allowed| allowed.covers(dtype.resolve(Fp8Flavour::Ocp)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Flag(bool),
    Integer(i64),
    /// Always finite.
    Real(f64),
    Choice(&'static str),
}

impl Value {
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) => Some(real),
            Self::Flag(_) | Self::Choice(_) => None,
        }
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Self::Flag(flag) => flag.into(),
            Self::Integer(integer) => integer.into(),
            Self::Real(real) => real.into(),
            Self::Choice(choice) => choice.into(),
        }
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match *self {
            Self::Flag(flag) => flag.hash(state),
            Self::Integer(integer) => integer.hash(state),
            Self::Real(real) => real.to_bits().hash(state),
            Self::Choice(choice) => choice.hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(real) if real != 0.0 && !(1e-3..1e7).contains(&real.abs()) => write!(f, "{real:e}"),
            Self::Real(real) => real.fmt(f),
            Self::Choice(choice) => choice.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ParamKind {
    Flag,
    Integer {
        least: i64,
        most: i64,
    },
    /// From `least` up to the largest f32.
    Real {
        least: f64,
    },
    Choice(&'static [&'static str]),
}

#[derive(Debug)]
pub struct Param {
    pub name: &'static str,
    pub about: &'static str,
    pub kind: ParamKind,
    pub default: Value,
}

impl Param {
    /// Off by default.
    pub const fn flag(name: &'static str, about: &'static str) -> Self {
        Self { name, about, kind: ParamKind::Flag, default: Value::Flag(false) }
    }

    pub const fn integer(name: &'static str, default: i64, least: i64, most: i64, about: &'static str) -> Self {
        Self { name, about, kind: ParamKind::Integer { least, most }, default: Value::Integer(default) }
    }

    pub const fn real(name: &'static str, default: f64, about: &'static str) -> Self {
        Self { name, about, kind: ParamKind::Real { least: f32::MIN as f64 }, default: Value::Real(default) }
    }

    pub const fn non_negative(name: &'static str, default: f64, about: &'static str) -> Self {
        Self { kind: ParamKind::Real { least: 0.0 }, ..Self::real(name, default, about) }
    }

    /// The first choice is the default.
    pub const fn choice(name: &'static str, choices: &'static [&'static str], about: &'static str) -> Self {
        Self { name, about, kind: ParamKind::Choice(choices), default: Value::Choice(choices[0]) }
    }

    pub fn parse(&self, text: &str) -> Result<Value, Invalid> {
        let (value, expected) = match self.kind {
            ParamKind::Choice(choices) => {
                let what = format_args!("value of {}", self.name);
                return Ok(Value::Choice(choices[names::position(what, text, choices.iter().copied())?]));
            }
            ParamKind::Flag => (text.to_lowercase().parse().ok().map(Value::Flag), "true or false".to_owned()),
            ParamKind::Integer { least, most } => {
                let integer = text.parse().ok().filter(|integer| (least..=most).contains(integer));
                (integer.map(Value::Integer), format!("a whole number from {least} to {most}"))
            }
            ParamKind::Real { least } => {
                let real = text.parse().ok().filter(|real| (least..=f32::MAX.into()).contains(real));
                let range = if least == 0.0 { "a non-negative number" } else { "a number" };
                // Adding zero turns -0 into 0, so that equal values are spelled alike.
                (real.map(|real: f64| Value::Real(real + 0.0)), format!("{range} within f32's range"))
            }
        };
        value.ok_or_else(|| Invalid(format!("`{}` must be {expected}, not `{text}`", self.name)))
    }
}

/// What an op does with a tensor, and so what a runner must do around the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Must come back unchanged, unless an output updates it.
    In,
    /// Poisoned first, and must be written in full.
    Out,
    /// An output that is accumulated into, such as amax.
    Zeroed,
    /// The new contents of the named input, in the same buffer.
    Updates(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorSpec {
    pub name: &'static str,
    pub role: Role,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// What an index along each axis is called in messages.
    pub axes: &'static [&'static str],
    /// The reference walks this output in the order of its transpose.
    pub transposed: bool,
}

impl TensorSpec {
    pub fn matrix(name: &'static str, role: Role, dtype: Dtype, rows: usize, cols: usize) -> Self {
        Self { name, role, dtype, shape: vec![rows, cols], axes: &["row", "column"], transposed: false }
    }

    /// The `[cols, rows]` output that holds the transpose of a `[rows, cols]` matrix.
    pub fn transpose_of(name: &'static str, dtype: Dtype, rows: usize, cols: usize) -> Self {
        Self { transposed: true, ..Self::matrix(name, Role::Out, dtype, cols, rows) }
    }

    pub fn per_row(name: &'static str, role: Role, dtype: Dtype, rows: usize) -> Self {
        Self { name, role, dtype, shape: vec![rows], axes: &["row"], transposed: false }
    }

    pub fn per_column(name: &'static str, role: Role, dtype: Dtype, cols: usize) -> Self {
        Self { axes: &["column"], ..Self::per_row(name, role, dtype, cols) }
    }

    /// One f32.
    pub fn scalar(name: &'static str, role: Role) -> Self {
        Self { axes: &["element"], ..Self::per_row(name, role, Dtype::F32, 1) }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes(self.elements())
    }
}
