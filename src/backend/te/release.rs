//! Which release a library is, and where its C API is declared. The library itself has no function that says.

use std::fs::read_to_string;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::api::{Api, MAIN_HEADER, RECORDED_MINORS};
use super::installation::Installation;
use crate::backend::environment::{matching, variable};

pub const VERSION_VARIABLE: &str = "TE_CHECK_TE_VERSION";
/// Where a wheel, a source tree and `cmake --install` put the headers, from a folder above the library.
const HEADER_PLACES: [&str; 3] = [
    "transformer_engine/common/include/transformer_engine",
    "transformer_engine/include/transformer_engine",
    "include/transformer_engine",
];

pub struct Release {
    /// What `backend_version` selects by. It is empty if nothing tells the version.
    pub version: String,
    /// The same in full, such as `2.8.0.dev0+1a2b3c`.
    pub label: String,
    pub headers: Option<PathBuf>,
    pub api: Api,
}

pub fn detect(installation: &Installation) -> Result<Release> {
    let stated = variable(VERSION_VARIABLE).map(|version| version.display().to_string());
    if let Some(stated) = &stated {
        minor(stated).with_context(|| format!("--te-version is `{stated}`, and must be a release such as 2.10"))?;
    }
    let packaged = packaged(installation);
    let places = installation.homes().flat_map(|home| HEADER_PLACES.map(|place| home.join(place)));
    let headers = places.into_iter().find(|folder| installation.has_own_name() && folder.join(MAIN_HEADER).is_file());
    let api = match &headers {
        Some(folder) => Api::from_headers(folder, installation.vendor)?,
        None => {
            // A `.dev` version lies between two releases, and may have the parameters of either.
            let release = stated.as_deref().or(packaged.as_deref().filter(|label| !label.contains("dev")));
            let minor = release.and_then(minor).filter(|minor| RECORDED_MINORS.contains(minor)).with_context(|| {
                format!(
                    "{} has no headers beside it, so its functions' parameters are unknown; give --te-lib the library \
                     inside its wheel or source tree, or give --te-version a release from 2.{} to 2.{}",
                    installation.path.display(),
                    RECORDED_MINORS.start(),
                    RECORDED_MINORS.end()
                )
            })?;
            installation.check_against(minor)?;
            Api::recorded(minor, installation.vendor)
        }
    };
    let label = stated.or(packaged).unwrap_or_else(|| "of an unknown version".to_owned());
    Ok(Release { version: number(&label), label, headers, api })
}

impl Installation {
    /// Refuses a release that lacks a function which the library has, and which a later release brought.
    fn check_against(&self, minor: u32) -> Result<()> {
        let [stated, newest] = [minor, *RECORDED_MINORS.end()].map(|minor| Api::recorded(minor, self.vendor));
        let later = self.exports.iter().find(|name| newest.has(name) && !stated.has(name));
        later.map_or(Ok(()), |name| {
            anyhow::bail!("{} is taken for release 2.{minor}, but it has {name}, which came later", self.path.display())
        })
    }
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

/// That of a later major release counts as past all recorded ones.
fn minor(version: &str) -> Option<u32> {
    let parts: Option<Vec<u32>> = number(version).split('.').map(|part| part.parse().ok()).collect();
    match parts?[..] {
        [2, minor, ..] => Some(minor),
        [major, _, ..] if major > 2 => Some(u32::MAX),
        _ => None,
    }
}
