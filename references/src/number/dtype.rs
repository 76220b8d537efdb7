//! Element types, and the names that users give them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{FloatFormat, pow2};
use crate::named_enum;
use crate::names::UnknownName;

named_enum! {
    /// The element type of a tensor.
    pub enum Dtype as "dtype" {
        F32 = "f32",
        F16 = "f16",
        Bf16 = "bf16",
        E4m3Ocp = "e4m3fn",
        E5m2Ocp = "e5m2ocp",
        E4m3Fnuz = "e4m3fnuz",
        E5m2Fnuz = "e5m2fnuz",
        E8m0 = "e8m0",
        E2m1 = "e2m1",
        U8 = "u8",
        I32 = "i32",
        I64 = "i64",
        I8 = "i8",
        I16 = "i16",
        /// Only for the inputs of a formula.
        F64 = "f64",
    }
}

named_enum! {
    /// Which pair of FP8 formats an arch has.
    pub enum Fp8Flavour as "FP8 flavour" {
        Ocp = "ocp",
        Fnuz = "fnuz",
    }
}

impl Dtype {
    /// `None` for the integer types, and for f64, to which nothing is rounded.
    pub const fn format(self) -> Option<FloatFormat> {
        Some(match self {
            Self::F32 => FloatFormat::F32,
            Self::F16 => FloatFormat::F16,
            Self::Bf16 => FloatFormat::BF16,
            Self::E4m3Ocp => FloatFormat::E4M3_OCP,
            Self::E5m2Ocp => FloatFormat::E5M2_OCP,
            Self::E4m3Fnuz => FloatFormat::E4M3_FNUZ,
            Self::E5m2Fnuz => FloatFormat::E5M2_FNUZ,
            Self::E8m0 => FloatFormat::E8M0,
            Self::E2m1 => FloatFormat::E2M1,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::F64 => return None,
        })
    }

    pub const fn bits(self) -> usize {
        match self {
            Self::E2m1 => 4,
            Self::F16 | Self::Bf16 | Self::I16 => 16,
            Self::F32 | Self::I32 => 32,
            Self::I64 | Self::F64 => 64,
            _ => 8,
        }
    }

    /// The bytes that `count` packed elements take.
    pub const fn bytes(self, count: usize) -> usize {
        (count * self.bits()).div_ceil(8)
    }

    /// The largest finite value.
    pub const fn max_value(self) -> f64 {
        match (self.format(), self.integer_range()) {
            (Some(format), _) => format.max(),
            (None, Some([_, most])) => most,
            (None, None) => f64::MAX,
        }
    }

    /// The least and the largest value of an integer type.
    pub const fn integer_range(self) -> Option<[f64; 2]> {
        let half = pow2(self.bits() as i32 - 1);
        match self {
            Self::U8 => Some([0.0, 255.0]),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some([-half, half - 1.0]),
            _ => None,
        }
    }

    pub const fn is_integer(self) -> bool {
        self.integer_range().is_some()
    }

    /// `Some` for the four FP8 data formats.
    pub const fn fp8_flavour(self) -> Option<Fp8Flavour> {
        match self {
            Self::E4m3Ocp | Self::E5m2Ocp => Some(Fp8Flavour::Ocp),
            Self::E4m3Fnuz | Self::E5m2Fnuz => Some(Fp8Flavour::Fnuz),
            _ => None,
        }
    }

    /// The code that marks an element as not yet written: a NaN that arithmetic does not produce,
    /// where the type has one to spare.
    pub const fn poison(self) -> u64 {
        match self {
            Self::F32 => 0xFFDE_AD5A,
            Self::F16 => 0xFEAD,
            Self::Bf16 => 0xFFDE,
            Self::E4m3Fnuz | Self::E5m2Fnuz => 0x80,
            Self::E4m3Ocp | Self::E5m2Ocp | Self::E8m0 | Self::U8 => 0xFF,
            Self::E2m1 => 0xF,
            Self::I32 => 0xDEAD_5A5A,
            Self::I64 => 0xDEAD_5A5A_DEAD_5A5A,
            Self::I8 => 0x80,
            Self::I16 => 0xDEAD,
            Self::F64 => 0xFFFD_EAD5_A5A5_DEAD,
        }
    }
}

impl Serialize for Dtype {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Dtype {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A dtype as a problem states it: bare `e4m3` and `e5m2` mean the arch's own flavour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DtypeChoice {
    Pinned(Dtype),
    E4m3,
    E5m2,
}

impl DtypeChoice {
    pub const fn resolve(self, flavour: Fp8Flavour) -> Dtype {
        match (self, flavour) {
            (Self::Pinned(dtype), _) => dtype,
            (Self::E4m3, Fp8Flavour::Ocp) => Dtype::E4m3Ocp,
            (Self::E4m3, Fp8Flavour::Fnuz) => Dtype::E4m3Fnuz,
            (Self::E5m2, Fp8Flavour::Ocp) => Dtype::E5m2Ocp,
            (Self::E5m2, Fp8Flavour::Fnuz) => Dtype::E5m2Fnuz,
        }
    }

    /// Whether this names `dtype`. A bare name stands for both flavours.
    pub fn covers(self, dtype: Dtype) -> bool {
        Fp8Flavour::ALL.iter().any(|&flavour| self.resolve(flavour) == dtype)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Pinned(dtype) => dtype.name(),
            Self::E4m3 => "e4m3",
            Self::E5m2 => "e5m2",
        }
    }
}

impl fmt::Display for DtypeChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DtypeChoice {
    type Err = UnknownName;

    /// Takes any letter case, and the spellings of PyTorch and Transformer Engine.
    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let lower = text.to_lowercase();
        let name = match lower.trim_start_matches("torch.") {
            "fp32" | "float32" | "float" => "f32",
            "fp16" | "float16" | "half" => "f16",
            "bfloat16" => "bf16",
            "float8_e5m2" | "e5m2fn" => "e5m2ocp",
            "e4m3ocp" => "e4m3fn",
            other => other.trim_start_matches("float8_").trim_start_matches("fp8_"),
        };
        let mut all = [Self::E4m3, Self::E5m2].into_iter().chain(Dtype::ALL.iter().map(|&dtype| Self::Pinned(dtype)));
        let names = all.clone().map(Self::name);
        all.find(|choice| choice.name() == name).ok_or_else(|| UnknownName::new("dtype", text, names))
    }
}
