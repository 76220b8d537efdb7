//! Copies to and from the GPU through page-locked memory, which the GPU reaches with no further copy by the driver.

use std::sync::Arc;

use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaSlice, CudaStream, DriverError, result};

use crate::backend::device::{Fill, Visit};

/// Small enough to stay in a CPU's cache, and large enough that a copy's latency does not count.
const BYTES: usize = 8 << 20;
/// A wait for a copy of this size sleeps, and leaves its core to the other workers. A shorter one spins.
const LONG_COPY_BYTES: usize = 1 << 20;

pub struct Window {
    stream: Arc<CudaStream>,
    memory: *mut u8,
}

impl Window {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, DriverError> {
        // cudarc's own pinned memory is write-combined, which a CPU reads very slowly.
        // SAFETY: the stream's context is current, and the bytes are set before any is read.
        let memory = unsafe {
            let memory = result::malloc_host(BYTES, 0)?.cast::<u8>();
            memory.write_bytes(0, BYTES);
            memory
        };
        Ok(Self { stream, memory })
    }

    fn bytes(&mut self, len: usize) -> &mut [u8] {
        // SAFETY: `self` owns that many, and each copy has been waited for before they are lent again.
        unsafe { std::slice::from_raw_parts_mut(self.memory, len.min(BYTES)) }
    }

    fn wait(&self, copied: usize) -> Result<(), DriverError> {
        if copied < LONG_COPY_BYTES {
            return self.stream.synchronize();
        }
        self.stream.record_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC))?.synchronize()
    }

    pub fn write(&mut self, buffer: &mut CudaSlice<u8>, fill: Fill) -> Result<(), DriverError> {
        let stream = self.stream.clone();
        for offset in (0..buffer.len()).step_by(BYTES) {
            let window = self.bytes(buffer.len() - offset);
            fill(offset, window);
            let len = window.len();
            stream.memcpy_htod(window, &mut buffer.slice_mut(offset..offset + len))?;
            self.wait(len)?;
        }
        Ok(())
    }

    pub fn read(&mut self, buffer: &CudaSlice<u8>, visit: Visit) -> Result<(), DriverError> {
        let stream = self.stream.clone();
        for offset in (0..buffer.len()).step_by(BYTES) {
            let len = BYTES.min(buffer.len() - offset);
            stream.memcpy_dtoh(&buffer.slice(offset..offset + len), self.bytes(len))?;
            self.wait(len)?;
            visit(offset, self.bytes(len));
        }
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and the stream keeps its context alive. That fails only after a crash.
        let _ = unsafe { result::free_host(self.memory.cast()) };
    }
}
