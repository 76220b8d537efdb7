//! LayerNorm and RMSNorm. The tensors that RMSNorm lacks reach the kernels as null.

use te_check_references::ops::cast::Y;
use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::scaling::Recipe;
use te_check_references::{Dtype, Problem};

use super::cast::{self, Source};
use super::kept_rows::{KeptRows, has_whole_runs};
use super::{Args, Launcher, Stop, View, finish_column_sums_of, matrix_dims};

const FILE: &str = "norm.cu";
const BACKWARD_FILE: &str = "norm_backward.cu";
/// For a device that has no multiprocessors to count.
const USUAL_MULTIPROCESSORS: usize = 128;

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let [x, gamma, y] = [tensor::X, tensor::GAMMA, tensor::Y].map(|slot| problem.dtype(slot));
    let fields = Args::default()
        .matrix(run.view(tensor::X))
        .pointer(run.view(tensor::GAMMA))
        .int(problem[param::ZERO_CENTERED_GAMMA]);
    let fields = fields.pointer(run.view(tensor::BETA)).pointer(run.view(tensor::MU)).pointer(run.view(tensor::RSIGMA));

    let whole = has_whole_runs(run, problem, cols, &[tensor::X, tensor::GAMMA, tensor::BETA, tensor::Y]);
    let at_once =
        y.bits() > 8 || (whole && Recipe::of(problem) == Recipe::Delayed && !run.view(tensor::Y_T).is_present());
    let kernel = run.kernel(FILE, "NormForward", &[&x, &gamma, if at_once { &y } else { &x }, &whole])?;
    let kept = KeptRows::new(kernel, rows, cols);
    let [out, scale, amax, scale_inv] = [tensor::Y, tensor::SCALE, tensor::AMAX, tensor::SCALE_INV]
        .map(|name| if at_once { run.view(name) } else { View::default() });
    let args = fields.clone().matrix(out).pointer(scale).pointer(amax).pointer(scale_inv);
    kept.launch(run, kept.with_shape(args).float(problem[param::EPS]))?;
    if at_once {
        Ok(())
    } else {
        cast::launch(run, problem, Source { file: FILE, kernel: "NormCast", types: &[&x, &gamma], fields }, Y)
    }
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let [x, gamma, dy] = [tensor::X, tensor::GAMMA, tensor::DY].map(|slot| problem.dtype(slot));
    let inputs = Args::default()
        .matrix(run.view(tensor::DY))
        .matrix(run.view(tensor::X))
        .pointer(run.view(tensor::MU))
        .pointer(run.view(tensor::RSIGMA));

    let instance = |run: &mut Launcher, name: &str| {
        run.kernel(BACKWARD_FILE, name, &[&x, &gamma, &dy]).map(|kernel| KeptRows::new(kernel, rows, cols))
    };
    let whole = has_whole_runs(run, problem, cols, &[tensor::DY, tensor::X, tensor::GAMMA, tensor::DX]);
    let (kept, weights) = match whole.then(|| instance(run, "NormBackward")).transpose()?.filter(KeptRows::keeps_all) {
        Some(fused) => (fused, None),
        None => {
            (instance(run, "NormInputGradient")?, Some(run.kernel(BACKWARD_FILE, "NormWeightGradients", &[&x, &dy])?))
        }
    };
    // A fused block has a multiprocessor to itself, and takes two bands or more to pay for its row of partial sums.
    let multiprocessors = run.staging.device.queue().map_or(USUAL_MULTIPROCESSORS, |queue| queue.multiprocessors);
    let partial_rows =
        weights.as_ref().map_or(kept.bands().div_ceil(2).min(multiprocessors), |kernel| kernel.bands(rows));

    let mut sums = [(View::default(), run.view(tensor::DGAMMA)), (View::default(), run.view(tensor::DBETA))];
    for ((partial, total), name) in sums.iter_mut().zip(["partial dgamma", "partial dbeta"]) {
        if total.is_present() {
            *partial = run.staging.workspace(name, Dtype::F32, partial_rows, cols)?;
        }
    }
    let with_partials = |args: Args| args.matrix(sums[0].0).matrix(sums[1].0);
    let args = inputs.clone().pointer(run.view(tensor::GAMMA)).int(problem[param::ZERO_CENTERED_GAMMA]);
    let args = kept.with_shape(with_partials(args.matrix(run.view(tensor::DX))));
    if let Some(weights) = weights {
        kept.launch(run, args)?;
        run.launch(&weights, weights.tiles(rows, cols), with_partials(inputs).size(rows).size(cols))?;
    } else {
        run.launch(&kept.kernel, partial_rows, args)?;
    }
    finish_column_sums_of(run, sums, partial_rows, cols, gamma)
}
