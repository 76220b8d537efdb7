//! `gemm` and `grouped_gemm`: `d = epilogue(alpha * a @ b + beta * c)`, in row-major terms.

mod device;
mod operand;
mod reference;
mod settings;
mod sums;

pub use self::settings::{Epilogue, GemmSettings, GroupProduct, Side};
use super::scaling::{
    GROUPS, ON_DEVICE, Recipe, STORED_LAYOUT, STORED_RECIPE, ScaleGrid, ScaleLayout, groups_input, infer_groups,
};
use super::{ANY_FLOAT, BF16, BuiltIn, FAST_MATH, Traits, WIDE_OR_FP8, cast, required};
use crate::fill::Random;
use crate::number::pow2;
use crate::ops::keys::{dim, param, tensor};
use crate::{Fill, Invalid, Param, Problem, Slot, Tensor, TensorSpec, Tensors, Value};

const PRODUCT: &[Param] = &[
    param::TRANS_A.declare("`a` is stored as [k, m], and not [m, k]"),
    param::TRANS_B.declare("`b` is stored as [n, k], and not [k, n]"),
    param::TF32.declare("f32 operands may be cut to 10 fraction bits"),
    Param { default: Value::Flag(true), ..param::SPLIT_ACCUMULATOR.declare("FP8 sums move to f32 every 128 products") },
    param::ALPHA.declare(1.0, "Multiplies the product"),
    param::BETA.declare(0.0, "Multiplies `c`, which is an input only if this is not 0"),
    param::ACCUMULATE.declare("`d` takes the place of `c`, and a `beta` of 0 means 1"),
    STORED_RECIPE,
    STORED_LAYOUT,
];

const EPILOGUE: Param = param::EPILOGUE
    .declare(&["none", "bias", "gelu", "bias_gelu", "dbias", "dgelu", "dgelu_dbias"], "What follows the product");

pub(super) const GEMM: BuiltIn = BuiltIn {
    name: "gemm",
    traits: Traits { screen: Some(device::screen), ..Traits::PLAIN },
    about: "`epilogue(alpha * a @ b + beta * c)`. Block scales run along k; `block_128x128` is for `b`, with 1x128 for `a`",
    dims: &[dim::M.name(), dim::K.name(), dim::N.name()],
    slots: &[
        Slot::fixed(tensor::A, ANY_FLOAT, BF16),
        Slot::following(tensor::B, ANY_FLOAT),
        Slot { if_narrow: Some(BF16), ..Slot::following(tensor::D, WIDE_OR_FP8) },
    ],
    outputs: &[tensor::D, tensor::AUX, tensor::DBIAS, tensor::AMAX, tensor::D_SCALE_INV],
    param_groups: &[
        PRODUCT,
        &[
            EPILOGUE,
            FAST_MATH,
            param::D_SCALE.declare(0.0, "The value of an FP8 output's `d_scale` input; 0 draws it from 1 to 2"),
        ],
    ],
    tensors: |problem| GemmSettings::of(problem).tensors(),
    input,
    infer_settings,
    products: |problem| problem.dims().fold(1, |product, (_, size)| size.saturating_mul(product)),
    reference: reference::compare,
};

