//! The records of an unfinished run, a line of JSON each, written as they come.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Record;
use crate::code::Tested;
use crate::files::{FileError, JOURNAL, failed};
use crate::ownership::{Entry, Format};

/// The first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// As in the results that this run writes.
    pub started: String,
    /// All that a resumed run must have in common with this one, by name.
    pub settings: BTreeMap<String, String>,
    /// The run takes only the failures of an earlier one.
    #[serde(default)]
    pub rerun: bool,
}

/// A line that has all the code so far. It comes before the first record that this code computed.
#[derive(Serialize, Deserialize)]
struct CodeLine {
    tested: Vec<Tested>,
}

/// What an unfinished run left.
pub struct Recovered {
    pub header: Header,
    pub tested: Vec<Tested>,
    pub records: Vec<Record>,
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
        Format::Journal.may_write(&path)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(failed("write", &path))?;
        // Some cluster file systems have no locks, which is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let cause = "another run is using it; give each run its own --out, such as out/{shard}";
            return Err(failed("write to", folder)(io::Error::new(io::ErrorKind::ResourceBusy, cause)));
        }
        Ok(Self { path, file, end: 0 })
    }

    /// The header of the journal in `folder`, if there is one.
    pub fn header_in(folder: &Path) -> Option<Header> {
        serde_json::from_str(&BufReader::new(File::open(folder.join(JOURNAL)).ok()?).lines().next()?.ok()?).ok()
    }

    /// Whether no run has begun to write to it.
    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    /// The whole lines, one at a time.
    fn lines(&self) -> io::Result<impl Iterator<Item = Vec<u8>> + use<>> {
        let mut reader = BufReader::new(File::open(&self.path)?);
        Ok(std::iter::from_fn(move || {
            let mut line = Vec::new();
            reader.read_until(b'\n', &mut line).ok().filter(|_| line.ends_with(b"\n")).map(|_| line)
        }))
    }

    /// The case files and logs that its records name.
    pub(crate) fn attachments(&self) -> impl Iterator<Item = String> {
        let lines = self.lines().into_iter().flatten();
        lines.filter_map(|line| serde_json::from_slice(&line).ok()).flat_map(Entry::attachments)
    }

    /// What an earlier run left, to which later records are added. A torn line costs its own record alone.
    pub fn recover(&mut self) -> Result<Option<Recovered>, FileError> {
        let mut lines = self.lines().map_err(failed("read", &self.path))?;
        let Some(first) = lines.next() else { return Ok(None) };
        let header = serde_json::from_slice(&first)
            .map_err(|_| failed("resume from", &self.path)(io::Error::other("it is not a journal of te-check")))?;
        let mut recovered = Recovered { header, tested: Vec::new(), records: Vec::new() };
        self.end = first.len() as u64;
        for line in lines {
            self.end += line.len() as u64;
            match serde_json::from_slice(&line) {
                Ok(CodeLine { tested }) => recovered.tested = tested,
                Err(_) => recovered.records.extend(serde_json::from_slice(&line).ok()),
            }
        }
        Ok(Some(recovered))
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

    pub fn append_code(&mut self, tested: Vec<Tested>) -> Result<(), FileError> {
        self.write_line(&CodeLine { tested })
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
