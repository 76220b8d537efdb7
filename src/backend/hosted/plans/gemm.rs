//! `gemm` and `grouped_gemm`, which share one kernel.

use te_check_references::ops::gemm::{Epilogue, Form, Side};
use te_check_references::{Dtype, Problem};

use super::scales::{blocks_type, with_block_scales};
use super::{Args, Launcher, Stop, View, finish_column_sums};
use crate::arch::Feature;

const FILE: &str = "gemm.cu";

/// Appends `Operand`.
fn with_operand(args: Args, run: &Launcher, form: Form, side: Side) -> Args {
    let (scales, grid) = (run.view(side.scales()), form.grid(side));
    let args = with_block_scales(args.matrix(run.view(side.name())), scales, grid);
    args.pointer(if grid.is_some() { run.view(side.amax()) } else { scales }).size(form.is_k_major(side).into())
}

pub fn gemm(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let form @ Form { m, k, n, epilogue, .. } = Form::of(problem);
    let ([a, b, d], side) = (["a", "b", "d"].map(|slot| problem.dtype(slot)), form.side_dtype());
    // `tf32` permits the cut and does not demand it.
    let tf32 = form.tf32() && run.job.hardware.has(Feature::Tf32);
    let kernel = run.kernel(FILE, "Gemm", &[&a, &b, &d, &side, &blocks_type(form.recipe), &tf32])?;
    let only_if = |wanted: bool, view: View| if wanted { view } else { View::default() };
    let sums_d = epilogue == Epilogue::GeluAndBiasGradient;
    let unrounded = if sums_d { run.staging.workspace("unrounded d", Dtype::F32, m, n)? } else { View::default() };

    let args = with_operand(with_operand(Args::default(), run, form, Side::A), run, form, Side::B);
    let args = args.matrix(run.view("d").or(run.view("c"))).matrix(run.view("c")).pointer(run.view("bias"));
    let args = args
        .matrix(only_if(epilogue.applies_gelu(), run.view("aux")))
        .matrix(only_if(epilogue.applies_gelu_slope(), run.view("aux")));
    let args =
        args.matrix(unrounded).pointer(run.view("d_scale")).pointer(run.view("amax")).pointer(run.view("d_scale_inv"));
    let args = args.float(problem.number("alpha")).float(form.beta());
    let [by_m, by_k] = ["m", "k"].map(|dim| only_if(form.split == Some(dim), run.view("groups")));
    let args = args.size(m).size(n).pointer(by_m).size(k).pointer(by_k).int(problem.flag("split_accumulator"));
    run.launch(&kernel, form.members().iter().map(|member| kernel.tiles(member.rows.len(), n)).sum(), args)?;

    if sums_d {
        finish_column_sums(run, unrounded, m, n, "dbias", side)?;
    } else if epilogue == Epilogue::BiasGradient {
        let kernel = run.kernel(FILE, "OperandSums", &[&a, &side])?;
        let args = with_operand(Args::default(), run, form, Side::A).pointer(run.view("dbias")).size(m).size(k);
        run.launch(&kernel, kernel.bands(m), args)?;
    }
    Ok(())
}
