//! The CPU as a [`Device`]: it runs the kernels' own source as any arch, with a fiber per GPU thread.

mod abi;
mod compiler;
mod faults;
mod machine;
mod memory;
mod module;
mod races;
mod scheduler;

use std::io;

use te_check_reports::FailureKind;

pub use self::compiler::Compiler;
pub use self::faults::{DEADLINE_SIGNAL, report_faults};
use self::machine::Threads;
use self::memory::{Edge, Fenced};
use self::module::Module;
use self::scheduler::Grid;
use super::device::{Device, Fill, Kernel, Queue, Region, Unit, Visit};
use super::trials::{Poison, Trial};
use super::{Description, Stop};

pub struct Emu {
    compiler: Compiler,
    modules: Vec<&'static Module>,
    buffers: Vec<Fenced>,
    threads: Threads,
    capturing: bool,
    captured: Vec<(Kernel, u32, Vec<u8>, Trial)>,
}

fn out_of_memory(error: io::Error) -> Stop {
    Stop::failed(FailureKind::Crash, format!("the emulator cannot get memory: {error}"))
}

impl Emu {
    pub fn open() -> anyhow::Result<Self> {
        faults::install_handlers()?;
        Ok(Self {
            compiler: Compiler::find()?,
            modules: Vec::new(),
            buffers: Vec::new(),
            threads: Threads::new(),
            capturing: false,
            captured: Vec::new(),
        })
    }
}

impl Device for Emu {
    fn describe(&self) -> Description {
        let Compiler { family, version, .. } = &self.compiler;
        let versions = [(family.to_string(), version.clone())].into();
        Description { device: format!("the {} CPU", std::env::consts::ARCH), version: version.clone(), versions }
    }

    fn controls_order(&self) -> bool {
        true
    }

    fn allocate(&mut self, name: &str, bytes: usize, trial: Trial) -> Result<Region, Stop> {
        let edge = if trial.poison == Poison::Nan { Edge::End } else { Edge::Start };
        let mut fenced = Fenced::new(name, bytes, edge).map_err(out_of_memory)?;
        let (before, after) = (fenced.buffer.start, fenced.bytes().len() - fenced.buffer.end);
        let region = Region { id: self.buffers.len(), address: fenced.start() as u64, before, after };
        self.buffers.push(fenced);
        Ok(region)
    }

    fn write(&mut self, region: Region, fill: Fill) -> Result<(), Stop> {
        fill(0, self.buffers[region.id].bytes());
        Ok(())
    }

    fn read(&mut self, region: Region, visit: Visit) -> Result<(), Stop> {
        visit(0, self.buffers[region.id].bytes());
        Ok(())
    }

    fn free_all(&mut self) {
        self.captured.clear();
        self.buffers.clear();
    }

    fn free_from(&mut self, id: usize) {
        self.buffers.truncate(id);
    }

    fn load(&mut self, unit: &Unit) -> Result<Kernel, Stop> {
        let library = self.compiler.compile(unit)?;
        let module = Module::load(unit.label, unit.hardware.warp, &library)
            .map_err(|error| unit.refusal(&format!("{error:#}")))?;
        let kernel = Kernel::described(self.modules.len(), unit.label, module.description)?;
        // The linker pads .bss by a few bytes that are no shared memory.
        unit.check_shared(module.static_shared.len() / 16 * 16 + kernel.dynamic_shared_bytes as usize)?;
        self.modules.push(module);
        Ok(kernel)
    }

    fn launch(&mut self, kernel: Kernel, blocks: u32, arguments: &[u8], trial: Trial) -> Result<(), Stop> {
        if self.capturing {
            self.captured.push((kernel, blocks, arguments.to_vec(), trial));
            return Ok(());
        }
        let module = self.modules[kernel.id];
        let mut shared =
            Fenced::new("shared memory", kernel.dynamic_shared_bytes as usize, Edge::End).map_err(out_of_memory)?;
        // SAFETY: the launcher checked the size of the arguments against the kernel's, and `shared` has the size that
        // the kernel asked for and outlives the launch.
        unsafe { self.threads.begin_launch(module, blocks, kernel.threads, arguments, shared.start()) }
            .map_err(out_of_memory)?;
        let fences: Vec<_> = self.buffers.iter().chain([&shared]).map(Fenced::fences).collect();
        let outcome = faults::watching(module, &fences, || {
            Grid {
                module,
                threads: &mut self.threads,
                dynamic_shared: &mut shared,
                blocks,
                block_size: kernel.threads,
                trial,
            }
            .run()
        });
        outcome.inspect_err(|_| self.threads = Threads::new())
    }

    fn queue(&self) -> Option<Queue> {
        None
    }

    fn finish(&mut self, _: &str) -> Result<(), Stop> {
        Ok(())
    }

    fn begin_capture(&mut self) -> Result<(), Stop> {
        self.capturing = true;
        Ok(())
    }

    fn end_capture(&mut self) -> Result<(), Stop> {
        self.capturing = false;
        Ok(())
    }

    fn replay(&mut self) -> Result<(), Stop> {
        let launches = self.captured.clone();
        launches
            .into_iter()
            .try_for_each(|(kernel, blocks, arguments, trial)| self.launch(kernel, blocks, &arguments, trial))
    }
}
