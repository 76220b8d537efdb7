//! Small sums whose results show how a matrix core adds.
//!
//! Most have two large products that cancel, and one small term. What is left of the small term is what the core kept of
//! it when it aligned it to the large ones.

use itertools::Itertools;
use te_check_references::{CoreRounding, Dtype, MatrixCore};
use te_check_reports::FailureKind;

use crate::backend::{Instruction, Step, Stop};

/// The large products are 2^30, which f16 and E5M2 can make too.
const LARGE: i32 = 30;
/// The most that an arch file can state.
const MOST_BITS: i32 = 52;
/// Every known core adds at least this many products in a step.
const FEWEST_PRODUCTS: usize = 4;

pub type Run<'a> = &'a mut dyn FnMut(&[Step]) -> Result<Vec<f32>, Stop>;

pub struct Experiments<'a> {
    pub instruction: Instruction,
    pub run: Run<'a>,
}

/// A product of `factor` times 2^`exponent` at this place along k.
struct Product {
    place: usize,
    factor: f64,
    exponent: i32,
}

fn step(products: impl IntoIterator<Item = Product>, c: f64) -> Step {
    let mut step = Step { c: c as f32, ..Step::default() };
    for Product { place, factor, exponent } in products {
        for (vector, value) in
            [(&mut step.a, factor * power(exponent / 2)), (&mut step.b, power(exponent - exponent / 2))]
        {
            vector.resize(vector.len().max(place + 1), 0.0);
            vector[place] = value;
        }
    }
    step
}

fn power(exponent: i32) -> f64 {
    f64::from(exponent).exp2()
}

fn large_pair(plus: usize, minus: usize) -> [Product; 2] {
    [(plus, 1.0), (minus, -1.0)].map(|(place, factor)| Product { place, factor, exponent: LARGE })
}

/// The large pair, and a product that is `bits` binary places below them.
fn cancelling([plus, minus, place]: [usize; 3], factor: f64, bits: i32) -> Step {
    step(large_pair(plus, minus).into_iter().chain([Product { place, factor, exponent: LARGE - bits }]), 0.0)
}

impl Experiments<'_> {
    /// Fails unless small whole numbers come out exactly, as they must on any core.
    pub fn check_integers(&mut self) -> Result<(), Stop> {
        let depth = self.instruction.depth();
        let numbers = |seed: usize| (0..depth).map(|k| ((seed * 5 + k * k + k / 3) % 7) as f64 - 3.0).collect_vec();
        let steps = (0..49).map(|it| Step { a: numbers(it % 7), b: numbers(it / 7), c: it as f32 }).collect_vec();
        for (Step { a, b, c }, got) in steps.iter().zip((self.run)(&steps)?) {
            let exact = a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() + f64::from(*c);
            if f64::from(got) != exact {
                let message = format!("its matrix cores give {got} for {a:?} . {b:?} + {c}, which is {exact}");
                return Err(Stop::failed(FailureKind::Mismatch, message));
            }
        }
        Ok(())
    }

    /// Whether `c` is added only after the products have been summed, so that it survives however small it is.
    pub fn adds_c_last(&mut self) -> Result<bool, Stop> {
        Ok((self.run)(&[step(large_pair(0, 1), power(LARGE - 2 * MOST_BITS))])?[0] != 0.0)
    }

    pub fn measure(&mut self, input: &'static str) -> Result<MatrixCore, Stop> {
        let bits = self.fraction_bits()?;
        Ok(MatrixCore {
            inputs: vec![input],
            products: self.products(bits)?,
            fraction_bits: bits as u32,
            rounding: self.rounding(bits)?,
            flushes: self.flushes()?,
            assumed: false,
        })
    }

    /// The places in a step may differ, as in a tree of additions. The worst one counts.
    fn fraction_bits(&mut self) -> Result<i32, Stop> {
        let orders = (0..FEWEST_PRODUCTS).array_combinations().flat_map(|[a, b, c]| [[a, b, c], [a, c, b], [b, c, a]]);
        let trials = (1..=MOST_BITS).cartesian_product(orders.collect_vec()).collect_vec();
        let results = (self.run)(&trials.iter().map(|&(bits, order)| cancelling(order, 1.0, bits)).collect_vec())?;
        let lost = trials.iter().zip(results).find(|&(&(bits, _), got)| f64::from(got) != power(LARGE - bits));
        Ok(lost.map_or(MOST_BITS, |(&(bits, _), _)| (bits - 1).max(1)))
    }

    /// A term that is too small is lost in the step of the large pair, and survives in a later one.
    fn products(&mut self, bits: i32) -> Result<usize, Stop> {
        let pairs = (1..self.instruction.depth()).cartesian_product(1..FEWEST_PRODUCTS);
        let trials = pairs.filter(|(place, minus)| place != minus).collect_vec();
        let steps = trials.iter().map(|&(place, minus)| cancelling([0, minus, place], 1.0, bits + 2)).collect_vec();
        let lost = trials.iter().zip((self.run)(&steps)?).filter(|(_, got)| *got == 0.0);
        Ok(1 + lost.map(|((place, _), _)| place).unique().count())
    }

    /// Three quarters of the last bit that is kept, with either sign, as a product and as `c`.
    fn rounding(&mut self, bits: i32) -> Result<CoreRounding, Stop> {
        let as_product = [1.5, -1.5].map(|factor| cancelling([0, 2, 1], factor, bits + 1));
        let as_c = step(large_pair(0, 2), -1.5 * power(LARGE - bits - 1));
        let results = (self.run)(&[&as_product[..], &[as_c]].concat())?;
        let units = results.into_iter().map(|got| f64::from(got) / power(LARGE - bits)).collect_vec();
        Ok(match units[..] {
            [0.0, -1.0, _] | [0.0, _, -1.0] => CoreRounding::Down,
            [0.0, ..] => CoreRounding::Truncate,
            _ => CoreRounding::Nearest,
        })
    }

    fn flushes(&mut self) -> Result<bool, Stop> {
        // It is subnormal in either flavour of E5M2.
        let subnormal = power(if matches!(self.instruction.dtype, Dtype::Bf16 | Dtype::F32) { -130 } else { -16 });
        Ok((self.run)(&[Step { a: vec![subnormal], b: vec![power(LARGE / 2)], c: 0.0 }])?[0] == 0.0)
    }
}
