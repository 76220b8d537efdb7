//! The functions of the HIP runtime that te-check calls. They are looked up at run time, so that one binary starts with
//! or without ROCm.
//!
//! The crate hip-sys declares the same functions, but it links to ROCm and does not build without it. So it is only used
//! to check these declarations, which the cargo feature `hip` does at compile time.

use std::ffi::{c_char, c_int, c_uint, c_void};

use anyhow::{Context, Result};
use libloading::os::unix::Library;

/// A stream, a module, a function, a graph, an event or device memory.
pub type Handle = *mut c_void;

/// Declares each constant, and checks it against the item of hip-sys with this path.
macro_rules! constants {
    ($($name:ident = $value:literal, $($theirs:ident)::+;)*) => {$(
        pub const $name: u32 = $value;
        #[cfg(feature = "hip")]
        const _: () = assert!($name == hip_sys::hiprt::$($theirs)::+ as u32);
    )*};
}

constants! {
    ERROR_NO_DEVICE = 100, hipError_t::hipErrorNoDevice;
    ERROR_NOT_FOUND = 500, hipError_t::hipErrorNotFound;
    HOST_TO_DEVICE = 1, hipMemcpyKind::hipMemcpyHostToDevice;
    DEVICE_TO_HOST = 2, hipMemcpyKind::hipMemcpyDeviceToHost;
    STREAM_NON_BLOCKING = 1, hipStreamNonBlocking;
    CAPTURE_GLOBAL = 0, hipStreamCaptureMode::hipStreamCaptureModeGlobal;
    SHARED_SIZE_BYTES = 1, hipFunction_attribute::HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
}

/// What the symbol `hipGetDeviceProperties` fills. The headers of ROCm 6 and later turn that name into
/// `hipGetDevicePropertiesR0600`, which fills a larger struct and must never be given this one.
#[repr(C)]
pub struct DeviceProperties {
    pub name: [u8; 256],
    _memory: usize,
    pub shared_bytes: usize,
    _registers: c_int,
    pub warp: c_int,
    _limits: [usize; 6],
    pub major: c_int,
    pub minor: c_int,
    pub compute_units: c_int,
    _others: [c_int; 14],
    pub target: [u8; 256],
    _rest: [u8; 140],
}

#[cfg(feature = "hip")]
const _: () = {
    use std::mem::offset_of;
    type Ours = DeviceProperties;
    type Theirs = hip_sys::hiprt::hipDeviceProp_t;
    assert!(size_of::<Ours>() == size_of::<Theirs>());
    assert!(offset_of!(Ours, shared_bytes) == offset_of!(Theirs, sharedMemPerBlock));
    assert!(offset_of!(Ours, warp) == offset_of!(Theirs, warpSize));
    assert!(offset_of!(Ours, major) == offset_of!(Theirs, major));
    assert!(offset_of!(Ours, compute_units) == offset_of!(Theirs, multiProcessorCount));
    assert!(offset_of!(Ours, target) == offset_of!(Theirs, gcnArchName));
};

/// A status is a plain number here. hip-sys makes it an enum that lacks the codes of ROCm 7.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `library` must be a HIP runtime, and stay loaded.
            pub unsafe fn of(library: &Library) -> Result<Self> {
                // SAFETY: the caller vouches for the library, and these are its signatures.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }.context(concat!("it has no ", stringify!($name)))?,)* })
            }
        }

        // Each closure compiles only if hip-sys has as many parameters, each of the same size.
        $(
            #[cfg(feature = "hip")]
            #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute, unnecessary_transmutes)]
            // SAFETY: it is never called.
            const _: fn($($type),*) = |$($parameter),*| _ = unsafe { hip_sys::hiprt::$name($(std::mem::transmute($parameter)),*) };
        )*
    };
}

functions! {
    hipGetErrorName(status: u32) -> *const c_char;
    hipRuntimeGetVersion(version: *mut c_int) -> u32;
    hipGetDeviceCount(count: *mut c_int) -> u32;
    hipGetDeviceProperties(properties: *mut DeviceProperties, device: c_int) -> u32;
    hipSetDevice(device: c_int) -> u32;
    hipDeviceSynchronize() -> u32;
    hipMalloc(memory: *mut Handle, bytes: usize) -> u32;
    hipMemGetInfo(free: *mut usize, total: *mut usize) -> u32;
    hipFree(memory: Handle) -> u32;
    hipMemcpyAsync(to: Handle, from: *const c_void, bytes: usize, kind: u32, stream: Handle) -> u32;
    hipMemsetAsync(memory: Handle, value: c_int, bytes: usize, stream: Handle) -> u32;
    hipModuleLoadData(module: *mut Handle, image: *const c_void) -> u32;
    hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> u32;
    hipModuleGetGlobal(memory: *mut Handle, bytes: *mut usize, module: Handle, name: *const c_char) -> u32;
    hipFuncGetAttribute(value: *mut c_int, attribute: u32, function: Handle) -> u32;
    hipModuleLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Handle, parameters: *mut Handle, extra: *mut Handle
    ) -> u32;
    hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> u32;
    hipStreamSynchronize(stream: Handle) -> u32;
    hipStreamBeginCapture(stream: Handle, mode: u32) -> u32;
    hipStreamEndCapture(stream: Handle, graph: *mut Handle) -> u32;
    hipGraphInstantiate(ready: *mut Handle, graph: Handle, node: *mut Handle, log: *mut c_char, room: usize) -> u32;
    hipGraphLaunch(ready: Handle, stream: Handle) -> u32;
    hipGraphDestroy(graph: Handle) -> u32;
    hipGraphExecDestroy(ready: Handle) -> u32;
    hipEventCreate(event: *mut Handle) -> u32;
    hipEventRecord(event: Handle, stream: Handle) -> u32;
    hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> u32;
    hipEventDestroy(event: Handle) -> u32;
}
