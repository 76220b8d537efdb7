//! The variables of ROCm's `ci/*.sh`, read as those scripts read them.

use anyhow::{Context, Result, anyhow};

use crate::suite::{Glob, Scope};

/// An empty variable counts as unset.
pub fn get(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// That of the flag, or else `TEST_LEVEL`.
pub fn level(flag: Option<u32>) -> Result<Option<u32>> {
    let Some(text) = get("TEST_LEVEL").filter(|_| flag.is_none()) else { return Ok(flag) };
    text.trim().parse().ok().map(Some).with_context(|| format!("TEST_LEVEL must be a whole number, not `{text}`"))
}

pub fn filters() -> Result<Vec<Glob>> {
    let text = get("TEST_FILTER").unwrap_or_default();
    text.split_whitespace().map(|glob| glob.parse().map_err(|why| anyhow!("TEST_FILTER has a {why}"))).collect()
}

/// Any value turns a scope on, even 0. With neither on, both are.
pub fn scopes() -> Vec<Scope> {
    let scopes = [("TEST_SGPU", Scope::SingleGpu), ("TEST_MGPU", Scope::MultiGpu)];
    scopes.into_iter().filter_map(|(name, scope)| get(name).map(|_| scope)).collect()
}
