//! The layers, such as `linear` and `moe_mlp`: chains of other ops. Each stage is judged on what the stages before it really gave,
//! so a failure names the stage that is wrong, and no error piles up.

mod chain;
mod dense;
mod experts;
mod stage;

pub use self::stage::Stage;
use super::ranks::RANKS;
use super::scaling::{groups_input, infer_groups};
use super::{ANY_FLOAT, BuiltIn, Traits, WIDE_X, required};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Fill, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

/// The plain outputs, then those of the values that are quantized by rows, and of those that are by columns too.
macro_rules! outputs {
    ($($plain:literal)*; $($by_rows:literal)*; $($both:literal)*) => {
        &[
            $($plain,)*
            $(concat!($by_rows, "_q"), concat!($by_rows, "_scale_inv"), concat!($by_rows, "_amax"),)*
            $(concat!($both, "_q"), concat!($both, "_scale_inv"), concat!($both, "_amax"),)*
            $(concat!($both, "_q_t"), concat!($both, "_scale_inv_t"),)*
        ]
    };
}

const RECIPE: Param = param::RECIPE.declare(
    &["delayed", "current", "block", "mxfp8", "nvfp4", "mxfp4", "per_row"],
    "How narrow `operands` are scaled, with Transformer Engine's defaults for each",
);
const HYBRID: Param = param::HYBRID.declare("FP8 gradients are e5m2");
const MLP: &[Param] = &[param::NORM.declare(&["layernorm", "rmsnorm"], "The normalization"), ACT, RANKS];
const ACT: Param = param::ACT.declare(super::activation::ACTS, "The activation. A gated one doubles the rows of `w1`");
const NORM_FIRST: Param = param::NORM
    .declare(&["none", "layernorm", "rmsnorm"], "Normalise `x` first, as Transformer Engine's `LayerNormLinear` does");
const GROUPS: Param = param::GROUPS
    .declare("The rows that each expert takes, as in `128+0+37`. The experts' weights are stacked by rows");

pub(super) const LINEAR_FWD: BuiltIn = BuiltIn {
    name: "linear_fwd",
    traits: Traits { stages: Some(dense::linear), ..Traits::PLAIN },
    about: "`x @ weight^T + bias`, in stages. A value `v` that is quantized gives the outputs `v_q`, `v_scale_inv` and `v_amax`",
    dims: &[dim::ROWS.name(), dim::IN.name(), dim::OUT.name()],
    slots: &[WIDE_X, Slot::following(tensor::OPERANDS, ANY_FLOAT)],
    outputs: outputs!("y" "norm" "mu" "rsigma"; "x" "weight" "norm";),
    param_groups: &[&[RECIPE, NORM_FIRST]],
    tensors: |problem| Ok(stage::tensors(&stages(problem)?)),
    input,
    infer_settings,
    products: |problem| {
        stages(problem)
            .iter()
            .flatten()
            .map(|stage| stage.problem.op.products(&stage.problem))
            .fold(0, usize::saturating_add)
    },
    reference,
};

pub(super) const LINEAR_BWD: BuiltIn = BuiltIn {
    name: "linear_bwd",
    traits: Traits { is_backward: true, ..LINEAR_FWD.traits },
    about: "The gradients of `linear_fwd`, in stages",
    outputs: outputs!(
        "dx" "dweight" "dbias" "x_amax_t" "dy_amax_t" "norm" "mu" "rsigma" "dnorm" "dgamma" "dbeta" "norm_amax_t";;
        "x" "weight" "dy" "norm"
    ),
    param_groups: &[&[RECIPE, HYBRID, NORM_FIRST]],
    ..LINEAR_FWD
};

pub(super) const MLP_FWD: BuiltIn = BuiltIn {
    name: "layernorm_mlp_fwd",
    traits: Traits { stages: Some(dense::mlp), ..Traits::PLAIN },
    about: "`act(norm(x) @ w1^T + b1) @ w2^T + b2`, in stages. With `ranks`, each rank has a part of `ffn`",
    dims: &[dim::ROWS.name(), dim::HIDDEN.name(), dim::FFN.name()],
    outputs: outputs!("norm" "mu" "rsigma" "fc1" "act" "y"; "norm" "w1" "act" "w2";),
    param_groups: &[&[RECIPE], MLP],
    ..LINEAR_FWD
};

pub(super) const MLP_BWD: BuiltIn = BuiltIn {
    name: "layernorm_mlp_bwd",
    traits: Traits { is_backward: true, ..MLP_FWD.traits },
    about: "The gradients of `layernorm_mlp_fwd`, in stages. The first ones compute what the forward pass saves",
    outputs: outputs!(
        "norm" "mu" "rsigma" "fc1" "act" "dact" "dw2" "db2" "dfc1" "dnorm" "dw1" "db1" "dx" "dgamma" "dbeta"
        "norm_amax_t" "act_amax_t" "dy_amax_t" "dfc1_amax_t";; "norm" "w1" "act" "w2" "dy" "dfc1"
    ),
    param_groups: &[&[RECIPE, HYBRID], MLP],
    ..MLP_FWD
};

pub(super) const GROUPED_LINEAR_FWD: BuiltIn = BuiltIn {
    name: "grouped_linear_fwd",
    about: "`linear_fwd` with a weight and a bias for each group of rows, in stages",
    outputs: outputs!("y"; "x" "weight";),
    param_groups: &[&[GROUPS, RECIPE]],
    ..LINEAR_FWD
};

pub(super) const GROUPED_LINEAR_BWD: BuiltIn = BuiltIn {
    name: "grouped_linear_bwd",
    about: "The gradients of `grouped_linear_fwd`, in stages",
    outputs: outputs!("dx" "dweight" "dbias";; "x" "weight" "dy"),
    param_groups: &[&[GROUPS, RECIPE, HYBRID]],
    ..LINEAR_BWD
};

