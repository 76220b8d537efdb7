//! The precision that an arch and a backend are entitled to lose.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Dtype, named_enum};

macro_rules! serde_by_name {
    ($($type:ty),+) => {$(
        impl Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

/// What a producer of outputs may give up beyond correctly rounded f32 arithmetic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precision {
    /// `tanh` and the sigmoid may come from the approximate hardware instruction.
    pub fast_math: bool,
    /// A GEMM may cut f32 operands to TF32.
    pub tf32: bool,
    /// See [`Concession::NarrowIntermediate`].
    pub narrow_intermediate: bool,
    pub matrix_cores: Vec<MatrixCore>,
    /// The steps of an op's definition that may be rounded.
    pub roundings: Vec<Rounding>,
    /// Outputs are judged by their op's definition, and not by its tuned reference.
    pub no_fast_paths: bool,
    /// The verdict also tries right algorithms whose errors it can predict, such as a sum that is taken one term after
    /// another. It sets this itself, after a failure.
    pub second_look: bool,
}

/// What a `precision` rule allows. In JSON it is the `precision` of a case file, and a suggestion in `results.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrecisionRule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gives_up: Vec<Concession>,
    #[serde(skip_serializing_if = "Vec::is_empty", with = "short_roundings")]
    pub rounds: Vec<Rounding>,
}

/// One step of a definition that a kernel may store in a narrow type. It may also keep the step in f32.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rounding {
    pub step: String,
    /// By default, the first 16-bit dtype of the case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Dtype>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<RoundingMode>,
    /// What is rounded is the running total of the step's sum, and not its result. It is stored at most this often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial_sums: Option<usize>,
}

named_enum! {
    pub enum RoundingMode as "rounding mode" {
        Nearest = "nearest",
        Truncate = "truncate",
        /// The kernel rounds a multiple of the step, as FlashAttention rounds its weights before it normalises them.
        /// Only the size of that error is known.
        Scaled = "scaled",
    }
}

serde_by_name!(Concession, RoundingMode);

impl Rounding {
    pub fn of(step: &str) -> Self {
        Self { step: step.to_owned(), ..Self::default() }
    }

    /// Why these keys do not fit together, if they do not.
    pub fn objection(&self) -> Option<&'static str> {
        match self {
            Self { to: Some(dtype), .. } if dtype.is_integer() || dtype.bits() > 16 || *dtype == Dtype::E8m0 => {
                Some("`to` must be a float type of at most 16 bits")
            }
            Self { mode: Some(_), partial_sums: Some(_), .. } => Some("`partial_sums` takes no `mode`"),
            Self { partial_sums: Some(0 | 1), .. } => Some("`partial_sums` must be at least 2"),
            _ => None,
        }
    }
}

impl PrecisionRule {
    /// What either rule allows, with nothing listed twice.
    pub fn joined(mut self, other: Self) -> Self {
        other.gives_up.into_iter().for_each(|it| self.gives_up.extend((!self.gives_up.contains(&it)).then_some(it)));
        other.rounds.into_iter().for_each(|it| self.rounds.extend((!self.rounds.contains(&it)).then_some(it)));
        self
    }
}

impl fmt::Display for PrecisionRule {
    /// As the keys of a rule in a suite.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let json = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        f.write_str(&json[1..json.len() - 1].replace('"', "").replace(':', ": ").replace(',', ", "))
    }
}

/// A rounding with no key but `step` is written as that name alone.
mod short_roundings {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_json::{Value, json};

    use super::Rounding;

    pub fn serialize<S: Serializer>(all: &[Rounding], serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(all.iter().map(|it| if *it == Rounding::of(&it.step) { json!(it.step) } else { json!(it) }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Rounding>, D::Error> {
        let read = |value: Value| match value {
            Value::String(step) => Ok(Rounding::of(&step)),
            other => serde_json::from_value(other).map_err(D::Error::custom),
        };
        Vec::<Value>::deserialize(deserializer)?.into_iter().map(read).collect()
    }
}

named_enum! {
    /// Precision that a backend may be declared to give up.
    pub enum Concession as "precision to give up" {
        Tf32 = "tf32",
        FastMath = "fast_math",
        /// What one kernel of an unfused op hands to the next may be stored in the input's type: attention's scores and
        /// the gradient of its probabilities, softmax's `dy * y`, cross entropy's gradient before `dloss`, a GEMM's
        /// product before its epilogue, and the values that go into a quantized output.
        NarrowIntermediate = "narrow_intermediate",
    }
}

impl Precision {
    pub fn allow(&mut self, rule: &PrecisionRule) {
        rule.gives_up.iter().for_each(|&concession| self.give_up(concession));
        self.roundings.extend(rule.rounds.iter().cloned());
    }

    pub fn gives_up(&self, concession: Concession) -> bool {
        match concession {
            Concession::Tf32 => self.tf32,
            Concession::FastMath => self.fast_math,
            Concession::NarrowIntermediate => self.narrow_intermediate,
        }
    }

    pub fn give_up(&mut self, concession: Concession) {
        *match concession {
            Concession::Tf32 => &mut self.tf32,
            Concession::FastMath => &mut self.fast_math,
            Concession::NarrowIntermediate => &mut self.narrow_intermediate,
        } = true;
    }
}

named_enum! {
    /// How a matrix core drops the bits that do not fit.
    pub enum CoreRounding as "rounding" {
        Truncate = "truncate",
        /// Toward minus infinity.
        Down = "down",
        Nearest = "nearest",
    }
}

/// How an arch's matrix cores add up products of one class of inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixCore {
    /// Among [`MatrixCore::INPUTS`].
    pub inputs: Vec<&'static str>,
    /// Products that are aligned to their largest and added in one step.
    pub products: usize,
    /// Fraction bits that survive the alignment.
    pub fraction_bits: u32,
    pub rounding: CoreRounding,
    /// Subnormal inputs and sums become zero.
    pub flushes: bool,
    /// The figures are borrowed from another arch, not measured.
    pub assumed: bool,
}

impl MatrixCore {
    pub const INPUTS: &[&str] = &["tf32", "f16", "bf16", "fp8", "mxfp8", "fp4"];

    /// As the keys of an arch file, without those that have their default.
    pub fn figures(&self) -> String {
        let rounding = (self.rounding != CoreRounding::Truncate).then(|| format!(", rounding: {}", self.rounding));
        let (products, bits, flushes) =
            (self.products, self.fraction_bits, if self.flushes { ", flushes: true" } else { "" });
        format!("products: {products}, fraction_bits: {bits}{}{flushes}", rounding.unwrap_or_default())
    }
}
