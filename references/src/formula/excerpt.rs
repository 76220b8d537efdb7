//! Evaluates a formula for a few elements of its outputs. A pass from the outputs back to the inputs finds the elements of
//! each kept step that they depend on, and only those are computed.

use rayon::prelude::*;

use super::batch::{BATCH, Places};
use super::evaluation::{Detail, Evaluation, Reading};
use super::graph::Primitive;
use super::plan::{Action, Plan};
use super::reader::{place_in_join, place_in_view};
use crate::Tensors;
use crate::device::Halt;

/// With more elements of one step, an excerpt would save little.
const MOST_PLACES: usize = 1 << 26;

/// Some lines of each operand in one matrix of a product, and so the elements where they cross.
pub(super) struct Crossing {
    /// In order. They count through the whole batch.
    pub lines: [Vec<usize>; 2],
    /// The columns of the whole product.
    n: usize,
}

impl Crossing {
    /// For each matrix that holds any of these places, the rows and the columns that they lie in. `places` are in order.
    pub fn covering(places: &[usize], [m, n]: [usize; 2]) -> Vec<Self> {
        let of_matrix = |places: &[usize]| {
            let rows = distinct(places.iter().map(|place| place / n).collect());
            let cols = distinct(places.iter().map(|place| place / (m * n) * n + place % n).collect());
            Self { lines: [rows, cols], n }
        };
        places.chunk_by(|a, b| a / (m * n) == b / (m * n)).map(of_matrix).collect()
    }

    fn len(&self) -> usize {
        self.lines[0].len() * self.lines[1].len()
    }

    /// The place in the whole product of the crossing's own element `slot`.
    pub fn place(&self, slot: usize) -> usize {
        let [rows, cols] = &self.lines;
        rows[slot / cols.len()] * self.n + cols[slot % cols.len()] % self.n
    }
}

fn distinct(mut places: Vec<usize>) -> Vec<usize> {
    places.par_sort_unstable();
    places.dedup();
    places
}

fn require_few(places: usize) -> Result<(), Halt> {
    Halt::decline_any([(places > MOST_PLACES, "a few elements of its outputs depend on most of the formula")])
}

/// An evaluation in which these places of these steps can be read.
pub(super) fn evaluate<'a>(
    plan: &'a Plan,
    tensors: [&'a Tensors; 2],
    wanted: impl Iterator<Item = (usize, &'a [usize])>,
) -> Result<Evaluation<'a>, Halt> {
    let (steps, mut chosen) = (&plan.steps, vec![Vec::new(); plan.steps.len()]);
    let evaluation = |chosen| Evaluation::of_chosen(plan, tensors, Reading::AsWritten, Detail::Samples, chosen);
    // It can read whatever depends on no kept step.
    let bare = evaluation(chosen.clone());
    let mut needs_kept = Vec::new();
    steps.iter().for_each(|step| needs_kept.push(step.is_kept || step.args.iter().any(|&arg| needs_kept[arg])));

    wanted.for_each(|(step, places)| chosen[step].extend(places));
    for (index, step) in steps.iter().enumerate().rev() {
        let mut places = distinct(std::mem::take(&mut chosen[index]));
        let mut want = |arg: usize, count: usize, own: &mut dyn Iterator<Item = usize>| match needs_kept[step.args[arg]]
        {
            true => require_few(count).map(|()| chosen[step.args[arg]].extend(own)),
            false => Ok(()),
        };
        let runs =
            |lines: Vec<usize>, length| lines.into_iter().flat_map(move |line| line * length..(line + 1) * length);
        let shape = if let Action::Compute(node) = step.action { &node.shape[..] } else { &[] };
        match step.primitive() {
            _ if places.is_empty() => {}
            Some(&Primitive::Sum { length } | &Primitive::Largest { length }) => {
                want(0, places.len() * length, &mut runs(places.clone(), length))?;
            }
            Some(&Primitive::Product { length, .. }) => {
                let crossings = Crossing::covering(&places, [shape[1], shape[2]]);
                require_few(crossings.iter().map(Crossing::len).sum())?;
                places = crossings.iter().flat_map(|it| (0..it.len()).map(|slot| it.place(slot))).collect();
                for side in 0..2 {
                    let lines: Vec<_> = crossings.iter().flat_map(|it| it.lines[side].clone()).collect();
                    want(side, lines.len() * length, &mut runs(lines, length))?;
                }
            }
            Some(Primitive::View { strides, offset }) => {
                want(0, places.len(), &mut places.iter().map(|&place| place_in_view(shape, strides, *offset, place)))?;
            }
            Some(&Primitive::Join { rows }) => {
                for (part, place) in places.iter().map(|&place| place_in_join(step, rows, place)) {
                    want(part, 1, &mut [place].into_iter())?;
                }
            }
            Some(Primitive::Gather) if needs_kept[step.args[0]] => {
                Halt::decline_any([(needs_kept[step.args[1]], "it gathers at positions that depend on a reduction")])?;
                let read = |places: &[usize]| bare.read(step.args[1], &Places::Listed(places.to_vec()), Detail::Value);
                let positions = places.chunks(BATCH).flat_map(|places| read(places).balls.values().to_vec());
                // A position outside the argument is read as its first element.
                let inside = |position: f64| Some(position as usize).filter(|&at| at < steps[step.args[0]].len);
                want(0, places.len(), &mut positions.filter_map(inside).chain([0]))?;
            }
            _ => {
                for (turn, &arg) in step.args.iter().enumerate() {
                    let own = if steps[arg].len == step.len { &places[..] } else { &[0] };
                    want(turn, own.len(), &mut own.iter().copied())?;
                }
            }
        }
        chosen[index] = if step.is_kept { places } else { Vec::new() };
    }
    Ok(evaluation(chosen))
}
