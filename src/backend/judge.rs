//! A [`Device`] as the judge in `te_check_references::device` uses it.

use std::collections::HashMap;
use std::sync::LazyLock;

use te_check_references::device::{self, Buffer, Capacity, Halt};

use super::device::{Device, Kernel, Region};
use super::hosted::PendingUnit;
use super::trials::FIRST;
use super::{Engine, Sources, Stop, emu, open_gpu};
use crate::arch::{Hardware, Vendor};
use crate::bulk;

const SYMBOL: &str = "te_judge";
/// The judge leaves the rest of a GPU's free memory to the kernels under test, and to the program that calls it.
const PART_OF_FREE_MEMORY: usize = 3;
const EMULATED: Capacity = Capacity { bytes: 2 << 30, blocks: 3 };
const BLOCKS_PER_MULTIPROCESSOR: usize = 16;

/// Plants a bug in the judge, to show that the CPU notices it: a file's name, a text in it and its replacement, a line each.
const FAULT_VARIABLE: &str = "TE_CHECK_FAULT_IN_JUDGE";

/// The judge's kernels never come from `--kernels`.
static SOURCES: LazyLock<Result<Sources, String>> = LazyLock::new(|| {
    let (mut sources, fault) = (Sources::of_judge(), std::env::var(FAULT_VARIABLE).unwrap_or_default());
    if let [file, old, new] = fault.split('\n').collect::<Vec<_>>()[..] {
        sources.replace(&format!("judge/{file}"), old, new).map_err(|error| error.to_string())?;
    }
    Ok(sources)
});

pub(super) fn pending_unit(kernel: &device::Kernel, hardware: &Hardware) -> Result<PendingUnit, String> {
    let source = hardware.macros() + &kernel.source(SYMBOL, |file| SOURCES.as_ref()?.expand(file))?;
    Ok(PendingUnit { label: label(kernel), symbol: SYMBOL.to_owned(), source })
}

fn label(kernel: &device::Kernel) -> String {
    format!("{} ({})", kernel.instance, kernel.file)
}

/// The judge's kernels that one device has loaded, or why it could not.
pub type JudgeKernels = HashMap<(device::Kernel, Hardware), Result<Kernel, Halt>>;

/// A device that judges and does nothing else.
pub struct JudgeDevice {
    device: Box<dyn Device>,
    kernels: JudgeKernels,
    regions: Vec<Region>,
    /// Set while it holds on to freed memory.
    capacity: Option<Capacity>,
}

impl JudgeDevice {
    /// `engine` is `cuda`, `hip` or `emu`.
    pub fn open(engine: Engine, gpu: usize) -> anyhow::Result<Self> {
        let device = match engine {
            Engine::Cuda => open_gpu(Vendor::Nvidia, gpu)?,
            Engine::Hip => open_gpu(Vendor::Amd, gpu)?,
            _ => Box::new(emu::Emu::open()?),
        };
        Ok(Self { device, kernels: JudgeKernels::new(), regions: Vec::new(), capacity: None })
    }

    pub fn lend<'a>(&'a mut self, hardware: &'a Hardware) -> Lent<'a> {
        let capacity = *self.capacity.get_or_insert_with(|| {
            self.device.hoard(true);
            capacity(&*self.device)
        });
        Lent { device: &mut *self.device, kernels: &mut self.kernels, hardware, capacity, regions: &mut self.regions }
    }

    /// Gives the memory that it has freed back to the driver.
    pub fn rest(&mut self) {
        if self.capacity.take().is_some() {
            self.device.hoard(false);
        }
    }
}

pub(super) fn capacity(device: &dyn Device) -> Capacity {
    device.queue().map_or(EMULATED, |queue| Capacity {
        bytes: device.free_bytes().unwrap_or(0) / PART_OF_FREE_MEMORY,
        blocks: queue.multiprocessors * BLOCKS_PER_MULTIPROCESSOR,
    })
}

