//! LayerNorm and RMSNorm. The tensors that RMSNorm lacks reach the kernels as null.

use te_check_references::ops::cast::Y;
use te_check_references::{Dtype, Problem};

use super::cast::{self, Source};
use super::{Args, Launcher, Stop, View, finish_column_sums, matrix_dims};

const FILE: &str = "norm.cu";
/// A wider row gets a whole block, and not one warp.
const WIDEST_FOR_A_WARP: usize = 1024;

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols) = matrix_dims(problem);
    let [x, gamma, y] = ["x", "gamma", "y"].map(|slot| problem.dtype(slot));
    let fields =
        Args::default().matrix(run.view("x")).pointer(run.view("gamma")).int(problem.flag("zero_centered_gamma"));
    let fields = fields.pointer(run.view("beta")).pointer(run.view("mu")).pointer(run.view("rsigma"));

    let plain = y.bits() > 8;
    let kernel =
        run.kernel(FILE, "NormForward", &[&x, &gamma, if plain { &y } else { &x }, &(cols > WIDEST_FOR_A_WARP)])?;
    let [out, amax] = ["y", "amax"].map(|name| if plain { run.view(name) } else { View::default() });
    let args = fields.clone().matrix(out).pointer(amax).size(rows).size(cols).float(problem.number("eps"));
    run.launch(&kernel, kernel.bands(rows), args)?;
    if plain {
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

    let kernel = run.kernel(FILE, "NormInputGradient", &[&x, &gamma, &dy, &(cols > WIDEST_FOR_A_WARP)])?;
    let args = inputs.clone().pointer(run.view("gamma")).int(problem.flag("zero_centered_gamma"));
    run.launch(&kernel, kernel.bands(rows), args.matrix(run.view("dx")).size(rows).size(cols))?;

    let kernel = run.kernel(FILE, "NormWeightGradients", &[&x, &dy])?;
    let bands = kernel.bands(rows);
    let dgamma = run.staging.workspace("partial dgamma", Dtype::F32, bands, cols)?;
    let dbeta = run
        .view("dbeta")
        .is_present()
        .then(|| run.staging.workspace("partial dbeta", Dtype::F32, bands, cols))
        .transpose()?;
    run.launch(
        &kernel,
        kernel.tiles(rows, cols),
        inputs.matrix(dgamma).matrix(dbeta.unwrap_or_default()).size(rows).size(cols),
    )?;
    finish_column_sums(run, dgamma, bands, cols, "dgamma", gamma)?;
    dbeta.map_or(Ok(()), |dbeta| finish_column_sums(run, dbeta, bands, cols, "dbeta", gamma))
}
