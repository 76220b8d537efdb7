//! The variables that tell a backend where other people's code is, and where the cache is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

pub const PYTHON_VARIABLE: &str = "TE_CHECK_PYTHON";
/// Prints the folders that hold packages, that of an editable Transformer Engine first. It imports none of them.
const PACKAGE_FOLDERS: &str = "import importlib.util, os, sys
spec = importlib.util.find_spec('transformer_engine')
print(*map(os.path.dirname, spec and spec.submodule_search_locations or []), *filter(None, sys.path), sep='\\n')";

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The interpreter whose packages are under test.
pub fn python() -> OsString {
    variable(PYTHON_VARIABLE).unwrap_or_else(|| "python3".into())
}

/// Where that interpreter's packages are.
pub fn package_folders() -> Result<Vec<PathBuf>> {
    let output = Command::new(python()).args(["-c", PACKAGE_FOLDERS]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect())
}

/// The paths under `folder` that match `pattern`, in alphabetical order.
pub fn matching(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten()
}
