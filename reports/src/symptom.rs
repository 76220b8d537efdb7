//! What a failure looks like, and how large it is. An excuse covers a symptom up to a size, and nothing else.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{plural, without_figures};
use crate::{Failure, FailureKind, OutputFigures};

/// A recorded symptom covers one that is up to this many times as large.
const GROWTH: f64 = 2.0;
/// A race touches different elements in every run, so its size is allowed to vary more.
const GROWTH_OF_A_RACE: f64 = 10.0;
/// An element at the edge of its interval can cross it in one run and not in the next.
const SPARE_ELEMENTS: usize = 2;
/// Sizes in ULPs stop here. Beyond it, the relative error tells sizes apart.
pub const MOST_ULPS: f64 = 1e6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Symptom {
    /// Elements of an output lie outside their intervals.
    Elements(WrongElements),
    /// Each element is inside its interval, but the RMS error is `times` the predicted rounding noise.
    Spread { times: f64 },
    /// Each element is inside its interval, but the mean error is `times` the predicted rounding noise.
    Bias { times: f64 },
    /// A property that is not an interval does not hold. `times` is the measured figure over its limit.
    Property { property: String, times: f64 },
    /// `differing` of an output's elements changed between two runs on the same inputs.
    Varies { differing: usize, elements: usize },
    /// The first line of the error, for a crash, a timeout, a stray write and the like.
    Error { error: String },
    /// Only while results without symptoms are being read. A [`crate::Record`] derives the real one.
    #[default]
    Unrecorded,
}

/// The wrong elements of one output. Each is counted once, in one of four groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WrongElements {
    /// The size of the whole output.
    pub elements: usize,
    /// NaN or infinite, where the reference is not the same.
    #[serde(skip_serializing_if = "is_zero")]
    pub nan: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub unwritten: usize,
    /// Finite, where the reference is NaN or infinite.
    #[serde(skip_serializing_if = "is_zero")]
    pub lost_nan: usize,
    /// Finite, and too far from a finite reference.
    #[serde(skip_serializing_if = "is_zero")]
    pub finite: usize,
    /// All the `finite` ones are zero.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub zeroed: bool,
    /// The largest error among the `finite` ones, in ULPs of the output's dtype at that element, up to [`MOST_ULPS`].
    pub ulps: f64,
    /// Their largest error over the largest magnitude in the reference. An output of zeros has 1, and so has one of
    /// twice the value, whereas a cancellation in one element can be hundreds of ULPs and still stay near 0.
    /// Results from before symptoms were recorded have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relative: Option<f64>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A symptom without its size. The most serious comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SymptomClass {
    Error,
    Nan,
    Unwritten,
    LostNan,
    Varies,
    Finite,
    Property,
    Bias,
    Spread,
}

impl SymptomClass {
    /// As a report says it.
    pub fn words(self) -> &'static str {
        match self {
            Self::Error => "an error",
            Self::Nan => "NaN or infinite",
            Self::Unwritten => "never written",
            Self::LostNan => "finite where NaN or infinity is due",
            Self::Varies => "different between runs",
            Self::Finite => "finite but wrong",
            Self::Property => "a broken property",
            Self::Bias => "biased rounding errors",
            Self::Spread => "too much rounding noise",
        }
    }
}

impl WrongElements {
    /// The groups that are not empty, with the most serious first.
    pub fn groups(&self) -> impl Iterator<Item = (SymptomClass, usize)> + use<> {
        self.counts().into_iter().filter(|&(_, count)| count > 0)
    }

    fn counts(&self) -> [(SymptomClass, usize); 4] {
        use SymptomClass::{Finite, LostNan, Nan, Unwritten};
        [(Nan, self.nan), (Unwritten, self.unwritten), (LostNan, self.lost_nan), (Finite, self.finite)]
    }

    fn covers(&self, new: &Self) -> bool {
        let count_is_covered = |old: usize, now: usize| {
            let took_over = now == new.elements && (old as f64) < 0.9 * now as f64;
            now == 0 || (old > 0 && !took_over && now <= (GROWTH * old as f64) as usize + SPARE_ELEMENTS)
        };
        self.counts().into_iter().zip(new.counts()).all(|((_, old), (_, now))| count_is_covered(old, now))
            && (!self.zeroed || new.zeroed || new.finite <= SPARE_ELEMENTS)
            && new.ulps <= GROWTH * self.ulps
            && self.relative.zip(new.relative).is_none_or(|(old, now)| now <= GROWTH * old)
    }

