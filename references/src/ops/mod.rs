//! The ops: what each takes, what it gives, and its reference. `docs/adding-an-op.md` is the guide.

pub mod activation;
mod amax_update;
pub mod attention;
pub mod cast;
pub mod cross_entropy;
mod dequantize;
mod dropout;
pub mod gemm;
pub mod keys;
pub mod layers;
pub mod moe;
pub mod multi_cast_transpose;
pub mod multi_tensor;
mod norm;
mod op;
pub mod partial;
mod quantize;
pub mod ranks;
mod registry;
pub mod regroup;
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
    &swizzle::UNSWIZZLE_SCALES,
    &swizzle::BLOCK_SCALES_TO_MXFP8,
    &partial::AMAX,
    &partial::CAST,
    &transpose::TRANSPOSE,
    &regroup::PAD_GROUPS,
    &regroup::UNPAD_GROUPS,
    &amax_update::AMAX_UPDATE,
    &activation::FORWARD,
    &activation::BACKWARD,
    &dropout::FORWARD,
    &dropout::BACKWARD,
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
    &attention::KV_CACHE_COPY,
    &rope::FORWARD,
    &rope::BACKWARD,
    &rope::QKV_FORWARD,
    &rope::QKV_BACKWARD,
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
    &regroup::SORT_CHUNKS,
    &regroup::SORT_CHUNKS_BACKWARD,
    &multi_tensor::scale::SCALE,
    &multi_tensor::scales_from_amax::SCALES_FROM_AMAX,
    &multi_tensor::l2norm::L2NORM,
    &multi_tensor::adam::ADAM,
    &multi_tensor::sgd::SGD,
    &layers::LINEAR_FWD,
    &layers::LINEAR_BWD,
    &layers::MLP_FWD,
    &layers::MLP_BWD,
    &layers::GROUPED_LINEAR_FWD,
    &layers::GROUPED_LINEAR_BWD,
    &layers::MOE_MLP_FWD,
    &layers::MOE_MLP_BWD,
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

/// Refuses the settings with the message of the first objection that holds.
fn refuse_any<'a>(objections: impl IntoIterator<Item = (bool, &'a str)>) -> Result<(), Invalid> {
    objections.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, why)| Err(Invalid(why.to_owned())))
}

/// Whether a problem sets this parameter to something other than its default.
fn is_stated(problem: &Problem, name: &str) -> bool {
    problem.params().any(|(param, value)| param.name == name && value != param.default)
}

/// The numbers below `count`, in the order that `key` picks.
fn shuffled(key: u64, count: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..count).collect();
    numbers.sort_by_cached_key(|&number| crate::fill::Random(key).bits(number));
    numbers
}

/// The i32 tensor of the sums of the first 0, 1, 2, ... lengths.
pub fn prefix_sums(lengths: &[usize]) -> Tensor {
    let sums: Vec<_> =
        lengths.iter().chain(&[0]).scan(0, |sum, length| Some(std::mem::replace(sum, *sum + length))).collect();
    Tensor::from_fn(Dtype::I32, &[sums.len()], |i| sums[i] as f64)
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
