//! The GEMM reference. The products are taken once, tile by tile, and each candidate's arch gives its budget.

use std::ops::Range;

use rayon::prelude::*;

use super::operand::{Moments, Operand};
use super::sums::{Block, Extras};
use super::{Epilogue, GemmSettings, GroupProduct, Side};
use crate::budget::{Accumulation, Ball, ColumnSums, Line, NoisyTile, Sum, TILE, Tile, spans};
use crate::ops::activation::Activation;
use crate::ops::cast::per_tensor::{Amax, reciprocal, scaled};
use crate::ops::keys::{param, tensor};
use crate::ops::scaling::Recipe;
use crate::verdict::{Checker, Comparison};
use crate::{Precision, Problem, Tensors};

/// The products after which a split accumulator moves to f32.
const SPLIT_RUN: usize = 128;
/// Below this length, bounding a budget costs more than working it out.
const LEAST_BOUNDED: usize = 192;
/// Working out one budget costs about as much as this many that are taken together.
const SINGLE_COST: usize = 12;

pub(super) fn compare(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let settings = GemmSettings::of(problem);
    let operands = [Side::A, Side::B].map(|side| Operand::new(settings, inputs, side));
    let candidates: Vec<_> = comparison.per_candidate().collect();
    for group in &settings.group_products() {
        let (a, b) = (operands[0].summaries(group, group.rows.clone()), operands[1].summaries(group, 0..settings.n));
        let product = Product { settings, inputs, group, lines: [a.0, b.0], moments: [a.1, b.1] };
        // A taller block packs its columns for more rows, but leaves fewer blocks for the threads.
        let height = if group.rows.len() * settings.n >= 128 * TILE * TILE { 2 * TILE } else { TILE };
        let blocks: Vec<_> = pieces(0..settings.n, TILE)
            .flat_map(|cols| pieces(group.rows.clone(), height).map(move |rows| (rows, cols.clone())))
            .collect();
        let flushing =
            candidates.iter().any(|own| product.accumulation(own.precision()).cores.iter().any(|core| core.flushes));
        let compare_block = |(rows, cols): &(Range<usize>, Range<usize>)| {
            let block = Block::new(&operands, group, rows.clone(), cols.clone(), flushing);
            let compare_tile =
                |rows| candidates.iter().map(|own| product.compare_tile(own, &block, &rows)).collect::<Vec<_>>();
            pieces(rows.clone(), TILE).map(compare_tile).collect::<Vec<_>>()
        };
        let by_tile = blocks.par_iter().with_max_len(1).flat_map_iter(compare_block);
        let mut by_tile: Vec<_> = by_tile.map(Vec::into_iter).collect();
        for own in &candidates {
            product.compare_totals(own, by_tile.iter_mut().filter_map(Iterator::next).collect());
        }
        if settings.epilogue == Epilogue::BiasGradient {
            let row_sum = |row| {
                let terms =
                    |k, len| Tile::exact(len, |values| operands[0].read(group, row, group.depth.start + k, values));
                Sum::over(group.depth.len(), terms).total() * product.tensor_scale(Side::A, row)
            };
            let sums: Vec<_> = group.rows.clone().into_par_iter().map(row_sum).collect();
            expect_from(comparison, tensor::DBIAS, group.d_row, sums.len(), |row| sums[row]);
        }
    }
}

/// Compares the `len` elements of an output that belong to one group.
fn expect_from(comparison: &Comparison, name: &str, first: usize, len: usize, expected: impl Fn(usize) -> Ball) {
    let mut checker = comparison.checker(&[name]);
    spans(0..len).for_each(|(start, len)| checker.expect(first + start, &Tile::from_fn(len, |i| expected(start + i))));
}

fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(most).map(move |start| start..range.end.min(start + most))
}

struct Product<'a> {
    settings: GemmSettings<'a>,
    inputs: &'a Tensors,
    group: &'a GroupProduct,
    /// The member's rows of `a`, and its columns of `b`.
    lines: [Vec<Line>; 2],
    moments: [Vec<Moments>; 2],
}

/// What one tile adds to a candidate's outputs that span tiles.
struct Totals {
    amax: Amax,
    first_col: usize,
    /// The column sums of `d` before it is rounded, and as it was returned.
    sums: Option<[ColumnSums; 2]>,
}

