//! Lets a library load although it names functions that its installed dependencies lack.
//!
//! A release may import a function of a newer cuBLAS that few of its ops call. If it was linked with `-z now`, the loader
//! refuses all of it for that one function.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use libloading::os::unix::Library;

use super::installation::open;
use crate::backend::emu;

const MOST_STUBS: usize = 32;

/// The name in a message such as `libte.so: undefined symbol: cublasLtNew, version libcublasLt.so.13`.
fn missing_function(error: &anyhow::Error) -> Option<String> {
    let text = error.to_string();
    let name = text.split_once("undefined symbol: ")?.1.split(',').next()?.trim();
    // Only a vendor's C function. Anything else that is missing means a broken build.
    let is_vendors = ["cu", "nccl", "hip", "roc"].iter().any(|prefix| name.starts_with(prefix));
    (is_vendors && name.chars().all(|letter| letter == '_' || letter.is_ascii_alphanumeric())).then(|| name.to_owned())
}

/// Defines the function for good, as one that throws its own name.
fn define(name: &str) -> Result<()> {
    let source = format!("extern \"C\" void {name}() {{ throw \"it calls {name}, which no installed library has\"; }}");
    let compiled = emu::Compiler::find()?.plain_library(&source).map_err(|log| anyhow!(log))?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, compiled)?;
    open(file.path()).map(|library| _ = library.into_raw())
}

/// Returns the library, and the functions that had to be stubbed.
pub fn open_with_stubs(path: &Path) -> Result<(Library, Vec<String>)> {
    let mut stubbed = Vec::new();
    loop {
        let error = match open(path) {
            Ok(library) => return Ok((library, stubbed)),
            Err(error) => error,
        };
        let Some(name) = missing_function(&error).filter(|_| stubbed.len() < MOST_STUBS) else { return Err(error) };
        define(&name).with_context(|| format!("{error}; it would load with a stub for that function"))?;
        stubbed.push(name);
    }
}
