//! How a program is given some of this machine's GPUs.

use itertools::Itertools;

use crate::arch::Vendor;
use crate::backend;

/// The variable that shows a program just these GPUs. Ordinals count within the mask that this process has.
pub fn mask(vendor: Vendor, ordinals: &[usize]) -> (&'static str, String) {
    let (variable, inherited) = match vendor {
        Vendor::Nvidia | Vendor::Cpu => ("CUDA_VISIBLE_DEVICES", std::env::var("CUDA_VISIBLE_DEVICES").ok()),
        Vendor::Amd => ("HIP_VISIBLE_DEVICES", backend::hip::visible_devices()),
    };
    let entry = |&ordinal: &usize| {
        let entries = inherited.iter().flat_map(|mask| mask.split(',')).map(str::trim);
        entries
            .unique()
            .nth(ordinal)
            .filter(|entry| !entry.is_empty())
            .map_or_else(|| ordinal.to_string(), str::to_owned)
    };
    (variable, ordinals.iter().map(entry).join(","))
}
