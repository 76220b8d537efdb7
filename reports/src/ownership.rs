//! Tells the files that te-check wrote from the user's, by their contents. Only the former are replaced or removed.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Status;
use crate::files::{FileError, failed};
use crate::results::is_interruption;

/// How much of a file is searched for te-check's mark.
const HEAD_BYTES: u64 = 4096;

/// The little of a `results.json` that is needed to manage its folder.
#[derive(Deserialize)]
pub(crate) struct Inventory {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(rename = "tool")]
    _tool: String,
    #[serde(rename = "started")]
    _started: String,
    #[serde(default)]
    pub parts: Vec<IgnoredAny>,
    pub cases: Vec<Entry>,
}

#[derive(Deserialize)]
pub(crate) struct Entry {
    status: Status,
    reason: Option<String>,
    case_file: Option<String>,
    log: Option<String>,
}

impl Entry {
    pub fn attachments(self) -> impl Iterator<Item = String> {
        self.case_file.into_iter().chain(self.log)
    }
}

impl Inventory {
    pub fn of(path: &Path) -> Option<Self> {
        serde_json::from_reader(BufReader::new(open_plain(path)?)).ok()
    }

    pub fn was_interrupted(&self) -> bool {
        self.cases.iter().any(|entry| is_interruption(entry.status, entry.reason.as_deref()))
    }
}

/// te-check writes no links, so a link is always the user's.
fn open_plain(path: &Path) -> Option<File> {
    path.symlink_metadata().ok().filter(|metadata| metadata.is_file()).and_then(|_| File::open(path).ok())
}

/// The start of a plain file.
pub fn head(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    open_plain(path)?.take(HEAD_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Unlike [`Path::exists`], this is also true of a link that leads nowhere.
pub fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The formats of the files that have fixed names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Results,
    Junit,
    Summary,
    Page,
    Journal,
}

impl Format {
    /// Whether te-check wrote this file.
    pub fn is_own(self, path: &Path) -> bool {
        const JOURNAL_START: &str = r#"{"started":""#;
        let Some(head) = head(path) else { return false };
        match self {
            Self::Results => Inventory::of(path).is_some(),
            Self::Junit => head.contains(r#"<testsuites name="te-check""#),
            Self::Summary => ["PASSED", "FAILED", "INCOMPLETE"]
                .iter()
                .any(|word| head.starts_with(&format!("# te-check\n\n**{word}"))),
            Self::Page => head.contains("<title>te-check") && head.contains("default-src 'none'"),
            // A run that could not start leaves it empty, and a full disk may cut its first line short.
            Self::Journal if !head.contains('\n') && JOURNAL_START.starts_with(&head) => true,
            Self::Journal => {
                head.starts_with(JOURNAL_START) && (head.contains(r#"","settings":{"#) || !head.contains('}'))
            }
        }
    }

    /// Fails if a file of the user's is in the way.
    pub fn may_write(self, path: &Path) -> Result<(), FileError> {
        if is_taken(path) && !self.is_own(path) { Err(foreign(path)) } else { Ok(()) }
    }
}

/// The refusal to replace a file of the user's.
pub fn foreign(path: &Path) -> FileError {
    failed("replace", path)(io::Error::other("te-check did not write it; move it, or write the reports elsewhere"))
}

/// `name`, such as `logs/a.log`, or else `logs/a.2.log` and so on: the first that is free or may be replaced.
pub fn free_name(folder: &Path, name: &str, may_replace: impl Fn(&str) -> bool) -> String {
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{stem}.{number}.{ending}")));
    names.find(|name| !is_taken(&folder.join(name)) || may_replace(name)).expect("there is no end to the names")
}
