//! Works out the bounds of all of attention's outputs in the device's memory. It cuts each sequence into sets of heads whose
//! scores fit there.

use std::collections::BTreeMap;
use std::ops::Range;

use super::heads::Heads;
use crate::args;
use crate::device::{Accumulation, Args, Bounds, Buffer, Halt, Session, Shape};
use crate::ops::attention::context::Context;
use crate::ops::attention::error::figures::QueryFigures;
use crate::ops::attention::head::BLOCK_QUERIES;
use crate::ops::attention::settings::{Format, Operand, Sequence};

/// The queries of a band. With fewer, the products over the queries are slow. With more, a causal mask hides much of a band.
const BAND_QUERIES: usize = 512;
/// Heads are taken together until a band has so many rows, and so many scores.
const ENOUGH_ROWS: usize = 4096;
const ENOUGH_SCORES: usize = 1 << 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// The bounds of one output.
#[derive(Clone, Copy)]
pub struct Expected {
    pub values: Buffer,
    /// They are negative where an element may hold anything.
    pub radii: Buffer,
    /// The noise of each element, and the draws of each vector. `lse` has neither.
    noise: Option<Buffer>,
    draws: Option<Buffer>,
    pub len: usize,
    pub width: usize,
}

impl Expected {
    /// All zeros, which is what padding must be.
    fn new(session: &mut Session, len: usize, width: usize, is_noisy: bool) -> Result<Self, Halt> {
        let (values, radii) = (session.zeros(len)?, session.zeros(len)?);
        let noise = is_noisy.then(|| session.zeros(len)).transpose()?;
        Ok(Self { values, radii, noise, draws: session.allocate_if::<[f64; 2]>(is_noisy, len / width)?, len, width })
    }

    fn allow_anything_from(&self, session: &mut Session, first: usize) -> Result<(), Halt> {
        session.set_all(self.radii.address + 8 * first as u64, self.len - first, -1.0)
    }

    /// As the kernels take it, given where their heads' vectors lie.
    pub fn at(&self, vectors: [usize; 3]) -> Args {
        args![self.values, self.radii, self.noise, self.draws, vectors, self.width]
    }

    pub fn bounds(&self) -> Bounds {
        let words = args![self.values, self.radii, self.noise, self.draws, self.width];
        Bounds { class: "OfNoisy", generated: String::new(), samples: 0, words, has_products: true }
    }
}

/// After the backward pass: the figures of each query, by its sequence's number and its head.
pub type Figures = BTreeMap<[usize; 2], Vec<QueryFigures>>;

pub struct Pass<'a> {
    pub context: &'a Context<'a>,
    pub direction: Direction,
    /// By name, the tensors that hold `q`, `k`, `v` and `do`.
    pub tensors: BTreeMap<&'static str, Buffer>,
    pub expected: BTreeMap<&'static str, Expected>,
    pub cores: Accumulation,
    pub figures: Figures,
}

impl<'a> Pass<'a> {
    pub fn run(session: &mut Session, context: &'a Context<'a>, direction: Direction) -> Result<Self, Halt> {
        let (settings, is_backward) = (context.settings, direction == Direction::Backward);
        let (mut tensors, mut expected) = (BTreeMap::new(), BTreeMap::new());
        let inputs = settings.first_operands().map(|operand| settings.place(operand).name);
        for name in inputs.chain(is_backward.then_some("do")) {
            tensors.insert(name, session.tensor(&context.inputs[name])?);
        }
        for operand in if is_backward { settings.first_operands().collect() } else { vec![Operand::O] } {
            let (place, width) = (settings.place(operand), settings.width(operand));
            let name = if is_backward { place.gradient } else { place.name };
            let own = Expected::new(session, settings.shape(operand).iter().product(), width, true)?;
            if let Some(last) = context.sequences.last().filter(|_| settings.format == Format::Thd) {
                own.allow_anything_from(session, last.padding(operand).end * place.token * width)?;
            }
            expected.insert(name, own);
        }
        if !is_backward {
            let lse = Expected::new(session, settings.stored_batch() * settings.heads * settings.sq, 1, false)?;
            lse.allow_anything_from(session, 0)?;
            expected.insert("lse", lse);
        }
        let cores = Accumulation::new(session, &context.cores, usize::MAX, false)?;
        let mut pass = Self { context, direction, tensors, expected, cores, figures: Figures::new() };

        for sequence in context.sequences.iter().filter(|sequence| !sequence.queries.is_empty()) {
            let rows = sequence.queries.len().next_multiple_of(BLOCK_QUERIES).min(BAND_QUERIES);
            let bands =
                (0..sequence.queries.len()).step_by(rows).map(|first| first..sequence.queries.len().min(first + rows));
            let bands: Vec<_> = bands.map(|queries| [queries.clone(), settings.band(sequence, queries)]).collect();
            let widest = bands.iter().map(|[_, keys]| keys.len().next_multiple_of(Shape::DEPTH)).max().unwrap_or(0);
            for heads in pass.sets_of_heads(sequence, [rows, widest], session.room()) {
                let figures = session.scoped(|session| {
                    Heads::new(session, &pass, sequence, heads.clone(), [rows, widest])?.run(session, &bands)
                })?;
                pass.figures.extend(heads.map(|head| [sequence.index, head]).zip(figures));
            }
        }
        Ok(pass)
    }

    /// Each set is some whole groups, or a part of one.
    fn sets_of_heads(&self, sequence: &Sequence, [rows, widest]: [usize; 2], room: usize) -> Vec<Range<usize>> {
        let (settings, tokens) = (self.context.settings, sequence.queries.len() + sequence.keys.len() + 2 * rows);
        let (planes, vectors) = if self.direction == Direction::Backward { (11, 6) } else { (5, 3) };
        let width = settings.d.next_multiple_of(Shape::DEPTH) + settings.d_v.next_multiple_of(Shape::DEPTH);
        let bytes_of_a_head = size_of::<f64>() * (planes * rows * widest + vectors * tokens * width);
        let wanted = (ENOUGH_ROWS / rows).max(ENOUGH_SCORES / (rows * widest)).min(room / bytes_of_a_head).max(1);
        let (group, pieces) = (settings.group(), |all: Range<usize>, size| {
            all.clone().step_by(size).map(move |first| first..all.end.min(first + size))
        });
        pieces(0..settings.heads, (wanted / group).max(1) * group).flat_map(|groups| pieces(groups, wanted)).collect()
    }
}
