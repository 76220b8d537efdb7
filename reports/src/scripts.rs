//! What the callers of ROCm's `ci/*.sh` read: a JUnit file for each tag, and three closing lines.

use std::collections::BTreeMap;
use std::path::Path;

use crate::files::{FileError, write_atomically};
use crate::{Counts, Record, Results, Status, junit};

/// Each file's path is `prefix`, the tag and `suffix`, with nothing put between them.
pub fn write_junit_by_tag(prefix: &str, suffix: &str, results: &Results) -> Result<(), FileError> {
    let shard = results.run.shard.iter().filter(|shard| shard.count > 1);
    let shard: String = shard.map(|shard| format!(".shard-{}-of-{}", shard.index, shard.count)).collect();
    let mut tags = BTreeMap::<_, Vec<&Record>>::new();
    results.cases.iter().for_each(|record| tags.entry(record.case.tag()).or_default().push(record));
    tags.iter().try_for_each(|(tag, records)| {
        let xml = junit::render_records(records, records.iter().map(|record| record.seconds).sum());
        write_atomically(Path::new(&format!("{prefix}{tag}{shard}{suffix}")), xml.as_bytes())
    })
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
