//! Which archs and backends a run takes. What was asked for and is absent is an error, never a fallback.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::arch::Arch;
use crate::backend::{self, BackendSpec, Engine, Gpu, NoGpu};
use crate::suite::Suites;

/// What a machine with no GPU driver emulates: one arch of each warp width and FP8 flavour.
const EMULATED_BY_DEFAULT: [&str; 2] = ["sm90", "gfx942"];

pub struct Target {
    pub arch: Arc<Arch>,
    pub backend: Arc<BackendSpec>,
    /// The ordinals of the GPUs that can run it. An emulated target has none.
    pub gpus: Vec<usize>,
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
        self.gpus.get_or_init(backend::find_gpus).as_deref()
    }

    /// Every pair of the named archs and backends that can exist, backend by backend.
    pub fn resolve(&mut self, archs: &[String], backends: &[String]) -> Result<Vec<Arc<Target>>> {
        let archs: Vec<_> = archs.iter().map(|name| self.suites.arch(name)).try_collect()?;
        let mut backends: Vec<_> = backends.iter().unique().map(|name| self.suites.backend(name)).try_collect()?;
        if backends.is_empty() {
            backends =
                self.default_engines(&archs)?.iter().map(|engine| self.suites.backend(engine.name())).try_collect()?;
        }

        let mut targets = Vec::new();
        for backend in &backends {
            let own = if archs.is_empty() { self.default_archs(backend)? } else { archs.clone() };
            let fitting: Vec<_> =
                own.iter().filter(|arch| backend.engine.runs(arch)).unique_by(|arch| arch.name()).collect();
            ensure!(
                !fitting.is_empty(),
                "the backend {} cannot run as {}",
                backend.name(),
                own.iter().map(|arch| arch.name()).join(" or ")
            );
            for arch in fitting {
                targets.push(self.target(arch, backend)?);
            }
        }
        if let Some(left) = archs.iter().find(|&arch| !targets.iter().any(|target| target.arch == *arch)) {
            bail!("no selected backend can run as {}; add `emu` to --backend to emulate it", left.name());
        }
        Ok(targets)
    }

    fn default_engines(&mut self, archs: &[Arc<Arch>]) -> Result<Vec<Engine>> {
        if !archs.is_empty() {
            let engine = |arch: &Arc<Arch>| match Engine::native_to(arch) {
                None if self.presence == Presence::Optional => Ok(Engine::Emu),
                native => native
                    .ok_or_else(|| anyhow!("this build has no backend for {} GPUs; {}", arch.name(), emulate(arch))),
            };
            return archs.iter().map(engine).process_results(|engines| engines.unique().collect());
        }
        match self.gpus() {
            Ok(_) => return Ok(vec![Engine::Cuda]),
            Err(why @ NoGpu::Failed(_)) if self.presence == Presence::Required => {
                bail!("{why}; use --backend emu to emulate a GPU")
            }
            Err(_) => self.fell_back = true,
        }
        Ok(vec![Engine::Emu])
    }

    fn default_archs(&self, backend: &BackendSpec) -> Result<Vec<Arc<Arch>>> {
        if backend.engine == Engine::Emu {
            return Ok(EMULATED_BY_DEFAULT.iter().map(|name| self.suites.arch(name)).try_collect()?);
        }
        match self.gpus() {
            Ok(gpus) => gpus.iter().map(|gpu| self.suites.arch_of(gpu)).collect(),
            Err(_) if self.presence == Presence::Optional => Ok(self.suites.archs.clone()),
            Err(why) => bail!("the backend {} needs a GPU, but {why}; `te-check doctor` says more", backend.name()),
        }
    }

    fn target(&mut self, arch: &Arc<Arch>, backend: &Arc<BackendSpec>) -> Result<Arc<Target>> {
        if let Some(made) = self.made.iter().find(|made| made.arch == *arch && made.backend == *backend) {
            return Ok(made.clone());
        }
        let mut gpus = Vec::new();
        if backend.engine != Engine::Emu && self.presence == Presence::Required {
            let absent = |why: String| {
                anyhow!("{} on {} needs such a GPU, but {why}; {}", arch.name(), backend.name(), emulate(arch))
            };
            let found = self.gpus().map_err(|why| absent(why.to_string()))?;
            gpus = found.iter().filter(|gpu| gpu.arch == arch.name()).map(|gpu| gpu.ordinal).collect();
            if gpus.is_empty() {
                return Err(absent(format!(
                    "this machine has {}",
                    found.iter().map(|gpu| &gpu.arch).unique().join(", ")
                )));
            }
        }
        let target = Arc::new(Target { arch: arch.clone(), backend: backend.clone(), gpus });
        self.made.push(target.clone());
        Ok(target)
    }
}

fn emulate(arch: &Arch) -> String {
    format!("use `--arch {} --backend emu` to emulate it", arch.name())
}
