//! The plan of the cast stage, which `kernels/common/cast.h` appends to any elementwise source.

use std::fmt::Display;

use te_check_references::ops::cast::Names;
use te_check_references::{Dtype, Problem};

use super::{Args, Launcher, Stop, View, finish_column_sums, matrix_dims};

/// A `CastTiles` kernel: its file, its name, its types before the output's, and its `Source` fields.
pub struct Source<'a> {
    pub file: &'a str,
    pub kernel: &'a str,
    pub types: &'a [&'a dyn Display],
    pub fields: Args,
}

/// `CastTargets`.
#[derive(Default)]
struct Targets {
    rowwise: View,
    colwise: View,
    scale: View,
    amax: View,
    scale_inv: View,
    partial_sums: View,
}

pub fn launch(run: &mut Launcher, problem: &Problem, source: Source, names: Names) -> Result<(), Stop> {
    let ((rows, cols), out) = (matrix_dims(problem), problem.dtype(names.rowwise));
    let kernel = run.kernel(source.file, source.kernel, &[source.types, &[&out]].concat())?;
    let launch = |run: &mut Launcher, to: Targets| {
        let args = source.fields.clone().matrix(to.rowwise).matrix(to.colwise).pointer(to.scale).pointer(to.amax);
        run.launch(
            &kernel,
            kernel.tiles(rows, cols),
            args.pointer(to.scale_inv).matrix(to.partial_sums).size(rows).size(cols),
        )
    };

    let [rowwise, colwise, scale, amax, scale_inv] =
        [names.rowwise, names.colwise, "scale", "amax", "scale_inv"].map(|name| run.view(name));
    let mut to = Targets { rowwise, colwise, scale, amax, scale_inv, ..Targets::default() };
    if problem.choice("recipe") == "current" {
        // The values are computed twice, which costs less than storing them in f32.
        launch(run, Targets { amax: std::mem::take(&mut to.amax), ..Targets::default() })?;
        to.scale = run.staging.workspace("scale", Dtype::F32, 1, 1)?;
        let args = Args::default()
            .pointer(amax)
            .pointer(to.scale)
            .float(problem.number("amax_epsilon"))
            .int(problem.flag("pow2"));
        let compute_scale = run.kernel("recipe.cu", "CurrentScale", &[&out])?;
        run.launch(&compute_scale, 1, args)?;
    }
    if !run.view("dbias").is_present() {
        return launch(run, to);
    }
    let partial_sums = run.staging.workspace("partial dbias", Dtype::F32, kernel.bands(rows), cols)?;
    launch(run, Targets { partial_sums, ..to })?;
    finish_column_sums(run, partial_sums, kernel.bands(rows), cols, "dbias", problem.dtype("x"))
}
