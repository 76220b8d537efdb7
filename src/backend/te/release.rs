//! Which release a library is. It has no function that says, and some signatures change under the same name.

use std::fs::read_to_string;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use super::installation::{Installation, matching};
use crate::backend::Stop;
use crate::backend::environment::variable;

pub const VERSION_VARIABLE: &str = "TE_CHECK_TE_VERSION";
/// The 2.x releases whose headers the calls follow. Earlier ones lay tensors out otherwise.
const KNOWN: RangeInclusive<u32> = 4..=21;
/// For each minor release that added one, a function that all later ones have too.
const FIRST_SEEN: &[(u32, &str)] = &[
    (4, "nvte_multi_tensor_adam_cuda"),
    (5, "nvte_tensor_size_bytes"),
    (6, "nvte_fused_moe_aux_loss_forward"),
    (7, "nvte_swap_first_dims"),
    (8, "nvte_cublas_gemm_v2"),
    (9, "nvte_clamped_swiglu"),
    (11, "nvte_create_grouped_tensor"),
    (12, "nvte_set_tensor_param_v2"),
    (13, "nvte_glu"),
    (14, "nvte_multi_tensor_scale_tensor_cuda"),
    (15, "nvte_unswizzle_scaling_factors"),
    (16, "nvte_topk"),
    (17, "nvte_create_tensors"),
    (18, "nvte_scaled_swiglu"),
    (20, "nvte_situglu"),
    (21, "nvte_fused_moe_aux_loss_forward_v2"),
];

pub struct Release {
    /// What `backend_version` selects by.
    pub version: String,
    /// The same for a reader, with any doubt.
    pub label: String,
    /// The 2.x releases whose signatures it may have.
    minors: RangeInclusive<u32>,
}

impl Release {
    /// Whether it has what came with release 2.`minor`, on which a call of `function` depends.
    pub fn is_from(&self, minor: u32, function: &str) -> Result<bool, Stop> {
        let [oldest, newest] = [self.minors.start(), self.minors.end()].map(|&end| end >= minor);
        if oldest == newest { Ok(oldest) } else { Err(self.unknown(function)) }
    }

    /// Refuses a function of a release that is newer than any known.
    pub fn check_known(&self, function: &str) -> Result<(), Stop> {
        if KNOWN.contains(self.minors.end()) { Ok(()) } else { Err(self.unknown(function)) }
    }

    fn unknown(&self, function: &str) -> Stop {
        Stop::Unsupported(format!(
            "the signature of {function} in {} is not known; --te-version names the release whose signatures to use",
            self.label
        ))
    }
}

/// By the user's word, or else the package's, or else the functions that it exports.
pub fn detect(installation: &Installation) -> Result<Release> {
    let path = installation.path.display();
    let newest = FIRST_SEEN.iter().rposition(|(_, symbol)| installation.exports.contains(*symbol));
    let newest = newest.with_context(|| format!("{path} is older than 2.4, the first release that can be tested"))?;
    let oldest = FIRST_SEEN[newest].0;
    let latest = FIRST_SEEN.get(newest + 1).map_or(*KNOWN.end(), |(next, _)| next - 1);
    let by_symbols = if oldest == latest { format!("2.{oldest}") } else { format!("2.{oldest} or 2.{latest}") };

    if let Some(stated) = variable(VERSION_VARIABLE).map(|version| version.display().to_string()) {
        let minor = minor(&stated).filter(|minor| KNOWN.contains(minor)).with_context(|| {
            format!("--te-version is `{stated}`, and must be a release from 2.{} to 2.{}", KNOWN.start(), KNOWN.end())
        })?;
        // A build between two releases may have the later one's signatures before it has its new functions.
        ensure!(
            (oldest..=latest + 1).contains(&minor),
            "--te-version is {stated}, but {path} has the functions of {by_symbols}"
        );
        return Ok(Release { version: number(&stated), label: stated, minors: minor..=minor });
    }
    Ok(match packaged(installation).and_then(|label| Some((minor(&label).filter(|&minor| minor >= oldest)?, label))) {
        Some((minor, label)) => {
            let earliest = if label.contains("dev") { oldest.max(minor - 1) } else { minor };
            Release { version: number(&label), label, minors: earliest..=minor }
        }
        None => Release { version: format!("2.{oldest}"), label: by_symbols, minors: oldest..=latest },
    })
}

/// The version of the installed package that lists the library, or of the source tree that holds it.
fn packaged(installation: &Installation) -> Option<String> {
    installation.homes().find_map(|home| {
        let inside = format!("{},", installation.path.strip_prefix(home).ok()?.display());
        let lists_it = |record: String| record.lines().any(|line| line.starts_with(&inside));
        let package = matching(home, "transformer_engine*.dist-info")
            .find(|folder| read_to_string(folder.join("RECORD")).is_ok_and(lists_it));
        let installed = package.and_then(|folder| Some(folder.file_stem()?.to_str()?.split_once('-')?.1.to_owned()));
        installed.or_else(|| Some(read_to_string(home.join("build_tools/VERSION.txt")).ok()?.trim().to_owned()))
    })
}

/// `2.8.0` of `2.8.0.dev0+1a2b3c`.
fn number(version: &str) -> String {
    let digits = version.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or_default();
    digits.trim_end_matches('.').to_owned()
}

/// That of a later major release counts as past all known ones.
fn minor(version: &str) -> Option<u32> {
    let parts: Option<Vec<u32>> = number(version).split('.').map(|part| part.parse().ok()).collect();
    match parts?[..] {
        [2, minor, ..] => Some(minor),
        [major, _, ..] if major > 2 => Some(u32::MAX),
        _ => None,
    }
}
