//! `gemm` and `grouped_gemm`, which share one kernel.

use te_check_references::ops::gemm::{GemmSettings, GroupProduct, Side};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::{Dtype, Problem};

use super::scales::{blocks_type, with_block_scales};
use super::{Args, Launcher, Stop, View, finish_group_sums};
use crate::arch::Feature;
use crate::backend::parameters::Gemm;

const FILE: &str = "gemm.cu";
/// From this `n` on, `d` is cut into wide tiles.
const LEAST_WIDE: usize = 512;

/// Appends `Operand`.
fn with_operand(args: Args, run: &Launcher, settings: GemmSettings, side: Side) -> Args {
    let (scales, grid) = (run.view(side.scales()), settings.grid(side));
    // A stride of 0 leaves it to the kernel to find each group's.
    let blocks = if settings.has_scales_by_group() { View { stride: 0, ..scales } } else { scales };
    let args = with_block_scales(args.matrix(run.view(side.name())), blocks, grid);
    args.pointer(if grid.is_some() { run.view(side.amax()) } else { scales }).size(settings.is_k_major(side).into())
}

/// Sums each row of one group's part of `a` into `dbias`.
fn sum_operand(run: &mut Launcher, settings: GemmSettings, group: &GroupProduct) -> Result<(), Stop> {
    let (dtype, side, a, k_major) =
        (settings.problem.dtype(tensor::A), settings.side_dtype(), run.view(tensor::A), settings.is_k_major(Side::A));
    let (row, col) =
        if k_major { (group.rows.start, group.depth.start) } else { (group.depth.start, group.rows.start) };
    let kernel = run.kernel(FILE, "OperandSums", &[&dtype, &side])?;
    let args =
        with_block_scales(Args::default().matrix(a.advanced(dtype, row * a.stride + col)), View::default(), None);
    let args = args.pointer(run.view(tensor::A_SCALE_INV).advanced(Dtype::F32, group.index)).size(k_major.into());
    let args = args
        .pointer(run.view(tensor::DBIAS).advanced(side, group.d_row))
        .size(group.rows.len())
        .size(group.depth.len());
    run.launch(&kernel, kernel.bands(group.rows.len()), args)
}

pub fn gemm(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let settings @ GemmSettings { m, k, n, .. } = GemmSettings::of(problem);
    let Gemm { beta, gelu, gelu_slope, sums_a, sums_d } = Gemm::of(problem);
    let ([a, b, d], side) = ([tensor::A, tensor::B, tensor::D].map(|slot| problem.dtype(slot)), settings.side_dtype());
    // `tf32` permits the cut and does not demand it.
    let tf32 = problem[param::TF32] && a == Dtype::F32 && run.job.hardware.has(Feature::Tf32);
    // Only `wgmma` has forms of its own for these, so elsewhere they would cost compilations for nothing.
    let has_wgmma = run.job.hardware.has(Feature::Wgmma);
    let k_major = has_wgmma && a.bits() == 8 && [Side::A, Side::B].into_iter().all(|side| settings.is_k_major(side));
    let wide = has_wgmma && (k_major || a.bits() == 16) && n >= LEAST_WIDE;
    let kernel =
        run.kernel(FILE, "Gemm", &[&a, &b, &d, &side, &blocks_type(settings.recipe), &tf32, &k_major, &wide])?;
    let only_if = |wanted: bool, view: View| if wanted { view } else { View::default() };
    let groups = settings.group_products();
    let heights = groups.iter().map(|group| group.rows.len());
    let unrounded = if sums_d {
        run.staging.workspace("unrounded d", Dtype::F32, heights.clone().sum(), n)?
    } else {
        View::default()
    };

    let args = with_operand(with_operand(Args::default(), run, settings, Side::A), run, settings, Side::B);
    let args = args.matrix(run.view(tensor::D)).matrix(run.view(tensor::C)).pointer(run.view(tensor::BIAS));
    let args = args.matrix(only_if(gelu, run.view(tensor::AUX))).matrix(only_if(gelu_slope, run.view(tensor::AUX)));
    let args = args
        .matrix(unrounded)
        .pointer(run.view(tensor::D_SCALE))
        .pointer(run.view(tensor::AMAX))
        .pointer(run.view(tensor::D_SCALE_INV));
    let args = args.float(problem[param::ALPHA]).float(beta);
    let [by_m, by_k] = [dim::M, dim::K].map(|dim| only_if(settings.split == Some(dim), run.view(tensor::GROUPS)));
    let args = args.size(m).size(n).pointer(by_m).size(k).pointer(by_k).int(problem[param::SPLIT_ACCUMULATOR]);
    run.launch(&kernel, heights.clone().map(|rows| kernel.tiles(rows, n)).sum(), args)?;

    if sums_d {
        finish_group_sums(run, unrounded, heights, n, side)?;
    }
    groups.iter().filter(|_| sums_a).try_for_each(|group| sum_operand(run, settings, group))
}