pub(super) const GROUPED_GEMM: BuiltIn = BuiltIn {
    name: "grouped_gemm",
    about: "A `gemm` for each group. Splitting m gives each group its own `b`, and splitting k its own `d`",
    slots: &[
        Slot::fixed(tensor::A, ANY_FLOAT, BF16),
        Slot::following(tensor::B, ANY_FLOAT),
        Slot { if_narrow: Some(BF16), ..Slot::following(tensor::D, super::WIDE) },
    ],
    outputs: &[tensor::D, tensor::AUX, tensor::DBIAS],
    param_groups: &[
        &[GROUPS, param::SPLIT.declare(&["m", "k"], "The dimension that the groups divide")],
        PRODUCT,
        &[EPILOGUE, FAST_MATH, ON_DEVICE],
    ],
    infer_settings: |problem, tensors| {
        infer_groups(problem, tensors)?;
        infer_settings(problem, tensors)
    },
    ..GEMM
};

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let has = |name: &str| tensors.contains_key(name);
    if GemmSettings::of(problem).epilogue == Epilogue::None {
        if has(tensor::DBIAS) || (has(tensor::AUX) && !has(tensor::BIAS)) {
            return Err(Invalid(
                "it holds `aux` or `dbias`, which several epilogues have; name one in `epilogue`".to_owned(),
            ));
        } else if has(tensor::BIAS) {
            problem.set(param::EPILOGUE, if has(tensor::AUX) { "bias_gelu" } else { "bias" })?;
        }
    }
    let settings = GemmSettings::of(problem);
    let mut per_tensor = [Side::A, Side::B].map(Side::scales).into_iter().filter(|_| settings.recipe.block().is_none());
    if let Some(name) = per_tensor.find(|&name| has(name) && tensors[name].len() != settings.group_count()) {
        return Err(Invalid(format!(
            "`{name}` has shape {:?}; without a block `recipe` it is one scale",
            tensors[name].shape()
        )));
    }
    let (a, (rows, cols)) =
        (required(tensors, tensor::A)?.rows_and_cols(), required(tensors, tensor::B)?.rows_and_cols());
    let (m, k) = if problem[param::TRANS_A] { (a.1, a.0) } else { a };
    let n = if problem[param::TRANS_B] { rows / settings.copies(Side::B) } else { cols };
    [(dim::M, m), (dim::K, k), (dim::N, n)].into_iter().try_for_each(|(dim, size)| problem.set(dim, size))
}

fn input(problem: &Problem, spec: &TensorSpec, _: &Tensors) -> Tensor {
    let (settings, exact) = (GemmSettings::of(problem), problem.fill == Fill::Integers);
    let per_tensor = |unit: f64| {
        let random = Random(problem.key(spec.name));
        let scale = |i| if exact { pow2(i as i32 % 2) } else { random.between(i, 0.25, 1.0) };
        Tensor::from_fn(spec.dtype, &spec.shape, |i| unit * scale(i))
    };
    let scales = |side| match settings.grid(side) {
        None => per_tensor(1.0),
        // The groups' scales lie back to back with no padding, and so can be drawn as one line.
        Some(_) if settings.has_scales_by_group() => {
            ScaleGrid::new(Recipe::Mxfp8, ScaleLayout::Logical, 1, 32 * spec.elements()).draw(problem, spec)
        }
        Some(grid) => grid.draw(problem, spec),
    };
    match spec.name {
        tensor::A if exact => thinned(problem, &problem.draw(spec, Fill::Integers)),
        tensor::A => problem.draw_later(spec, problem.fill),
        tensor::B | tensor::C => problem.draw_later(spec, problem.fill.companion()),
        tensor::BIAS => problem.draw(spec, problem.fill.weights()),
        tensor::AUX => problem.draw_later(spec, Fill::Outliers),
        tensor::GROUPS => groups_input(problem, spec),
        tensor::D_SCALE => cast::scale_input(problem, spec),
        tensor::A_SCALE_INV => scales(Side::A),
        tensor::B_SCALE_INV => scales(Side::B),
        tensor::A_AMAX | tensor::B_AMAX => per_tensor(settings.recipe.nvfp4_range()),
        name => unreachable!("a GEMM has no input `{name}`"),
    }
}

/// Keeps some 256 terms of each row, so that a long sum still fits a narrow accumulator and a bf16
/// result. Rows take turns, so every k counts in some row.
fn thinned(problem: &Problem, a: &Tensor) -> Tensor {
    let (cols, period) = (a.rows_and_cols().1, problem[dim::K].div_ceil(256).min(problem[dim::M]).max(1));
    Tensor::from_codes(
        a.dtype(),
        a.shape(),
        |i| if (i / cols + i % cols).is_multiple_of(period) { a.code(i) } else { 0 },
    )
}
