//! Keeps `bisect` from replacing a file of the user's in its `--out`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::Result;
use te_check_reports::ownership::{foreign, is_taken};

use crate::hunt::bisect::log_of;

/// A commit's log has the build's output, and then a line that starts like this.
const MARK: &str = "te-check: ";

fn is_own(log: &Path) -> bool {
    let has_mark = |line: Vec<u8>| line.windows(MARK.len()).any(|window| window == MARK.as_bytes());
    !log.is_symlink()
        && File::open(log).is_ok_and(|file| BufReader::new(file).split(b'\n').map_while(Result::ok).any(has_mark))
}

/// Runs an attempt that writes a commit's log, unless a file of the user's has that name.
pub fn with_own_log<T>(log: &Path, attempt: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_taken(log) && !is_own(log) {
        return Err(foreign(log).into());
    }
    attempt().inspect_err(|error| {
        let _ = File::options().append(true).open(log).and_then(|mut log| writeln!(log, "{MARK}{error:#}"));
    })
}

/// `bisect.log` is in git's format, so it is te-check's only if it names a commit whose log is beside it.
pub fn ensure_own_bisection_log(out: &Path) -> Result<()> {
    let path = out.join("bisect.log");
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    let mut commits = text.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() >= 40);
    if is_taken(&path) && (path.is_symlink() || !commits.any(|commit| is_own(&log_of(out, commit)))) {
        return Err(foreign(&path).into());
    }
    Ok(())
}