    /// From the figures of results that have no symptoms. Their histogram gives the ULPs to within a factor of 2.
    fn derived(failure: &Failure, figures: &OutputFigures) -> Self {
        let partly_unwritten = || {
            let (before, _) = failure.message.split_once(" of them never written")?;
            before.rsplit(' ').next()?.parse().ok()
        };
        let unwritten = if failure.cause == "never written" { figures.wrong } else { partly_unwritten().unwrap_or(0) };
        let written = figures.wrong.saturating_sub(unwritten);
        let not_finite = figures.errors.as_ref().map_or(0, |it| it.not_finite.saturating_sub(unwritten)).min(written);
        let is_lost = figures.worst.as_ref().is_some_and(|it| it.got.0.is_finite() && !it.expected.0.is_finite());
        let sizes = figures.errors.iter().flat_map(|it| it.toward_zero.keys().chain(it.away_from_zero.keys()));
        let ulps = sizes.filter_map(|power| power.parse().ok()).max().map_or(MOST_ULPS, |power| 2f64.powi(power));
        let finite = written - not_finite;
        Self {
            elements: figures.elements,
            nan: if is_lost { 0 } else { not_finite },
            unwritten,
            lost_nan: if is_lost { not_finite } else { 0 },
            finite,
            zeroed: false,
            ulps: if finite > 0 { ulps.min(MOST_ULPS) } else { 0.0 },
            relative: None,
        }
    }
}

impl Symptom {
    /// For wrong elements, the class of their most serious group.
    pub fn class(&self) -> SymptomClass {
        match self {
            Self::Elements(wrong) => wrong.groups().next().map_or(SymptomClass::Finite, |(class, _)| class),
            Self::Spread { .. } => SymptomClass::Spread,
            Self::Bias { .. } => SymptomClass::Bias,
            Self::Property { .. } => SymptomClass::Property,
            Self::Varies { .. } => SymptomClass::Varies,
            Self::Error { .. } | Self::Unrecorded => SymptomClass::Error,
        }
    }

    /// Every class that it has, with the most serious first. An excuse must cover each.
    pub fn classes(&self) -> Vec<SymptomClass> {
        match self {
            Self::Elements(wrong) if wrong.groups().count() > 1 => wrong.groups().map(|(class, _)| class).collect(),
            _ => vec![self.class()],
        }
    }

    /// Orders symptoms of one class: ULPs for finite errors, the affected fraction for other groups of elements.
    pub fn size(&self) -> f64 {
        let fraction = |count: usize, elements: usize| count as f64 / elements.max(1) as f64;
        match self {
            Self::Elements(wrong) => match wrong.groups().next() {
                Some((SymptomClass::Finite, _)) | None => wrong.ulps,
                Some((_, count)) => fraction(count, wrong.elements),
            },
            Self::Spread { times } | Self::Bias { times } | Self::Property { times, .. } => *times,
            Self::Varies { differing, elements } => fraction(*differing, *elements),
            Self::Error { .. } | Self::Unrecorded => 0.0,
        }
    }

    /// Whether `new`, from a later run of the same case, is this symptom again and has not grown well past its size.
    pub fn covers(&self, new: &Self) -> bool {
        match (self, new) {
            (Self::Elements(old), Self::Elements(new)) => old.covers(new),
            (Self::Spread { times: old }, Self::Spread { times: new })
            | (Self::Bias { times: old }, Self::Bias { times: new }) => *new <= GROWTH * old,
            (Self::Property { property: old, times: before }, Self::Property { property: new, times: now }) => {
                without_figures(old) == without_figures(new) && *now <= GROWTH * before
            }
            (Self::Varies { differing: old, .. }, Self::Varies { differing: new, .. }) => {
                *new as f64 <= GROWTH_OF_A_RACE * *old as f64
            }
            (Self::Error { error: old }, Self::Error { error: new }) => without_figures(old) == without_figures(new),
            _ => false,
        }
    }

    pub(crate) fn error(message: &str) -> Self {
        Self::Error { error: message.lines().next().unwrap_or_default().to_owned() }
    }

