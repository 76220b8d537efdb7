//! The calls into the HIP runtime, behind types that own what they return.

use std::ffi::{CStr, CString, c_int, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fmt, ptr};

use anyhow::Context;
use libloading::os::unix::Library;

use super::api::{self, Api, DeviceProperties, Handle};
use super::rocm;
use crate::backend::device::MOST_ARGUMENT_BYTES;

/// A `hipError_t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error(u32);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const NO_DEVICE: Self = Self(api::ERROR_NO_DEVICE);
    const NOT_FOUND: Self = Self(api::ERROR_NOT_FOUND);
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: any value gets a static string.
        let name = RUNTIME.as_ref().map(|(api, _)| unsafe { CStr::from_ptr((api.hipGetErrorName)(self.0)) });
        write!(f, "{} ({})", name.unwrap_or_default().to_string_lossy(), self.0)
    }
}

/// The runtime's functions, and its file. One that is loaded already, as for Transformer Engine, comes first.
static RUNTIME: LazyLock<anyhow::Result<(Api, PathBuf)>> = LazyLock::new(|| {
    let symbol = "hipGetDeviceCount";
    let path = rocm::file_of(&Library::this(), symbol).or_else(|| rocm::find("libamdhip64", symbol));
    let path = path.context(
        "no HIP runtime (libamdhip64.so) was found; install ROCm, name its folder in ROCM_PATH, or use --backend emu",
    )?;
    // SAFETY: the library is a HIP runtime, and is never closed.
    let api = rocm::load(&path).map_err(anyhow::Error::from).and_then(|library| unsafe { Api::of(library) });
    Ok((api.with_context(|| format!("cannot use {}", path.display()))?, path))
});

/// With no runtime, there is no device.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match RUNTIME.as_ref().map_or(api::ERROR_NO_DEVICE, |(api, _)| (api.$function)($($argument),*)) {
            0 => Ok(()),
            code => Err(Error(code)),
        }
    };
}

/// The library that these calls go to, or why there is none.
pub fn library() -> anyhow::Result<PathBuf> {
    RUNTIME.as_ref().map(|(_, path)| path.clone()).map_err(|why| anyhow::anyhow!("{why:#}"))
}

/// Such as `6.3.42134`.
pub fn version() -> Result<String> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(hipRuntimeGetVersion(&raw mut version)) }?;
    Ok(format!("{}.{}.{}", version / 10_000_000, version / 100_000 % 100, version % 100_000))
}

/// The memory of this thread's GPU that nobody has allocated.
pub fn free_bytes() -> Result<usize> {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe { call!(hipMemGetInfo(&raw mut free, &raw mut total)) }.map(|()| free)
}

pub struct Properties {
    pub name: String,
    /// Such as `gfx942:sramecc+:xnack-`.
    pub target: String,
    pub version: (u32, u32),
    pub warp: u32,
    pub shared_bytes: u32,
    pub compute_units: usize,
}

/// Those that the masks leave. It does not call `hipInit`, whose error for "none" differs between releases.
pub fn devices() -> Result<Vec<Properties>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(hipGetDeviceCount(&raw mut count)) }?;
    // The runtime fills these with `strncpy`, so the NUL may be missing.
    let text = |field: &[u8]| field.iter().take_while(|&&it| it != 0).map(|&it| char::from(it)).collect();
    let describe = |ordinal: c_int| {
        // SAFETY: it has only numbers.
        let mut found: DeviceProperties = unsafe { std::mem::zeroed() };
        // SAFETY: the struct has the layout that this symbol fills.
        unsafe { call!(hipGetDeviceProperties(&raw mut found, ordinal)) }?;
        Ok(Properties {
            name: text(&found.name),
            target: text(&found.target),
            version: (found.major as u32, found.minor as u32),
            warp: found.warp as u32,
            shared_bytes: found.shared_bytes as u32,
            compute_units: found.compute_units as usize,
        })
    };
    (0..count).map(describe).collect()
}

/// Device memory. It has no `Drop`, because freeing can fail, and that error must not be lost.
pub struct Buffer {
    pointer: *mut c_void,
    bytes: usize,
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut pointer = ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        unsafe { call!(hipMalloc(&raw mut pointer, bytes)) }?;
        Ok(Self { pointer, bytes })
    }

    pub fn address(&self) -> u64 {
        self.pointer as u64
    }

    pub fn free(self) -> Result<()> {
        // SAFETY: it came from `hipMalloc`, and `hipFree` waits for the device.
        unsafe { call!(hipFree(self.pointer)) }
    }
}

/// A loaded code object. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Module(Handle);

#[derive(Clone, Copy)]
pub struct Function(Handle);

impl Module {
    pub fn load(code_object: Vec<u8>) -> Result<Self> {
        let (mut module, image) = (ptr::null_mut(), code_object.leak().as_ptr().cast());
        // SAFETY: the image is a whole ELF file from a compiler, and stays in place for as long as the module.
        unsafe { call!(hipModuleLoadData(&raw mut module, image)) }?;
        Ok(Self(module))
    }

    pub fn function(self, name: &str) -> Result<Function> {
        let (mut function, name) = (ptr::null_mut(), CString::new(name).map_err(|_| Error::NOT_FOUND)?);
        // SAFETY: the module is loaded, and the name outlives the call.
        unsafe { call!(hipModuleGetFunction(&raw mut function, self.0, name.as_ptr())) }?;
        Ok(Function(function))
    }

    /// The bytes of a `__device__` variable.
    pub fn global(self, name: &CStr, stream: &Stream) -> Result<Vec<u8>> {
        let (mut pointer, mut bytes) = (ptr::null_mut(), 0);
        // SAFETY: the module is loaded, and the pointers are to live values.
        unsafe { call!(hipModuleGetGlobal(&raw mut pointer, &raw mut bytes, self.0, name.as_ptr())) }?;
        stream.read(&Buffer { pointer, bytes })
    }
}

