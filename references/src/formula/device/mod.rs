//! A formula on a [device](crate::device). It follows the same plan as the CPU: the kept steps are computed into the
//! device's memory, and all others are compiled into the kernels that read them.

mod kept;
mod product;
mod source;

use std::collections::BTreeMap;

use rayon::prelude::*;

use self::kept::Kept;
use super::comparison::compare_tile;
use super::plan::Plan;
use super::samples::SAMPLES;
use super::statistics::Moments;
use super::{Checked, Primitive, excerpt};
use crate::device::{Bounds, Halt, Screen, Session, Survey, Tile};
use crate::names::interned;
use crate::problem::Window;
use crate::verdict::Comparison;
use crate::{Tensor, Tensors};

/// An input in the device's memory.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    pub address: u64,
    /// The part of it that the formula reads.
    pub window: Window,
}

/// A formula's steps in the device's memory.
struct Program<'a> {
    plan: &'a Plan<'a>,
    inputs: &'a BTreeMap<&'a str, Input>,
    /// [`SAMPLES`], or 0 if only the balls are computed.
    samples: usize,
    kept: Vec<Option<Kept>>,
}

impl<'a> Program<'a> {
    /// It launches nothing yet, and declines a plan with a step that the device lacks.
    fn new(plan: &'a Plan, inputs: &'a BTreeMap<&str, Input>, samples: usize) -> Result<Self, Halt> {
        plan.steps.iter().filter(|step| step.needed_until > 0).try_for_each(source::check)?;
        Ok(Self { plan, inputs, samples, kept: vec![None; plan.steps.len()] })
    }

    /// Computes the kept steps, and returns the bounds of each output.
    fn run(mut self, session: &mut Session) -> Result<Vec<Bounds>, Halt> {
        for (index, _) in self.plan.steps.iter().enumerate().filter(|(_, step)| step.is_kept) {
            self.kept[index] = Some(self.keep(session, index)?);
        }
        let has_products = self.plan.steps.iter().any(|it| matches!(it.primitive(), Some(Primitive::Product { .. })));
        let bounds = |&step: &usize| {
            let (generated, words) = self.reader(step)?;
            Ok(Bounds { class: "OfFormula<Reader>", generated, samples: self.samples, words, has_products })
        };
        self.plan.outputs.iter().map(bounds).collect()
    }
}

impl Checked {
    /// The worst-case bounds of each output, with no samples to narrow them.
    pub(crate) fn balls_on_device(
        &self,
        session: &mut Session,
        inputs: &BTreeMap<&str, Input>,
        own: &Comparison,
    ) -> Result<Vec<Bounds>, Halt> {
        let plan = self.plan(own.precision(), &[], |name| own.returned(name).map(Tensor::dtype));
        Program::new(&plan, inputs, 0)?.run(session)
    }
}

/// The rows and the columns of a tile. The CPU computes all that a tile depends on, which is usually whole rows of earlier
/// steps, so a tile has few rows. In a small output, such as a sum of each column, it has few elements too.
fn tile_for((rows, cols): (usize, usize)) -> [usize; 2] {
    let elements = (rows * cols / 4096).clamp(4, 512);
    let width = cols.min(if rows == 1 { elements } else { elements.min(128) });
    [elements / width, width]
}

pub(super) fn screen(formula: &Checked, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    let plan = formula.plan(own.precision(), &[], |name| own.returned(name).map(Tensor::dtype));
    let outputs = formula.formula.outputs.iter().enumerate();
    let outputs: Vec<_> =
        outputs.filter_map(|(at, it)| Some((at, interned(&it.name), own.returned(&it.name)?))).collect();
    outputs.iter().try_for_each(|(_, name, _)| Survey::check(name, own).map(drop))?;
    Program::new(&plan, &BTreeMap::new(), SAMPLES)?;

    let surveys = screen.borrow(|session| {
        let mut placed = BTreeMap::new();
        for name in formula.formula.inputs() {
            let (address, window) = (session.tensor(&inputs[name])?.address, Window::whole((1, inputs[name].len())));
            placed.insert(name, Input { address, window });
        }
        let bounds = Program::new(&plan, &placed, SAMPLES)?.run(session)?;
        let survey = |&(at, name, got): &(usize, &'static str, &Tensor)| {
            let mut survey = Survey::new(session, name, own, screen)?;
            survey.add(session, &bounds[at], Window::whole(got.rows_and_cols()), tile_for(got.rows_and_cols()))?;
            survey.stated = Moments::of_device(&survey.totals).figures().map(|figures| figures.statistics);
            Ok(survey)
        };
        outputs.iter().map(survey).collect::<Result<Vec<_>, _>>()
    })?;

    let step_of =
        |tile: &Tile| plan.outputs[outputs.iter().find(|it| it.1 == tile.output).expect("a surveyed output").0];
    Screen::settle(own, &surveys, &|tiles| {
        let places = |tile: &Tile| (0..tile.window.len()).map(|i| tile.window.place(i)).collect::<Vec<_>>();
        let (places, returned) = (tiles.iter().map(places).collect::<Vec<_>>(), Tensors::new());
        let wanted = tiles.iter().zip(&places).map(|(tile, places)| (step_of(tile), &places[..]));
        let evaluation = excerpt::evaluate(&plan, [inputs, &returned], wanted)?;
        let rejudge = |(tile, places): (&Tile, &Vec<usize>)| {
            let mut squared_deviations = 0.0;
            let rejudged = own.rejudge(tile.output, tile.window, |own| {
                squared_deviations = compare_tile(&evaluation, tile.output, step_of(tile), places, own);
            });
            crate::verdict::Rejudged { squared_deviations, ..rejudged }
        };
        Ok(tiles.par_iter().zip(&places).map(rejudge).collect())
    })
}
