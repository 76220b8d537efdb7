//! The results folder. Each file is replaced whole or not at all.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::journal::Journal;
use crate::ownership::{Entry, Format, Inventory, free_name};
use crate::{GapKind, Results, VERSION, html, junit, markdown};

pub const RESULTS: &str = "results.json";
pub const JUNIT: &str = "junit.xml";
pub const SUMMARY: &str = "summary.md";
pub const PAGE: &str = "report.html";
/// The subfolder of the case files that failures leave.
pub const CASES: &str = "cases";
/// The subfolder of what command tests print.
pub const LOGS: &str = "logs";
pub const JOURNAL: &str = "journal.jsonl";

pub(crate) const REPORTS: [(&str, Format); 4] =
    [(RESULTS, Format::Results), (JUNIT, Format::Junit), (SUMMARY, Format::Summary), (PAGE, Format::Page)];

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    /// Whether another run has the folder.
    pub(crate) fn is_busy(&self) -> bool {
        self.cause.kind() == io::ErrorKind::ResourceBusy
    }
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
    stream_atomically(path, |file| file.write_all(bytes))
}

fn stream_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), FileError> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
        let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
        fill(&mut writer)?;
        writer.into_inner()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(failed("write", path))
}

/// Where a report is kept from the start of the next run until a run has finished.
pub fn previous(report: &Path) -> PathBuf {
    report.with_added_extension("previous")
}

/// Writes every report, then removes those of earlier runs, and the case files and logs that only they referred to.
pub fn write_all(folder: &Path, results: &Results) -> Result<(), FileError> {
    let path = folder.join(RESULTS);
    let (mut obsolete, of_previous) = (attachments_of(&path), attachments_of(&previous(&path)));
    let written = REPORTS.map(|(name, format)| {
        let path = folder.join(name);
        format.may_write(&path)?;
        stream_atomically(&path, |file| match format {
            Format::Junit => junit::write(results, file),
            Format::Summary => file.write_all(markdown::render(results).as_bytes()),
            Format::Page => html::write(results, file),
            _ => {
                serde_json::to_writer_pretty(&mut *file, results).map_err(io::Error::from).and_then(|()| writeln!(file))
            }
        })
    });
    written.into_iter().collect::<Result<(), _>>()?;

    // An interrupted run may have the earlier results as its baseline, and needs them again when it is resumed.
    if results.was_interrupted() {
        obsolete.retain(|name| !of_previous.contains(name));
    } else {
        obsolete.extend(of_previous);
        let set_aside = REPORTS.map(|(name, format)| (previous(&folder.join(name)), format));
        set_aside.iter().filter(|(path, format)| format.is_own(path)).for_each(|it| _ = std::fs::remove_file(&it.0));
    }
    for name in results.cases.iter().flat_map(|record| [&record.case_file, &record.log]).flatten() {
        obsolete.remove(name);
    }
    // One that is already gone or cannot go does no harm.
    obsolete.iter().for_each(|name| _ = std::fs::remove_file(folder.join(name)));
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
            let name = free_name(to, &name, |name| std::fs::read(to.join(name)).is_ok_and(|there| there == bytes));
            write_atomically(&to.join(&name), &bytes)?;
            *attachment = Some(name);
        }
    }
    Ok(())
}

/// The case files and logs that a results file names, if it is one.
pub(crate) fn attachments_of(results: &Path) -> HashSet<String> {
    let entries = Inventory::of(results).into_iter().flat_map(|inventory| inventory.cases);
    entries.flat_map(Entry::attachments).filter(|name| is_attachment(name)).collect()
}

/// Results are input too, and must not lead to a file elsewhere.
fn is_attachment(name: &str) -> bool {
    [CASES, LOGS].iter().any(|folder| Path::new(name).parent() == Some(Path::new(folder)))
}

/// Reads a `results.json`, or the one in a folder. It refuses a run that did not finish, or that mixed different code.
pub fn read(path: &Path) -> Result<Results, FileError> {
    let results = read_even_if_incomplete(path)?;
    let refuse = |why: &str| Err(failed("use", path)(io::Error::other(why)));
    match results.run.missing.iter().find(|gap| gap.kind == GapKind::Code) {
        Some(gap) => refuse(&gap.message),
        None if results.was_interrupted() => {
            refuse("its run is incomplete: it was interrupted and has not finished; `run --resume` goes on with it")
        }
        None => Ok(results),
    }
}

/// For those who go on from what a run lacks, or report it. Results that a later run has outdated are still refused.
pub fn read_even_if_incomplete(path: &Path) -> Result<Results, FileError> {
    let path = &if path.is_dir() { path.join(RESULTS) } else { path.to_owned() };
    let results = parse(path);
    let folder = path.parent().filter(|_| path.ends_with(RESULTS));
    let Some(folder) = folder.map(|folder| if folder.as_os_str().is_empty() { Path::new(".") } else { folder }) else {
        return results;
    };
    // A run removes its journal at the end, unless it has cases left. The results must then be of that same run.
    let started = Journal::header_in(folder).map(|header| header.started);
    let is_current = results.as_ref().is_ok_and(|results| Some(&results.run.started) == started.as_ref());
    if (Format::Journal.is_own(&folder.join(JOURNAL)) && !is_current) || (!path.exists() && previous(path).exists()) {
        return Err(unfinished(folder));
    }
    results
}

pub(crate) fn unfinished(folder: &Path) -> FileError {
    let what = match Journal::header_in(folder) {
        Some(_) => "its last run has not finished; `run --resume` goes on from the journal",
        None => "its last run could not start, and so has not finished",
    };
    let earlier = Some(previous(&folder.join(RESULTS))).filter(|earlier| earlier.exists());
    let earlier = earlier.map_or(String::new(), |path| format!(". The results before it are in {}", path.display()));
    failed("use", folder)(io::Error::other(format!("{what}{earlier}")))
}

/// It reads one record at a time, since the file of a large run has hundreds of megabytes.
pub(crate) fn parse(path: &Path) -> Result<Results, FileError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<u32>,
    }

    let other_format =
        |version| io::Error::other(format!("it has format {version}, and this te-check reads {VERSION}"));
    let parse = || match serde_json::from_reader::<_, Results>(BufReader::new(File::open(path)?)) {
        Ok(results) if results.version == VERSION => Ok(results),
        Ok(results) => Err(other_format(results.version)),
        Err(error) if !error.is_data() || !path.is_file() => Err(error.into()),
        Err(error) => Err(match serde_json::from_reader(BufReader::new(File::open(path)?)) {
            Ok(Versioned { version: Some(VERSION) }) => error.into(),
            Ok(Versioned { version: Some(version) }) => other_format(version),
            _ => io::Error::other("it is not a results.json of te-check"),
        }),
    };
    parse().map_err(failed("read", path))
}
