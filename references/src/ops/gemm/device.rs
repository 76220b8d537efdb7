//! How a GEMM is cut up for a device. Each group is a `gemm` of its own, whose rows and columns can be cut further.

use super::{Epilogue, GEMM, GemmSettings, GroupProduct, Side};
use crate::definition::Separable;
use crate::device::{Halt, Screen};
use crate::ops::keys::{dim, param, tensor};
use crate::problem::Excerpt;
use crate::verdict::Comparison;
use crate::{Invalid, MatrixCore, Problem, TensorSpec, Tensors};

pub(super) fn screen(problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    let settings = GemmSettings::of(problem);
    let ([a_is_k_major, b_is_k_major], groups) =
        ([Side::A, Side::B].map(|it| settings.is_k_major(it)), settings.group_products());
    let is_scattered = match settings.split {
        Some(dim::K) => a_is_k_major || b_is_k_major || settings.recipe.block().is_some(),
        Some(_) => !a_is_k_major,
        None => false,
    };
    Halt::decline_any([
        (settings.may_use_tf32(own.precision()), "the device has no model of TF32"),
        (problem[param::SCALE_LAYOUT] != "logical", "the device takes only logical scales"),
        (is_scattered, "the operands of a group do not lie together"),
    ])?;

    // A formula knows only two kinds of cores: those for FP8, and those for its operands' 16-bit type.
    let classes = settings.core_inputs(own.precision());
    let relabelled = |core: &MatrixCore| {
        let class = *classes.iter().find(|class| core.inputs.contains(class))?;
        Some(MatrixCore { inputs: vec![if ["fp8", "f16"].contains(&class) { class } else { "bf16" }], ..*core })
    };
    let members = groups.iter().filter(|group| !group.rows.is_empty()).map(|group| member(settings, group));
    let products = [tensor::D, tensor::AUX].map(|name| (name, &[dim::M, dim::N][..]));
    // The other `dbias` may be a sum of `d` before or after its rounding.
    let of_rows = (settings.epilogue == Epilogue::BiasGradient).then_some((tensor::DBIAS, &[dim::M][..]));
    let separable = Separable {
        members: members.collect::<Result<_, _>>()?,
        outputs: &products.into_iter().chain(of_rows).collect::<Vec<_>>(),
        cores: own.precision().matrix_cores.iter().filter_map(relabelled).collect(),
    };
    separable.screen(problem, inputs, own, screen)
}

fn member(settings: GemmSettings, group: &GroupProduct) -> Result<Excerpt, Invalid> {
    let (whole, mut own) = (settings.problem, settings.problem.part(&GEMM));
    whole.dtypes().try_for_each(|(slot, dtype)| own.set_dtype(Some(slot), dtype))?;
    for (param, value) in whole.params().filter(|(param, _)| own.op.has_param(param.name)).collect::<Vec<_>>() {
        own.set_param(param.name, &value.to_string())?;
    }
    own.set(param::SPLIT_ACCUMULATOR, settings.splits_accumulator())?;
    let sizes = [(dim::M, group.rows.len()), (dim::K, group.depth.len()), (dim::N, settings.n)];
    sizes.into_iter().try_for_each(|(dim, size)| own.set(dim, size))?;

    let start = |spec: &TensorSpec| match spec.name {
        tensor::A => group.rows.start * settings.k + group.depth.start * settings.m,
        tensor::B => group.b_copy * spec.elements() + group.depth.start * settings.n,
        tensor::A_SCALE_INV if settings.recipe.block().is_some() => {
            group.rows.start * spec.elements() / group.rows.len()
        }
        tensor::C | tensor::D | tensor::AUX => group.d_row * settings.n,
        tensor::DBIAS if settings.epilogue == Epilogue::BiasGradient => group.d_row,
        _ => group.index * spec.elements(),
    };
    Excerpt::new(&own, start)
}
