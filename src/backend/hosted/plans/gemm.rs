//! `gemm` and `grouped_gemm`, which share one kernel.

use te_check_references::ops::gemm::{GemmSettings, Side};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::{Dtype, Problem};

use super::scales::{blocks_type, with_block_scales};
use super::{Args, Launcher, Stop, View, finish_column_sums};
use crate::arch::Feature;
use crate::backend::parameters::Gemm;

const FILE: &str = "gemm.cu";

/// Appends `Operand`.
fn with_operand(args: Args, run: &Launcher, settings: GemmSettings, side: Side) -> Args {
    let (scales, grid) = (run.view(side.scales()), settings.grid(side));
    let args = with_block_scales(args.matrix(run.view(side.name())), scales, grid);
    args.pointer(if grid.is_some() { run.view(side.amax()) } else { scales }).size(settings.is_k_major(side).into())
}

pub fn gemm(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let settings @ GemmSettings { m, k, n, .. } = GemmSettings::of(problem);
    let Gemm { beta, gelu, gelu_slope, sums_a, sums_d } = Gemm::of(problem);
    let ([a, b, d], side) = ([tensor::A, tensor::B, tensor::D].map(|slot| problem.dtype(slot)), settings.side_dtype());
    // `tf32` permits the cut and does not demand it.
    let tf32 = problem[param::TF32] && a == Dtype::F32 && run.job.hardware.has(Feature::Tf32);
    let kernel = run.kernel(FILE, "Gemm", &[&a, &b, &d, &side, &blocks_type(settings.recipe), &tf32])?;
    let only_if = |wanted: bool, view: View| if wanted { view } else { View::default() };
    let unrounded = if sums_d { run.staging.workspace("unrounded d", Dtype::F32, m, n)? } else { View::default() };

    let args = with_operand(with_operand(Args::default(), run, settings, Side::A), run, settings, Side::B);
    let args = args
        .matrix(run.view(tensor::D).or(run.view(tensor::C)))
        .matrix(run.view(tensor::C))
        .pointer(run.view(tensor::BIAS));
    let args = args.matrix(only_if(gelu, run.view(tensor::AUX))).matrix(only_if(gelu_slope, run.view(tensor::AUX)));
    let args = args
        .matrix(unrounded)
        .pointer(run.view(tensor::D_SCALE))
        .pointer(run.view(tensor::AMAX))
        .pointer(run.view(tensor::D_SCALE_INV));
    let args = args.float(problem[param::ALPHA]).float(beta);
    let [by_m, by_k] = [dim::M, dim::K].map(|dim| only_if(settings.split == Some(dim), run.view(tensor::GROUPS)));
    let args = args.size(m).size(n).pointer(by_m).size(k).pointer(by_k).int(problem[param::SPLIT_ACCUMULATOR]);
    run.launch(&kernel, settings.group_products().iter().map(|group| kernel.tiles(group.rows.len(), n)).sum(), args)?;

    if sums_d {
        finish_column_sums(run, unrounded, m, n, tensor::DBIAS, side)?;
    } else if sums_a {
        let kernel = run.kernel(FILE, "OperandSums", &[&a, &side])?;
        let args =
            with_operand(Args::default(), run, settings, Side::A).pointer(run.view(tensor::DBIAS)).size(m).size(k);
        run.launch(&kernel, kernel.bands(m), args)?;
    }
    Ok(())
}
