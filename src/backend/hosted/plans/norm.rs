//! LayerNorm and RMSNorm. The tensors that RMSNorm lacks reach the kernels as null.

use te_check_references::ops::cast::Y;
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
    let [x, gamma, y] = ["x", "gamma", "y"].map(|slot| problem.dtype(slot));
    let fields =
        Args::default().matrix(run.view("x")).pointer(run.view("gamma")).int(problem.flag("zero_centered_gamma"));
    let fields = fields.pointer(run.view("beta")).pointer(run.view("mu")).pointer(run.view("rsigma"));

    let whole = has_whole_runs(run, problem, cols, &["x", "gamma", "beta", "y"]);
    let at_once = y.bits() > 8 || (whole && Recipe::of(problem) == Recipe::Delayed && !run.view("y_t").is_present());
    let kernel = run.kernel(FILE, "NormForward", &[&x, &gamma, if at_once { &y } else { &x }, &whole])?;
    let kept = KeptRows::new(kernel, rows, cols);
    let [out, scale, amax, scale_inv] =
        ["y", "scale", "amax", "scale_inv"].map(|name| if at_once { run.view(name) } else { View::default() });
    let args = fields.clone().matrix(out).pointer(scale).pointer(amax).pointer(scale_inv);
    kept.launch(run, kept.with_shape(args).float(problem.number("eps")))?;
    if at_once {
        Ok(())
    } else {
        cast::launch(run, problem, Source { file: FILE, kernel: "NormCast", types: &[&x, &gamma], fields }, Y)
    }
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let [x, gamma, dy] = ["x", "gamma", "dy"].map(|slot| problem.dtype(slot));
    let inputs = Args::default()
        .matrix(run.view("dy"))
        .matrix(run.view("x"))
        .pointer(run.view("mu"))
        .pointer(run.view("rsigma"));

    let instance = |run: &mut Launcher, name: &str| {
        run.kernel(BACKWARD_FILE, name, &[&x, &gamma, &dy]).map(|kernel| KeptRows::new(kernel, rows, cols))
    };
    let whole = has_whole_runs(run, problem, cols, &["dy", "x", "gamma", "dx"]);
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

    let mut sums = [(View::default(), run.view("dgamma")), (View::default(), run.view("dbeta"))];
    for ((partial, total), name) in sums.iter_mut().zip(["partial dgamma", "partial dbeta"]) {
        if total.is_present() {
            *partial = run.staging.workspace(name, Dtype::F32, partial_rows, cols)?;
        }
    }
    let with_partials = |args: Args| args.matrix(sums[0].0).matrix(sums[1].0);
    let args = inputs.clone().pointer(run.view("gamma")).int(problem.flag("zero_centered_gamma"));
    let args = kept.with_shape(with_partials(args.matrix(run.view("dx"))));
    if let Some(weights) = weights {
        kept.launch(run, args)?;
        run.launch(&weights, weights.tiles(rows, cols), with_partials(inputs).size(rows).size(cols))?;
    } else {
        run.launch(&kept.kernel, partial_rows, args)?;
    }
    finish_column_sums_of(run, sums, partial_rows, cols, gamma)
}
