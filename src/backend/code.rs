//! Hashes the code that a backend has loaded, for the results to record.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use te_check_reports::code::Code;
use xxhash_rust::xxh3::Xxh3;

use super::Description;

const SCRIPT_ENDINGS: &[&str] = &["py", "sh", "so", "cu", "hip", "c", "cc", "cpp"];
const ELF: &[u8] = b"\x7fELF";
const BLOCK_BYTES: usize = 64 << 10;
/// PyTorch installs gigabytes of libraries. Of a larger file in a package, only the size and this much are hashed.
const MOST_PACKAGE_FILE_BYTES: u64 = 4 << 20;
const PACKAGE_ENDINGS: &[&str] = &["py", "so", "cu", "cuh", "hip", "ptx", "cubin", "hsaco"];
/// These folders of a package hold no code that it runs.
const PACKAGE_EXTRAS: &[&str] = &["__pycache__", "include", "test", "tests", "testing"];

/// The hosted kernels or the Transformer Engine library behind a backend. An adapter reports its code as it loads it.
pub fn described(description: &Description) -> Vec<Code> {
    let kernels = description.versions.get("kernels").and_then(|label| label.rsplit(' ').next());
    let kernels =
        kernels.map(|hash| Code { name: "kernels".to_owned(), hash: hash.to_owned(), path: None, built: false });
    let library = description.versions.get("te_lib").and_then(|path| at("Transformer Engine", Path::new(path)));
    kernels.into_iter().chain(library).collect()
}

/// A file, or the folder of an installed package. There is none if it cannot be read.
pub fn at(name: &str, path: &Path) -> Option<Code> {
    let built = path.is_dir() || starts_with(path, ELF);
    Some(Code { name: name.to_owned(), hash: hash(path)?, path: Some(path.display().to_string()), built })
}

/// The code in `earlier` that `loaded` lacks, and whose file has changed or is gone.
///
/// That is a module which was imported for a case, and not when the adapter started.
pub fn changed_on_disk<'a>(
    earlier: &'a BTreeSet<Code>,
    loaded: &BTreeSet<Code>,
) -> impl Iterator<Item = (&'a Code, &'a Path)> {
    let names: BTreeSet<_> = loaded.iter().map(|code| code.name.clone()).collect();
    let unconfirmed = earlier.iter().filter(move |code| !names.contains(&code.name));
    let places = unconfirmed.filter_map(|code| Some((code, Path::new(code.path.as_ref()?))));
    places.filter(|(code, path)| hash(path).as_ref() != Some(&code.hash))
}

/// Whether an argument of a command names a file of code, as opposed to data or an output.
pub fn is_script(path: &Path) -> bool {
    let has_ending = path.extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known));
    path.is_file() && (has_ending || starts_with(path, ELF) || starts_with(path, b"#!"))
}

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}

fn hash(path: &Path) -> Option<String> {
    let mut hasher = Xxh3::new();
    if path.is_dir() {
        for file in package_files(path) {
            hasher.update(file.strip_prefix(path).ok()?.as_os_str().as_encoded_bytes());
            // A file that cannot be read cannot be imported either.
            let _ = add_file(&mut hasher, &file, MOST_PACKAGE_FILE_BYTES);
        }
    } else {
        add_file(&mut hasher, path, u64::MAX).ok()?;
    }
    Some(format!("{:016x}", hasher.digest()))
}

fn package_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().sorted_by_cached_key(|entry| entry.file_name());
    let files = entries.flat_map(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            return if PACKAGE_EXTRAS.contains(&name.as_str()) { Vec::new() } else { package_files(&entry.path()) };
        }
        // Some packages compile libraries into their own `jit` folder as they are used.
        if folder.ends_with("jit") && name.ends_with(".so") {
            return Vec::new();
        }
        Vec::from_iter(name.split('.').skip(1).any(|part| PACKAGE_ENDINGS.contains(&part)).then(|| entry.path()))
    });
    files.collect()
}

/// Above `most` bytes it takes evenly spaced blocks. The first of them holds a library's build id.
fn add_file(hasher: &mut Xxh3, path: &Path, most: u64) -> io::Result<()> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    hasher.update(&size.to_le_bytes());
    let mut block = vec![0; size.min(BLOCK_BYTES as u64) as usize];
    for offset in (0..size).step_by(BLOCK_BYTES * size.div_ceil(most).max(1) as usize) {
        let block = &mut block[..(size - offset).min(BLOCK_BYTES as u64) as usize];
        file.read_exact_at(block, offset)?;
        hasher.update(block);
    }
    Ok(())
}
