//! LayerNorm and RMSNorm. The tensors that RMSNorm lacks reach the kernels as null.

use te_check_references::ops::cast::Y;
use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::scaling::Recipe;
use te_check_references::{Dtype, Problem};

use super::cast::{self, Source};
use super::kept_rows::{KeptRows, has_whole_runs};
use super::{Args, Launcher, Stop, View, finish_column_sums, matrix_dims};

const FILE: &str = "norm.cu";
const BACKWARD_FILE: &str = "norm_backward.cu";
/// For a device that has no multiprocessors to count.
const USUAL_MULTIPROCESSORS: usize = 128;

/// Appends `Gamma`. A norm that has none gets ones.
fn with_gamma(args: Args, run: &Launcher, problem: &Problem) -> Args {
    args.pointer(run.view(tensor::GAMMA)).int(problem[param::ZERO_CENTERED_GAMMA] || problem.is_on(param::L2))
}

/// What the sums over a row are divided by.
fn divisor(problem: &Problem) -> f64 {
    if problem.is_on(param::L2) { 1.0 } else { matrix_dims(problem).1 as f64 }
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let [x, gamma, y] = [tensor::X, tensor::GAMMA, tensor::Y].map(|slot| problem.dtype(slot));
    let source = |run: &Launcher, rows: &str| {
        let fields = with_gamma(Args::default().matrix(run.view(rows)), run, problem);
        fields.pointer(run.view(tensor::BETA)).pointer(run.view(tensor::MU)).pointer(run.view(tensor::RSIGMA))
    };
    let (residual, sums, adds) = (tensor::RESIDUAL, tensor::RESIDUAL_OUT, problem[param::RESIDUAL]);
    let whole =
        has_whole_runs(run, problem, cols, &[tensor::X, tensor::GAMMA, tensor::BETA, tensor::Y, residual, sums]);
    let at_once =
        y.bits() > 8 || (whole && Recipe::of(problem) == Recipe::Delayed && !run.view(tensor::Y_T).is_present());
    let kernel = run.kernel(FILE, "NormForward", &[&x, &gamma, if at_once { &y } else { &x }, &whole, &adds])?;
    let kept = KeptRows::new(kernel, rows, cols);
    let [out, scale, amax, scale_inv] = [tensor::Y, tensor::SCALE, tensor::AMAX, tensor::SCALE_INV]
        .map(|name| if at_once { run.view(name) } else { View::default() });
    let args = source(run, tensor::X).matrix(out).pointer(scale).pointer(amax).pointer(scale_inv);
    let args = args.matrix(run.view(residual)).matrix(run.view(sums));
    kept.launch(run, kept.with_shape(args).float(problem[param::EPS]).float(divisor(problem)))?;
    if at_once {
        Ok(())
    } else {
        let fields = source(run, if adds { sums } else { tensor::X });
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
    let fits = has_whole_runs(run, problem, cols, &[tensor::DY, tensor::X, tensor::GAMMA, tensor::DX])
        && !run.view(tensor::DRESIDUAL).is_present();
    let (kept, weights) = match fits.then(|| instance(run, "NormBackward")).transpose()?.filter(KeptRows::keeps_all) {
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
    let args =
        with_gamma(inputs.clone(), run, problem).matrix(run.view(tensor::DX)).matrix(run.view(tensor::DRESIDUAL));
    let args = kept.with_shape(with_partials(args)).float(divisor(problem));
    if problem.is_on(param::L2) {
        return kept.launch(run, args);
    }
    if let Some(weights) = weights {
        kept.launch(run, args)?;
        run.launch(&weights, weights.tiles(rows, cols), with_partials(inputs).size(rows).size(cols))?;
    } else {
        run.launch(&kept.kernel, partial_rows, args)?;
    }
    finish_column_sums(run, sums, partial_rows, cols, gamma)
}
