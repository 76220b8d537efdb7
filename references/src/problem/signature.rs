//! The pieces that an op declares itself with: dtype slots, parameters and tensors.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use super::Invalid;
use crate::{Dtype, DtypeChoice, Fp8Flavour, names};

/// A dtype that a problem chooses, named after the tensor that has it.
#[derive(Debug)]
pub struct Slot {
    pub name: &'static str,
    pub dtypes: &'static [DtypeChoice],
    /// `None` follows the op's first slot.
    pub default: Option<DtypeChoice>,
    /// What a following slot takes instead, where the first has 8 bits or fewer.
    pub if_narrow: Option<DtypeChoice>,
}

impl Slot {
    pub const fn fixed(name: &'static str, dtypes: &'static [DtypeChoice], default: DtypeChoice) -> Self {
        Self { name, dtypes, default: Some(default), if_narrow: None }
    }

    pub const fn following(name: &'static str, dtypes: &'static [DtypeChoice]) -> Self {
        Self { name, dtypes, default: None, if_narrow: None }
    }

    /// Its dtype where a problem states none, given the first slot's.
    pub(super) fn implied(&self, first: DtypeChoice) -> DtypeChoice {
        self.default.or(self.if_narrow.filter(|_| first.resolve(Fp8Flavour::Ocp).bits() <= 8)).unwrap_or(first)
    }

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
    /// Never empty.
    Sizes(&'static [usize]),
}

impl Value {
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) => Some(real),
            Self::Flag(_) | Self::Choice(_) | Self::Sizes(_) => None,
        }
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Self::Flag(flag) => flag.into(),
            Self::Integer(integer) => integer.into(),
            Self::Real(real) => real.into(),
            Self::Choice(choice) => choice.into(),
            Self::Sizes(sizes) => sizes.into(),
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
            Self::Sizes(sizes) => sizes.hash(state),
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
            Self::Sizes(sizes) => sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("+").fmt(f),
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
    /// Whole numbers joined by `+`, because a YAML list would be an axis.
    Sizes,
}

/// Keeps one copy of each list for good, so that values stay small and `Copy`.
fn interned(sizes: Vec<usize>) -> &'static [usize] {
    static LISTS: Mutex<BTreeSet<&[usize]>> = Mutex::new(BTreeSet::new());
    let mut lists = LISTS.lock().unwrap_or_else(PoisonError::into_inner);
    let list = lists.get(&sizes[..]).copied().unwrap_or_else(|| sizes.leak());
    lists.insert(list);
    list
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

    pub const fn sizes(name: &'static str, about: &'static str) -> Self {
        Self { name, about, kind: ParamKind::Sizes, default: Value::Sizes(&[1]) }
    }

    pub fn parse(&self, text: &str) -> Result<Value, Invalid> {
        let (value, expected) = match self.kind {
            ParamKind::Choice(choices) => {
                let what = format_args!("value of {}", self.name);
                return Ok(Value::Choice(choices[names::position(what, text, choices.iter().copied())?]));
            }
            ParamKind::Sizes => {
                let sizes = text.trim_matches(['[', ']']).split(['+', ',']).map(|size| size.trim().parse::<u32>().ok());
                let sizes: Option<Vec<_>> = sizes.map(|size| Some(size? as usize)).collect();
                (sizes.map(|sizes| Value::Sizes(interned(sizes))), "sizes such as 128+0+37".to_owned())
            }
            ParamKind::Flag => {
                let flag = text.to_lowercase().parse().ok().or(["0", "1"].contains(&text).then_some(text == "1"));
                (flag.map(Value::Flag), "true or false".to_owned())
            }
            ParamKind::Integer { least, most } => {
                // Frameworks keep some counts, such as an optimizer's step, as floats.
                let integer = text
                    .strip_suffix(".0")
                    .unwrap_or(text)
                    .parse()
                    .ok()
                    .filter(|integer| (least..=most).contains(integer));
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
    /// A case file may leave this input out.
    pub optional: bool,
    /// A kernel may leave this output out, as it may a statistic that is saved for the backward pass. Every other
    /// output is a main output, without which a case cannot pass.
    pub side: bool,
    /// Parts of this output may be left unwritten. The reference knows which.
    pub has_padding: bool,
    /// This output may be summed with atomics, and so differ in its last bits from run to run.
    pub atomic: bool,
    /// Each row has two halves, `[a, b]`, whose columns belong together, as in a gated activation.
    pub gated: bool,
    /// For an output that is a sum, the inputs that hold its terms, each with the axis that is summed over.
    pub terms: Vec<(&'static str, usize)>,
}

impl TensorSpec {
    /// `axes` has a name for each entry of `shape`.
    pub fn shaped(
        name: &'static str,
        role: Role,
        dtype: Dtype,
        shape: &[usize],
        axes: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            role,
            dtype,
            shape: shape.to_vec(),
            axes,
            transposed: false,
            optional: false,
            side: false,
            has_padding: false,
            atomic: false,
            gated: false,
            terms: Vec::new(),
        }
    }

    /// The axis that follows a dimension, given the same tensor of a problem in which that dimension is larger.
    pub fn grown_axis(&self, larger: &Self) -> Option<usize> {
        self.shape.iter().zip(&larger.shape).position(|(size, larger)| size != larger)
    }

    pub fn matrix(name: &'static str, role: Role, dtype: Dtype, rows: usize, cols: usize) -> Self {
        Self::shaped(name, role, dtype, &[rows, cols], &["row", "column"])
    }

    /// The `[cols, rows]` output that holds the transpose of a `[rows, cols]` matrix.
    pub fn transpose_of(name: &'static str, dtype: Dtype, rows: usize, cols: usize) -> Self {
        Self { transposed: true, ..Self::matrix(name, Role::Out, dtype, cols, rows) }
    }

    pub fn per_row(name: &'static str, role: Role, dtype: Dtype, rows: usize) -> Self {
        Self::shaped(name, role, dtype, &[rows], &["row"])
    }

    pub fn per_column(name: &'static str, role: Role, dtype: Dtype, cols: usize) -> Self {
        Self { axes: &["column"], ..Self::per_row(name, role, dtype, cols) }
    }

    pub fn flat(name: &'static str, role: Role, dtype: Dtype, len: usize) -> Self {
        Self { axes: &["element"], ..Self::per_row(name, role, dtype, len) }
    }

    /// One f32 for each group.
    pub fn per_group(name: &'static str, role: Role, groups: usize) -> Self {
        Self { axes: &["group"], ..Self::per_row(name, role, Dtype::F32, groups) }
    }

    /// One f32.
    pub fn scalar(name: &'static str, role: Role) -> Self {
        Self::flat(name, role, Dtype::F32, 1)
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Makes an output a side output. An input stays as it is.
    pub fn side(self) -> Self {
        Self { side: self.role != Role::In, ..self }
    }

    pub fn is_main_output(&self) -> bool {
        self.role != Role::In && !self.side
    }

    pub fn atomic(self) -> Self {
        Self { atomic: true, ..self }
    }

    /// Declares that this output sums over these axes of these inputs.
    pub fn summing(self, terms: impl Into<Vec<(&'static str, usize)>>) -> Self {
        Self { terms: terms.into(), ..self }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes(self.elements())
    }
}
