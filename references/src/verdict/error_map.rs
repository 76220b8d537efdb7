//! Where in an output its errors lie, and how large they are, in a size that does not depend on the output's.

use std::collections::BTreeMap;

use super::element::ComparedElement;
use super::output::Output;

/// The most cells down and across a map.
const GRID: [usize; 2] = [16, 32];
/// Errors are capped at 10^6 ULPs, which is below 2^20.
const SIZES: usize = 21;

/// A set of elements, counted by place and by the size of their error.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorMap {
    /// The output as a matrix: its last axis across, and all others down.
    pub extent: [usize; 2],
    /// What an index down and across is called.
    pub axes: [String; 2],
    pub grid: [usize; 2],
    /// Row by row, the part of each cell's elements that belong to the set.
    pub density: Vec<f64>,
    /// By the least k for which the error is at most 2^k ULPs.
    pub toward_zero: BTreeMap<u32, usize>,
    pub away_from_zero: BTreeMap<u32, usize>,
    /// The element or its reference is NaN or infinite.
    pub not_finite: usize,
}

pub(super) struct ErrorCounts {
    cells: [usize; GRID[0] * GRID[1]],
    /// Toward zero, then away from it.
    sizes: [[usize; SIZES]; 2],
    not_finite: usize,
}

impl Default for ErrorCounts {
    fn default() -> Self {
        Self { cells: [0; _], sizes: [[0; _]; _], not_finite: 0 }
    }
}

/// The rows and columns of the output as it was returned, and the cells that they fall into.
fn frame(output: &Output) -> ([usize; 2], [usize; 2]) {
    let (rows, cols) = output.tensor.rows_and_cols();
    let extent = if output.spec.transposed { [cols, rows] } else { [rows, cols] };
    (extent, [0, 1].map(|axis| extent[axis].min(GRID[axis])))
}

impl ErrorCounts {
    pub fn add(&mut self, output: &Output, miss: &ComparedElement) {
        let ([rows, cols], [down, across]) = frame(output);
        let at = miss.index;
        let (row, col) = if output.spec.transposed { (at % rows, at / rows) } else { (at / cols, at % cols) };
        self.cells[row * down / rows * across + col * across / cols] += 1;
        if miss.got.is_finite() && miss.expected.is_finite() {
            let away = (miss.got - miss.expected) * miss.expected.signum() > 0.0 || miss.expected == 0.0;
            let size = (miss.ulps.ceil() as u32).next_power_of_two().ilog2() as usize;
            self.sizes[usize::from(away)][size.min(SIZES - 1)] += 1;
        } else {
            self.not_finite += 1;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let mine = self.cells.iter_mut().chain(self.sizes.as_flattened_mut());
        mine.zip(other.cells.iter().chain(other.sizes.as_flattened())).for_each(|(mine, theirs)| *mine += theirs);
        self.not_finite += other.not_finite;
    }

    pub fn describe(&self, output: &Output) -> ErrorMap {
        let (extent, grid) = frame(output);
        let span = |axis: usize, cell: usize| {
            ((cell + 1) * extent[axis]).div_ceil(grid[axis]) - (cell * extent[axis]).div_ceil(grid[axis])
        };
        let density =
            |cell: usize| self.cells[cell] as f64 / (span(0, cell / grid[1]) * span(1, cell % grid[1])) as f64;
        let [toward_zero, away_from_zero] =
            self.sizes.map(|counts| (0..).zip(counts).filter(|&(_, count)| count > 0).collect());
        let (across, down) = output.spec.axes.split_last().unwrap_or((&"element", &[]));
        ErrorMap {
            extent,
            axes: [down.join(", "), (*across).to_owned()],
            grid,
            density: (0..grid[0] * grid[1]).map(density).collect(),
            toward_zero,
            away_from_zero,
            not_finite: self.not_finite,
        }
    }
}
