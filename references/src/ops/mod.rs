//! The ops: what each takes, what it gives, and its reference. `docs/adding-an-op.md` is the guide.

pub mod activation;
mod amax_update;
pub mod attention;
pub mod cast;
pub mod cross_entropy;
mod dequantize;
pub mod gemm;
pub mod keys;
pub mod layers;
pub mod moe;
pub mod multi_cast_transpose;
pub mod multi_tensor;
mod norm;
mod op;
mod quantize;
pub mod ranks;
mod registry;
pub mod rope;
pub mod scaling;
mod softmax;
mod swizzle;
mod traits;
mod transpose;
pub mod vocabulary;

use self::keys::{dim, param, tensor};
pub use self::op::{BuiltIn, Op};
pub use self::registry::{all, built_in, find, register};
pub use self::traits::{SecondLook, Sharding, Traits};
use crate::{Dtype, DtypeChoice, Flag, Invalid, Param, Problem, Slot, Tensor, Tensors};

/// The ops that have a tuned reference.
static TUNED: &[&dyn Op] = &[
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

const F32: DtypeChoice = DtypeChoice::Pinned(Dtype::F32);
const F16: DtypeChoice = DtypeChoice::Pinned(Dtype::F16);
const BF16: DtypeChoice = DtypeChoice::Pinned(Dtype::Bf16);
const WIDE: &[DtypeChoice] = &[F32, F16, BF16];
const FP8: &[DtypeChoice] = &[DtypeChoice::E4m3, DtypeChoice::E5m2];
const E2M1: DtypeChoice = DtypeChoice::Pinned(Dtype::E2m1);
const NARROW: &[DtypeChoice] = &[DtypeChoice::E4m3, DtypeChoice::E5m2, E2M1];
const ANY_FLOAT: &[DtypeChoice] = &[F32, F16, BF16, DtypeChoice::E4m3, DtypeChoice::E5m2, E2M1];
const WIDE_OR_FP8: &[DtypeChoice] = &[F32, F16, BF16, DtypeChoice::E4m3, DtypeChoice::E5m2];

const MATRIX: &[&str] = &[dim::ROWS.name(), dim::COLS.name()];
const WIDE_X: Slot = Slot::fixed(tensor::X, WIDE, BF16);
const FAST_MATH: Param = param::FAST_MATH.declare("The producer may use the approximate tanh instruction");

fn required<'a>(tensors: &'a Tensors, name: &str) -> Result<&'a Tensor, Invalid> {
    tensors.get(name).ok_or_else(|| Invalid(format!("the input `{name}` is missing")))
}

/// Takes `rows` and `cols` from `x`.
fn infer_matrix_dims(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let (rows, cols) = required(tensors, tensor::X)?.rows_and_cols();
    problem.set(dim::ROWS, rows)?;
    problem.set(dim::COLS, cols)
}

/// Turns on the flag if there is a tensor of the same name.
fn infer_flag(problem: &mut Problem, tensors: &Tensors, flag: Flag) -> Result<(), Invalid> {
    if tensors.contains_key(flag.name()) { problem.set(flag, true) } else { Ok(()) }
}

fn matrix_dims(problem: &Problem) -> (usize, usize) {
    (problem[dim::ROWS], problem[dim::COLS])
}

/// One f32 operation of a recipe that fixes every rounding. f64 is wide enough that rounding its
/// result again is the same as rounding once.
#[inline(always)]
fn in_f32(result: f64) -> f64 {
    f64::from(result as f32)
}
