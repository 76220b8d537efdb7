//! A GPU architecture, as its YAML file describes it. Code asks for features, never for a name.

use serde::{Deserialize, Serialize};
use te_check_references::{Fp8Flavour, Precision, named_enum};

/// The arch of adapters and command tests that get no GPU. It has no file.
pub const CPU: &str = "cpu";

named_enum! {
    pub enum Vendor as "vendor" {
        Nvidia = "nvidia",
        Amd = "amd",
        /// Of [`Arch::cpu`] alone.
        Cpu = "cpu",
    }
}

named_enum! {
    /// Kernels see each as `TE_HAS_<NAME>`.
    pub enum Feature as "feature" {
        /// NVIDIA's matrix instruction, `mma.sync`.
        Mma = "mma",
        /// Hopper's, on four warps at once.
        Wgmma = "wgmma",
        /// AMD's, on 64 lanes.
        Mfma = "mfma",
        /// Conversions to FP8, and FP8 matrix cores.
        Fp8 = "fp8",
        Tf32 = "tf32",
        Mxfp8 = "mxfp8",
        Fp4 = "fp4",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Arch {
    pub vendor: Vendor,
    pub fp8: Fp8Flavour,
    pub precision: Precision,
    pub hardware: Hardware,
}

/// What compiling and launching a kernel needs to know of an arch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hardware {
    pub name: String,
    pub warp: u32,
    /// The most that one block may use.
    pub shared_bytes: u32,
    /// Those of [`Feature`], and `fnuz` if that is its FP8 flavour.
    pub features: Vec<String>,
}

impl Hardware {
    pub fn new(name: &str, warp: u32, shared_bytes: u32, fp8: Fp8Flavour, features: &[Feature]) -> Self {
        let flavour = (fp8 == Fp8Flavour::Fnuz).then(|| fp8.to_string());
        let features = features.iter().map(Feature::to_string).chain(flavour).collect();
        Self { name: canonical_name(name), warp, shared_bytes, features }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.iter().any(|name| name == feature.name())
    }
}

impl Arch {
    /// Plain f32 arithmetic, with no matrix core. No hosted kernel is built for it.
    pub fn cpu() -> Self {
        let hardware = Hardware { name: CPU.to_owned(), warp: 1, shared_bytes: 0, features: Vec::new() };
        Self { vendor: Vendor::Cpu, fp8: Fp8Flavour::Ocp, precision: Precision::default(), hardware }
    }

    pub fn name(&self) -> &str {
        &self.hardware.name
    }
}

/// `SM_90` and `sm90` are one arch, and so are `gfx942:sramecc+:xnack-` and `gfx942`.
pub fn canonical_name(name: &str) -> String {
    name.split_once(':').map_or(name, |(processor, _)| processor).to_lowercase().replace('_', "")
}
