//! The code that an adapter's process has loaded: the files that it reports, and the libraries in its memory map.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use te_check_reports::code::Code;

use super::messages::LoadedFile;
use crate::backend::code;

/// The libraries of the system and of the GPU toolkits are not under test. The results have their versions.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/sbin",
    "/lib",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/local/cuda",
    "/usr/local/nvidia",
    "/opt/rocm",
];
const CACHE_VARIABLES: &[&str] =
    &["XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"];
/// A library there counts with its package.
const PACKAGE_FOLDERS: &[&str] = &["site-packages", "dist-packages"];

pub struct Loaded {
    /// The adapter's file, or nothing for a built-in library.
    adapter: PathBuf,
    started: SystemTime,
    /// The folders that variables such as `TRITON_CACHE_DIR` name.
    caches: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    /// What the runner has not been told yet.
    pub news: Vec<Code>,
}

impl Loaded {
    /// Create it before the process starts.
    pub fn new(adapter: Option<&Path>) -> Self {
        // Under this name, two runs on one target are compared even if their files have different names.
        let news = adapter.and_then(|path| code::at("the adapter", path)).map(|code| Code { built: true, ..code });
        let adapter = adapter.map(Path::to_owned).unwrap_or_default();
        let caches =
            CACHE_VARIABLES.iter().filter_map(|name| std::path::absolute(std::env::var_os(name)?).ok()).collect();
        Self { adapter, caches, started: SystemTime::now(), seen: HashSet::new(), news: Vec::from_iter(news) }
    }

    pub fn add(&mut self, LoadedFile { name, path, installed }: LoadedFile) {
        // A file that was reported before and has changed since is not generated: it was edited during the run.
        if installed || self.seen.contains(&path) || !self.is_generated(&path) {
            let name = name.unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
            self.news.extend(code::at(&name, &path).map(|code| Code { built: code.built || installed, ..code }));
            self.seen.insert(path);
        }
    }

    /// What a compiler such as Triton's makes at run time differs from machine to machine. Its sources count instead.
    fn is_generated(&self, path: &Path) -> bool {
        let shared = path.iter().zip(self.adapter.iter()).take_while(|(own, adapters)| own == adapters).count();
        let mut folders = path.parent().into_iter().flatten().skip(shared).map(|name| name.to_string_lossy());
        let is_in_cache = folders.any(|name| is_cache(&name))
            || self.caches.iter().any(|cache| path.starts_with(cache) && !self.adapter.starts_with(cache));
        // The clock of a file server may be ahead of this machine's.
        let during_run = self.started..=SystemTime::now();
        is_in_cache || path.metadata().and_then(|it| it.modified()).is_ok_and(|at| during_run.contains(&at))
    }

    /// Adds the libraries that the process and its children have mapped, however they loaded them.
    pub fn add_libraries(&mut self, process: u32) {
        for pid in family(process) {
            // A Python installation brings libraries of its own.
            let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            let is_python = program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"));
            let installation = program.ancestors().nth(2).filter(|_| is_python);
            let is_pythons = |path: &Path| {
                path == program && is_python || installation.is_some_and(|root| path.starts_with(root.join("lib")))
            };
            let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
            let mapped =
                maps.lines().filter(|line| line.contains(" r-xp ")).filter_map(|it| Some(&it[it.find('/')?..]));
            for path in mapped.filter(|path| !is_system(path)).map(Path::new).filter(|path| !is_pythons(path)) {
                self.add_once(path);
            }
        }
    }

    /// Adds the scripts that the process and its children were started with, as by a wrapper that runs `python impl.py`.
    pub fn add_scripts(&mut self, process: u32) {
        for pid in family(process) {
            let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
            let named = line.split('\0').skip(1).map(|argument| folder.join(argument));
            named.filter(|path| code::is_script(path)).for_each(|path| self.add_once(&path));
        }
    }

    fn add_once(&mut self, path: &Path) {
        if !self.seen.contains(path) {
            self.add(LoadedFile { name: None, path: path.to_owned(), installed: false });
        }
    }
}

/// Whether a folder's name is that of a compiler's cache, or of an entry in one, which is named by a hash.
fn is_cache(name: &str) -> bool {
    const LEAST_HASH_CHARS: usize = 32;
    [".cache", ".triton", "torch_extensions"].contains(&name)
        || name.starts_with("torchinductor")
        || (name.len() >= LEAST_HASH_CHARS && name.chars().all(|c| c.is_ascii_alphanumeric()))
}

fn is_system(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || path.split('/').any(|folder| PACKAGE_FOLDERS.contains(&folder))
}

/// The process, and those that its main thread started.
fn family(pid: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    std::iter::once(pid)
        .chain(children.split_whitespace().filter_map(|child| child.parse().ok()).flat_map(family))
        .collect()
}
