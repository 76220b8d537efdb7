//! The GPUs of this machine, of either vendor, as their drivers describe them.

use te_check_references::{Fp8Flavour, Precision};

use super::{cuda, hip};
use crate::arch::{Arch, Hardware, Vendor};

#[derive(Clone, Debug)]
pub struct Gpu {
    pub ordinal: usize,
    pub name: String,
    /// Such as `sm90`.
    pub arch: String,
    pub vendor: Vendor,
    pub warp: u32,
    /// The most that one block may use.
    pub shared_bytes: u32,
    pub fp8: Fp8Flavour,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NoGpu {
    #[error("no NVIDIA driver (libcuda.so.1) and no AMD GPU was found")]
    NoDriver,
    #[error("{0}")]
    Failed(String),
}

impl Gpu {
    /// What the driver says of it, with no feature and no matrix core.
    pub fn plain_arch(&self) -> Arch {
        let hardware = Hardware::new(&self.arch, self.warp, self.shared_bytes, self.fp8, &[], &[]);
        Arch { vendor: self.vendor, fp8: self.fp8, precision: Precision::default(), hardware }
    }
}

/// NVIDIA's, or else AMD's. Never an empty list.
pub fn find_gpus() -> Result<Vec<Gpu>, NoGpu> {
    cuda::find_gpus()
        .or_else(|nvidia| hip::find_gpus().map_err(|amd| if matches!(amd, NoGpu::NoDriver) { nvidia } else { amd }))
}
