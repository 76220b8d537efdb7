//! An AMD GPU as a [`Device`].

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use te_check_reports::FailureKind;

use super::runtime::{self, Buffer, Error, Function, Graph, Module, Properties, Stream};
use super::{Compiler, fp8_flavour, topology};
use crate::arch::{Vendor, canonical_name};
use crate::backend::device::{Device, Fill, Kernel, Queue, Region, Unit, Visit, guards};
use crate::backend::trials::Trial;
use crate::backend::{Description, Gpu, NoGpu, Stop};

const NO_DEVICE: &str = "the HIP runtime reports no device";

struct Hip {
    stream: Stream,
    gpu: Gpu,
    compute_units: usize,
    compiler: Compiler,
    description: Description,
    buffers: Vec<Buffer>,
    /// From freeing the last case's memory. The next allocation reports it.
    unreported: Option<Error>,
    kernels: Vec<(String, Function)>,
    capturing: bool,
    graph: Option<Graph>,
}

fn gpu_of(ordinal: usize, found: &Properties) -> Gpu {
    let arch = canonical_name(&found.target);
    // The name comes from a table of libdrm's, which containers often lack.
    let name = if found.name.is_empty() { format!("AMD {arch}") } else { found.name.clone() };
    let (warp, shared_bytes, fp8) = (found.warp, found.shared_bytes, fp8_flavour(found.version));
    Gpu { ordinal, name, arch, vendor: Vendor::Amd, warp, shared_bytes, fp8 }
}

fn devices() -> Result<Vec<Properties>, NoGpu> {
    match runtime::devices() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) | Err(Error::NO_DEVICE) => Err(match topology::gpus(Path::new("/"), &[]).len() {
            0 => NoGpu::NoDriver,
            listed => NoGpu::Failed(format!(
                "{NO_DEVICE}, though the driver lists {listed}; check HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES, \
                 CUDA_VISIBLE_DEVICES and the permissions of /dev/kfd"
            )),
        }),
        Err(error) => Err(NoGpu::Failed(format!("the HIP runtime failed with {error}"))),
    }
}

/// Never an empty list.
pub fn find_gpus() -> Result<Vec<Gpu>, NoGpu> {
    if runtime::library().is_err() {
        // Command tests and adapters can use the GPUs without a runtime in this process.
        let masks = [std::env::var("ROCR_VISIBLE_DEVICES").ok(), topology::visible_devices()];
        return Some(topology::gpus(Path::new("/"), &masks)).filter(|gpus| !gpus.is_empty()).ok_or(NoGpu::NoDriver);
    }
    Ok(devices()?.iter().enumerate().map(|(ordinal, found)| gpu_of(ordinal, found)).collect())
}

pub fn open(ordinal: usize) -> anyhow::Result<Box<dyn Device>> {
    let library = runtime::library()?;
    let devices = match devices() {
        Err(NoGpu::NoDriver) => bail!("{NO_DEVICE}; it needs an AMD GPU, with /dev/kfd and /dev/dri"),
        found => found?,
    };
    let found = devices.get(ordinal).with_context(|| format!("there is no GPU {ordinal}"))?;
    let failed = |error| anyhow!("cannot open GPU {ordinal}: {error}");
    let (gpu, version) = (gpu_of(ordinal, found), runtime::version().map_err(failed)?);
    let compiler = Compiler::find(&gpu.arch, Some(&library))?;
    let versions = [("hip", &version), ("target", &found.target), (compiler.family, &compiler.version)];
    let versions = versions.map(|(name, version)| (name.to_owned(), version.clone())).into();
    Ok(Box::new(Hip {
        stream: Stream::on_device(ordinal).map_err(failed)?,
        description: Description { device: format!("{} (GPU {ordinal})", gpu.name), version, versions },
        gpu,
        compute_units: found.compute_units,
        compiler,
        buffers: Vec::new(),
        unreported: None,
        kernels: Vec::new(),
        capturing: false,
        graph: None,
    }))
}

/// Any device error is a crash. A stray access is not among them: the runtime aborts the process for that.
fn crash(doing: &str) -> impl Fn(Error) -> Stop {
    move |error| Stop::failed(FailureKind::Crash, format!("{doing} failed with {error}"))
}

