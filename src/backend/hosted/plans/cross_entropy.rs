//! Cross entropy, in steps that work on any range of the vocabulary.

use te_check_references::ops::cross_entropy::has_dloss_per_row;
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::ranks::ranks;
use te_check_references::ops::vocabulary::STATISTICS;
use te_check_references::{Dtype, Problem};

use super::{Args, Launcher, Stop, View};

const FILE: &str = "cross_entropy.cu";
/// A wider row gets a whole block, and not one warp.
const WIDEST_FOR_A_WARP: usize = 4096;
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

    /// Writes `loss` and the shard's gradient, from the `[shards, rows, STATISTICS]` of the whole vocabulary.
    fn finish(self, run: &mut Launcher, problem: &Problem, statistics: View, shards: usize) -> Result<(), Stop> {
        let (rows, vocab) = (problem[dim::ROWS], problem[dim::VOCAB]);
        let (ignore, smoothing) = (problem[param::IGNORE_INDEX] as i32, problem[param::LABEL_SMOOTHING]);
        let reduction = match problem[param::REDUCTION] {
            "none" => 0,
            "mean" => 1,
            _ => 2,
        };
        let factors = run.staging.workspace("row factors", Dtype::F32, rows, FACTORS)?;
        let kernel = run.kernel(FILE, "CrossEntropyLoss", &[])?;
        let pointers = [statistics, run.view(tensor::TARGET), run.view(tensor::DLOSS), run.view(tensor::LOSS), factors];
        let args = pointers.into_iter().fold(Args::default(), Args::pointer).size(shards).size(rows).size(vocab);
        run.launch(&kernel, 1, args.int(ignore).int(has_dloss_per_row(problem)).int(reduction).float(smoothing))?;

        let kernel = run.kernel(
            FILE,
            "CrossEntropyGradient",
            &[&problem.dtype(tensor::LOGITS), &problem.dtype(tensor::DLOGITS)],
        )?;
        let args = self.fields(run, problem).pointer(factors).matrix(self.dlogits).size(vocab);
        run.launch(&kernel, kernel.tiles(rows, self.cols), args.int(ignore).float(smoothing))
    }
}

pub fn whole(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let shard = Shard {
        logits: run.view(tensor::LOGITS),
        dlogits: run.view(tensor::DLOGITS),
        cols: problem[dim::VOCAB],
        offset: 0,
    };
    let statistics = run.staging.workspace("row statistics", Dtype::F32, problem[dim::ROWS], STATISTICS)?;
    shard.summarise(run, problem, statistics)?;
    shard.finish(run, problem, statistics, 1)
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
