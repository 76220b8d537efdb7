//! The results folder. Each file is replaced whole or not at all.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Record, Results, VERSION, html, junit, markdown};

pub const RESULTS: &str = "results.json";
pub const JUNIT: &str = "junit.xml";
pub const SUMMARY: &str = "summary.md";
pub const PAGE: &str = "report.html";
/// The subfolder of the case files that failures leave.
pub const CASES: &str = "cases";
/// The subfolder of what command tests print.
pub const LOGS: &str = "logs";
pub const JOURNAL: &str = "journal.jsonl";

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FileError {
    move |cause| FileError { action, path: path.to_owned(), cause }
}

/// Makes the folder and proves that it takes files, so that a long run does not end in that error.
pub fn prepare(folder: &Path) -> Result<(), FileError> {
    std::fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempfile_in(folder))
        .map(drop)
        .map_err(failed("write to", folder))
}

/// Writes beside `path` and renames, so that a reader or a full disk never leaves half a file.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    stream_atomically(path, |out| out.write_all(bytes))
}

/// Like [`write_atomically`], for a file that is too large to be made in memory first.
fn stream_atomically(
    path: &Path,
    content: impl FnOnce(&mut BufWriter<&std::fs::File>) -> io::Result<()>,
) -> Result<(), FileError> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
        let mut out = BufWriter::new(file.as_file());
        content(&mut out)?;
        out.into_inner()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(failed("write", path))
}

/// Writes every report, then removes the case files and logs that only the replaced results referred to.
pub fn write_all(folder: &Path, results: &Results) -> Result<(), FileError> {
    let replaced = read(&folder.join(RESULTS)).map(|earlier| earlier.cases).unwrap_or_default();
    let written = [
        stream_atomically(&folder.join(RESULTS), |out| {
            serde_json::to_writer_pretty(&mut *out, results)?;
            writeln!(out)
        }),
        stream_atomically(&folder.join(JUNIT), |out| junit::write(results, out)),
        write_atomically(&folder.join(SUMMARY), markdown::render(results).as_bytes()),
        stream_atomically(&folder.join(PAGE), |out| html::write(results, out)),
    ];
    written.into_iter().collect::<Result<(), _>>()?;

    for file in attachments(&replaced).difference(&attachments(&results.cases)).filter(|file| is_attachment(file)) {
        // One that is already gone or cannot go does no harm.
        let _ = std::fs::remove_file(folder.join(file));
    }
    Ok(())
}

/// Copies the case files and logs of `results` from one results folder to another, and forgets those that are gone.
pub fn copy_attachments(results: &mut Results, from: &Path, to: &Path) -> Result<(), FileError> {
    for record in &mut results.cases {
        for attachment in [&mut record.case_file, &mut record.log] {
            let Some(name) = attachment.take().filter(|name| is_attachment(name)) else { continue };
            let Ok(bytes) = std::fs::read(from.join(&name)) else { continue };
            // Runners of one arch have files of the same names.
            let hash = xxhash_rust::xxh3::xxh3_64(&bytes) >> 32;
            let name = name.replacen('/', &format!("/{hash:08x}-"), 1);
            write_atomically(&to.join(&name), &bytes)?;
            *attachment = Some(name);
        }
    }
    Ok(())
}

fn attachments(records: &[Record]) -> HashSet<&str> {
    records.iter().flat_map(|record| [&record.case_file, &record.log]).flatten().map(String::as_str).collect()
}

/// Results are input too, and must not lead to a file elsewhere.
fn is_attachment(name: &str) -> bool {
    [CASES, LOGS].iter().any(|folder| Path::new(name).parent() == Some(Path::new(folder)))
}

/// Reads a `results.json`, or the one in a folder.
pub fn read(path: &Path) -> Result<Results, FileError> {
    let path = &if path.is_dir() { path.join(RESULTS) } else { path.to_owned() };
    let parse = || {
        let json: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        match json["version"].as_u64() {
            Some(version) if version == u64::from(VERSION) => Ok(serde_json::from_value(json)?),
            Some(version) => {
                Err(io::Error::other(format!("it has format {version}, and this te-check reads {VERSION}")))
            }
            None => Err(io::Error::other("it is not a results.json of te-check")),
        }
    };
    parse().map_err(failed("read", path))
}