impl Device for Hip {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn allocate(&mut self, name: &str, bytes: usize, _: Trial) -> Result<Region, Stop> {
        self.unreported.take().map_or(Ok(()), Err).map_err(crash("freeing memory"))?;
        let (before, after) = guards(bytes);
        let buffer = Buffer::new(before + bytes + after).map_err(crash(&format!("allocating `{name}`")))?;
        let region = Region { id: self.buffers.len(), address: buffer.address() + before as u64, before, after };
        self.buffers.push(buffer);
        Ok(region)
    }

    fn write(&mut self, region: Region, fill: Fill) -> Result<(), Stop> {
        self.stream.write(&self.buffers[region.id], |image| fill(0, image)).map_err(crash("a copy to the GPU"))
    }

    fn read(&mut self, region: Region, visit: Visit) -> Result<(), Stop> {
        self.stream.read(&self.buffers[region.id]).map(|image| visit(0, &image)).map_err(crash("a copy from the GPU"))
    }

    fn free_all(&mut self) {
        self.unreported = self.unreported.or(self.graph.take().and_then(|graph| graph.free().err()));
        self.free_from(0);
    }

    fn free_from(&mut self, id: usize) {
        for freed in self.buffers.drain(id..).map(Buffer::free) {
            self.unreported = self.unreported.or(freed.err());
        }
    }

    fn free_bytes(&self) -> Option<usize> {
        runtime::free_bytes().ok()
    }

    fn load(&mut self, unit: &Unit) -> Result<Kernel, Stop> {
        unit.check_warp(self.gpu.warp)?;
        let (code_object, loading) = (self.compiler.compile(unit)?, format!("loading {}", unit.label));
        let module = Module::load(code_object).map_err(crash(&loading))?;
        let function = module.function(unit.symbol).map_err(crash(&loading))?;
        let description = module.global(c"te_description", &self.stream).map_err(crash(&loading))?;
        let kernel = Kernel::from_bytes(self.kernels.len(), unit.label, &description)?;
        // A launch checks the dynamic part alone.
        let static_bytes = function.static_shared_bytes().map_err(crash(&loading))?;
        unit.check_shared(static_bytes + kernel.dynamic_shared_bytes as usize)?;
        self.kernels.push((unit.label.to_owned(), function));
        Ok(kernel)
    }

    fn launch(&mut self, kernel: Kernel, blocks: u32, arguments: &[u8], _: Trial) -> Result<(), Stop> {
        let ((label, function), threads) = (&self.kernels[kernel.id], kernel.threads);
        if blocks.checked_mul(threads).is_none() {
            return Err(Stop::Unsupported(format!("{blocks} blocks of {threads} threads exceed HIP's 2^32 threads")));
        }
        let launched = self.stream.launch(*function, blocks, threads, kernel.dynamic_shared_bytes, arguments);
        launched.and_then(|()| if self.capturing { Ok(()) } else { self.stream.synchronize() }).map_err(crash(label))
    }

    fn queue(&self) -> Option<Queue> {
        Some(Queue { stream: self.stream.handle(), multiprocessors: self.compute_units })
    }

    fn finish(&mut self, label: &str) -> Result<(), Stop> {
        if self.capturing { Ok(()) } else { self.stream.synchronize_device().map_err(crash(label)) }
    }

    fn begin_capture(&mut self) -> Result<(), Stop> {
        self.stream.begin_capture().map_err(crash("starting a capture"))?;
        self.capturing = true;
        Ok(())
    }

    fn end_capture(&mut self) -> Result<(), Stop> {
        self.capturing = false;
        self.graph = Some(self.stream.end_capture().map_err(crash("capturing a graph"))?);
        Ok(())
    }

    fn replay(&mut self) -> Result<(), Stop> {
        self.graph.as_ref().map_or(Ok(()), |graph| self.stream.replay(graph)).map_err(crash("replaying the graph"))
    }

    fn time_replay(&mut self, evicting: Region) -> Result<f64, Stop> {
        let timed = |graph| self.stream.time(graph, &self.buffers[evicting.id]).map_err(crash("timing the graph"));
        Ok(f64::from(self.graph.as_ref().map_or(Ok(0.0), timed)?) / 1e3)
    }
}