    /// The symptom of a failure in results that recorded none, from its message and its output's figures.
    pub(crate) fn derived(failure: &Failure, figures: Option<&OutputFigures>) -> Self {
        let text = failure.message.as_str();
        let word_before = |marker: &str| text.split_once(marker)?.0.split_whitespace().next_back();
        let count_before = |marker: &str| word_before(marker)?.parse::<usize>().ok();
        let times_before = |marker: &str| word_before(marker)?.parse::<f64>().ok().filter(|times| times.is_finite());
        let varies = || {
            let elements = count_before(" elements differ")?;
            Some(Self::Varies { differing: count_before(&format!(" of {elements} elements differ"))?, elements })
        };
        let of_output = |figures: &OutputFigures| {
            if figures.wrong > 0 {
                Self::Elements(WrongElements::derived(failure, figures))
            } else if let Some(unwritten) = count_before(" elements were never written") {
                Self::Elements(WrongElements { elements: figures.elements, unwritten, ..WrongElements::default() })
            } else if let Some(times) = times_before(" times what rounding noise predicts") {
                Self::Spread { times }
            } else if let Some(times) = times_before(" times the rounding noise") {
                Self::Bias { times }
            } else if figures.share > 1.0 {
                Self::Property { property: text.to_owned(), times: figures.share }
            } else {
                Self::error(text)
            }
        };
        let mismatched = figures.filter(|_| failure.kind == FailureKind::Mismatch);
        mismatched.map(of_output).or_else(varies).unwrap_or_else(|| Self::error(text))
    }
}

/// Two significant digits, or a whole number from 10 on.
pub(crate) fn rounded(x: f64) -> String {
    match x {
        1e7.. => format!("{x:.1e}"),
        10.0.. => format!("{x:.0}"),
        1e-3.. => format!("{x:.1e}").parse().unwrap_or(x).to_string(),
        0.0 => "0".to_owned(),
        _ => format!("{x:.1e}"),
    }
}

impl fmt::Display for WrongElements {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ulps = match self.ulps {
            MOST_ULPS.. => "over a million ULPs".to_owned(),
            ulps => format!("up to {} ULPs", rounded(ulps)),
        };
        for (position, (class, count)) in self.groups().enumerate() {
            f.write_str(if position > 0 { "; " } else { "" })?;
            match class {
                SymptomClass::Finite if self.zeroed => write!(f, "zero, and so off by {ulps},")?,
                SymptomClass::Finite => write!(f, "off by {ulps}")?,
                _ => f.write_str(class.words())?,
            }
            write!(f, " in {count} of {}", plural(self.elements, "element"))?;
        }
        match self.relative.filter(|_| self.finite > 0) {
            Some(relative) => write!(f, " (relative error {})", rounded(relative)),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Elements(wrong) => wrong.fmt(f),
            Self::Spread { times } => write!(f, "an RMS error of {times:.2} times the rounding noise"),
            Self::Bias { times } => write!(f, "a bias of {times:.2} times the rounding noise"),
            Self::Property { property, .. } => f.write_str(property),
            Self::Varies { differing, elements } => {
                write!(f, "different between runs in {differing} of {}", plural(*elements, "element"))
            }
            Self::Error { error } => f.write_str(error),
            Self::Unrecorded => f.write_str("no symptom was recorded"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finite(finite: usize, ulps: f64, relative: f64) -> WrongElements {
        WrongElements { elements: 1000, finite, ulps, relative: Some(relative), ..WrongElements::default() }
    }

    fn nan(nan: usize) -> WrongElements {
        WrongElements { elements: 1000, nan, ..WrongElements::default() }
    }

    #[test]
    fn a_cancellation_of_many_ulps_covers_neither_zeros_nor_more_elements() {
        let recorded = finite(1, 400.0, 1e-3);
        assert!(recorded.covers(&finite(2, 700.0, 1.5e-3)));
        assert!(!recorded.covers(&finite(1, 900.0, 1e-3)));
        assert!(!recorded.covers(&finite(1, 256.0, 1.0)));
        assert!(!recorded.covers(&finite(50, 2.0, 1e-3)));
        assert!(!recorded.covers(&nan(1)));
    }

    #[test]
    fn nan_in_a_row_covers_neither_nan_everywhere_nor_finite_errors_beside_it() {
        assert!(nan(100).covers(&nan(100)) && nan(100).covers(&nan(3)));
        assert!(!nan(100).covers(&nan(300)) && !nan(600).covers(&nan(1000)));
        assert!(!nan(100).covers(&WrongElements { nan: 100, ..finite(1, 2.0, 1e-2) }));
    }

    #[test]
    fn an_error_covers_itself_with_other_figures() {
        let recorded = Symptom::error("wrote 12 bytes past the end\nin block 3");
        assert!(recorded.covers(&Symptom::error("wrote 16 bytes past the end")));
        assert!(!recorded.covers(&Symptom::error("an illegal instruction")));
        assert!(!recorded.covers(&Symptom::Elements(nan(1))));
    }

    #[test]
    fn every_group_of_elements_is_described() {
        assert_eq!(
            WrongElements { nan: 100, ..finite(3, 2.54, 0.01234) }.to_string(),
            "NaN or infinite in 100 of 1000 elements; off by up to 2.5 ULPs in 3 of 1000 elements (relative error 0.012)"
        );
    }
}