impl Product<'_> {
    /// The factor of a whole operand. Under `nvfp4_by_row`, each row of `a` has its own.
    fn tensor_scale(&self, side: Side, row: usize) -> Ball {
        let recipe = self.settings.recipe;
        let line = if (recipe, side) == (Recipe::Nvfp4ByRow, Side::A) { row } else { 0 };
        match self.inputs.get(side.scales()) {
            _ if recipe.is_nvfp4() => Ball::exact(self.inputs[side.amax()].value(line)) / recipe.nvfp4_range(),
            Some(scales) if self.settings.recipe.block().is_none() => Ball::exact(scales.value(self.group.index)),
            _ => Ball::exact(1.0),
        }
    }

    fn accumulation<'a>(&self, precision: &'a Precision) -> Accumulation<'a> {
        let (tf32, classes) = (self.settings.may_use_tf32(precision), self.settings.core_inputs(precision));
        let splits = classes.contains(&"fp8") && self.settings.splits_accumulator();
        let length = self.group.depth.len();
        Accumulation {
            length,
            cores: precision
                .matrix_cores
                .iter()
                .filter(|core| core.inputs.iter().any(|input| classes.contains(input)))
                .collect(),
            run: if splits { SPLIT_RUN } else { length },
            block_scaled: self.settings.recipe.block().is_some(),
            tf32,
        }
    }

    /// A row's budgets from the bounds on its sums, and from the sums themselves where the verdict depends on them.
    /// `None` if more than `allowance` would have to be worked out.
    fn bounded_row(
        &self,
        block: &Block,
        row: usize,
        (d, start): (&Checker, usize),
        linear: impl Fn(&Extras) -> NoisyTile,
        allowance: &mut usize,
    ) -> Option<Tile> {
        let (a, b) = (self.moments[0][row - self.group.rows.start], &self.moments[1][block.cols.clone()]);
        let [mut least, most] = Extras::bounds(self.group.depth.len(), a, b);
        let inner = linear(&least).balls;
        let open = d.open_places(start, [&inner, &linear(&most).balls]);
        *allowance = (*allowance + b.len() / SINGLE_COST).checked_sub(open.len())?;
        if open.is_empty() {
            return Some(inner);
        }
        block.refine(row, &open, &mut least);
        Some(linear(&least).balls)
    }

    fn compare_tile(&self, own: &Comparison, block: &Block, rows: &Range<usize>) -> Totals {
        let (&Self { settings, inputs, group, .. }, cols, len) = (self, &block.cols, block.cols.len());
        let (accumulation, epilogue, dtype) =
            (self.accumulation(own.precision()), settings.epilogue, settings.problem.dtype(tensor::D));
        let alpha = number(settings.problem[param::ALPHA]);
        let factor_of = |row| alpha * self.tensor_scale(Side::A, row) * self.tensor_scale(Side::B, row);
        let common_factor = (settings.recipe != Recipe::Nvfp4ByRow).then(|| factor_of(0));
        let (mut d, mut aux, beta) = (own.checker(&[tensor::D]), own.checker(&[tensor::AUX]), number(settings.beta()));
        let sums = (epilogue == Epilogue::GeluAndBiasGradient)
            .then(|| [(); 2].map(|()| ColumnSums::new(group.rows.len(), len)));
        let narrowed = own.narrowing(settings.side_dtype());
        let mut totals = Totals { amax: Amax::default(), first_col: cols.start, sums };

        let (noisy, is_linear) =
            (accumulation.tf32, dtype.bits() > 8 && !epilogue.applies_gelu() && !epilogue.applies_gelu_slope());
        // In all other cases the radius does more than widen an interval.
        let bounded = is_linear
            && !noisy
            && !own.narrow_intermediate()
            && !block.flushing
            && accumulation.length >= LEAST_BOUNDED;
        let bias = epilogue.adds_bias().then(|| inputs[tensor::BIAS].tile(group.index * settings.n + cols.start, len));
        // The first row has no share to measure itself against.
        let mut allowance = len;

        for row in rows.clone() {
            let (a, b) = (self.lines[0][row - group.rows.start], &self.lines[1][cols.clone()]);
            let (start, sums) = ((group.d_row + row - group.rows.start) * settings.n + cols.start, block.totals(row));
            let factor = common_factor.unwrap_or_else(|| factor_of(row));
            let c = (beta.value != 0.0).then(|| inputs[tensor::C].tile(start, len).map(|c| c * beta));
            let linear = |extras: &Extras| {
                let dot = extras.dots(&sums);
                let mut linear = accumulation.budgets(
                    b.len(),
                    #[inline(always)]
                    move |i| (dot(i), a, b[i]),
                );
                if factor != Ball::exact(1.0) {
                    linear = NoisyTile::from_fn(len, |i| linear.at(i) * factor);
                }
                for terms in c.iter().chain(&bias) {
                    linear.balls = narrowed(linear.balls).zip(terms, |sum, term| sum + term);
                }
                linear
            };
            if bounded
                && !block.has_products()
                && let Some(balls) = self.bounded_row(block, row, (&d, start), linear, &mut allowance)
            {
                d.expect(start, &balls);
                continue;
            }

            let linear = linear(&block.extras(row));
            if noisy && is_linear {
                d.expect_noisy_tile(start, &linear);
                continue;
            }
            let mut values = Tile::from_fn(len, |i| linear.at(i).bounded());
            if epilogue.applies_gelu() {
                if noisy {
                    aux.expect_noisy_tile(start, &linear)
                } else {
                    aux.expect(start, &values)
                }
                values = Activation::Gelu.apply(&narrowed(values), own.fast_math());
            } else if epilogue.applies_gelu_slope() {
                values = Activation::Gelu
                    .slope(&inputs[tensor::AUX].tile(start, len), own.fast_math())
                    .zip(&narrowed(values), Ball::then_times);
            }
            if let Some([unrounded, stored]) = &mut totals.sums {
                unrounded.add(0, &values);
                let returned = own.returned(tensor::D).filter(|_| dtype.bits() > 8).map(|d| d.tile(start, len));
                stored.add(0, returned.as_ref().unwrap_or(&values));
            }
            if dtype.bits() == 8 {
                totals.amax.add(&values);
                let scale = Ball::exact(inputs[tensor::D_SCALE].value(0));
                values = scaled(&values, |_| scale, dtype);
            }
            d.expect(start, &values);
        }
        totals
    }

    /// `tiles` go down each strip of columns in turn.
    fn compare_totals(&self, own: &Comparison, tiles: Vec<Totals>) {
        if self.settings.problem.dtype(tensor::D).bits() == 8 {
            tiles.iter().fold(Amax::default(), |amax, tile| amax.merge(tile.amax)).compare(own, tensor::AMAX, 0);
            own.expect(tensor::D_SCALE_INV, 1, |_| reciprocal(Ball::exact(self.inputs[tensor::D_SCALE].value(0))));
        }
        let Some(dbias) =
            own.returned(tensor::DBIAS).filter(|_| self.settings.epilogue == Epilogue::GeluAndBiasGradient)
        else {
            return;
        };
        let mut strips: Vec<Option<[ColumnSums; 2]>> = (0..self.settings.n.div_ceil(TILE)).map(|_| None).collect();
        for Totals { first_col, sums, .. } in tiles {
            let strip = &mut strips[first_col / TILE];
            *strip = strip.take().into_iter().chain(sums).reduce(|[a, b], [c, d]| [a.merge(c), b.merge(d)]);
        }
        // Libraries sum `d` either before or after they round it.
        let first = self.group.index * self.settings.n;
        expect_from(own, tensor::DBIAS, first, self.settings.n, |col| {
            let Some(sums) = &strips[col / TILE] else { return Ball::exact(0.0) };
            let [unrounded, stored] = sums.each_ref().map(|sums| sums.total(col % TILE));
            let excess = |sum: Ball| (dbias.value(first + col) - sum.value).abs() - sum.radius;
            if excess(unrounded) > excess(stored).max(0.0) { stored } else { unrounded }
        });
    }
}

/// A parameter that kernels get as an f32.
fn number(value: f64) -> Ball {
    Ball { value, radius: (f64::from(value as f32) - value).abs() }
}
