//! The block recipes. Each copy has blocks along its own lines, so the column-wise one is quantized afresh.

use std::ops::Range;

use rayon::prelude::*;

use super::block_rule::{BlockScale, block_scale};
use super::group_scales::{GroupScales, compare_layout};
use super::per_tensor::{Amax, scaled};
use super::stochastic::Roundings;
use super::{Cast, Direction, Values};
use crate::budget::{Ball, ColumnSums, Tile, spans};
use crate::ops::keys::{param, tensor};
use crate::ops::scaling::Recipe;
use crate::verdict::Comparison;
use crate::{Dtype, FloatFormat, Invalid, Role, TensorSpec};

/// The rows of the random Hadamard transform that are negated, as bits.
const HADAMARD_SIGNS: usize = 0xD7E8;

type Source<'a> = dyn Fn(usize, usize, usize) -> Tile + Sync + 'a;

impl Cast<'_> {
    fn is_transformed(&self, direction: Direction) -> bool {
        direction == Direction::Colwise && self.problem.is_on(param::HADAMARD)
    }

    /// The output that holds the tensor's amax for this copy of NVFP4 data.
    fn amax_name(&self, direction: Direction) -> &'static str {
        let has_own = direction == Direction::Colwise && self.recipe() == Recipe::Nvfp4ByRow;
        if has_own || self.is_transformed(direction) { tensor::AMAX_T } else { tensor::AMAX }
    }

    /// The length of a block. A whole line is walked in pieces of 128.
    fn block(&self) -> usize {
        self.recipe().block().expect("a block recipe").min(128)
    }
}

pub(super) fn tensors(cast: &Cast) -> Result<Vec<TensorSpec>, Invalid> {
    let (recipe, mut tensors) = (cast.recipe(), Vec::<TensorSpec>::new());
    for &direction in Direction::of(cast.problem) {
        let scales = match cast.grids(direction)[..] {
            [grid] => grid.spec(direction.scales(), Role::Out, recipe.scale_dtype()),
            ref grids => {
                let len = grids.iter().map(|grid| grid.stored_len()).sum();
                TensorSpec::flat(direction.scales(), Role::Out, recipe.scale_dtype(), len)
            }
        };
        tensors.push(TensorSpec { has_padding: cast.problem[param::SCALE_LAYOUT] != "logical", ..scales });
        for rows in cast.groups() {
            let dim = if direction == Direction::Rowwise { "columns" } else { "rows" };
            recipe.check_length(cast.data(direction), direction.oriented(rows.len(), cast.cols).1, dim)?;
        }
        let name = cast.amax_name(direction);
        if recipe == Recipe::Nvfp4ByRow {
            tensors.push(TensorSpec::per_row(
                name,
                Role::Zeroed,
                Dtype::F32,
                direction.oriented(cast.rows, cast.cols).0,
            ));
        } else if recipe.is_nvfp4() && tensors.iter().all(|spec| spec.name != name) {
            tensors.push(cast.per_group(name, Role::Zeroed));
        }
    }
    if cast.problem[param::SCALE_LAYOUT] != "logical" {
        tensors.push(TensorSpec::flat(tensor::SCALE_LAYOUT, Role::Out, Dtype::I32, 1).side());
    }
    Ok(tensors)
}

