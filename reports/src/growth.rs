//! Whether a case's error grew by more than another order of the same arithmetic would give.
//! `docs/regressions.md` has the rule, and `docs/measurements.md` shows how well it works.

use std::fmt;

use crate::{OutputFigures, Record};

pub const DEFAULT_FACTOR: f64 = 2.0;

/// Ratios count smaller figures as this.
const FLOOR: f64 = 0.01;
/// The largest of fewer errors than this is a matter of luck.
const ENOUGH_ELEMENTS: usize = 256;
/// A share is a maximum, and so varies by chance. It must also rise by this much, or grow by `CLEAR_RATIO`.
const LEAST_RISE: f64 = 0.1;
const CLEAR_RATIO: f64 = 4.0;
/// One that rests on a few elements can take any ratio, and must rise by this much.
const LEAST_UNSTEADY_RISE: f64 = 0.25;
/// The RMS of n errors is good to about 1/√n of itself, and this many times that are allowed.
const STANDARD_ERRORS: f64 = 5.0;
/// Correct rounding alone gives a uniform error, with this variance in ULPs.
const ROUNDING_VARIANCE: f64 = 1.0 / 12.0;
/// What lies below a tenth of that variance is lost in it.
const LEAST_EXCESS: f64 = ROUNDING_VARIANCE / 10.0;

/// The figure of an output that grew most.
#[derive(Clone, Debug, PartialEq)]
pub struct Growth<'a> {
    pub old: &'a OutputFigures,
    pub new: &'a OutputFigures,
    pub ratio: f64,
    /// Otherwise it is the RMS error beyond that of correct rounding.
    pub of_share: bool,
}

impl fmt::Display for Growth<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { old, new, ratio, .. } = self;
        let times = |own: bool| if own { format!(" ({ratio:.1}x)") } else { String::new() };
        write!(f, "{}: share {:.3} -> {:.3}{}, ", new.name, old.share, new.share, times(self.of_share))?;
        write!(f, "RMS {:.3} -> {:.3} ULP", old.rms_ulps, new.rms_ulps)?;
        if self.of_share { Ok(()) } else { write!(f, " ({ratio:.1}x beyond rounding)") }
    }
}

/// The output whose error grew most, if one grew by `factor`.
pub fn between<'a>(old: &'a Record, new: &'a Record, factor: f64) -> Option<Growth<'a>> {
    let pairs = new.outputs.iter().filter_map(|new| Some((old.outputs.iter().find(|it| it.name == new.name)?, new)));
    let grown = pairs.flat_map(|(old, new)| {
        let ratios = [(true, of_share(old, new)), (false, of_rms(old, new))];
        ratios.into_iter().filter_map(move |(of_share, ratio)| Some(Growth { old, new, ratio: ratio?, of_share }))
    });
    grown.filter(|growth| growth.ratio >= factor).max_by(|a, b| a.ratio.total_cmp(&b.ratio))
}

fn is_wide(output: &OutputFigures) -> bool {
    output.dtype == "f32"
}

fn defined(output: &OutputFigures) -> usize {
    output.elements.saturating_sub(output.undefined)
}

/// In a narrow type only the few elements next to a tie have a share at all, however large the tensor is.
fn of_share(old: &OutputFigures, new: &OutputFigures) -> Option<f64> {
    let is_steady = is_wide(new) && defined(new) >= ENOUGH_ELEMENTS;
    let (rise, ratio) = (new.share - old.share, new.share.max(FLOOR) / old.share.max(FLOOR));
    let counts = if is_steady { rise >= LEAST_RISE || ratio >= CLEAR_RATIO } else { rise >= LEAST_UNSTEADY_RISE };
    counts.then_some(ratio)
}

/// In f32 the one element nearest to a cancellation decides the RMS, so there it counts for nothing.
fn of_rms(old: &OutputFigures, new: &OutputFigures) -> Option<f64> {
    let chance = 1.0 + STANDARD_ERRORS / (defined(new) as f64).sqrt();
    let excess = |output: &OutputFigures| (output.rms_ulps.powi(2) - ROUNDING_VARIANCE).max(LEAST_EXCESS).sqrt();
    let counts = !is_wide(new) && defined(new) >= ENOUGH_ELEMENTS && new.rms_ulps > old.rms_ulps * chance;
    counts.then(|| excess(new) / excess(old))
}
