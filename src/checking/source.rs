//! Finds the case files that a command line names, and loads the suites that they need.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;
use rustix::fs::{MemfdFlags, memfd_create};
use te_check_references::case_file;
use walkdir::{DirEntry, WalkDir};

use super::origin::{Assumed, find_arch};
use crate::suite::Suites;

/// A case file that has not been judged yet.
pub struct Source {
    pub path: PathBuf,
    /// What its id starts with: its path, or its place in the folder if the command line names just one.
    pub name: String,
    /// A pipe can be read only once, so its bytes are kept.
    piped: Option<Bytes>,
    has_formula: bool,
    names_backend: bool,
}

impl Source {
    /// Reads only the metadata. Whatever is wrong with the file is reported when it is [read](Self::read).
    pub fn new(path: &Path, name: &Path) -> Self {
        let bytes = read(path).ok();
        let metadata = bytes.as_ref().and_then(|bytes| case_file::metadata_of(bytes).ok()).unwrap_or_default();
        Self {
            path: path.to_owned(),
            name: name.display().to_string(),
            piped: bytes.filter(|_| !path.is_file()),
            has_formula: metadata.contains_key("formula"),
            names_backend: metadata.contains_key("backend") || metadata.contains_key("id"),
        }
    }

    pub fn read(&self) -> Result<Bytes> {
        self.piped.clone().map_or_else(|| read(&self.path), Ok)
    }

    pub fn has_formula(&self) -> bool {
        self.has_formula
    }

    pub fn bytes(&self) -> usize {
        self.piped.as_ref().map_or_else(|| self.path.metadata().map_or(0, |file| file.len() as usize), Bytes::len)
    }
}

/// The files among `paths`, and every `.safetensors` file below the folders among them, each once. The second list says
/// which folders were empty or could not be read.
pub fn find_sources(paths: &[PathBuf]) -> (Vec<Source>, Vec<String>) {
    let (mut found, mut faults) = (Vec::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let is_shown = |it: &DirEntry| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".");
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
        let (entries, errors): (Vec<_>, Vec<_>) = entries.partition_result();
        faults.extend(errors.iter().map(|error| format!("cannot read all of {}: {error}", path.display())));
        let is_case_file = |it: &DirEntry| {
            it.file_type().is_file() && it.path().extension().is_some_and(|it| it.eq_ignore_ascii_case("safetensors"))
        };
        let before = found.len();
        found.extend(entries.into_iter().filter(is_case_file).map(DirEntry::into_path));
        if found.len() == before {
            faults.push(format!("the folder {} has no .safetensors file", path.display()));
        }
    }
    // Two dumps of one program then get the same ids, so that `diff` and `--baseline` can compare them.
    let root = paths.iter().exactly_one().ok().filter(|path| path.is_dir());
    let source = |path: &PathBuf| Source::new(path, root.and_then(|it| path.strip_prefix(it).ok()).unwrap_or(path));
    (found.iter().unique().map(source).collect(), faults)
}

/// The built-in rules each name a backend. They take far longer to load than a small file takes to judge, so they are
/// left out where none can apply.
pub fn suites_for(sources: &[Source], paths: &[PathBuf], adapter: Option<&Path>, assumed: &Assumed) -> Result<Suites> {
    let has_backend = assumed.backend.is_some() || sources.iter().any(|source| source.names_backend);
    let suites = match has_backend || !paths.is_empty() || adapter.is_some() {
        true => Suites::load_for_case_files(paths, adapter, sources.iter().any(|source| source.has_formula))?,
        false => Suites::built_in_archs()?,
    };
    assumed.arch.as_deref().map(|name| find_arch(&suites, name)).transpose()?;
    assumed.backend.as_deref().map(|name| suites.backend(name)).transpose()?;
    Ok(suites)
}

/// Maps a regular file. Anything else, such as a pipe, is first copied to a file in memory, because a buffer that
/// grows by doubling would need up to three times the address space.
pub(super) fn read(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    if !file.metadata()?.is_file() {
        let mut copy = File::from(memfd_create("case file", MemfdFlags::CLOEXEC)?);
        std::io::copy(&mut file, &mut copy)?;
        file = copy;
    }
    // SAFETY: the bytes are only read as numbers. If another process rewrites the file meanwhile,
    // the verdict is void, as it would be after any other way of reading it.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?))
}
