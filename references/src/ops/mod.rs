//! The ops: what each takes, what it gives, and its reference. `docs/adding-an-op.md` is the guide.

pub mod activation;
mod amax_update;
pub mod attention;
pub mod cast;
pub mod cross_entropy;
mod dequantize;
pub mod gemm;
pub mod layers;
pub mod moe;
pub mod multi_cast_transpose;
pub mod multi_tensor;
mod norm;
mod quantize;
pub mod ranks;
pub mod rope;
pub mod scaling;
mod softmax;
mod swizzle;
mod transpose;
pub mod vocabulary;

use std::fmt;

use crate::names::{self, UnknownName};
use crate::verdict::Sheet;
use crate::{Dtype, DtypeChoice, Invalid, Param, Problem, Slot, Tensor, TensorSpec, Tensors};

pub static ALL: &[&Op] = &[
    &quantize::QUANTIZE,
    &quantize::GROUPED_QUANTIZE,
    &multi_cast_transpose::MULTI_CAST_TRANSPOSE,
    &dequantize::DEQUANTIZE,
    &swizzle::SWIZZLE_SCALES,
    &transpose::TRANSPOSE,
    &amax_update::AMAX_UPDATE,
    &activation::FORWARD,
    &activation::BACKWARD,
    &norm::LAYERNORM_FWD,
    &norm::LAYERNORM_BWD,
    &norm::RMSNORM_FWD,
    &norm::RMSNORM_BWD,
    &gemm::GEMM,
    &gemm::GROUPED_GEMM,
    &softmax::FORWARD,
    &softmax::BACKWARD,
    &attention::FORWARD,
    &attention::BACKWARD,
    &rope::FORWARD,
    &rope::BACKWARD,
    &cross_entropy::CROSS_ENTROPY,
    &moe::router::FORWARD,
    &moe::router::BACKWARD,
    &moe::router::SCORES_FORWARD,
    &moe::router::SCORES_BACKWARD,
    &moe::aux_loss::FORWARD,
    &moe::aux_loss::BACKWARD,
    &moe::permute::PERMUTE,
    &moe::permute::PERMUTE_BACKWARD,
    &moe::permute::UNPERMUTE,
    &moe::permute::UNPERMUTE_BACKWARD,
    &multi_tensor::scale::SCALE,
    &multi_tensor::l2norm::L2NORM,
    &multi_tensor::adam::ADAM,
    &multi_tensor::sgd::SGD,
    &layers::LINEAR_FWD,
    &layers::LINEAR_BWD,
    &layers::MLP_FWD,
    &layers::MLP_BWD,
];

pub fn find(name: &str) -> Result<&'static Op, UnknownName> {
    Ok(ALL[names::position("op", name, ALL.iter().map(|op| op.name))?])
}

/// One operation and direction.
pub struct Op {
    pub name: &'static str,
    pub about: &'static str,
    pub dims: &'static [&'static str],
    pub slots: &'static [Slot],
    /// Every output that some problem of this op has.
    pub outputs: &'static [&'static str],
    /// In groups, so that ops can share them. Ids list parameters in this order.
    pub(crate) param_groups: &'static [&'static [Param]],
    /// Lists the tensors, or says why the problem's settings do not fit together.
    pub(crate) tensors: fn(&Problem) -> Result<Vec<TensorSpec>, Invalid>,
    /// Makes one input, given those listed before it.
    pub(crate) input: fn(&Problem, &TensorSpec, &Tensors) -> Tensor,
    /// Sets the shape, and the parameters that tensors imply, from a case file.
    pub(crate) adopt: fn(&mut Problem, &Tensors) -> Result<(), Invalid>,
    /// The multiplications in its matrix products.
    pub(crate) products: fn(&Problem) -> usize,
    /// Marks every output, given the inputs.
    pub(crate) reference: fn(&Problem, &Tensors, &Sheet),
}

impl Op {
    pub fn params(&self) -> impl Iterator<Item = &'static Param> + Clone + use<> {
        self.param_groups.iter().copied().flatten()
    }

    pub fn has_param(&self, name: &str) -> bool {
        self.params().any(|param| param.name == name)
    }

    pub fn has_slot(&self, name: &str) -> bool {
        self.slots.iter().any(|slot| slot.name == name)
    }

    /// A parameter and its position. The error, with its suggestion, is slow to make.
    pub fn param(&self, name: &str) -> Result<(usize, &'static Param), UnknownName> {
        self.params().enumerate().find(|(_, param)| param.name == name).ok_or_else(|| {
            UnknownName::new(format_args!("parameter of {}", self.name), name, self.params().map(|param| param.name))
        })
    }

    pub fn slot(&self, name: &str) -> Result<usize, UnknownName> {
        names::position(format_args!("dtype key of {}", self.name), name, self.slots.iter().map(|slot| slot.name))
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

const F32: DtypeChoice = DtypeChoice::Pinned(Dtype::F32);
const F16: DtypeChoice = DtypeChoice::Pinned(Dtype::F16);
const BF16: DtypeChoice = DtypeChoice::Pinned(Dtype::Bf16);
const WIDE: &[DtypeChoice] = &[F32, F16, BF16];
const FP8: &[DtypeChoice] = &[DtypeChoice::E4m3, DtypeChoice::E5m2];
const E2M1: DtypeChoice = DtypeChoice::Pinned(Dtype::E2m1);
const NARROW: &[DtypeChoice] = &[DtypeChoice::E4m3, DtypeChoice::E5m2, E2M1];
const ANY_FLOAT: &[DtypeChoice] = &[F32, F16, BF16, DtypeChoice::E4m3, DtypeChoice::E5m2, E2M1];
const WIDE_OR_FP8: &[DtypeChoice] = &[F32, F16, BF16, DtypeChoice::E4m3, DtypeChoice::E5m2];

const MATRIX: &[&str] = &["rows", "cols"];
const WIDE_X: Slot = Slot::fixed("x", WIDE, BF16);
const FAST_MATH: Param = Param::flag("fast_math", "The producer may use the approximate tanh instruction");

fn required<'a>(tensors: &'a Tensors, name: &str) -> Result<&'a Tensor, Invalid> {
    tensors.get(name).ok_or_else(|| Invalid(format!("the input `{name}` is missing")))
}

/// Takes `rows` and `cols` from `x`.
fn adopt_matrix(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let (rows, cols) = required(tensors, "x")?.rows_and_cols();
    problem.set_dim("rows", rows)?;
    problem.set_dim("cols", cols)
}

/// Turns on the flag `name` if there is a tensor of that name.
fn adopt_flag(problem: &mut Problem, tensors: &Tensors, name: &str) -> Result<(), Invalid> {
    if tensors.contains_key(name) { problem.set_param(name, "true") } else { Ok(()) }
}

fn matrix_dims(problem: &Problem) -> (usize, usize) {
    (problem.dim("rows"), problem.dim("cols"))
}

/// One f32 operation of a recipe that fixes every rounding. f64 is wide enough that rounding its
/// result again is the same as rounding once.
#[inline(always)]
fn in_f32(result: f64) -> f64 {
    f64::from(result as f32)
}
