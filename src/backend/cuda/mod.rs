//! An NVIDIA GPU as a [`Device`], through cudarc. The driver and NVRTC are loaded at run time.

mod driver;
mod nvrtc;
mod window;

use std::sync::Arc;

use anyhow::{Context, anyhow};
use cudarc::driver::sys::{
    CUdevice_attribute, CUevent_flags, CUfunction_attribute, CUgraphInstantiate_flags, CUstreamCaptureMode,
};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use te_check_reports::FailureKind;

pub use self::driver::find_gpus;
pub use self::nvrtc::Nvrtc;
use self::window::Window;
use super::device::{Device, Fill, Kernel, MOST_ARGUMENT_BYTES, Queue, Region, Unit, Visit, guards};
use super::trials::Trial;
use super::{Description, NoGpu, Stop};

/// The freed memory that a worker usually keeps.
const KEPT_BYTES: u64 = 256 << 20;

pub struct Cuda {
    stream: Arc<CudaStream>,
    window: Window,
    nvrtc: Nvrtc,
    description: Description,
    buffers: Vec<CudaSlice<u8>>,
    kernels: Vec<(String, CudaFunction)>,
    capturing: bool,
    graph: Option<CudaGraph>,
}

/// The driver copies as many of these bytes as the kernel declares.
#[repr(C, align(8))]
struct ArgumentBytes([u8; MOST_ARGUMENT_BYTES]);

// SAFETY: plain bytes mean the same on both sides.
unsafe impl DeviceRepr for ArgumentBytes {}

/// Any device error is a crash: most of them leave the context unusable.
fn crash(doing: &str) -> impl Fn(DriverError) -> Stop {
    move |error| Stop::failed(FailureKind::Crash, format!("{doing} failed with {}", driver::error_text(error)))
}

impl Cuda {
    pub fn open(ordinal: usize) -> anyhow::Result<Self> {
        let gpus = find_gpus().map_err(|why| match why {
            NoGpu::NoDriver => anyhow!(
                "no NVIDIA driver (libcuda.so.1) was found; it needs an NVIDIA GPU, with a driver for CUDA 12 or later"
            ),
            NoGpu::Failed(_) => anyhow!("{why}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
        })?;
        let gpu = gpus.get(ordinal).with_context(|| format!("there is no GPU {ordinal}"))?;
        let driver = driver::version()?;
        let nvrtc = Nvrtc::find(driver / 1000)?;
        let context = CudaContext::new(ordinal)
            .and_then(|context| driver::keep_freed_memory(&context, KEPT_BYTES).map(|()| context))
            .map_err(|error| anyhow!("cannot open GPU {ordinal}: {}", driver::error_text(error)))?;
        // SAFETY: all work goes to one stream, so no buffer needs an event to order its uses.
        unsafe { context.disable_event_tracking() };
        let versions = [("driver", driver::version_text(driver)), ("nvrtc", nvrtc.version.clone())];
        // The default stream cannot be captured.
        let stream =
            context.new_stream().map_err(|error| anyhow!("cannot make a stream: {}", driver::error_text(error)))?;
        Ok(Self {
            window: Window::new(stream.clone())
                .map_err(|error| anyhow!("cannot lock host memory: {}", driver::error_text(error)))?,
            stream,
            description: Description {
                device: format!("{} (GPU {ordinal})", gpu.name),
                version: nvrtc.version.clone(),
                versions: versions.map(|(name, version)| (name.to_owned(), version)).into(),
            },
            nvrtc,
            buffers: Vec::new(),
            kernels: Vec::new(),
            capturing: false,
            graph: None,
        })
    }
}

impl Device for Cuda {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn allocate(&mut self, name: &str, bytes: usize, _: Trial) -> Result<Region, Stop> {
        let (before, after) = guards(bytes);
        // SAFETY: any bytes are valid `u8`s, and `write` replaces them all before a kernel runs.
        let buffer = unsafe { self.stream.alloc::<u8>(before + bytes + after) }
            .map_err(crash(&format!("allocating `{name}`")))?;
        let address = buffer.device_ptr(&self.stream).0 + before as u64;
        self.buffers.push(buffer);
        Ok(Region { id: self.buffers.len() - 1, address, before, after })
    }

    fn write(&mut self, region: Region, fill: Fill) -> Result<(), Stop> {
        // It waits for each copy, since a library may use streams of its own, which do not wait for this one.
        self.window.write(&mut self.buffers[region.id], fill).map_err(crash("a copy to the GPU"))
    }

