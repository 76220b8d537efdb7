//! The small interface that launch plans and buffers need from a GPU, or from its emulation.

use te_check_reports::FailureKind;

use super::trials::{Order, Trial};
use super::{Description, Stop};
use crate::arch::Hardware;

/// The most bytes of arguments that a kernel may take.
pub const MOST_ARGUMENT_BYTES: usize = 1024;
const GUARD_BYTES: usize = 4096;
/// Set under a memory checker, which cannot see an access that lands in guard bytes.
const NO_GUARDS_VARIABLE: &str = "TE_CHECK_NO_GUARD_BYTES";

/// The bytes to put before and after a buffer on a GPU.
pub fn guards(bytes: usize) -> (usize, usize) {
    let guard = if std::env::var_os(NO_GUARDS_VARIABLE).is_some_and(|set| !set.is_empty()) { 0 } else { GUARD_BYTES };
    // An empty buffer still needs an address, because null means that a tensor is absent.
    (guard, guard.max(if bytes == 0 { 16 } else { 0 }))
}

/// An allocation: a 16-byte aligned buffer, with room for guard bytes on both sides.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub id: usize,
    /// Of the buffer, as kernels see it.
    pub address: u64,
    pub before: usize,
    pub after: usize,
}

/// One kernel, ready for a compiler.
pub struct Unit<'a> {
    /// Such as `Quantize<bf16, e4m3fn> (quantize.cu)`.
    pub label: &'a str,
    pub symbol: &'a str,
    /// With its includes expanded, and all definitions but the target's.
    pub source: &'a str,
    pub hardware: &'a Hardware,
    pub order: Order,
}

impl Unit<'_> {
    pub fn refusal(&self, why: &str) -> Stop {
        Stop::failed(FailureKind::Compile, format!("cannot load {}: {why}", self.label))
    }

    /// `bytes` counts static and dynamic shared memory.
    pub fn check_shared(&self, bytes: usize) -> Result<(), Stop> {
        let Hardware { name, shared_bytes: limit, .. } = self.hardware;
        let why = || format!("it needs {bytes} bytes of shared memory, and {name} has {limit}");
        if bytes <= *limit as usize { Ok(()) } else { Err(self.refusal(&why())) }
    }

    /// `lanes` is what the GPU or its compiler says.
    pub fn check_warp(&self, lanes: u32) -> Result<(), Stop> {
        let Hardware { name, warp, .. } = self.hardware;
        let message = || format!("the file of {name} says `warp: {warp}`, but that GPU's warps have {lanes} lanes");
        if lanes == *warp { Ok(()) } else { Err(Stop::failed(FailureKind::Compile, message())) }
    }
}

/// A loaded kernel, and what its source declares about it.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub id: usize,
    pub threads: u32,
    pub tile_rows: usize,
    pub tile_cols: usize,
    pub dynamic_shared_bytes: u32,
    /// `None` if it was not compiled, and has another instance's geometry.
    pub argument_bytes: Option<usize>,
}

impl Kernel {
    /// From the bytes of its module's `te_description`.
    pub fn from_bytes(id: usize, label: &str, bytes: &[u8]) -> Result<Self, Stop> {
        let word = |i: usize| bytes.as_chunks().0.get(i).map_or(0, |&word| i32::from_le_bytes(word));
        Self::described(id, label, std::array::from_fn(word))
    }

    /// From the `te_description` array of its module.
    pub fn described(id: usize, label: &str, description: [i32; 5]) -> Result<Self, Stop> {
        match description {
            [threads @ 1..=1024, tile_rows @ (1..), tile_cols @ (1..), shared @ (0..), arguments @ (1..)] => Ok(Self {
                id,
                threads: threads as u32,
                tile_rows: tile_rows as usize,
                tile_cols: tile_cols as usize,
                dynamic_shared_bytes: shared as u32,
                argument_bytes: Some(arguments as usize),
            }),
            _ => Err(Stop::failed(
                FailureKind::Compile,
                format!("{label} declares an impossible geometry {description:?}"),
            )),
        }
    }
}

/// What a library needs in order to put its own work on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// The `cudaStream_t` or `hipStream_t` that launches and captures use.
    pub stream: usize,
    /// SMs, or compute units.
    pub multiprocessors: usize,
}

/// Sets the bytes of a region from an offset on.
pub type Fill<'a> = &'a mut dyn FnMut(usize, &mut [u8]);
/// Looks at the bytes of a region from an offset on.
pub type Visit<'a> = &'a mut dyn FnMut(usize, &[u8]);

pub trait Device {
    fn describe(&self) -> Description;

    fn controls_order(&self) -> bool;

    /// `name` is for messages. The trial may decide which end of the buffer is watched most closely.
    fn allocate(&mut self, name: &str, bytes: usize, trial: Trial) -> Result<Region, Stop>;

    /// Replaces a whole region, guards included, in as many windows as suit the device, from the first on.
    fn write(&mut self, region: Region, fill: Fill) -> Result<(), Stop>;

    /// Reads a whole region in the same way.
    fn read(&mut self, region: Region, visit: Visit) -> Result<(), Stop>;

    fn read_whole(&mut self, region: Region) -> Result<Vec<u8>, Stop> {
        let mut bytes = Vec::new();
        self.read(region, &mut |_, window| bytes.extend_from_slice(window)).map(|()| bytes)
    }

    fn free_all(&mut self);

    /// Frees the region with this id, and all that were allocated after it. Without this, they wait for [`Self::free_all`].
    fn free_from(&mut self, _id: usize) {}

    /// The memory that nobody has allocated. `None` if the device is not a real GPU.
    fn free_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether freed memory stays with this process. Allocating gigabytes anew takes longer than using them.
    fn hoard(&mut self, _hoards: bool) {}

    /// Compiles the unit, or takes it from the cache, and loads it.
    fn load(&mut self, unit: &Unit) -> Result<Kernel, Stop>;

    /// Runs a one-dimensional grid to its end, or records it during a capture.
    fn launch(&mut self, kernel: Kernel, blocks: u32, arguments: &[u8], trial: Trial) -> Result<(), Stop>;

    /// `None` if the device is not a real GPU.
    fn queue(&self) -> Option<Queue>;

    /// Waits for all that a library has started, on any stream. During a capture it does nothing.
    fn finish(&mut self, label: &str) -> Result<(), Stop>;

    /// From now on, work on the device's stream is recorded and not run. Nothing may be allocated, copied or loaded.
    fn begin_capture(&mut self) -> Result<(), Stop>;

    /// Keeps what was recorded, until [`Self::free_all`].
    fn end_capture(&mut self) -> Result<(), Stop>;

    /// Runs what was recorded to its end.
    fn replay(&mut self) -> Result<(), Stop>;

    /// Zeroes `evicting`, and returns the seconds between device events around a replay. The zeroing empties the
    /// caches, and keeps the GPU busy until the replay is queued.
    fn time_replay(&mut self, _evicting: Region) -> Result<f64, Stop> {
        Err(Stop::Unsupported("only a GPU has events".to_owned()))
    }
}