pub(super) fn compare(cast: &Cast, comparison: &Comparison, source: &Source) {
    for own in comparison.per_candidate() {
        let layout = compare_layout(cast, &own);
        let mut compared_amaxes = Vec::new();
        for &direction in Direction::of(cast.problem) {
            let copy = Copy { cast, own: &own, direction, source };
            let name = cast.amax_name(direction);
            let by_line = matches!(cast.recipe(), Recipe::Nvfp4ByRow | Recipe::PerRow);
            if cast.recipe().is_nvfp4() && !by_line && compared_amaxes.last().is_none_or(|(known, _)| *known != name) {
                let amaxes = cast
                    .groups()
                    .into_iter()
                    .enumerate()
                    .map(|(group, rows)| copy.amax(rows).compare(&own, name, group));
                compared_amaxes.push((name, amaxes.collect::<Vec<_>>()));
            }
            let mut roundings = Roundings::default();
            for ((group, rows), scales) in
                cast.groups().into_iter().enumerate().zip(GroupScales::all(cast, &own, direction, layout))
            {
                let tensor = compared_amaxes.last().map_or_else(Amax::default, |(_, amaxes)| amaxes[group]);
                let mut lines = if by_line { copy.line_amaxes(rows.clone()) } else { Vec::new() };
                if cast.recipe().is_nvfp4() {
                    lines.iter_mut().enumerate().for_each(|(line, amax)| *amax = amax.compare(&own, name, line));
                }
                let outer = |line: usize| if by_line { lines[line] } else { tensor };
                let parts =
                    copy.for_each_patch(rows.clone(), |patch| copy.compare_patch(patch, rows.start, &outer, &scales));
                roundings = parts.into_iter().fold(roundings, Roundings::merge);
                scales.compare();
            }
            if cast.problem.is_on(param::STOCHASTIC) {
                let (share, words) = roundings.worst();
                own.checker(&[cast.data(direction)]).measure(share, &words);
            }
        }
    }
}

/// One copy of one candidate.
struct Copy<'a> {
    cast: &'a Cast<'a>,
    own: &'a Comparison<'a>,
    direction: Direction,
    source: &'a Source<'a>,
}

/// Values that hold whole blocks in either direction: up to a block of rows, each one tile wide.
struct Patch {
    row: usize,
    col: usize,
    rows: Vec<Tile>,
}

