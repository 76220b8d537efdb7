//! A GPU architecture, as its YAML file describes it. Code asks for features, never for a name.

use serde::{Deserialize, Serialize};
use te_check_references::{Fp8Flavour, MatrixCore, Precision, named_enum};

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
        /// `mma.sync` converts FP8 to f16, so only another instruction reaches the FP8 cores.
        Fp8AsF16 = "fp8_as_f16",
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
    /// The macros that describe its matrix cores to `kernels/prelude/matrix_core.h`.
    pub core_macros: String,
}

impl Hardware {
    pub fn new(
        name: &str,
        warp: u32,
        shared_bytes: u32,
        fp8: Fp8Flavour,
        features: &[Feature],
        cores: &[MatrixCore],
    ) -> Self {
        let flavour = (fp8 == Fp8Flavour::Fnuz).then(|| fp8.to_string());
        let features = features.iter().map(Feature::to_string).chain(flavour).collect();
        let define = |input: &str| {
            let figures = cores.iter().find(|core| core.inputs.contains(&input)).map(|core| {
                format!("{}, {}, k{:?}, {}", core.products, core.fraction_bits, core.rounding, core.flushes)
            });
            format!("#define TE_CORE_{} {}\n", input.to_uppercase(), figures.unwrap_or_default())
        };
        let core_macros = MatrixCore::INPUTS.iter().copied().map(define).collect();
        Self { name: canonical_name(name), warp, shared_bytes, features, core_macros }
    }

    /// The same with a feature, or without it.
    pub fn with(&self, feature: Feature, has: bool) -> Self {
        let mut changed = self.clone();
        if has != self.has(feature) {
            changed.features.retain(|name| name != feature.name());
            changed.features.extend(has.then(|| feature.to_string()));
        }
        changed
    }

    /// The definitions that `kernels/prelude/prelude.h` asks for, but for the target's.
    pub fn macros(&self) -> String {
        let features = self.features.iter().map(|feature| format!("#define TE_HAS_{}\n", feature.to_uppercase()));
        format!(
            "#define TE_WARP {}\n#define TE_SHARED_BYTES {}\n{}",
            self.warp,
            self.shared_bytes,
            features.collect::<String>()
        )
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.iter().any(|name| name == feature.name())
    }
}

impl Arch {
    /// Plain f32 arithmetic, with no matrix core. No hosted kernel is built for it.
    pub fn cpu() -> Self {
        let hardware = Hardware::new(CPU, 1, 0, Fp8Flavour::Ocp, &[], &[]);
        Self { vendor: Vendor::Cpu, fp8: Fp8Flavour::Ocp, precision: Precision::default(), hardware }
    }

    pub fn name(&self) -> &str {
        &self.hardware.name
    }

    /// Its matrix core for one of [`MatrixCore::INPUTS`], as an entry for that input alone.
    pub fn core_of(&self, input: &str) -> Option<MatrixCore> {
        let own = |core: &MatrixCore| {
            Some(MatrixCore { inputs: vec![*core.inputs.iter().find(|it| **it == input)?], ..*core })
        };
        self.precision.matrix_cores.iter().find_map(own)
    }
}

/// `SM_90` and `sm90` are one arch, and so are `gfx942:sramecc+:xnack-` and `gfx942`.
pub fn canonical_name(name: &str) -> String {
    name.split_once(':').map_or(name, |(processor, _)| processor).to_lowercase().replace('_', "")
}
