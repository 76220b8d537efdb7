//! Finds the NVIDIA driver and its GPUs. cudarc panics on a missing library, so this asks first.

use cudarc::driver::{CudaContext, CudaEvent, DriverError, result, sys};
use te_check_references::Fp8Flavour;

use crate::arch::Vendor;
use crate::backend::{Gpu, NoGpu};

/// CUDA 12.0.
const OLDEST_DRIVER: i32 = 12_000;

/// The error's name and text, as in `CUDA_ERROR_ILLEGAL_ADDRESS (an illegal memory access ...)`.
pub fn error_text(error: DriverError) -> String {
    let text = error.error_string().map(|text| format!(" ({})", text.to_string_lossy()));
    format!("{:?}{}", error.0, text.unwrap_or_default())
}

/// As 1000 times the major version plus 10 times the minor.
pub fn version() -> Result<i32, NoGpu> {
    // SAFETY: this only loads the driver library, which is made to be loaded.
    if !unsafe { sys::is_culib_present() } {
        return Err(NoGpu::NoDriver);
    }
    let mut version = 0;
    // SAFETY: the library is present, and the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
    Ok(version)
}

pub fn version_text(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// By default every synchronize hands freed memory back to the driver, and workers queue for it there.
pub fn keep_freed_memory(context: &CudaContext, mut bytes: u64) -> Result<(), DriverError> {
    if !context.has_async_alloc() {
        return Ok(());
    }
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device has pools, and this attribute is a 64-bit integer.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        result::mem_pool::set_attribute(pool, threshold, (&raw mut bytes).cast())
    }
}

/// cudarc's own function calls `cuEventElapsedTime_v2`, and panics on a driver before CUDA 12.8, which lacks that.
pub fn milliseconds_between(start: &CudaEvent, end: &CudaEvent) -> Result<f32, DriverError> {
    type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
    end.synchronize()?;
    let mut milliseconds = 0.0;
    // SAFETY: the driver is loaded, this is the function's signature, and both events have happened.
    unsafe {
        let elapsed = sys::culib().get::<Elapsed>("cuEventElapsedTime");
        let elapsed = elapsed.map_err(|_| DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND))?;
        elapsed(&raw mut milliseconds, start.cu_event(), end.cu_event()).result().map(|()| milliseconds)
    }
}

fn failed(error: DriverError) -> NoGpu {
    NoGpu::Failed(format!("the NVIDIA driver failed with {}", error_text(error)))
}

/// Never an empty list. It makes no context, so the caller holds no GPU memory.
pub fn find_gpus() -> Result<Vec<Gpu>, NoGpu> {
    let version = version()?;
    result::init().map_err(failed)?;
    if version < OLDEST_DRIVER {
        return Err(NoGpu::Failed(format!(
            "the NVIDIA driver is for CUDA {}, and 12.0 or later is needed",
            version_text(version)
        )));
    }
    let describe = |ordinal: i32| {
        let device = result::device::get(ordinal)?;
        // SAFETY: the device was just returned by the driver.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) };
        let major = attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Gpu {
            ordinal: ordinal as usize,
            name: result::device::get_name(device)?,
            arch: format!("sm{major}{minor}"),
            vendor: Vendor::Nvidia,
            warp: attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)? as u32,
            shared_bytes: attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as u32,
            fp8: Fp8Flavour::Ocp,
        })
    };
    let gpus: Vec<_> =
        (0..result::device::get_count().map_err(failed)?).map(describe).collect::<Result<_, _>>().map_err(failed)?;
    if gpus.is_empty() { Err(NoGpu::Failed("the NVIDIA driver sees no GPU".to_owned())) } else { Ok(gpus) }
}
