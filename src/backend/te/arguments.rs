//! The arguments that a plan gives a function, by the names of its parameters.

use std::ffi::CStr;

use te_check_references::Dtype;

use super::tensors::{Data, Operand};

/// Each value with the names that its parameter has had. The first match counts, and a stream needs none.
pub type Args = Vec<(&'static [&'static str], Arg)>;

#[derive(Clone, Debug)]
pub enum Arg {
    Flag(bool),
    Int(i64),
    /// For a `float`, a `double` or a pointer to a `float`.
    Real(f64),
    Text(&'static CStr),
    /// An enumerator, such as `NVTE_NO_BIAS`.
    Named(String),
    Dtype(Dtype),
    Tensor(Operand),
    List(Vec<Arg>),
    /// For a pointer to `int`.
    Ints(Vec<usize>),
    /// An `NVTEGroupedTensor` of so many matrices, which together have this shape.
    Grouped(Operand, usize, [usize; 2]),
    /// An `NVTEShape` by value, as a function's last parameter.
    Shape([usize; 2]),
    /// An `NVTETensorPack` that starts with these.
    Pack(Vec<Operand>),
    /// A config object of this kind, with its attributes by their enumerators.
    Config(&'static str, Vec<(&'static str, Arg)>),
    /// The very handle that this other parameter gets.
    SameAs(&'static str),
    /// A tensor whose size the function states when it is called with an absent one.
    Workspace,
    /// A handle or an address, for a parameter of this type.
    Raw(String, u64),
    /// What a function that lacks the parameter does anyway, so it is left out for such a function.
    Usual(Box<Arg>),
}

/// As in `args![input = x, workspace | workplace = Arg::Workspace]`.
macro_rules! args {
    ($($($name:ident)|+ = $arg:expr),* $(,)?) => {
        vec![$((&[$(stringify!($name)),+][..], $crate::backend::te::arguments::Arg::from($arg))),*]
    };
}
pub(super) use args;

macro_rules! conversions {
    ($($from:ty => $convert:expr),* $(,)?) => {
        $(impl From<$from> for Arg {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        })*
    };
}

conversions! {
    bool => Arg::Flag,
    i64 => Arg::Int,
    usize => |size| Arg::Int(size as i64),
    f64 => Arg::Real,
    Dtype => Arg::Dtype,
    Operand => Arg::Tensor,
    Data => |data| Arg::Tensor(Operand::from(data)),
    Option<Data> => |data| Arg::Tensor(Operand::from(data)),
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

pub fn named(enumerator: impl Into<String>) -> Arg {
    Arg::Named(enumerator.into())
}

pub fn usual(arg: impl Into<Arg>) -> Arg {
    Arg::Usual(Box::new(arg.into()))
}

/// A function that lacks the parameter is refused if the problem needs it.
pub fn usual_unless(is_needed: bool, arg: impl Into<Arg>) -> Arg {
    if is_needed { arg.into() } else { usual(arg) }
}

/// An optional tensor, whose parameter a function may lack as long as the problem has no such tensor.
pub fn if_any(data: Option<Data>) -> Arg {
    usual_unless(data.is_some(), data)
}
