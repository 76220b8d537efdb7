//! Cross entropy, in steps that work on any range of the vocabulary.

use te_check_references::ops::cross_entropy::has_dloss_per_row;
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::ranks::ranks;
use te_check_references::ops::vocabulary::STATISTICS;
use te_check_references::{Dtype, Problem};

use super::{Args, Launcher, NamedKernel, Stop, View};

const FILE: &str = "cross_entropy.cu";
/// A wider row gets a whole block, and not one warp.
const WIDEST_FOR_A_WARP: usize = 4096;
/// From this width on, a row has enough work for a whole multiprocessor.
const LEAST_WHOLE_ROW: usize = 32000;
/// The f32 values in the kernels' `RowFactors`.
const FACTORS: usize = 3;

/// The columns from `offset` on of the logits and their gradient. Both views start at the shard's first column.
#[derive(Clone, Copy)]
struct Shard {
    logits: View,
    dlogits: View,
    cols: usize,
    offset: usize,
}

impl Shard {
    fn fields(self, run: &Launcher, problem: &Problem) -> Args {
        let args = Args::default().matrix(self.logits).pointer(run.view(tensor::TARGET));
        args.size(problem[dim::ROWS]).size(self.cols).size(self.offset)
    }

    /// Writes the shard's `[rows, STATISTICS]` to `statistics`, which has no gaps.
    fn summarise(self, run: &mut Launcher, problem: &Problem, statistics: View) -> Result<(), Stop> {
        let kernel =
            run.kernel(FILE, "RowStatistics", &[&problem.dtype(tensor::LOGITS), &(self.cols > WIDEST_FOR_A_WARP)])?;
        run.launch(&kernel, kernel.bands(problem[dim::ROWS]), self.fields(run, problem).pointer(statistics))
    }

    /// The fields of `Shard` and then those of `Gradient`.
    fn with_gradient(self, run: &Launcher, problem: &Problem) -> Args {
        let args = self.fields(run, problem).matrix(self.dlogits).size(problem[dim::VOCAB]);
        args.int(problem[param::IGNORE_INDEX] as i32).float(problem[param::LABEL_SMOOTHING])
    }

    /// Writes `loss` and the shard's gradient, from the `[shards, rows, STATISTICS]` of the whole vocabulary.
    fn finish(self, run: &mut Launcher, problem: &Problem, statistics: View, shards: usize) -> Result<(), Stop> {
        let divisor = count_rows(run, problem)?;
        let factors = write_loss(run, problem, statistics, shards, divisor)?;
        let kernel = gradient_kernel(run, problem, FILE, "CrossEntropyGradient")?;
        let args = self.with_gradient(run, problem).pointer(factors);
        run.launch(&kernel, kernel.tiles(problem[dim::ROWS], self.cols), args)
    }
}

fn gradient_kernel(run: &mut Launcher, problem: &Problem, file: &str, name: &'static str) -> Result<NamedKernel, Stop> {
    run.kernel(file, name, &[&problem.dtype(tensor::LOGITS), &problem.dtype(tensor::DLOGITS)])
}

/// What a mean divides by. It is absent for the other reductions.
fn count_rows(run: &mut Launcher, problem: &Problem) -> Result<View, Stop> {
    if problem[param::REDUCTION] != "mean" {
        return Ok(View::default());
    }
    let (divisor, kernel) = (run.staging.workspace("divisor", Dtype::F32, 1, 1)?, run.kernel(FILE, "CountRows", &[])?);
    let args = Args::default().pointer(run.view(tensor::TARGET)).pointer(divisor).size(problem[dim::ROWS]);
    run.launch(&kernel, 1, args.int(problem[param::IGNORE_INDEX] as i32))?;
    Ok(divisor)
}

/// Appends `Upstream`.
fn with_upstream(args: Args, run: &Launcher, problem: &Problem, divisor: View) -> Args {
    let args = args.pointer(run.view(tensor::DLOSS)).pointer(divisor);
    args.int(has_dloss_per_row(problem)).int(problem[param::IGNORE_INDEX] as i32)
}

/// Also gives each row's `RowFactors`.
fn write_loss(
    run: &mut Launcher,
    problem: &Problem,
    statistics: View,
    shards: usize,
    divisor: View,
) -> Result<View, Stop> {
    let factors = run.staging.workspace("row factors", Dtype::F32, problem[dim::ROWS], FACTORS)?;
    let kernel = run.kernel(FILE, "CrossEntropyLoss", &[])?;
    let pointers = [statistics, run.view(tensor::TARGET), run.view(tensor::LOSS), factors];
    let args = with_upstream(pointers.into_iter().fold(Args::default(), Args::pointer), run, problem, divisor);
    let args = args.size(shards).size(problem[dim::ROWS]).size(problem[dim::VOCAB]);
    run.launch(&kernel, 1, args.int(problem[param::REDUCTION] != "none").float(problem[param::LABEL_SMOOTHING]))?;
    Ok(factors)
}

pub fn whole(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let shard = Shard {
        logits: run.view(tensor::LOGITS),
        dlogits: run.view(tensor::DLOGITS),
        cols: problem[dim::VOCAB],
        offset: 0,
    };
    let statistics = run.staging.workspace("row statistics", Dtype::F32, problem[dim::ROWS], STATISTICS)?;
    if shard.cols < LEAST_WHOLE_ROW {
        shard.summarise(run, problem, statistics)?;
        return shard.finish(run, problem, statistics, 1);
    }
    let (divisor, kernel) =
        (count_rows(run, problem)?, gradient_kernel(run, problem, "cross_entropy_row.cu", "WholeRow")?);
    let args = with_upstream(shard.with_gradient(run, problem).pointer(statistics), run, problem, divisor);
    run.launch(&kernel, kernel.bands(problem[dim::ROWS]), args)?;
    write_loss(run, problem, statistics, 1, divisor).map(drop)
}

/// One rank's share of the logits, which are tensors of their own.
fn own_shard(run: &Launcher, step: &Problem) -> Shard {
    let [cols, offset] = [param::CLASSES, param::FIRST_CLASS].map(|name| step[name] as usize);
    Shard { logits: run.view(tensor::LOGITS), dlogits: run.view(tensor::DLOGITS), cols, offset }
}

pub fn summary(run: &mut Launcher, step: &Problem) -> Result<(), Stop> {
    own_shard(run, step).summarise(run, step, run.view(tensor::STATISTICS))
}

pub fn finish(run: &mut Launcher, step: &Problem) -> Result<(), Stop> {
    own_shard(run, step).finish(run, step, run.view(tensor::STATISTICS), ranks(step))
}