    fn read(&mut self, region: Region, visit: Visit) -> Result<(), Stop> {
        self.window.read(&self.buffers[region.id], visit).map_err(crash("a copy from the GPU"))
    }

    fn free_all(&mut self) {
        // cudarc keeps an error from freeing on the context, and the next call returns it.
        self.graph = None;
        self.buffers.clear();
    }

    fn free_from(&mut self, id: usize) {
        self.buffers.truncate(id);
    }

    fn free_bytes(&self) -> Option<usize> {
        cudarc::driver::result::mem_get_info().ok().map(|(free, _)| free)
    }

    fn hoard(&mut self, hoards: bool) {
        // The driver takes memory back when the stream is waited for. An error here shows again in the next call.
        let _ = driver::keep_freed_memory(self.stream.context(), if hoards { u64::MAX } else { KEPT_BYTES });
        let _ = self.stream.synchronize();
    }

    fn load(&mut self, unit: &Unit) -> Result<Kernel, Stop> {
        let (cubin, loading) = (self.nvrtc.compile(unit)?.0, format!("loading {}", unit.label));
        let module = self.stream.context().load_module(Ptx::from_binary(cubin)).map_err(crash(&loading))?;
        let function = module.load_function(unit.symbol).map_err(crash(&loading))?;
        let global = module.get_global("te_description", &self.stream).map_err(crash(&loading))?;
        let bytes = self.stream.clone_dtoh(&global).map_err(crash(&loading))?;
        let kernel = Kernel::from_bytes(self.kernels.len(), unit.label, &bytes)?;
        let dynamic_shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        function.set_attribute(dynamic_shared, kernel.dynamic_shared_bytes as i32).map_err(crash(&loading))?;
        self.kernels.push((unit.label.to_owned(), function));
        Ok(kernel)
    }

    fn launch(&mut self, kernel: Kernel, blocks: u32, arguments: &[u8], _: Trial) -> Result<(), Stop> {
        let (label, function) = &self.kernels[kernel.id];
        let mut bytes = ArgumentBytes([0; MOST_ARGUMENT_BYTES]);
        bytes.0[..arguments.len()].copy_from_slice(arguments);
        let config = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (kernel.threads, 1, 1),
            shared_mem_bytes: kernel.dynamic_shared_bytes,
        };
        // SAFETY: the kernel takes one struct of this size. It can reach device memory only, which is
        // what is under test, and the buffers stay alive until it has finished.
        let launched = unsafe { self.stream.launch_builder(function).arg(&bytes).launch(config) };
        launched.and_then(|_| if self.capturing { Ok(()) } else { self.stream.synchronize() }).map_err(crash(label))
    }

    fn queue(&self) -> Option<Queue> {
        let count = self.stream.context().attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Some(Queue { stream: self.stream.cu_stream() as usize, multiprocessors: count.ok()? as usize })
    }

    fn finish(&mut self, label: &str) -> Result<(), Stop> {
        if self.capturing { Ok(()) } else { self.stream.context().synchronize().map_err(crash(label)) }
    }

    fn begin_capture(&mut self) -> Result<(), Stop> {
        // The strictest mode: any call that waits for the GPU is then an error.
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
            .map_err(crash("starting a capture"))?;
        self.capturing = true;
        Ok(())
    }

    fn end_capture(&mut self) -> Result<(), Stop> {
        self.capturing = false;
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        self.graph = self.stream.end_capture(flags).map_err(crash("capturing a graph"))?;
        Ok(())
    }

    fn replay(&mut self) -> Result<(), Stop> {
        let launched = self.graph.as_ref().map_or(Ok(()), CudaGraph::launch);
        launched.and_then(|()| self.stream.synchronize()).map_err(crash("replaying the graph"))
    }

    fn time_replay(&mut self, evicting: Region) -> Result<f64, Stop> {
        let event = || self.stream.context().new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let milliseconds = event().and_then(|start| {
            let end = event()?;
            self.stream.memset_zeros(&mut self.buffers[evicting.id])?;
            start.record(&self.stream)?;
            self.graph.as_ref().map_or(Ok(()), CudaGraph::launch)?;
            end.record(&self.stream)?;
            driver::milliseconds_between(&start, &end)
        });
        Ok(f64::from(milliseconds.map_err(crash("timing the graph"))?) / 1e3)
    }
}
