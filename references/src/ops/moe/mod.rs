//! Mixture of experts: the router, its auxiliary loss, and moving tokens to their experts and back.

pub(super) mod aux_loss;
pub mod permute;
pub(super) mod router;
mod routes;
mod scores;
mod selection;

use crate::ops::keys::{dim, param};
use crate::{Dtype, Invalid, Param, Problem, Role, Tensor, TensorSpec};

const TOKENS_BY_EXPERTS: &[&str] = &[dim::TOKENS.name(), dim::EXPERTS.name()];
const TOP_K: Param = param::TOP_K.declare(2, 1, 1 << 10, "The experts that each token goes to");

fn top_k(problem: &Problem) -> usize {
    problem[param::TOP_K] as usize
}

/// A `[tokens, experts]` tensor.
fn by_expert(problem: &Problem, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
    let matrix = TensorSpec::matrix(name, role, dtype, problem[dim::TOKENS], problem[dim::EXPERTS]);
    TensorSpec { axes: &["token", "expert"], ..matrix }
}

fn infer_tokens_and_experts(problem: &mut Problem, tensor: &Tensor) -> Result<(), Invalid> {
    let (tokens, experts) = tensor.rows_and_cols();
    problem.set(dim::TOKENS, tokens)?;
    problem.set(dim::EXPERTS, experts)
}
