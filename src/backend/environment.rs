//! The variables that tell a backend where other people's code is, and where the cache is.

use std::ffi::OsString;

pub const PYTHON_VARIABLE: &str = "TE_CHECK_PYTHON";

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The interpreter whose packages are under test.
pub fn python() -> OsString {
    variable(PYTHON_VARIABLE).unwrap_or_else(|| "python3".into())
}
