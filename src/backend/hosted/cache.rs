//! Compiled kernels on disk, by content. Runs can share it, and a damaged entry is rebuilt.

use std::fs::File;
use std::path::{Path, PathBuf};

use te_check_reports::FailureKind;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::backend::Stop;

/// `TE_CHECK_CACHE`, or the user's cache folder.
pub fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let standard = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("TE_CHECK_CACHE").or_else(|| Some(standard()?.join("te-check")))
}

/// The binary for `key`, which must hold the compiler, its options and the source.
///
/// A cache that cannot be used only costs time, so its errors are not reported.
pub fn compiled(key: &[&str], compile: impl FnOnce() -> Result<Vec<u8>, Stop>) -> Result<Vec<u8>, Stop> {
    let Some(folder) = folder() else { return compile() };
    let name = format!("{:032x}", xxh3_128(key.join("\0").as_bytes()));
    let path = folder.join(&name);
    if let Some(binary) = read(&path) {
        return Ok(binary);
    }
    // Whoever holds the lock is probably compiling this very entry. Entries share 256 locks.
    let locks = folder.join("locks");
    let _lock = std::fs::create_dir_all(&locks)
        .and_then(|()| File::create(locks.join(&name[..2])))
        .inspect(|file| drop(file.lock()));
    if let Some(binary) = read(&path) {
        return Ok(binary);
    }
    let binary = compile()?;
    let _ = te_check_reports::files::write_atomically(&path, &[&binary[..], &xxh3_64(&binary).to_le_bytes()].concat());
    Ok(binary)
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let entry = std::fs::read(path).ok()?;
    let (binary, checksum) = entry.split_last_chunk()?;
    (xxh3_64(binary) == u64::from_le_bytes(*checksum)).then(|| binary.to_vec())
}

/// A compiler's log as a failure whose first line is the first error.
pub fn compile_failure(label: &str, log: &str) -> Stop {
    const MOST_LINES: usize = 12;
    let first_error = log.lines().position(|line| line.contains("error")).unwrap_or(0);
    let excerpt: Vec<_> = log.lines().skip(first_error).take(MOST_LINES).collect();
    Stop::failed(FailureKind::Compile, format!("{}\nwhile compiling {label}", excerpt.join("\n")).trim_start())
}
