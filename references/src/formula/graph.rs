//! A formula as data. These types are the `formula` of a case file, whose format is in `docs/case-files.md`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Dtype;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Formula {
    pub version: u32,
    pub name: String,
    /// The 16-bit type of the formula's arguments, if they have one. A matrix product may round its operands to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operands: Option<Dtype>,
    /// Each node refers only to nodes before it.
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    #[serde(default)]
    pub sources: Vec<Source>,
}

impl Formula {
    /// The multiplications in its matrix products.
    pub fn products(&self) -> usize {
        let of = |node: &Node| {
            if let Primitive::Product { length, .. } = node.op { node.len().saturating_mul(length) } else { 0 }
        };
        self.nodes.iter().map(of).fold(0, usize::saturating_add)
    }

    /// The names of the tensors that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| if let Primitive::Input(name) = &node.op { Some(&**name) } else { None })
    }
}

/// One step. Its elements are in row-major order, and it reads its arguments in that order whatever their shapes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub op: Primitive,
    #[serde(default)]
    pub args: Vec<usize>,
    pub shape: Vec<usize>,
    /// The type in which the result may be stored. If it is narrower than f32, a kernel may round here.
    pub dtype: Dtype,
    /// Its entry in [`Formula::sources`]. The nodes that a loop makes from one expression share an entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Primitive {
    /// The tensor of this name.
    Input(String),
    /// One number. It is text, because JSON has no NaN and no infinity.
    Number(String),
    /// Memory that was never written, as from `torch.empty`. Any value is right.
    Undefined,
    /// 0, 1, 2 and so on.
    Positions,
    /// The elements of the argument at `offset + sum(index * stride)`: a slice, a transpose or a broadcast.
    View { strides: Vec<usize>, offset: usize },
    /// The arguments side by side, each taken as a matrix with this many rows.
    Join { rows: usize },
    /// A function of each element. An argument with one element is broadcast.
    Map(Function),
    /// The sum of each run of `length` elements.
    Sum { length: usize },
    /// The running sum along the last axis.
    RunningSum,
    /// The running product along the last axis.
    RunningProduct,
    /// `[batch, m, length]` times the transpose of `[batch, n, length]`. With `fp8`, both operands are scaled FP8 data.
    Product { length: usize, fp8: bool },
    /// The largest elements of each run of `length`, in falling order. The last axis says how many.
    Largest { length: usize },
    /// Where in their run those elements are. The second argument is the answer that the traced call gave.
    Ranks { length: usize, sorted: bool },
    /// The elements of the first argument at the flat positions in the second.
    Gather,
    /// The first argument, with the elements at the flat positions in the second replaced by those of the third.
    Scatter,
    /// The same, but the third argument is added, and positions may repeat.
    ScatterAdd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    /// The same value, in the node's dtype.
    Cast,
    /// The exact value, without its error. It suits a term that cancels, such as the maximum that softmax subtracts.
    Exact,
    Neg,
    Abs,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Atan,
    Tanh,
    Sigmoid,
    Erf,
    Floor,
    Trunc,
    /// To the nearest whole number, with ties to even.
    Round,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
    Less,
    LessEqual,
    Equal,
    FloorDiv,
    BitAnd,
    BitOr,
    BitXor,
    /// The second argument where the first is not zero, and the third elsewhere.
    Where,
}

impl Function {
    pub(crate) fn arity(self) -> usize {
        use Function::*;
        match self {
            Where => 3,
            Add | Sub | Mul | Div | Pow | Max | Min | Less | LessEqual | Equal | FloorDiv | BitAnd | BitOr | BitXor => {
                2
            }
            _ => 1,
        }
    }

    /// Whether its result jumps when an argument crosses a threshold.
    pub(super) fn is_discrete(self) -> bool {
        use Function::*;
        matches!(self, Floor | Trunc | Round | Less | LessEqual | Equal | FloorDiv | BitAnd | BitOr | BitXor)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub name: String,
    pub node: usize,
    pub shape: Vec<usize>,
    pub dtype: Dtype,
}

/// Where a step comes from, for messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// Such as "`h * rstd`" or "the input `x`".
    pub what: String,
    /// Such as "norm.py:12".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.what)?;
        self.place.iter().try_for_each(|place| write!(f, " ({place})"))
    }
}

impl Node {
    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn last_axis(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The arguments whose values it passes on, if it computes nothing new. Rounding its result is then the same as
    /// rounding those arguments.
    pub(super) fn passed_on(&self) -> Option<&[usize]> {
        match self.op {
            Primitive::Input(_) | Primitive::Undefined | Primitive::Positions | Primitive::Ranks { .. } => Some(&[]),
            Primitive::View { .. } | Primitive::Join { .. } | Primitive::Largest { .. } => Some(&self.args),
            Primitive::Map(Function::Neg | Function::Abs | Function::Max | Function::Min) => Some(&self.args),
            Primitive::Map(Function::Where) => Some(&self.args[1..]),
            // The positions are whole numbers, which are never rounded.
            Primitive::Gather | Primitive::Scatter => Some(&self.args),
            _ => None,
        }
    }
}
