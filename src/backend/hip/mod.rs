//! AMD GPUs. The runtime links at build time, so it is behind the cargo feature `hip`; the compilers are not.

mod compiler;
#[cfg(feature = "hip")]
mod device;
mod hiprtc;
#[cfg(feature = "hip")]
mod runtime;
mod topology;

use te_check_references::Fp8Flavour;

pub use self::compiler::Compiler;
#[cfg(feature = "hip")]
pub use self::device::{find_gpus, open};
pub use self::hiprtc::Compilation;
pub use self::topology::visible_devices;
#[cfg(not(feature = "hip"))]
use super::{Gpu, NoGpu, device::Device};

/// Why this build cannot drive an AMD GPU, if it cannot.
pub const ABSENCE: Option<&str> = if cfg!(feature = "hip") {
    None
} else {
    Some(
        "this build has no `hip` backend; where ROCm is installed, `cargo install --locked --path . --features hip` \
         builds one that has",
    )
};

/// By the major and minor version that the GPU reports: FNUZ ended with 9.4.
fn fp8_flavour(version: (u32, u32)) -> Fp8Flavour {
    if version <= (9, 4) { Fp8Flavour::Fnuz } else { Fp8Flavour::Ocp }
}

/// Command tests and adapters can use them without a runtime in this process.
#[cfg(not(feature = "hip"))]
pub fn find_gpus() -> Result<Vec<Gpu>, NoGpu> {
    let masks = [std::env::var("ROCR_VISIBLE_DEVICES").ok(), visible_devices()];
    Some(topology::gpus(std::path::Path::new("/"), &masks)).filter(|gpus| !gpus.is_empty()).ok_or(NoGpu::NoDriver)
}

#[cfg(not(feature = "hip"))]
pub fn open(_: usize) -> anyhow::Result<Box<dyn Device>> {
    anyhow::bail!(ABSENCE.unwrap_or_default())
}
