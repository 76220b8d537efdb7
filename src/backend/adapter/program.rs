//! Which program stands behind an adapter backend, and the Python package that is built in.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;
use te_check_reports::files::write_atomically;
use tempfile::TempDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::backend::environment::{PYTHON_VARIABLE, python, variable};
use crate::backend::{Engine, cache_folder};

/// Names the file behind the backend `adapter`. `--adapter` sets it.
pub const PATH_VARIABLE: &str = "TE_CHECK_ADAPTER";

#[derive(rust_embed::Embed)]
#[folder = "adapters/"]
#[include = "*.py"]
struct BuiltIn;

pub struct Program {
    /// For messages.
    pub name: String,
    /// A user's file and a hash of it, for the reports.
    pub label: Option<String>,
    /// A user's file.
    pub file: Option<PathBuf>,
    pub command: Command,
    pub is_python: bool,
    /// Holds the Python package where there is no cache.
    _scratch: Option<TempDir>,
}

impl Program {
    pub fn find(engine: Engine) -> Result<Self> {
        if engine != Engine::Adapter {
            return Self::python(format!("the {engine} adapter"), None, engine.name().into());
        }
        Self::of_file(Path::new(&variable(PATH_VARIABLE).context("it needs a file; give --adapter PATH")?))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let content = std::fs::read(path).with_context(|| format!("cannot read the adapter {}", path.display()))?;
        let name = format!("the adapter {}", path.display());
        let label = Some(format!("{} {:08x}", path.display(), xxh3_64(&content) >> 32));
        // A bare name would be looked up on the PATH.
        let path = std::path::absolute(path)?;
        if path.extension().is_some_and(|ending| ending == "py") {
            return Ok(Self { file: Some(path.clone()), ..Self::python(name, label, path.into())? });
        }
        Ok(Self { name, label, command: Command::new(&path), file: Some(path), is_python: false, _scratch: None })
    }

    /// `target` is a built-in library's name, or a file of functions.
    fn python(name: String, label: Option<String>, target: OsString) -> Result<Self> {
        let (package, scratch) = match python_package() {
            Some(package) => (package, None),
            None => {
                let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
                (unpack(scratch.path())?, Some(scratch))
            }
        };
        let mut command = Command::new(python());
        // Running the folder keeps the working folder off `sys.path`, where a library's sources would hide its build.
        command.arg(package).arg(target);
        Ok(Self { name, label, file: None, command, is_python: true, _scratch: scratch })
    }

    pub fn why_not_started(&self, error: &io::Error) -> String {
        let program = self.command.get_program().display();
        match error.kind() {
            _ if self.is_python => format!("cannot run `{program}`: {error}; {PYTHON_VARIABLE} names the interpreter"),
            ErrorKind::NotFound => format!("cannot run {}: its interpreter or loader is missing", self.name),
            _ => format!("cannot run {}: {error}; it must be an executable, or a `.py` file of functions", self.name),
        }
    }
}

/// The folder in the cache from which Python can import `te_check`.
pub fn python_package() -> Option<PathBuf> {
    unpack(&cache_folder()?).ok()
}

/// Triton and tracebacks read source files, so the package has to be on disk. A damaged file is written anew.
fn unpack(parent: &Path) -> Result<PathBuf> {
    let content = |name: &str| BuiltIn::get(name).expect("a listed name").data;
    let files = BuiltIn::iter().sorted().map(|name| (content(&name), name)).collect_vec();
    let hash = files.iter().fold(0, |hash, (content, _)| xxh3_64_with_seed(content, hash));
    let folder = parent.join(format!("python-{hash:016x}"));
    for (content, name) in files {
        let path = folder.join(&*name);
        if !std::fs::read(&path).is_ok_and(|found| found == *content) {
            write_atomically(&path, &content)?;
        }
    }
    Ok(folder)
}
