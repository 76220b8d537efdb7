//! One candidate's block scales for one copy, read and compared in the layout that it reported.

use std::sync::{Mutex, PoisonError};

use super::{Cast, Direction};
use crate::Tensor;
use crate::budget::{Ball, Tile, spans};
use crate::ops::keys::{param, tensor};
use crate::ops::scaling::{ScaleGrid, ScaleLayout};
use crate::verdict::Comparison;

/// The layout by which to read a candidate's scales. Its report of that layout is judged too.
pub fn compare_layout(cast: &Cast, own: &Comparison) -> ScaleLayout {
    let reported = own.returned(tensor::SCALE_LAYOUT).map(|report| report.value(0));
    let chosen =
        if reported == Some(ScaleLayout::Swizzled as u8 as f64) { ScaleLayout::Swizzled } else { ScaleLayout::Padded };
    let layout = ScaleLayout::named(cast.problem[param::SCALE_LAYOUT]).unwrap_or(chosen);
    own.expect(tensor::SCALE_LAYOUT, 1, |_| Ball::exact(layout as u8 as f64));
    own.expect(tensor::LAYOUT_ALONE, cast.groups().len(), |_| Ball::exact(layout as u8 as f64));
    layout
}

/// The scales of one group.
pub struct GroupScales<'a> {
    own: &'a Comparison<'a>,
    name: &'static str,
    returned: Option<&'a Tensor>,
    grid: ScaleGrid,
    /// Where this group's scales start.
    start: usize,
    expected: Mutex<Vec<Ball>>,
}

impl<'a> GroupScales<'a> {
    /// One for each group.
    pub fn all(
        cast: &Cast,
        own: &'a Comparison,
        direction: Direction,
        layout: ScaleLayout,
    ) -> impl Iterator<Item = Self> {
        let (name, returned) = (direction.scales(), own.returned(direction.scales()));
        let zero_byte = cast.recipe().scale_dtype().format().expect("scales are floats").decode(0);
        cast.grids(direction).into_iter().scan(0, move |end, mut grid| {
            grid.layout = layout;
            let padding = if layout == ScaleLayout::Swizzled { Ball::exact(zero_byte) } else { Ball::UNDEFINED };
            let start = std::mem::replace(end, *end + grid.stored_len());
            Some(Self { own, name, returned, grid, start, expected: Mutex::new(vec![padding; grid.stored_len()]) })
        })
    }

    /// The scale that the candidate stored for this element of the group.
    pub fn returned(&self, line: usize, along: usize) -> Option<f64> {
        self.returned.map(|scales| scales.value(self.start + self.grid.offset_for(line, along)))
    }

    /// Notes the scales due for these elements, each given by its line and its place along that.
    pub fn expect(&self, scales: impl IntoIterator<Item = (usize, usize, Ball)>) {
        let mut expected = self.expected.lock().unwrap_or_else(PoisonError::into_inner);
        scales.into_iter().for_each(|(line, along, scale)| expected[self.grid.offset_for(line, along)] = scale);
    }

    pub fn compare(self) {
        let expected = self.expected.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut checker = self.own.checker(&[self.name]);
        spans(0..expected.len())
            .for_each(|(at, len)| checker.expect(self.start + at, &Tile::from_fn(len, |i| expected[at + i])));
    }
}
