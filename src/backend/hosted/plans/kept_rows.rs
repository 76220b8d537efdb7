//! The plan's side of `kernels/common/kept_rows.h`: which instance fits a problem, and how many threads share a row.

use te_check_references::Problem;

use super::{Args, Launcher, NamedKernel, Stop};

/// The elements that a thread moves at once.
const RUN: usize = 8;
/// Fewer threads would read less than a cache line together.
const FEWEST_LANES: usize = 8;

/// Whether the rows of those of these tensors that the problem has consist of complete and aligned runs.
pub fn has_whole_runs(run: &Launcher, problem: &Problem, cols: usize, tensors: &[&str]) -> bool {
    let specs = problem.tensors().unwrap_or_default();
    cols.is_multiple_of(RUN)
        && specs.iter().filter(|spec| tensors.contains(&spec.name)).all(|spec| {
            let (view, alignment) = (run.view(spec.name), spec.dtype.bytes(RUN).min(16));
            view.address.is_multiple_of(alignment as u64) && spec.dtype.bytes(view.stride).is_multiple_of(alignment)
        })
}

/// A kernel that keeps rows in registers, and the matrix that it works on.
pub struct KeptRows {
    pub kernel: NamedKernel,
    rows: usize,
    cols: usize,
    lanes: usize,
}

impl KeptRows {
    pub fn new(kernel: NamedKernel, rows: usize, cols: usize) -> Self {
        let (threads, kept) = (kernel.kernel.threads as usize, kernel.kernel.tile_cols);
        Self { kernel, rows, cols, lanes: cols.div_ceil(kept).next_power_of_two().max(FEWEST_LANES).min(threads) }
    }

    /// Whether no part of a row is left to be read again.
    pub fn keeps_all(&self) -> bool {
        self.cols <= self.lanes * self.kernel.kernel.tile_cols
    }

    /// How many bands cover the matrix, each of as many rows as a block takes at once.
    pub fn bands(&self) -> usize {
        self.rows.div_ceil(self.kernel.kernel.threads as usize / self.lanes).max(1)
    }

    /// Appends `RowShape`.
    pub fn with_shape(&self, args: Args) -> Args {
        args.size(self.rows).size(self.cols).size(self.lanes.ilog2() as usize)
    }

    /// With a block for each band.
    pub fn launch(&self, run: &mut Launcher, args: Args) -> Result<(), Stop> {
        run.launch(&self.kernel, self.bands(), args)
    }
}
