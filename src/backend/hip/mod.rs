//! AMD GPUs, and the compilers for them.

mod api;
mod compiler;
mod device;
mod hiprtc;
mod rocm;
mod runtime;
mod topology;

use te_check_references::Fp8Flavour;

pub use self::compiler::Compiler;
pub use self::device::{find_gpus, open};
pub use self::hiprtc::Compilation;
pub use self::rocm::{installations, preload};
pub use self::topology::visible_devices;

/// By the major and minor version that the GPU reports: FNUZ ended with 9.4.
fn fp8_flavour(version: (u32, u32)) -> Fp8Flavour {
    if version <= (9, 4) { Fp8Flavour::Fnuz } else { Fp8Flavour::Ocp }
}
