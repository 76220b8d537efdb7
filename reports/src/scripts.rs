//! What the callers of ROCm's `ci/*.sh` read: a JUnit file for each tag, and three closing lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::files::{FileError, previous, write_atomically};
use crate::folder::set_aside;
use crate::ownership::Format;
use crate::{Counts, Record, Results, ShardMark, Status, junit};

/// Each file's path is `prefix`, the tag and `suffix`, with nothing put between them.
pub struct JunitByTag {
    pub prefix: String,
    pub suffix: String,
}

impl JunitByTag {
    fn path(&self, tag: &str, shard: Option<&ShardMark>) -> PathBuf {
        let shard = shard.into_iter().filter(|shard| shard.count > 1);
        let shard: String = shard.map(|shard| format!(".shard-{}-of-{}", shard.index, shard.count)).collect();
        format!("{}{tag}{shard}{}", self.prefix, self.suffix).into()
    }

    pub fn write(&self, results: &Results) -> Result<(), FileError> {
        let mut tags = BTreeMap::<_, Vec<&Record>>::new();
        results.cases.iter().for_each(|record| tags.entry(record.case.tag()).or_default().push(record));
        tags.iter().try_for_each(|(tag, records)| {
            let path = self.path(tag, results.run.shard.as_ref());
            Format::Junit.may_write(&path)?;
            let xml = junit::render_records(records, records.iter().map(|record| record.seconds).sum());
            write_atomically(&path, xml.as_bytes())?;
            if Format::Junit.is_own(&previous(&path)) {
                let _ = std::fs::remove_file(previous(&path));
            }
            Ok(())
        })
    }

    /// Renames the earlier files of these tags to `NAME.previous`, so that nobody takes them for this run's.
    pub fn set_aside(&self, tags: impl Iterator<Item = String>, shard: Option<&ShardMark>) -> Result<(), FileError> {
        tags.collect::<BTreeSet<_>>().iter().try_for_each(|tag| set_aside(&self.path(tag, shard), Format::Junit))
    }
}

/// Those whose count is not zero. Each case that was not run is a script error, and so is an `error` by itself.
pub fn closing_lines(counts: &Counts, error: bool, level: u32) -> Vec<String> {
    let lines = [
        ("Detected", counts.of(Status::NotRun).max(error.into()), "script errors during tests run"),
        ("Got", counts.of(Status::Fail), "test errors during run"),
        ("Ignored", counts.of(Status::Ignored) + counts.of(Status::Known), "test errors during run"),
    ];
    let lines = lines.into_iter().filter(|&(_, count, _)| count > 0);
    lines.map(|(verb, count, what)| format!("{verb} {count} {what} at level {level}")).collect()
}
