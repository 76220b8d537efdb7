//! The records of an unfinished run, a line of JSON each, written as they come.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Record;
use crate::files::{FileError, JOURNAL, failed};

/// The first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// As in the results that this run writes.
    pub started: String,
    /// All that a resumed run must have in common with this one, by name.
    pub settings: BTreeMap<String, String>,
}

/// It is locked while it is open, which keeps a second run out of the folder.
pub struct Journal {
    path: PathBuf,
    file: File,
    /// The end of the last whole line. Each line is written there, over whatever a failed write left.
    end: u64,
}

impl Journal {
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let path = folder.join(JOURNAL);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(failed("write", &path))?;
        // Some cluster file systems have no locks, which is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let cause = io::Error::other("another run is using it; give each run its own --out, such as out/{shard}");
            return Err(failed("write to", folder)(cause));
        }
        Ok(Self { path, file, end: 0 })
    }

    /// The header of the journal in `folder`, if there is one.
    pub fn header_in(folder: &Path) -> Option<Header> {
        serde_json::from_str(&BufReader::new(File::open(folder.join(JOURNAL)).ok()?).lines().next()?.ok()?).ok()
    }

    /// What an earlier run left, to which later records are added. A torn line costs its own record alone.
    pub fn recover(&mut self) -> Result<Option<(Header, Vec<Record>)>, FileError> {
        let bytes = std::fs::read(&self.path).map_err(failed("read", &self.path))?;
        let whole = &bytes[..bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)];
        self.end = whole.len() as u64;
        let mut lines = whole.split_inclusive(|&byte| byte == b'\n');
        let Some(first) = lines.next() else { return Ok(None) };
        let header = serde_json::from_slice(first)
            .map_err(|_| failed("resume from", &self.path)(io::Error::other("it is not a journal of te-check")))?;
        Ok(Some((header, lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())))
    }

    /// Starts anew.
    pub fn begin(&mut self, header: &Header) -> Result<(), FileError> {
        self.end = 0;
        self.file.set_len(0).map_err(failed("write", &self.path))?;
        self.write_line(header)
    }

    pub fn append(&mut self, record: &Record) -> Result<(), FileError> {
        self.write_line(record)
    }

    fn write_line(&mut self, value: &impl Serialize) -> Result<(), FileError> {
        let line = serde_json::to_string(value).expect("records have string keys") + "\n";
        self.file.write_all_at(line.as_bytes(), self.end).map_err(failed("write", &self.path))?;
        self.end += line.len() as u64;
        Ok(())
    }

    /// For when the reports hold everything.
    pub fn remove(self) -> Result<(), FileError> {
        std::fs::remove_file(&self.path).map_err(failed("remove", &self.path))
    }
}
