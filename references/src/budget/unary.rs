//! A function of one input element, which for a large 16-bit tensor is a table.

use rayon::prelude::*;

use super::{Ball, TILE, Tile};
use crate::Tensor;

const CODES: usize = 1 << 16;

/// `formula` of the elements of a tensor.
pub struct Unary<'a, F> {
    x: &'a Tensor,
    formula: F,
    /// By code.
    table: Option<Box<[Ball; CODES]>>,
}

impl<'a, F: Fn(&Tile) -> Tile + Sync> Unary<'a, F> {
    /// `formula` must treat each element by itself. About `uses` elements will be asked for.
    pub fn new(x: &'a Tensor, uses: usize, formula: F) -> Self {
        let table = (x.dtype().bits() == 16 && uses >= 2 * CODES).then(|| tabulate(x, &formula));
        Self { x, formula, table }
    }

    pub fn tile(&self, start: usize, len: usize) -> Tile {
        match &self.table {
            Some(table) => look_up(table, self.x.raw(start, len)),
            None => (self.formula)(&self.x.tile(start, len)),
        }
    }
}

fn tabulate(x: &Tensor, formula: &(dyn Fn(&Tile) -> Tile + Sync)) -> Box<[Ball; CODES]> {
    let (codes, mut table) =
        (Tensor::from_codes(x.dtype(), &[CODES], |code| code as u64), vec![Ball::default(); CODES]);
    table.par_chunks_mut(TILE).enumerate().with_min_len(32).for_each(|(index, balls)| {
        let tile = formula(&codes.tile(index * TILE, TILE));
        balls.iter_mut().enumerate().for_each(|(i, ball)| *ball = tile.at(i));
    });
    table.try_into().expect("a ball for each code")
}

fn look_up(table: &[Ball; CODES], codes: &[[u8; 2]]) -> Tile {
    Tile::from_fn(codes.len(), move |i| table[usize::from(u16::from_le_bytes(codes[i]))])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::spans;
    use crate::ops::activation::Activation;
    use crate::{Dtype, Fill};

    #[test]
    fn the_table_has_the_bits_of_the_formula() {
        for dtype in [Dtype::F16, Dtype::Bf16] {
            let x = Fill::Bits.tensor(0, dtype, &[CODES + 77]);
            let [table, plain] = [usize::MAX, 0].map(|uses| Unary::new(&x, uses, |x| Activation::Gelu.slope(x, true)));
            assert!(table.table.is_some() && plain.table.is_none());
            let bits = |tile: Tile| -> Vec<_> {
                tile.values().iter().chain(tile.radii()).map(|x| (!x.is_nan()).then_some(x.to_bits())).collect()
            };
            spans(5..x.len()).for_each(|(at, len)| assert_eq!(bits(table.tile(at, len)), bits(plain.tile(at, len))));
        }
    }
}
