//! `linear` and `layernorm_mlp`: chains of other ops. Each stage is judged on what the stages before it really gave,
//! so a failure names the stage that is wrong, and no error piles up.

mod chain;
mod stage;

use self::chain::{Chain, Kind, Value, names};
pub use self::stage::Stage;
use super::activation::Activation;
use super::norm;
use super::ranks::{RANKS, ranks};
use super::{ANY_FLOAT, BuiltIn, Traits, WIDE_X, required};
use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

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
    &["delayed", "current", "block", "mxfp8", "nvfp4"],
    "How narrow `operands` are scaled, with Transformer Engine's defaults for each",
);
const HYBRID: Param = param::HYBRID.declare("FP8 gradients are e5m2");
const MLP: &[Param] = &[
    param::NORM.declare(&["layernorm", "rmsnorm"], "The normalization"),
    param::ACT.declare(super::activation::ACTS, "The activation. A gated one doubles the rows of `w1`"),
    RANKS,
];

pub(super) const LINEAR_FWD: BuiltIn = BuiltIn {
    name: "linear_fwd",
    traits: Traits { stages: Some(linear), ..Traits::PLAIN },
    about: "`x @ weight^T + bias`, in stages. A value `v` that is quantized gives the outputs `v_q`, `v_scale_inv` and `v_amax`",
    dims: &[dim::ROWS.name(), dim::IN.name(), dim::OUT.name()],
    slots: &[WIDE_X, Slot::following(tensor::OPERANDS, ANY_FLOAT)],
    outputs: outputs!("y"; "x" "weight";),
    param_groups: &[&[RECIPE]],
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
    outputs: outputs!("dx" "dweight" "dbias" "x_amax_t" "dy_amax_t";; "x" "weight" "dy"),
    param_groups: &[&[RECIPE, HYBRID]],
    ..LINEAR_FWD
};

pub(super) const MLP_FWD: BuiltIn = BuiltIn {
    name: "layernorm_mlp_fwd",
    traits: Traits { stages: Some(mlp), ..Traits::PLAIN },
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

/// The stages of a layer in their order. Any other op has none.
pub fn stages(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    problem.op.traits().stages.map_or(Ok(Vec::new()), |stages| stages(problem))
}

/// The problems of a layer's stages, or the problem itself.
pub fn plain_problems(problem: &Problem) -> Vec<Problem> {
    let stages = stages(problem).unwrap_or_default();
    if stages.is_empty() { vec![problem.clone()] } else { stages.into_iter().map(|stage| stage.problem).collect() }
}

fn linear(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    let mut chain = Chain::new(problem)?;
    let [rows, inputs, outputs] = [dim::ROWS, dim::IN, dim::OUT].map(|dim| problem[dim]);
    let x = Value::new(names!("x"), Kind::Activation, rows, inputs);
    let weight = Value::new(names!("weight"), Kind::Weight, outputs, inputs);
    chain.quantize(x, None)?;
    chain.quantize(weight, None)?;
    if !chain.backward {
        chain.product("y", x, weight, "bias")?;
        return Ok(chain.stages);
    }
    chain.gradients(Value::new(names!("dy"), Kind::Gradient, rows, outputs), x, weight, ["dx", "dweight", "dbias"])?;
    Ok(chain.stages)
}

fn mlp(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    let mut chain = Chain::new(problem)?;
    let [rows, hidden, ffn] = [dim::ROWS, dim::HIDDEN, dim::FFN].map(|dim| problem[dim]);
    let multiple = chain.block() * ranks(problem);
    if ranks(problem) > 1 && (problem[param::RECIPE] == "nvfp4" || ffn == 0 || !ffn.is_multiple_of(multiple)) {
        return Err(Invalid(format!(
            "with `ranks`, `ffn` must be a multiple of {multiple}, and the recipe cannot be nvfp4"
        )));
    }
    let wide = if Activation::of(problem).1 { 2 * ffn } else { ffn };
    let norm = Value::new(names!("norm"), Kind::Activation, rows, hidden);
    let w1 = Value::new(names!("w1"), Kind::Weight, wide, hidden).sharded_by(dim::ROWS);
    let act = Value::new(names!("act"), Kind::Activation, rows, ffn).sharded_by(dim::COLS);
    let w2 = Value::new(names!("w2"), Kind::Weight, hidden, ffn).sharded_by(dim::COLS);
    let (function, statistics) =
        (("act", problem[param::ACT]), [("mu", "mu"), ("rsigma", "rsigma"), ("gamma", "gamma"), ("x", "x")]);
    let [norm_fwd, norm_bwd] = match problem[param::NORM] {
        "layernorm" => [norm::LAYERNORM_FWD.name, norm::LAYERNORM_BWD.name],
        _ => [norm::RMSNORM_FWD.name, norm::RMSNORM_BWD.name],
    };

    chain.produce(norm, norm_fwd, &[], &[&statistics[..], &[("beta", "beta")]].concat())?;
    chain.quantize(w1, None)?;
    chain.product("fc1", norm, w1, "b1")?;
    chain.produce(act, "activation_fwd", &[function], &[("x", "fc1")])?;
    chain.quantize(w2, None)?;
    if !chain.backward {
        chain.product("y", act, w2, "b2")?;
        return Ok(chain.stages);
    }
    chain.gradients(Value::new(names!("dy"), Kind::Gradient, rows, hidden), act, w2, ["dact", "dw2", "db2"])?;
    chain.plain(act, "activation_bwd", &[function], &[("dx", "dfc1"), ("x", "fc1"), ("dy", "dact")])?;
    let dfc1 = Value::new(names!("dfc1"), Kind::Gradient, rows, wide).sharded_by(dim::COLS);
    chain.gradients(dfc1, norm, w1, ["dnorm", "dw1", "db1"])?;
    let gradients = [("dx", "dx"), ("dy", "dnorm"), ("dgamma", "dgamma"), ("dbeta", "dbeta")];
    chain.plain(norm, norm_bwd, &[], &[gradients, statistics].concat())?;
    Ok(chain.stages)
}

/// Whether the layer's input `name` is the `scale` of one of its casts.
fn is_cast_scale(problem: &Problem, name: &str) -> bool {
    stages(problem)
        .iter()
        .flatten()
        .flat_map(Stage::tensors)
        .any(|(own, outer)| (own.name, outer) == (tensor::SCALE, name))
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
        name if is_cast_scale(problem, name) => {
            Tensor::from_fn(spec.dtype, &spec.shape, |i| random.between(i, 4.0, 16.0))
        }
        _ => problem.draw(spec, problem.fill.weights()),
    }
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let (rows, cols) = required(tensors, "x")?.rows_and_cols();
    let last = match problem.has(dim::FFN) {
        true => required(tensors, "w2")?.rows_and_cols().1,
        false => required(tensors, "weight")?.rows_and_cols().0,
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
            return Err(Invalid(format!("`{output}` is judged on the stage before it, but `{missing}` is missing")));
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
