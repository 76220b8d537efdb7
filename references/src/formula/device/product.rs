//! A formula's matrix product on the device. Its values come from one product in f64. All else goes only into a bound,
//! and comes from products in bf16.

use super::Program;
use super::kept::Kept;
use crate::args;
use crate::device::{Accumulation, Buffer, Halt, Session, Shape, Term, WideOperands};
use crate::formula::plan::Step;
use crate::formula::product::accumulations;

/// The threads of the block that describes one line.
const THREADS_FOR_A_LINE: usize = 128;

/// An operand's lines, each padded to the product's depth.
struct Operand {
    values: Buffer,
    /// The planes of the magnitudes, and if a matrix core needs them of the squares and the signs.
    terms: Buffer,
    /// Set if the operand has errors.
    radii: Option<Buffer>,
    samples: Option<Buffer>,
    /// Set if the other operand has samples.
    narrow_values: Option<Buffer>,
    /// A `Line` for each line.
    lines: Buffer,
    /// The elements of a plane.
    len: usize,
}

impl Program<'_> {
    /// `terms` counts the planes of [`Operand::terms`].
    fn lay_out(
        &self,
        session: &mut Session,
        step: &Step,
        side: usize,
        [lines, length]: [usize; 2],
        terms: usize,
    ) -> Result<Operand, Halt> {
        let [has_errors, other_has_errors] = [side, 1 - side].map(|side| self.plan.steps[step.args[side]].is_inexact);
        let (stride, has_samples) = (length.next_multiple_of(Shape::DEPTH), self.samples > 0);
        let len = lines * stride;
        let operand = Operand {
            values: session.allocate::<f64>(len)?,
            terms: session.allocate::<u16>(terms * len)?,
            radii: session.allocate_if::<u16>(has_errors, len)?,
            samples: session.allocate_if::<u16>(has_errors && has_samples, self.samples * len)?,
            narrow_values: session.allocate_if::<u16>(other_has_errors && has_samples, len)?,
            lines: session.allocate::<[f64; 3]>(lines)?,
            len,
        };
        let Operand { values, radii, samples, narrow_values, .. } = operand;
        let planes = args![
            values,
            planes_of(operand.terms, terms, 2 * len),
            radii,
            narrow_values,
            samples,
            lines,
            length,
            stride
        ];
        let (generated, words) = self.reader(step.args[side])?;
        session.launch_over(&self.kernel("LayOut<Reader>", &generated), len, args![words, planes])?;
        session.launch_over(
            &self.kernel("DescribeLines", ""),
            lines * THREADS_FOR_A_LINE,
            args![planes, operand.lines],
        )?;
        Ok(operand)
    }

    pub fn multiply(
        &self,
        session: &mut Session,
        step: &Step,
        [batch, m, n, length]: [usize; 4],
        fp8: bool,
        kept: Kept,
    ) -> Result<(), Halt> {
        let ways = accumulations(self.plan, length, fp8);
        let terms = if ways.iter().any(|way| !way.cores.is_empty()) { 3 } else { 1 };
        let a = self.lay_out(session, step, 0, [batch * m, length], terms)?;
        let b = self.lay_out(session, step, 1, [batch * n, length], terms)?;
        let k = length.next_multiple_of(Shape::DEPTH);
        let strides = [[k, m * k], [k, n * k], [n, m * n]];
        let shape = Shape { batch, m, n, k, strides, sharing: 1, accumulates: false };
        let addresses = |buffers: [Buffer; 3]| buffers.map(|buffer| buffer.address);

        let values = WideOperands { addresses: addresses([a.values, b.values, kept.values]), terms: [Term::Value; 2] };
        shape.wide(session, [true; 2], &[values])?;
        let sums = session.allocate::<f32>(terms * kept.len)?;
        shape.narrow(session, terms, addresses([a.terms, b.terms, sums]), [a.len, b.len, kept.len])?;

        // The worst case of the operands' errors.
        let inherited = session.allocate_if::<f32>(a.radii.or(b.radii).is_some(), kept.len)?;
        let pairs = [(a.radii, Some(b.terms)), (Some(a.terms), b.radii), (a.radii, b.radii)];
        for (turn, buffers) in pairs.into_iter().filter_map(|(a, b)| Some([a?, b?, inherited?])).enumerate() {
            Shape { accumulates: turn > 0, ..shape }.narrow(session, 1, addresses(buffers), [0; 3])?;
        }
        // Each operand's samples, times the values of the other.
        let pairs = [(a.samples, b.narrow_values, [a.len, 0]), (a.narrow_values, b.samples, [0, b.len])];
        let pairs = pairs.into_iter().filter_map(|(a, b, strides)| Some(([a?, b?, kept.samples?], strides)));
        for (turn, (buffers, [of_a, of_b])) in pairs.enumerate() {
            let shape = Shape { accumulates: turn > 0, ..shape };
            shape.narrow(session, self.samples, addresses(buffers), [of_a, of_b, kept.len])?;
        }

        let mut described = Vec::new();
        for way in &ways {
            described.push(Accumulation::new(session, &way.cores, way.run, way.block_scaled)?.0);
        }
        let (sums, ways) =
            (planes_of(sums, terms, 4 * kept.len), args![described[0], described[ways.len() - 1], ways.len()]);
        let args = args![*step.noise(), kept, sums, inherited, a.lines, b.lines, m, n, length, step.is_integer, ways];
        session.launch_over(&self.kernel("FinishProduct", ""), kept.len, args)
    }
}

/// The addresses of three planes in a buffer that has only the first `count`. The others are null.
fn planes_of(buffer: Buffer, count: usize, plane_bytes: usize) -> [u64; 3] {
    [0, 1, 2].map(|plane| if plane < count { buffer.address + (plane * plane_bytes) as u64 } else { 0 })
}
