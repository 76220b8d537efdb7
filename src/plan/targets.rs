//! Which archs and backends a run takes. What was asked for and is absent is an error, never a fallback.

use std::cell::OnceCell;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use te_check_reports::Execution;

use super::machine;
use crate::arch::{Arch, CPU, Vendor, canonical_name};
use crate::backend::{BackendSpec, Engine, Gpu, NoGpu, adapter, find_gpus, hip};
use crate::probe::unknown::arch_of;
use crate::suite::{Backend, Base, RunnerType, Suites};

/// What a machine with no GPU driver emulates: one arch of each warp width and FP8 flavour.
const EMULATED_BY_DEFAULT: [&str; 2] = ["sm90", "gfx942"];

/// An arch, or none for the CPU.
type Place = Option<Arc<Arch>>;

fn name(place: &Place) -> &str {
    place.as_ref().map_or(CPU, |arch| arch.name())
}

pub struct Target {
    place: Place,
    pub backend: Arc<Backend>,
    /// The ordinals of the GPUs that can run it. An emulated target has none.
    pub gpus: Vec<usize>,
    /// Their names.
    models: Vec<String>,
}

impl Target {
    pub fn arch(&self) -> &Arch {
        static CPU_ARCH: LazyLock<Arch> = LazyLock::new(Arch::cpu);
        self.place.as_deref().unwrap_or(&CPU_ARCH)
    }

    pub fn arch_name(&self) -> &str {
        name(&self.place)
    }

    pub fn computes_ops(&self) -> bool {
        self.backend.base != Base::CommandsOnly
    }

    pub fn execution(&self) -> Execution {
        match self.place {
            None => Execution::Cpu,
            Some(_) if self.backend.emulates() => Execution::Emulated,
            Some(_) => Execution::Hardware,
        }
    }

    /// What a command test that has these GPUs runs on.
    pub fn devices(&self, ordinals: &[usize]) -> Vec<String> {
        let own = self.gpus.iter().zip(&self.models).filter(|(ordinal, _)| ordinals.contains(ordinal));
        let named = own.map(|(ordinal, model)| format!("{model} (GPU {ordinal})"));
        named.pad_using(1, |_| "the CPU".to_owned()).collect()
    }
}

/// Whether the hardware has to be here.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Required,
    Optional,
}

pub(super) struct Targets<'a> {
    suites: &'a Suites,
    presence: Presence,
    /// Asked for only when needed, so that `--backend emu` works beside a broken driver.
    gpus: OnceCell<Result<Vec<Gpu>, NoGpu>>,
    made: Vec<Arc<Target>>,
    pub fell_back: bool,
}

impl<'a> Targets<'a> {
    pub fn new(suites: &'a Suites, presence: Presence) -> Self {
        Self { suites, presence, gpus: OnceCell::new(), made: Vec::new(), fell_back: false }
    }

    fn gpus(&self) -> Result<&[Gpu], &NoGpu> {
        self.gpus.get_or_init(find_gpus).as_deref()
    }

    fn places(&self, archs: &[String]) -> Result<Vec<Place>> {
        let present = |name: &str| self.gpus().ok()?.iter().find(|gpu| gpu.arch == canonical_name(name));
        let arch = |name: &str| {
            self.suites.arch(name).or_else(|unknown| present(name).map(|gpu| arch_of(self.suites, gpu)).ok_or(unknown))
        };
        let place = |name: &String| (canonical_name(name) != CPU).then(|| arch(name)).transpose();
        Ok(archs.iter().map(place).try_collect()?)
    }

    /// Every pair of the named archs and backends that can exist, backend by backend.
    pub fn resolve(&mut self, archs: &[String], backends: &[String]) -> Result<Vec<Arc<Target>>> {
        let archs = self.places(archs)?;
        let mut backends: Vec<_> = backends.iter().unique().map(|name| self.suites.backend(name)).try_collect()?;
        if backends.is_empty() {
            ensure!(
                !archs.contains(&None),
                "the arch {CPU} needs a --backend: an adapter such as `torch`, or one with no `base` for command tests"
            );
            let engines = self.default_engines(&archs.iter().flatten().cloned().collect_vec())?;
            backends = engines.iter().map(|engine| self.suites.backend(engine.name())).try_collect()?;
        }

        let mut targets = Vec::new();
        for backend in &backends {
            let own = if archs.is_empty() { self.default_archs(backend)? } else { archs.clone() };
            let fitting =
                own.iter().filter(|arch| backend.runs(arch.as_deref())).unique_by(|&arch| name(arch)).collect_vec();
            ensure!(
                !fitting.is_empty(),
                "the backend {} cannot run as {}",
                backend.name(),
                own.iter().map(name).join(" or ")
            );
            for arch in fitting {
                targets.push(self.target(arch, backend)?);
            }
        }
        if let Some(left) = archs.iter().find(|&arch| !targets.iter().any(|target| target.place == *arch)) {
            bail!("no selected backend can run as {}; add `emu` to --backend to emulate it", name(left));
        }
        Ok(targets)
    }

