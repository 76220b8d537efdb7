//! Compiled kernels on disk, by content. Runs can share it, and a damaged entry is rebuilt.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use te_check_reports::FailureKind;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::backend::{Stop, environment};

/// `TE_CHECK_CACHE`, or the user's cache folder.
pub fn folder() -> Option<PathBuf> {
    let variable = |name| environment::variable(name).map(PathBuf::from);
    let standard = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("TE_CHECK_CACHE").or_else(|| Some(standard()?.join("te-check")))
}

/// The binary for `key`, which must hold the compiler, its options, the source and its headers. `toolchain.rs`
/// makes such keys.
///
/// A cache that cannot be used only costs time, so its errors are not reported.
pub(super) fn compiled<E>(key: &[&str], compile: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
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

/// Runs a compiler in a folder that holds its input alone, and reads its output. The error is its log.
///
/// In the user's folder, a file that has a kernel's name would be quoted in errors in its place.
pub fn run_compiler(command: &mut Command, (input, source): (&str, &str), output: &str) -> Result<Vec<u8>, String> {
    let mut run = || {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join(input), source)?;
        let ran = command.current_dir(&folder).env("LC_ALL", "C").output()?;
        let log = String::from_utf8_lossy(&ran.stderr);
        match ran.status.code() {
            Some(0) => std::fs::read(folder.path().join(output)),
            Some(_) => Err(io::Error::other(log)),
            None => Err(io::Error::other(format!("error: the compiler ended with {}\n{log}", ran.status))),
        }
    };
    run().map_err(|error| error.to_string())
}

/// A compiler's log as a failure whose first line is the first error.
pub fn compile_failure(label: &str, log: &str) -> Stop {
    const MOST_LINES: usize = 12;
    let first_error = log.lines().position(|line| line.contains("error")).unwrap_or(0);
    let excerpt: Vec<_> = log.lines().skip(first_error).take(MOST_LINES).collect();
    Stop::failed(FailureKind::Compile, format!("{}\nwhile compiling {label}", excerpt.join("\n")).trim_start())
}
