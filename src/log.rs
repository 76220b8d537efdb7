//! What a child process prints, kept for the message about its end.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

const TAIL_BYTES: u64 = 2000;

/// A file in memory.
pub fn scratch_log() -> io::Result<File> {
    Ok(memfd_create("log", MemfdFlags::CLOEXEC)?.into())
}

/// The end of a log.
pub fn tail(log: &File) -> String {
    let size = log.metadata().map_or(0, |metadata| metadata.len());
    let mut tail = vec![0; size.min(TAIL_BYTES) as usize];
    let _ = log.read_exact_at(&mut tail, size.saturating_sub(TAIL_BYTES));
    String::from_utf8_lossy(&tail).into_owned()
}
