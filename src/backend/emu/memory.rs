//! Buffers between pages that fault, so that a stray read is caught as surely as a stray write.

use std::io;
use std::ops::Range;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

/// Address space is free, and a wrong row index lands far from its buffer.
const FENCE_BYTES: usize = 64 << 20;
/// The least guard bytes at the end that does not touch its fence.
const FAR_GUARD_BYTES: usize = 256;

/// The end of a buffer that touches its fence, to within the 16 bytes of its alignment.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Start,
    End,
}

pub struct Fenced {
    name: String,
    base: *mut u8,
    open_bytes: usize,
    /// The buffer's place among the open bytes.
    pub buffer: Range<usize>,
}

impl Fenced {
    pub fn new(name: &str, bytes: usize, edge: Edge) -> io::Result<Self> {
        let open_bytes = (bytes + FAR_GUARD_BYTES).next_multiple_of(rustix::param::page_size());
        let start = if edge == Edge::Start { 0 } else { open_bytes - bytes.next_multiple_of(16) };
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe {
            mm::mmap_anonymous(std::ptr::null_mut(), open_bytes + 2 * FENCE_BYTES, ProtFlags::empty(), flags)?
        };
        let fenced = Self { name: name.to_owned(), base: base.cast(), open_bytes, buffer: start..start + bytes };
        // SAFETY: the range lies inside the mapping that `fenced` owns.
        unsafe { mm::mprotect(fenced.open().cast(), open_bytes, MprotectFlags::READ | MprotectFlags::WRITE)? };
        Ok(fenced)
    }

    fn open(&self) -> *mut u8 {
        self.base.wrapping_add(FENCE_BYTES)
    }

    /// The buffer and its guard bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are mapped and initialised, and kernels touch them only during a launch,
        // when no borrow is held.
        unsafe { std::slice::from_raw_parts_mut(self.open(), self.open_bytes) }
    }

    pub fn start(&self) -> *mut u8 {
        self.open().wrapping_add(self.buffer.start)
    }

    pub fn fences(&self) -> Fences {
        let (base, start) = (self.base as usize, self.start() as usize);
        let mapping = base..base + self.open_bytes + 2 * FENCE_BYTES;
        Fences { name: self.name.clone(), mapping, buffer: start..start + self.buffer.len() }
    }
}

/// The addresses of a [`Fenced`] buffer, from which a fault can be explained without borrowing the buffer.
pub struct Fences {
    pub name: String,
    mapping: Range<usize>,
    buffer: Range<usize>,
}

impl Fences {
    /// Says how far from the buffer `address` lies, if it is in one of these fences.
    pub fn place_of(&self, address: usize) -> Option<String> {
        self.mapping.contains(&address).then(|| match address < self.buffer.start {
            true => format!("{} bytes before the start", self.buffer.start - address),
            false => format!("{} bytes past the end", address.saturating_sub(self.buffer.end)),
        })
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `new` made, and no kernel is running.
        unsafe { mm::munmap(self.base.cast(), self.open_bytes + 2 * FENCE_BYTES) }.expect("unmapping our own mapping");
    }
}
