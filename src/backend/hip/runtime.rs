//! The calls into the HIP runtime, behind types that own what they return.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::{fmt, ptr};

use hip_sys::hiprt as sys;

use crate::backend::device::MOST_ARGUMENT_BYTES;

// `hipGetDeviceProperties` is the symbol that ROCm 6 and 7 keep for this layout. Their headers turn the name into
// `hipGetDevicePropertiesR0600`, which fills a larger struct and must never be given this one.
const _: () = assert!(size_of::<sys::hipDeviceProp_t>() == 792);
const _: () = assert!(std::mem::offset_of!(sys::hipDeviceProp_t, gcnArchName) == 396);

/// A `hipError_t`, as a number: hip-sys makes it an enum that lacks the codes of ROCm 7, and a Rust enum must never
/// hold another value than its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Error(u32);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const NO_DEVICE: Self = Self(sys::hipError_t::hipErrorNoDevice as u32);
    const NOT_FOUND: Self = Self(sys::hipError_t::hipErrorNotFound as u32);
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        type Namer<Code> = unsafe extern "C" fn(Code) -> *const c_char;
        // SAFETY: the enum is a `u32` in C, where any value gets a static string.
        let name = unsafe {
            CStr::from_ptr(std::mem::transmute::<Namer<sys::hipError_t>, Namer<u32>>(sys::hipGetErrorName)(self.0))
        };
        write!(f, "{} ({})", name.to_string_lossy(), self.0)
    }
}

/// A function of hip-sys, called with its own parameter types, whose status is taken as a number.
trait Call<Arguments> {
    /// # Safety
    /// As for the function itself.
    unsafe fn status(self, arguments: Arguments) -> u32;
}

macro_rules! impl_call {
    ($([$($Type:ident $argument:ident)*])*) => {$(
        impl<$($Type),*> Call<($($Type,)*)> for unsafe extern "C" fn($($Type),*) -> sys::hipError_t {
            unsafe fn status(self, ($($argument,)*): ($($Type,)*)) -> u32 {
                // SAFETY: the enum is `repr(u32)`, and the callee is C, to which they are one type.
                unsafe { std::mem::transmute::<Self, unsafe extern "C" fn($($Type),*) -> u32>(self)($($argument),*) }
            }
        }
    )*};
}

impl_call!([] [A a] [A a B b] [A a B b C c] [A a B b C c D d] [A a B b C c D d E e]);
impl_call!([A a B b C c D d E e F f G g H h I i J j K k]);

macro_rules! call {
    (@inferred $argument:expr) => { _ };
    ($function:ident($($argument:expr),*)) => {{
        let function: unsafe extern "C" fn($(call!(@inferred $argument)),*) -> _ = sys::$function;
        match function.status(($($argument,)*)) {
            0 => Ok(()),
            code => Err(Error(code)),
        }
    }};
}

/// The library that these calls go to.
pub fn library() -> Option<PathBuf> {
    crate::backend::hosted::toolchain::library_at(sys::hipGetDeviceCount as *const c_void)
}

/// Such as `6.3.42134`.
pub fn version() -> Result<String> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(hipRuntimeGetVersion(&raw mut version)) }?;
    Ok(format!("{}.{}.{}", version / 10_000_000, version / 100_000 % 100, version % 100_000))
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
    let text = |field: &[c_char]| field.iter().take_while(|&&it| it != 0).map(|&it| char::from(it as u8)).collect();
    let describe = |ordinal: c_int| {
        let mut found = sys::hipDeviceProp_t::default();
        // SAFETY: the struct has the layout that this symbol fills.
        unsafe { call!(hipGetDeviceProperties(&raw mut found, ordinal)) }?;
        Ok(Properties {
            name: text(&found.name),
            target: text(&found.gcnArchName),
            version: (found.major as u32, found.minor as u32),
            warp: found.warpSize as u32,
            shared_bytes: found.sharedMemPerBlock as u32,
            compute_units: found.multiProcessorCount as usize,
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
pub struct Module(sys::hipModule_t);

#[derive(Clone, Copy)]
pub struct Function(sys::hipFunction_t);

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
        let (mut bytes, which) = (0, sys::hipFunction_attribute::HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
        // SAFETY: the function's module is loaded, and the pointer is to a live integer.
        unsafe { call!(hipFuncGetAttribute(&raw mut bytes, which, self.0)) }?;
        Ok(bytes as usize)
    }
}

/// An instantiated graph. Like a buffer, it is freed by a call.
pub struct Graph(sys::hipGraphExec_t);

impl Graph {
    pub fn free(self) -> Result<()> {
        // SAFETY: it came from `hipGraphInstantiate`, and each launch of it was waited for.
        unsafe { call!(hipGraphExecDestroy(self.0)) }
    }
}

/// The one stream of a worker, which lasts as long as the process. The default stream could not be captured.
pub struct Stream(sys::hipStream_t);

impl Stream {
    /// It also makes that GPU this thread's current one.
    pub fn on_device(ordinal: usize) -> Result<Self> {
        let mut stream = ptr::null_mut();
        // SAFETY: the runtime checks the ordinal, and the pointer is to a live pointer.
        unsafe {
            call!(hipSetDevice(ordinal as c_int))?;
            call!(hipStreamCreateWithFlags(&raw mut stream, sys::hipStreamNonBlocking))?;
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
    unsafe fn copy(&self, to: *mut c_void, from: *const c_void, bytes: usize, kind: sys::hipMemcpyKind) -> Result<()> {
        // SAFETY: the caller vouches for the memory, and the copy is over before this returns.
        unsafe { call!(hipMemcpyAsync(to, from, bytes, kind, self.0)) }?;
        self.synchronize()
    }

    pub fn write(&self, buffer: &Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let (mut image, bytes) = (vec![0u8; buffer.bytes], buffer.bytes);
        fill(&mut image);
        // SAFETY: both have that many bytes.
        unsafe { self.copy(buffer.pointer, image.as_ptr().cast(), bytes, sys::hipMemcpyKind::hipMemcpyHostToDevice) }
    }

    pub fn read(&self, buffer: &Buffer) -> Result<Vec<u8>> {
        let (mut image, kind) = (vec![0u8; buffer.bytes], sys::hipMemcpyKind::hipMemcpyDeviceToHost);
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
        unsafe { call!(hipStreamBeginCapture(self.0, sys::hipStreamCaptureMode::hipStreamCaptureModeGlobal)) }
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
struct Event(sys::hipEvent_t);

impl Event {
    fn new() -> Result<Self> {
        let mut event = ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        unsafe { call!(hipEventCreate(&raw mut event)) }?;
        Ok(Self(event))
    }
}
