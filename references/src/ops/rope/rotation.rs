//! The reference of one set of heads.

use super::{HeadPlace, Heads, packed_width, rotary};
use crate::budget::{Ball, TILE, Tile, for_bands, spans};
use crate::ops::keys::{dim, param};
use crate::verdict::Comparison;
use crate::{Problem, Tensors};

pub struct Rotation<'a> {
    pub problem: &'a Problem,
    pub inputs: &'a Tensors,
    pub heads: &'a Heads,
}

impl Rotation<'_> {
    /// Where a head starts. `head` counts through all tokens.
    fn start(&self, place: HeadPlace, head: usize) -> usize {
        let (dim, count) = (self.problem[dim::DIM], self.heads.count);
        place
            .packed_after
            .map_or(head * dim, |before| head / count * packed_width(self.problem) + (before + head % count) * dim)
    }

    /// `positions` has each token's row of the table.
    pub fn compare(&self, positions: &[usize], comparison: &Comparison) {
        let Self { problem, inputs, heads: &Heads { from, to, count, freqs } } = *self;
        let (heads, dim, x) = (problem[dim::HEADS] * count, problem[dim::DIM], &inputs[from.name]);
        let (rotary, forward) = (freqs.map_or(0, |_| rotary(problem)), !problem.op.traits().is_backward);
        let freqs = freqs.map(|name| &inputs[name]);
        let distance = if problem[param::INTERLEAVED] { 1 } else { rotary / 2 };
        let leads = |channel: usize| (channel / distance).is_multiple_of(2);
        let partner: Vec<_> = (0..rotary).map(|c| if leads(c) { c + distance } else { c - distance }).collect();

        for_bands(positions.len(), heads * dim, |band| {
            let (mut out, mut values) = (comparison.checker(&[to.name]), vec![0.0; dim]);
            for token in band {
                let angle = |c| freqs.map_or(0.0, |freqs| freqs.value(positions[token] * rotary + c));
                let turns: Vec<_> = (0..rotary).map(|c| Ball::exact(angle(c)).sin_cos()).collect();
                // What a channel takes from its partner, in the forward pass.
                let across = |c: usize| if leads(c) { -turns[c][0] } else { turns[c][0] };
                let factors = |(first, len): (usize, usize)| {
                    let across = Tile::from_fn(len, |i| across(if forward { first + i } else { partner[first + i] }));
                    (Tile::from_fn(len, |i| turns[first + i][1]), across)
                };
                let factors: Vec<_> = spans(0..rotary).map(factors).collect();

                for head in token * heads..(token + 1) * heads {
                    let (source, target) = (self.start(from, head), self.start(to, head));
                    x.decode(source, &mut values);
                    for (first, len) in spans(0..rotary) {
                        let ((cos, across), own) = (&factors[first / TILE], x.tile(source + first, len));
                        let other = Tile::from_fn(len, |i| Ball::exact(values[partner[first + i]]));
                        let rotated = Tile::from_fn(
                            len,
                            #[inline(always)]
                            |i| own.at(i) * cos.at(i) + other.at(i) * across.at(i),
                        );
                        out.expect(target + first, &rotated);
                    }
                    spans(rotary..dim).for_each(|(at, len)| out.expect(target + at, &x.tile(source + at, len)));
                }
            }
        });
    }
}