    /// The runner's targets at this level, once the machine has proved to be such a runner.
    pub fn of_runner(&mut self, runner: &RunnerType, level: u32) -> Result<Vec<Arc<Target>>> {
        let backends = runner.backends_at(level);
        ensure!(!backends.is_empty(), "no case selected: it has no backend at level {level}");
        let own = std::slice::from_ref(&runner.arch);
        let mut targets = Vec::new();
        for backend in backends.iter().unique() {
            let emulates =
                self.suites.backend(backend)?.emulates() && (runner.arch == CPU || !runner.emulates.is_empty());
            targets.extend(self.resolve(if emulates { &runner.emulates } else { own }, std::slice::from_ref(backend))?);
        }
        if self.presence == Presence::Required && runner.arch != CPU {
            let found = self.gpus_of(&runner.arch).map_err(|why| anyhow!("it needs {}, but {why}", runner.arch))?.len();
            ensure!(
                found >= runner.gpus,
                "it needs {} {} GPUs, but this machine has {found}",
                runner.gpus,
                runner.arch
            );
        }
        Ok(targets)
    }

    /// Never an empty list.
    fn gpus_of(&self, arch: &str) -> Result<Vec<&Gpu>> {
        let found = self.gpus().map_err(|why| anyhow!("{why}"))?;
        let fitting = found.iter().filter(|gpu| gpu.arch == arch).collect_vec();
        ensure!(!fitting.is_empty(), "this machine has {}", found.iter().map(|gpu| &gpu.arch).unique().join(", "));
        Ok(fitting)
    }

    fn default_engines(&mut self, archs: &[Arc<Arch>]) -> Result<Vec<Engine>> {
        if !archs.is_empty() {
            return Ok(archs.iter().filter_map(|arch| Engine::native_to(arch)).unique().collect());
        }
        match self.gpus() {
            Ok(gpus) => return Ok(Engine::native_to(&arch_of(self.suites, &gpus[0])).into_iter().collect()),
            Err(why @ NoGpu::Failed(_)) if self.presence == Presence::Required => {
                bail!("{why}; use --backend emu to emulate a GPU")
            }
            Err(_) => self.fell_back = true,
        }
        Ok(vec![Engine::Emu])
    }

    fn default_archs(&self, backend: &Backend) -> Result<Vec<Place>> {
        if backend.emulates() {
            return self.places(&EMULATED_BY_DEFAULT.map(str::to_owned));
        }
        match self.gpus() {
            Ok(gpus) => Ok(gpus.iter().map(|gpu| Some(arch_of(self.suites, gpu))).collect()),
            Err(NoGpu::NoDriver) if backend.runs(None) => Ok(vec![None]),
            Err(_) if self.presence == Presence::Optional => Ok(self.suites.archs.iter().cloned().map(Some).collect()),
            Err(why) => bail!("the backend {} needs a GPU, but {why}; `te-check doctor` says more", backend.name()),
        }
    }

    fn target(&mut self, place: &Place, backend: &Arc<Backend>) -> Result<Arc<Target>> {
        if let Some(made) = self.made.iter().find(|made| made.place == *place && made.backend == *backend) {
            return Ok(made.clone());
        }
        let (mut gpus, mut models) = Default::default();
        if let Some(arch) = place.as_ref().filter(|_| !backend.emulates() && self.presence == Presence::Required) {
            let absent =
                |why| anyhow!("{} on {} needs such a GPU, but {why}; {}", arch.name(), backend.name(), emulate(arch));
            (gpus, models) =
                self.gpus_of(arch.name()).map_err(absent)?.iter().map(|gpu| (gpu.ordinal, gpu.name.clone())).unzip();
        }
        let target = Arc::new(Target { place: place.clone(), backend: backend.clone(), gpus, models });
        self.made.push(target.clone());
        Ok(target)
    }
}

/// What a worker needs to compute as `arch`. An adapter is told the arch, and sees just this GPU, or none on the CPU.
pub fn placed(mut backend: BackendSpec, arch: &Arch, gpu: usize) -> BackendSpec {
    if backend.engine.is_adapter() {
        let masks = match arch.vendor {
            Vendor::Cpu => vec![machine::mask(Vendor::Nvidia, &[]), machine::mask(Vendor::Amd, &[])],
            vendor => vec![machine::mask(vendor, &[gpu])],
        };
        let variables = masks.into_iter().chain([(adapter::ARCH_VARIABLE, arch.name().to_owned())]);
        backend.env.extend(variables.map(|(variable, value)| (variable.to_owned(), value)));
    }
    let loads_rocm = backend.engine == Engine::Hip || (backend.engine == Engine::Te && arch.vendor == Vendor::Amd);
    if let Some(libraries) = loads_rocm.then(hip::preload).flatten() {
        backend.env.entry("LD_PRELOAD".to_owned()).or_insert(libraries);
    }
    backend
}

fn emulate(arch: &Arch) -> String {
    format!("use `--arch {} --backend emu` to emulate it", arch.name())
}