impl Function {
    pub fn static_shared_bytes(self) -> Result<usize> {
        let (mut bytes, which) = (0, api::SHARED_SIZE_BYTES);
        // SAFETY: the function's module is loaded, and the pointer is to a live integer.
        unsafe { call!(hipFuncGetAttribute(&raw mut bytes, which, self.0)) }?;
        Ok(bytes as usize)
    }
}

/// An instantiated graph. Like a buffer, it is freed by a call.
pub struct Graph(Handle);

impl Graph {
    pub fn free(self) -> Result<()> {
        // SAFETY: it came from `hipGraphInstantiate`, and each launch of it was waited for.
        unsafe { call!(hipGraphExecDestroy(self.0)) }
    }
}

/// The one stream of a worker, which lasts as long as the process. The default stream could not be captured.
pub struct Stream(Handle);

impl Stream {
    /// It also makes that GPU this thread's current one.
    pub fn on_device(ordinal: usize) -> Result<Self> {
        let mut stream = ptr::null_mut();
        // SAFETY: the runtime checks the ordinal, and the pointer is to a live pointer.
        unsafe {
            call!(hipSetDevice(ordinal as c_int))?;
            call!(hipStreamCreateWithFlags(&raw mut stream, api::STREAM_NON_BLOCKING))?;
        }
        Ok(Self(stream))
    }

    pub fn handle(&self) -> usize {
        self.0 as usize
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(hipStreamSynchronize(self.0)) }
    }

    /// Waits for the other streams of its GPU too.
    pub fn synchronize_device(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { call!(hipDeviceSynchronize()) }
    }

    /// # Safety
    /// Both sides must have room for `bytes`, and be where `kind` says.
    unsafe fn copy(&self, to: *mut c_void, from: *const c_void, bytes: usize, kind: u32) -> Result<()> {
        // SAFETY: the caller vouches for the memory, and the copy is over before this returns.
        unsafe { call!(hipMemcpyAsync(to, from, bytes, kind, self.0)) }?;
        self.synchronize()
    }

    pub fn write(&self, buffer: &Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let (mut image, bytes) = (vec![0u8; buffer.bytes], buffer.bytes);
        fill(&mut image);
        // SAFETY: both have that many bytes.
        unsafe { self.copy(buffer.pointer, image.as_ptr().cast(), bytes, api::HOST_TO_DEVICE) }
    }

    pub fn read(&self, buffer: &Buffer) -> Result<Vec<u8>> {
        let (mut image, kind) = (vec![0u8; buffer.bytes], api::DEVICE_TO_HOST);
        // SAFETY: both have that many bytes.
        unsafe { self.copy(image.as_mut_ptr().cast(), buffer.pointer, buffer.bytes, kind) }.map(|()| image)
    }

    /// Starts a kernel that takes one struct. Unlike CUDA, HIP needs no opting in to a large dynamic shared memory.
    pub fn launch(&self, function: Function, blocks: u32, threads: u32, shared: u32, arguments: &[u8]) -> Result<()> {
        let mut bytes = [0u8; MOST_ARGUMENT_BYTES];
        bytes[..arguments.len()].copy_from_slice(arguments);
        let mut parameters = [bytes.as_mut_ptr().cast::<c_void>()];
        // SAFETY: the runtime copies as many bytes as the kernel declares, during this call, under capture too. The
        // kernel reaches device memory, which is what is under test.
        unsafe {
            call!(hipModuleLaunchKernel(
                function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.0,
                parameters.as_mut_ptr(),
                ptr::null_mut()
            ))
        }
    }

    /// In the strictest mode: any call that waits for the GPU is then an error.
    pub fn begin_capture(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(hipStreamBeginCapture(self.0, api::CAPTURE_GLOBAL)) }
    }

    pub fn end_capture(&self) -> Result<Graph> {
        let (mut graph, mut ready) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are to live pointers, the error node and the log are optional, and an instantiated
        // graph is a copy of the captured one.
        unsafe {
            call!(hipStreamEndCapture(self.0, &raw mut graph))?;
            let made = call!(hipGraphInstantiate(&raw mut ready, graph, ptr::null_mut(), ptr::null_mut(), 0));
            made.and(call!(hipGraphDestroy(graph)))?;
        }
        Ok(Graph(ready))
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the graph and the stream are alive.
        unsafe { call!(hipGraphLaunch(graph.0, self.0)) }?;
        self.synchronize()
    }

    /// Zeroes `first`, and gives the milliseconds of a replay that follows at once.
    pub fn time(&self, graph: &Graph, first: &Buffer) -> Result<f32> {
        let (start, end, mut milliseconds) = (Event::new()?, Event::new()?, 0.0);
        // SAFETY: the buffer has that many bytes, all handles are alive, and the events are destroyed after their use.
        unsafe {
            call!(hipMemsetAsync(first.pointer, 0, first.bytes, self.0))?;
            call!(hipEventRecord(start.0, self.0))?;
            call!(hipGraphLaunch(graph.0, self.0))?;
            call!(hipEventRecord(end.0, self.0))?;
            self.synchronize()?;
            call!(hipEventElapsedTime(&raw mut milliseconds, start.0, end.0))?;
            call!(hipEventDestroy(start.0)).and(call!(hipEventDestroy(end.0)))?;
        }
        Ok(milliseconds)
    }
}

/// One that an error leaves behind goes with the worker, which that error ends.
struct Event(Handle);

impl Event {
    fn new() -> Result<Self> {
        let mut event = ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        unsafe { call!(hipEventCreate(&raw mut event)) }?;
        Ok(Self(event))
    }
}