impl Copy<'_> {
    fn for_each_patch<T: Send>(&self, rows: Range<usize>, work: impl Fn(&Patch) -> T + Sync) -> Vec<T> {
        let (block, cols) = (self.cast.block(), self.cast.cols);
        let corners: Vec<_> =
            rows.clone().step_by(block).flat_map(|row| spans(0..cols).map(move |span| (row, span))).collect();
        let patch = |(row, (col, len)): (usize, (usize, usize))| {
            let tiles: Vec<_> = (row..rows.end.min(row + block)).map(|row| (self.source)(row, col, len)).collect();
            work(&Patch {
                row,
                col,
                rows: if self.cast.is_transformed(self.direction) { hadamard(&tiles) } else { tiles },
            })
        };
        corners.into_par_iter().map(patch).collect()
    }

    fn amax(&self, rows: Range<usize>) -> Amax {
        let of_patch = |patch: &Patch| {
            let mut amax = Amax::default();
            patch.rows.iter().for_each(|values| amax.add(values));
            amax
        };
        self.for_each_patch(rows, of_patch).into_iter().fold(Amax::default(), Amax::merge)
    }

    /// The amax of each of this copy's lines, within these rows of the matrix.
    fn line_amaxes(&self, rows: Range<usize>) -> Vec<Amax> {
        let of_patch = |patch: &Patch| {
            let (height, width) = (patch.rows.len(), patch.rows[0].values().len());
            let mut amaxes = vec![Amax::default(); self.direction.oriented(height, width).0];
            for (row, col) in (0..height).flat_map(|row| (0..width).map(move |col| (row, col))) {
                let amax = &mut amaxes[self.direction.oriented(row, col).0];
                *amax = amax.merge(Amax::of(patch.rows[row].at(col)));
            }
            (self.direction.oriented(patch.row - rows.start, patch.col).0, amaxes)
        };
        let mut lines = vec![Amax::default(); self.direction.oriented(rows.len(), self.cast.cols).0];
        for (first, amaxes) in self.for_each_patch(rows.clone(), of_patch) {
            lines[first..].iter_mut().zip(amaxes).for_each(|(line, amax)| *line = line.merge(amax));
        }
        lines
    }

    /// `first_row` is that of the patch's group. `outer` gives the amax that all blocks of a line share.
    fn compare_patch(
        &self,
        patch: &Patch,
        first_row: usize,
        outer: &dyn Fn(usize) -> Amax,
        scales: &GroupScales,
    ) -> Roundings {
        let Self { cast, direction, .. } = *self;
        let (height, width) = (patch.rows.len(), patch.rows[0].values().len());
        // The rows and columns of the patch that share an amax, and those that share a stored scale.
        let shared = direction.oriented(if cast.recipe().is_square() { cast.block() } else { 1 }, cast.block());
        let stored = direction.oriented(1, cast.block());
        let cell = |(rows, cols): (usize, usize), row: usize, col: usize| {
            (row >> rows.ilog2()) * width.div_ceil(cols) + (col >> cols.ilog2())
        };

        let mut amaxes = vec![Amax::default(); cell(shared, height - 1, width - 1) + 1];
        for (row, values) in patch.rows.iter().enumerate() {
            for col in (0..width).step_by(shared.1) {
                let amax = &mut amaxes[cell(shared, row, col)];
                *amax = (col..width.min(col + shared.1)).fold(*amax, |amax, col| amax.merge(Amax::of(values.at(col))));
            }
        }
        let corners =
            (0..height).step_by(stored.0).flat_map(|row| (0..width).step_by(stored.1).map(move |col| (row, col)));
        let in_group = |row: usize, col: usize| direction.oriented(patch.row - first_row + row, patch.col + col);
        let rule = |(row, col): (usize, usize)| {
            // All lines of a square block must have the scale of its first.
            let (line, along) = in_group(row - row % shared.0, col - col % shared.1);
            let own = if cast.recipe() == Recipe::PerRow { outer(line) } else { amaxes[cell(shared, row, col)] };
            block_scale(cast, own, outer(line), scales.returned(line, along))
        };
        let blocks: Vec<BlockScale> = corners.clone().map(rule).collect();
        scales.expect(
            corners.zip(&blocks).map(|((row, col), block)| (in_group(row, col).0, in_group(row, col).1, block.stored)),
        );

        let (name, mut roundings) = (cast.data(direction), Roundings::default());
        let stochastic = self.own.returned(name).filter(|_| cast.problem.is_on(param::STOCHASTIC));
        let mut checker = self.own.checker(&[name]);
        for (row, values) in patch.rows.iter().enumerate() {
            let (start, blocks) = ((patch.row + row) * cast.cols + patch.col, &blocks[cell(stored, row, 0)..]);
            let scaled = scaled(values, |col| blocks[col >> stored.1.ilog2()].applied, cast.dtype());
            match stochastic {
                Some(got) => checker.expect(start, &roundings.add(&scaled, &got.tile(start, width))),
                None => checker.expect_cast(start, &scaled, cast.values == Values::Inputs),
            }
        }
        roundings
    }
}

/// Multiplies each column's 16 values by `diag(signs) * H / 4`, and rounds the results to bf16.
fn hadamard(rows: &[Tile]) -> Vec<Tile> {
    let width = rows[0].values().len();
    let transformed = |j: usize| {
        let mut sums = ColumnSums::new(rows.len(), width);
        for (i, values) in rows.iter().enumerate() {
            let sign =
                if ((i & j).count_ones() as usize + (HADAMARD_SIGNS >> i)).is_multiple_of(2) { 1.0 } else { -1.0 };
            sums.add(0, &values.map(|ball| Ball { value: sign * ball.value, ..ball }));
        }
        let quarter = |sum: Ball| Ball { value: sum.value / 4.0, radius: sum.radius / 4.0 }.within_ulps(0.0);
        Tile::from_fn(width, |col| quarter(sums.total(col)).rounded_to(FloatFormat::BF16))
    };
    (0..rows.len()).map(transformed).collect()
}
