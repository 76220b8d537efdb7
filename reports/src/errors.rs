//! The map and the histogram of a failed output, kept small enough for every failure of a run to have them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A cell's letter is `a` if it has no error. From `b` to `f`, they are up to this part of its elements.
const DENSITIES: [f64; 6] = [0.0, 0.01, 0.1, 0.5, 0.99, 1.0];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    /// The output as a matrix: its last axis across, and all others down.
    pub extent: [usize; 2],
    /// What an index down and across is called.
    pub axes: [String; 2],
    /// The cells down and across. Row `r` lies in cell `r * grid / extent`, rounded down.
    pub grid: [usize; 2],
    /// A letter for each cell, row by row. A number before a letter repeats it.
    pub map: String,
    /// Elements by the least k for which their error is at most 2^k ULPs.
    pub toward_zero: BTreeMap<String, usize>,
    pub away_from_zero: BTreeMap<String, usize>,
    pub not_finite: usize,
}

impl Errors {
    /// The `map` of cells of which these parts are in error.
    pub fn map_of(density: &[f64]) -> String {
        let letter = |part: &f64| char::from(b'a' + DENSITIES.partition_point(|most| most < part) as u8);
        let letters: Vec<_> = density.iter().map(letter).collect();
        let run = |run: &[char]| if run.len() == 1 { run[0].to_string() } else { format!("{}{}", run.len(), run[0]) };
        letters.chunk_by(char::eq).map(run).collect()
    }
}
