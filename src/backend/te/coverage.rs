//! The library's computing functions that no op calls, which a green run therefore says nothing about.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::api::{Api, RECORDED_MINORS};
use super::installation::Installation;
use super::release;
use crate::arch::Vendor;

/// Why functions are left out, each with parts of their names. The first entry that matches counts.
const REASONS: &[(&str, &[&str])] = &[
    (
        "They are steps of work on several GPUs",
        &["nvte_ep_", "nvte_cp_", "_gemm_reduce", "all_gather_gemm", "_all_reduce", "atomic_gemm", "newton_schulz"],
    ),
    (
        "They compute nothing: they move data between layouts, or work out offsets and seeds",
        &[
            "_thd",
            "prepare_flash",
            "_to_bhsd",
            "pad_last_dim",
            "swap_first_dims",
            "_offsets",
            "convert_",
            "_rng_state",
            "seed_and_offset",
            "runtime_num_segments",
            "memset",
            "copy_host",
            "nvfp4_data_transpose",
            "nvfp4_scale_transpose",
            "expand_scale",
        ],
    ),
    ("te-check has no op or parameter for their formula", &["situglu", "_qb_", "nvte_topk", "_mla_", "requantize"]),
    (
        "They are fused NVFP4 steps for Blackwell, whose results te-check gets through the unfused ones",
        &["hadamard", "nvfp4"],
    ),
    (
        "They are the forms for lists or grouped tensors of a function that an op calls",
        &[
            "nvte_group",
            "_grouped_scaling",
            "multi_tensor_swizzle",
            "multi_tensor_unswizzle",
            "_after_reduction",
            "_scale_tensor",
        ],
    ),
    (
        "They are another entry point, or a fused form, of a function that an op calls",
        &["_v2", "_noop", "graph_safe", "nvte_quantize", "nvte_cast_transpose", "fp8_transpose_dbias"],
    ),
];
const NO_REASON: &str = "They are newer than this te-check";

pub struct Uncalled {
    /// As in `2.21.0`.
    pub release: String,
    /// How many computing functions the library has.
    pub total: usize,
    /// Each reason, with its functions.
    pub groups: Vec<(&'static str, Vec<String>)>,
}

/// `recorded.txt` lists exactly what the plans call, in any release. A call of anything else is a programmer's error.
pub fn is_called(function: &str) -> bool {
    static CALLED: LazyLock<Vec<Api>> = LazyLock::new(|| {
        RECORDED_MINORS
            .cartesian_product([Vendor::Nvidia, Vendor::Amd])
            .map(|(minor, it)| Api::recorded(minor, it))
            .collect()
    });
    CALLED.iter().rev().any(|api| api.has(function))
}

/// It reads the installed library's headers, and needs no GPU.
pub fn uncalled(library: Option<&Path>) -> Result<Uncalled> {
    let installation = Installation::find(library)?;
    let release = release::detect(&installation)?;
    ensure!(
        release.headers.is_some(),
        "{} has no headers beside it, so its functions cannot be listed",
        installation.path.display()
    );
    let all = release.api.computing_functions().collect_vec();
    let reason = |name: &&str| {
        REASONS.iter().position(|(_, parts)| parts.iter().any(|part| name.contains(part))).unwrap_or(REASONS.len())
    };
    let left = all.iter().copied().filter(|name| !is_called(name)).into_group_map_by(reason);
    let group = |(index, names): (usize, Vec<&str>)| {
        (REASONS.get(index).map_or(NO_REASON, |(reason, _)| *reason), names.into_iter().map(str::to_owned).collect())
    };
    let groups = left.into_iter().sorted().map(group).collect();
    Ok(Uncalled { total: all.len(), release: release.label.clone(), groups })
}
