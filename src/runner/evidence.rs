//! What a failure leaves behind: the command that repeats it, and for the first few a case file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use te_check_references::case_file::CaseFile;
use te_check_references::{Problem, Tensors};
use te_check_reports::{FailureKind, Record, Status, files, ownership};

use crate::backend::{Engine, adapter};

const MOST_CASE_FILES: usize = 10;
const MOST_CASE_FILE_BYTES: usize = 256 << 20;

/// Inputs, and the outputs if there are any.
type Kept = (Tensors, Option<Tensors>);

pub struct Evidence {
    pub folder: PathBuf,
    /// The logs that earlier runs wrote there, which this one may replace.
    pub replaceable: HashSet<String>,
    /// Whether the first failures get a case file.
    pub saves_files: bool,
    /// The options of this run that a repeat needs too, quoted for a shell, each after a space.
    options: String,
    /// `--timeout`, if it was given.
    timeout: Option<Duration>,
    /// Each op, output and cause gets one file.
    saved: Mutex<HashSet<(String, Option<String>, String)>>,
    /// The tensors of every case by its id, if they are kept in place of files.
    kept: Option<Mutex<HashMap<String, Kept>>>,
}

impl Evidence {
    pub fn new(folder: PathBuf, options: &[String], timeout: Option<Duration>) -> Self {
        let quoted = options.iter().map(|option| format!(" {}", shlex::try_quote(option).unwrap_or_default()));
        Self {
            folder,
            replaceable: HashSet::new(),
            saves_files: true,
            options: quoted.collect(),
            timeout,
            saved: Mutex::default(),
            kept: None,
        }
    }

    /// Writes no case file, and keeps each case's tensors until they are [taken](Self::take).
    pub fn in_memory(self) -> Self {
        Self { kept: Some(Mutex::default()), ..self }
    }

    /// `name`, or a name like it if a file of the user's has that one.
    pub(super) fn free_name(&self, name: &str) -> String {
        ownership::free_name(&self.folder, name, |name| self.replaceable.contains(name))
    }

    pub(super) fn take(&self, id: &str) -> Option<Kept> {
        self.kept.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).remove(id)
    }

    pub fn attach_repeat(&self, record: &mut Record) {
        let Some(failure) = record.failures.first() else { return };
        // Some readers of JUnit call a failure a timeout if that word appears anywhere in it.
        let timeout = self.timeout.filter(|_| failure.kind == FailureKind::Timeout);
        let timeout = timeout.map_or(String::new(), |timeout| format!(" --timeout {}", timeout.as_secs_f64()));
        // On another backend's case, the flag would replace that backend.
        let adapter =
            std::env::var(adapter::PATH_VARIABLE).ok().filter(|_| record.case.backend == Engine::Adapter.name());
        let adapter =
            adapter.map_or(String::new(), |path| format!(" --adapter {}", shlex::try_quote(&path).unwrap_or_default()));
        record.repeat = Some(format!("te-check run --case {}{adapter}{}{timeout}", record.case.id, self.options));
    }

    pub fn attach(
        &self,
        record: &mut Record,
        problem: &Problem,
        backend_version: &str,
        inputs: &Tensors,
        outputs: Option<&Tensors>,
    ) {
        self.attach_repeat(record);
        if let Some(kept) = &self.kept {
            let tensors = (inputs.clone(), outputs.cloned());
            kept.lock().unwrap_or_else(PoisonError::into_inner).insert(record.case.id.clone(), tensors);
            return;
        }
        let Some(failure) = record.failures.first() else { return };
        let Some(outputs) = outputs.filter(|_| self.saves_files && record.status == Status::Fail) else { return };
        let tensors: Tensors = inputs.clone().into_iter().chain(outputs.clone()).collect();
        if tensors.values().map(|tensor| tensor.bytes().len()).sum::<usize>() > MOST_CASE_FILE_BYTES {
            return;
        }
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        if saved.len() >= MOST_CASE_FILES
            || !saved.insert((record.case.op.clone(), failure.output.clone(), failure.cause.clone()))
        {
            return;
        }
        drop(saved);

        match save_case_file(&self.folder, "", record, problem, backend_version, tensors) {
            Ok(name) => record.case_file = Some(name),
            Err(error) => record.warnings.push(error.to_string()),
        }
    }
}

/// Returns the file's name, relative to the results folder.
pub fn save_case_file(
    folder: &Path,
    prefix: &str,
    record: &Record,
    problem: &Problem,
    backend_version: &str,
    tensors: Tensors,
) -> anyhow::Result<String> {
    let hash = xxhash_rust::xxh3::xxh3_64(record.case.id.as_bytes());
    let name = format!("{}/{prefix}{}-{:08x}.safetensors", files::CASES, record.case.op, hash >> 32);
    let is_of_this_case = |name: &str| {
        let header = ownership::head(&folder.join(name));
        header.is_some_and(|header| header.contains(&format!(r#""id":"{}""#, record.case.id)))
    };
    let name = ownership::free_name(folder, &name, is_of_this_case);
    let file = CaseFile { problem: problem.clone(), arch: Some(record.case.arch.clone()), tensors };
    // With these, `check` matches the same rules as the run did.
    let path = record.path.as_deref().unwrap_or_default();
    let mut notes = vec![("id", &*record.case.id), ("backend_version", backend_version), ("path", path)];
    notes.retain(|(_, note)| !note.is_empty());
    files::write_atomically(&folder.join(&name), &problem.op.case_file(&file, &notes)?)?;
    Ok(name)
}