pub(super) const MOE_MLP_FWD: BuiltIn = BuiltIn {
    name: "moe_mlp_fwd",
    traits: Traits { stages: Some(experts::stages), ..Traits::PLAIN },
    about: "Each token's sum over its experts of `probs * act(x @ w1^T) @ w2^T`, in stages. `groups` adds up to `top_k` times `tokens`",
    dims: &[dim::TOKENS.name(), dim::HIDDEN.name(), dim::FFN.name()],
    outputs: outputs!("y" "permuted" "row_map" "fc1" "act" "fc2"; "permuted" "w1" "act" "w2";),
    param_groups: &[&[GROUPS, RECIPE, ACT]],
    ..LINEAR_FWD
};

pub(super) const MOE_MLP_BWD: BuiltIn = BuiltIn {
    name: "moe_mlp_bwd",
    traits: Traits { is_backward: true, ..MOE_MLP_FWD.traits },
    about: "The gradients of `moe_mlp_fwd`, in stages. The first ones compute what the forward pass saves",
    outputs: outputs!(
        "dx" "dw1" "dw2" "dprobs" "permuted" "row_map" "fc1" "act" "fc2" "dfc2" "dact" "dfc1" "dpermuted";;
        "permuted" "w1" "act" "w2" "dfc2" "dfc1"
    ),
    param_groups: &[&[GROUPS, RECIPE, HYBRID, ACT]],
    ..MOE_MLP_FWD
};

/// The stages of a layer in their order. Any other op has none.
pub fn stages(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    problem.op.traits().stages.map_or(Ok(Vec::new()), |stages| stages(problem))
}

/// The problems of a layer's stages, or the problem itself.
pub fn plain_problems(problem: &Problem) -> Vec<Problem> {
    let stages = stages(problem).unwrap_or_default();
    if stages.is_empty() { vec![problem.clone()] } else { stages.into_iter().map(|stage| stage.problem).collect() }
}

/// The first stage that takes the layer's input `name` as its own input `own`.
fn stage_taking(problem: &Problem, name: &str, own: &str) -> Option<Stage> {
    stages(problem)
        .into_iter()
        .flatten()
        .find(|stage| stage.tensors().any(|(spec, outer)| (spec.name, outer) == (own, name)))
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let random = Random(problem.key(spec.name));
    match spec.name {
        "x" => problem.draw(spec, problem.fill),
        "dy" => problem.draw(spec, problem.fill.companion()),
        "weight" | "w1" | "w2" => {
            // As they are initialised, so that values keep their size from stage to stage.
            let (drawn, unit) = (problem.draw(spec, problem.fill.companion()), (spec.shape[1] as f64).sqrt().recip());
            Tensor::from_fn(spec.dtype, &spec.shape, |i| drawn.value(i) * unit)
        }
        "rng_state" => problem.rng_state(spec),
        "indices" => experts::drawn_indices(problem, spec),
        "probs" => problem.draw(spec, if problem.fill == Fill::Integers { Fill::Integers } else { Fill::Positive }),
        name if let Some(stage) = stage_taking(problem, name, tensor::GROUPS) => groups_input(&stage.problem, spec),
        name if stage_taking(problem, name, tensor::SCALE).is_some() => {
            Tensor::from_fn(spec.dtype, &spec.shape, |i| random.between(i, 4.0, 16.0))
        }
        _ => problem.draw(spec, problem.fill.weights()),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let (rows, cols) = required(tensors, "x")?.rows_and_cols();
    if problem.has(param::GROUPS) {
        infer_groups(problem, tensors)?;
    }
    if problem.has(dim::TOKENS) {
        experts::check_groups(problem, tensors)?;
    }
    if problem.get(param::NORM) == Some("none") && tensors.contains_key(tensor::GAMMA) {
        return Err(Invalid("it holds `gamma`, so `norm` must say whether that is of layernorm or rmsnorm".to_owned()));
    }
    let last = match problem.has(dim::FFN) {
        true => required(tensors, "w2")?.rows_and_cols().1,
        false => required(tensors, "weight")?.rows_and_cols().0 / problem.get(param::GROUPS).map_or(1, <[_]>::len),
    };
    problem.op.dims().iter().zip([rows, cols, last]).try_for_each(|(dim, size)| problem.set_dim(dim, size))?;
    if let Some(quantized) = ["weight_q", "w1_q"].iter().find_map(|&name| tensors.get(name)) {
        problem.set_dtype(Some(tensor::OPERANDS), crate::DtypeChoice::Pinned(quantized.dtype()))?;
    }
    for stage in stages(problem)? {
        let held = |(inner, outer): (&TensorSpec, &'static str)| {
            (inner.role != Role::In && tensors.contains_key(outer)).then_some(outer)
        };
        if let (Some(output), Err(missing)) =
            (stage.tensors().find_map(held), stage.inputs(|name| tensors.get(name).cloned()))
        {
            return Err(Invalid(format!(
                "`{output}` is judged on the stage before it, but `{missing}` is missing or unusable"
            )));
        }
    }
    Ok(())
}

fn reference(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let stages = stages(problem).expect("the problem's tensors were listed");
    let specs = stage::tensors(&stages);
    for own in comparison.per_candidate() {
        let returned = |spec: &TensorSpec| {
            own.returned(spec.name).map(|tensor| if spec.transposed { tensor.transposed() } else { tensor.clone() })
        };
        let given =
            |spec: &TensorSpec| if spec.role == Role::In { inputs.get(spec.name).cloned() } else { returned(spec) };
        for stage in &stages {
            stage.compare(&own, |name| specs.iter().find(|spec| spec.name == name).and_then(given));
        }
    }
}