pub struct Lent<'a> {
    pub(super) device: &'a mut dyn Device,
    pub(super) kernels: &'a mut JudgeKernels,
    pub(super) hardware: &'a Hardware,
    pub(super) capacity: Capacity,
    /// Those of its buffers.
    pub(super) regions: &'a mut Vec<Region>,
}

fn text(stop: Stop) -> String {
    match stop {
        Stop::Failed(failure) => failure.message.lines().next().unwrap_or_default().to_owned(),
        Stop::Unsupported(why) | Stop::Skipped(why) => why,
    }
}

fn failed(stop: Stop) -> Halt {
    Halt::Failed(text(stop))
}

impl Lent<'_> {
    fn region(&self, buffer: Buffer) -> Region {
        *self.regions.iter().rfind(|region| region.id == buffer.id).expect("a buffer that is not freed")
    }

    /// Copies a buffer to `target`, which has its size.
    pub fn read_into(&mut self, buffer: Buffer, target: &mut [u8]) -> Result<(), Halt> {
        let region = self.region(buffer);
        let mut visit = |offset, window: &[u8]| {
            let [of_window, of_buffer] = overlap(region, buffer, offset, window.len());
            bulk::copy(&window[of_window], &mut target[of_buffer]);
        };
        self.device.read(region, &mut visit).map_err(failed)
    }
}

/// The bytes that a window of a region has in common with the buffer inside it, as places in each of the two.
fn overlap(region: Region, buffer: Buffer, offset: usize, len: usize) -> [std::ops::Range<usize>; 2] {
    let [start, end] = [offset, offset + len].map(|at| at.saturating_sub(region.before).min(buffer.bytes));
    let first = (region.before + start).saturating_sub(offset).min(len);
    [first..first + end - start, start..end]
}

impl device::Device for Lent<'_> {
    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer, Halt> {
        // Another process may have taken the memory, which is no fault of the device.
        let region =
            self.device.allocate("a buffer of the judge", bytes, FIRST).map_err(|stop| Halt::Declined(text(stop)))?;
        self.regions.push(region);
        Ok(Buffer { id: region.id, address: region.address, bytes })
    }

    fn free_from(&mut self, first: Buffer) {
        self.regions.retain(|region| region.id < first.id);
        self.device.free_from(first.id);
    }

    fn write(&mut self, buffer: Buffer, bytes: &[u8]) -> Result<(), Halt> {
        let region = self.region(buffer);
        let mut fill = |offset, window: &mut [u8]| {
            let [of_window, of_buffer] = overlap(region, buffer, offset, window.len());
            bulk::copy(&bytes[of_buffer], &mut window[of_window]);
        };
        self.device.write(region, &mut fill).map_err(failed)
    }

    fn read(&mut self, buffer: Buffer) -> Result<Vec<u8>, Halt> {
        let mut bytes = vec![0; buffer.bytes];
        self.read_into(buffer, &mut bytes).map(|()| bytes)
    }

    fn launch(&mut self, kernel: &device::Kernel, blocks: usize, args: &[u8]) -> Result<(), Halt> {
        let (key, label) = ((kernel.clone(), self.hardware.clone()), label(kernel));
        if !self.kernels.contains_key(&key) {
            let pending = pending_unit(kernel, self.hardware).map_err(Halt::Failed)?;
            // Such as a math function that a bare clang lacks for HIP.
            let refusal = |stop| Halt::Declined(format!("{label} does not compile: {}", text(stop)));
            self.kernels.insert(key.clone(), self.device.load(&pending.unit(self.hardware)).map_err(refusal));
        }
        let loaded = self.kernels[&key].clone()?;
        if loaded.argument_bytes != Some(args.len()) {
            return Err(Halt::Failed(format!("{label} does not take {} bytes of arguments", args.len())));
        }
        let blocks = i32::try_from(blocks).map_err(|_| Halt::Declined(format!("{blocks} blocks exceed a grid")))?;
        self.device.launch(loaded, blocks as u32, args, FIRST).map_err(failed)
    }
}
