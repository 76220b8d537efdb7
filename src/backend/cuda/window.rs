//! Copies to and from the GPU through page-locked memory, which the GPU reaches with no further copy by the driver. The
//! memory has two panes, so that the CPU works on one while the other is copied.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DriverError, result};

use crate::backend::device::{Fill, Visit};

/// Small enough to stay in a CPU's cache, and large enough that a copy's latency does not count.
const PANE_BYTES: usize = 8 << 20;

pub struct Window {
    stream: Arc<CudaStream>,
    memory: *mut u8,
}

/// The parts of a buffer that each fill a pane.
fn parts(buffer: &CudaSlice<u8>) -> Vec<Range<usize>> {
    (0..buffer.len()).step_by(PANE_BYTES).map(|start| start..buffer.len().min(start + PANE_BYTES)).collect()
}

impl Window {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, DriverError> {
        // cudarc's own pinned memory is write-combined, which a CPU reads very slowly.
        // SAFETY: the stream's context is current, and the bytes are set before any is read.
        let memory = unsafe {
            let memory = result::malloc_host(2 * PANE_BYTES, 0)?.cast::<u8>();
            memory.write_bytes(0, 2 * PANE_BYTES);
            memory
        };
        Ok(Self { stream, memory })
    }

    /// The pane of one of [`parts`]. Neighbouring parts have different panes.
    fn pane(&mut self, part: &Range<usize>) -> &mut [u8] {
        // SAFETY: `self` owns both panes. Only one copy is ever under way, and its pane is not lent until it has ended.
        unsafe { std::slice::from_raw_parts_mut(self.memory.add(part.start % (2 * PANE_BYTES)), part.len()) }
    }

    pub fn write(&mut self, buffer: &mut CudaSlice<u8>, fill: Fill) -> Result<(), DriverError> {
        let stream = self.stream.clone();
        for part in parts(buffer) {
            let pane = self.pane(&part);
            fill(part.start, pane);
            stream.synchronize()?;
            stream.memcpy_htod(pane, &mut buffer.slice_mut(part))?;
        }
        stream.synchronize()
    }

    pub fn read(&mut self, buffer: &CudaSlice<u8>, visit: Visit) -> Result<(), DriverError> {
        let (stream, mut arrived) = (self.stream.clone(), None::<Range<usize>>);
        for part in parts(buffer) {
            stream.memcpy_dtoh(&buffer.slice(part.clone()), self.pane(&part))?;
            arrived.replace(part).inspect(|part| visit(part.start, self.pane(part)));
            stream.synchronize()?;
        }
        arrived.inspect(|part| visit(part.start, self.pane(part)));
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and the stream keeps its context alive. That fails only after a crash.
        let _ = unsafe { result::free_host(self.memory.cast()) };
    }
}
