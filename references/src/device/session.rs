//! One use of a device: its memory, the tensors in it, and launches.

use super::{Args, Buffer, Device, Halt, Kernel};
use crate::{Tensor, args};

/// `kThreads` in `kernels/threads.h`.
pub(super) const THREADS: usize = 128;
/// The CPU draws about so many elements of a tensor again.
const CHECKED_DRAWS: usize = 1024;

/// It frees all that it has allocated when it is dropped.
pub struct Session<'a> {
    device: &'a mut dyn Device,
    buffers: Vec<Buffer>,
}

/// Where the rows of a tensor lie on the device.
#[derive(Clone, Copy)]
pub struct Placement {
    pub address: u64,
    pub row_bytes: usize,
    pub stride_bytes: usize,
}

impl<'a> Session<'a> {
    pub fn new(device: &'a mut dyn Device) -> Self {
        Self { device, buffers: Vec::new() }
    }

    /// The bytes that it may still allocate.
    pub(crate) fn room(&self) -> usize {
        self.device.capacity().bytes.saturating_sub(self.buffers.iter().map(|buffer| buffer.bytes).sum())
    }

    pub fn allocate<T>(&mut self, count: usize) -> Result<Buffer, Halt> {
        let bytes = count.max(1).saturating_mul(size_of::<T>());
        Halt::decline_any([(bytes > self.room(), "it needs more of the device's memory than the judge may use")])?;
        self.device.allocate(bytes).inspect(|&buffer| self.buffers.push(buffer))
    }

    pub(crate) fn allocate_if<T>(&mut self, is_needed: bool, count: usize) -> Result<Option<Buffer>, Halt> {
        is_needed.then(|| self.allocate::<T>(count)).transpose()
    }

    /// Runs `work`, and frees what it allocated.
    pub(crate) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (kept, result) = (self.buffers.len(), work(self));
        self.free_after(kept);
        result
    }

    fn free_after(&mut self, kept: usize) {
        self.buffers.get(kept).inspect(|&&first| self.device.free_from(first));
        self.buffers.truncate(kept);
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<Buffer, Halt> {
        let buffer = self.allocate::<u8>(bytes.len())?;
        if bytes.is_empty() { Ok(buffer) } else { self.device.write(buffer, bytes).map(|()| buffer) }
    }

    pub(crate) fn bytes(&mut self, buffer: Buffer) -> Result<Vec<u8>, Halt> {
        self.device.read(buffer)
    }

    /// A buffer's numbers, each from its bytes.
    pub fn read<T, const N: usize>(&mut self, buffer: Buffer, number: fn([u8; N]) -> T) -> Result<Vec<T>, Halt> {
        Ok(self.bytes(buffer)?.as_chunks().0.iter().copied().map(number).collect())
    }

    /// The blocks of a kernel whose threads take `items` in turn.
    pub fn blocks_for(&self, items: usize) -> usize {
        items.div_ceil(THREADS).clamp(1, self.device.capacity().blocks)
    }

    pub(crate) fn launch(&mut self, kernel: &Kernel, blocks: usize, args: Args) -> Result<(), Halt> {
        self.device.launch(kernel, blocks, &args.0)
    }

    pub fn launch_over(&mut self, kernel: &Kernel, items: usize, args: Args) -> Result<(), Halt> {
        self.launch(kernel, self.blocks_for(items), args)
    }

    /// Sets `len` f64 numbers.
    pub(crate) fn set_all(&mut self, address: u64, len: usize, value: f64) -> Result<(), Halt> {
        self.launch_over(&Kernel::new("tensors.cu", "SetAll"), len, args![address, len, value])
    }

    pub(crate) fn zeros(&mut self, len: usize) -> Result<Buffer, Halt> {
        let buffer = self.allocate::<f64>(len)?;
        self.set_all(buffer.address, len, 0.0).map(|()| buffer)
    }

    /// A copy of the tensor, which is drawn there if it can be.
    pub fn tensor(&mut self, tensor: &Tensor) -> Result<Buffer, Halt> {
        if !Self::can_draw(tensor) {
            return self.upload(tensor.bytes());
        }
        let buffer @ Buffer { address, bytes, .. } = self.allocate::<u8>(tensor.dtype().bytes(tensor.len()))?;
        self.draw(tensor, Placement { address, row_bytes: bytes, stride_bytes: bytes }).map(|()| buffer)
    }

    pub fn can_draw(tensor: &Tensor) -> bool {
        let fills_its_bytes = (tensor.len() * tensor.dtype().bits()).is_multiple_of(8);
        tensor.draw().is_some_and(|draw| draw.is_portable()) && fills_its_bytes && !tensor.is_empty()
    }

    /// Draws a tensor that [can be drawn](Self::can_draw), and checks a sample of its bits against the CPU's.
    pub fn draw(&mut self, tensor: &Tensor, target: Placement) -> Result<(), Halt> {
        let (draw, dtype) = (tensor.draw().expect("a tensor with a recipe"), tensor.dtype());
        // A unit is an element, or two that share a byte.
        let (unit_bytes, units) = (dtype.bytes(1), dtype.bytes(tensor.len()) / dtype.bytes(1));
        // An odd spacing keeps to no pattern of columns.
        let spacing = (units / CHECKED_DRAWS) | 1;
        let sample = self.scoped(|session| {
            let sample = session.allocate::<u32>(units.div_ceil(spacing))?;
            let rows = args![target.address, target.row_bytes / unit_bytes, target.stride_bytes];
            session.launch_over(
                &Kernel::new("tensors.cu", "DrawTensor"),
                units,
                args![draw, rows, units, sample, spacing],
            )?;
            session.read(sample, u32::from_le_bytes)
        })?;
        let per_unit = tensor.len() / units;
        let own = |unit: usize| (0..per_unit).map(|i| tensor.code(unit * per_unit + i) << (4 * i)).sum::<u64>();
        match (0..units).step_by(spacing).zip(sample).find(|&(unit, code)| own(unit) != u64::from(code)) {
            Some((unit, code)) => Err(Halt::Disagrees(format!(
                "element {} of a {dtype} input with the fill {} has the bits {code:#x} there, and {:#x} on the CPU",
                unit * per_unit,
                draw.fill,
                own(unit)
            ))),
            None => Ok(()),
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.free_after(0);
    }
}
