//! A file in memory that two processes map, and use in turns. It grows, and can never shrink under a mapping.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};

pub struct SharedMemory {
    file: File,
    writable: Option<MmapMut>,
    /// What [`Self::view`] hands out parts of.
    readable: Option<Arc<Mmap>>,
}

struct View(Arc<Mmap>);

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl SharedMemory {
    pub fn new() -> io::Result<Self> {
        let file = memfd_create("te-check", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file: file.into(), writable: None, readable: None })
    }

    /// The name under which another process can [open](Self::open) it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::options().read(true).write(true).open(path)?, writable: None, readable: None })
    }

    /// The pages are taken now, so that a lack of memory is an error here and not a signal later.
    fn grow(&self, len: usize) -> io::Result<()> {
        Ok(fallocate(&self.file, FallocateFlags::empty(), 0, len.max(1) as u64)?)
    }

    /// These bytes, to read and write.
    ///
    /// # Safety
    /// 1. The other process must not touch them while the slice is in use. It must be waiting for a message.
    /// 2. None of them may be written while a [view](Self::view) of it is alive.
    pub unsafe fn bytes(&mut self, range: Range<usize>) -> io::Result<&mut [u8]> {
        let mapping = match self.writable.take().filter(|mapping| mapping.len() >= range.end) {
            Some(mapping) => mapping,
            // SAFETY: the file is sealed against shrinking, and the caller vouches that nobody else uses the bytes.
            None => self.grow(range.end).and_then(|()| unsafe { MmapMut::map_mut(&self.file) })?,
        };
        Ok(&mut self.writable.insert(mapping)[range])
    }

    /// These bytes without a copy, in a read-only mapping that no stray write can change.
    ///
    /// # Safety
    /// `Bytes` are taken to be immutable. So the result and all its clones must be dropped before either process writes
    /// to this range again.
    pub unsafe fn view(&mut self, range: Range<usize>) -> io::Result<Bytes> {
        let mapping = match self.readable.take().filter(|mapping| mapping.len() >= range.end) {
            Some(mapping) => mapping,
            // SAFETY: the file is sealed against shrinking, and the caller vouches that the bytes stay as they are.
            None => Arc::new(self.grow(range.end).and_then(|()| unsafe { Mmap::map(&self.file) })?),
        };
        Ok(Bytes::from_owner(View(self.readable.insert(mapping).clone())).slice(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_see_it_grow_and_neither_can_shrink_it() {
        let mut one = SharedMemory::new().unwrap();
        let mut other = SharedMemory::open(&one.path()).unwrap();
        // SAFETY: each slice and each view is dropped before the next one is made.
        unsafe {
            one.bytes(0..2).unwrap().copy_from_slice(&[1, 2]);
            assert_eq!(other.view(0..2).unwrap(), [1, 2][..]);
            other.bytes(100_000..100_001).unwrap()[0] = 3;
            assert!(other.file.set_len(0).is_err());
            assert_eq!(one.view(100_000..100_001).unwrap(), [3][..]);
            assert_eq!(one.bytes(0..100_001).unwrap()[..2], [1, 2]);
        }
    }
}
