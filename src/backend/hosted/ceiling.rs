//! Measures the least time that a GPU needs for a problem's bytes, and for its products.

use te_check_references::ops::keys::param;
use te_check_references::{Dtype, Problem, Tensors};

use super::arguments::Args;
use super::launcher::Launcher;
use super::{Hosted, Sources};
use crate::arch::{Arch, Feature, Hardware};
use crate::backend::staging::Staging;
use crate::backend::trials::FIRST;
use crate::backend::{Job, Stop, open_gpu};

pub(super) const FILE: &str = "ceiling.cu";
/// Enough to keep every matrix core busy.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

/// A GPU with the built-in kernels.
pub struct Ceilings<'a> {
    hosted: Hosted,
    hardware: &'a Hardware,
    samples: u32,
}

impl<'a> Ceilings<'a> {
    pub fn open(arch: &'a Arch, gpu: usize, samples: u32) -> anyhow::Result<Self> {
        let hosted = Hosted::new(open_gpu(arch.vendor, gpu)?, Sources::built_in());
        Ok(Self { hosted, hardware: &arch.hardware, samples })
    }

    /// The seconds of a copy that reads half of these bytes and writes the other half.
    pub fn moving(&mut self, problem: &Problem, bytes: usize) -> Result<f64, Stop> {
        self.seconds_for(problem, bytes, |run| {
            let kernel = run.kernel(FILE, "CopyOnly", &[])?;
            let (blocks, length) = (kernel.tiles(1, bytes / 2), kernel.kernel.tile_cols);
            let source = run.staging.workspace("source", Dtype::U8, blocks, length)?;
            let target = run.staging.workspace("target", Dtype::U8, blocks, length)?;
            run.launch(&kernel, blocks, Args::default().pointer(source).pointer(target))?;
            Ok(2 * blocks * length)
        })
    }

    /// The seconds of this many products of the problem's first dtype, with no operand read from memory.
    pub fn multiplying(&mut self, problem: &Problem, products: usize) -> Result<f64, Stop> {
        let dtype = problem.dtype(problem.op.slots()[0].name);
        let tf32 = problem.is_on(param::TF32) && self.hardware.has(Feature::Tf32);
        let in_warpgroups = self.hardware.has(Feature::Wgmma) && (tf32 || dtype != Dtype::F32);
        // `wgmma` takes as long for a TF32 product as for two of bf16.
        let products = if in_warpgroups && tf32 { 2 * products } else { products };
        self.seconds_for(problem, products, |run| {
            let kernel = match dtype {
                _ if in_warpgroups => {
                    run.kernel(FILE, "MultiplyInWarpgroups", &[if dtype.bits() > 8 { &"bf16" } else { &"OwnE4m3" }])
                }
                Dtype::F32 if tf32 => run.kernel(FILE, "MultiplyOnly", &[&"tf32"]),
                _ if dtype.bits() > 8 => run.kernel(FILE, "MultiplyOnly", &[&dtype]),
                _ => run.kernel(FILE, "MultiplyOnlyFp8", &[]),
            }?;
            let blocks = BLOCKS_PER_MULTIPROCESSOR * run.staging.device.queue().map_or(1, |it| it.multiprocessors);
            let in_round = blocks * kernel.kernel.tile_cols;
            let rounds = products.div_ceil(in_round);
            let sums = run.staging.workspace("sums", Dtype::F32, blocks, kernel.kernel.threads as usize)?;
            run.launch(&kernel, blocks, Args::default().pointer(sums).size(rounds).int(0))?;
            Ok(rounds * in_round)
        })
    }

    /// `launch` does `amount` of work in whole tiles, and says how much that came to.
    fn seconds_for(
        &mut self,
        problem: &Problem,
        amount: usize,
        launch: impl Fn(&mut Launcher) -> Result<usize, Stop>,
    ) -> Result<f64, Stop> {
        let (Hosted { device, sources, loaded, .. }, mut done) = (&mut self.hosted, amount);
        let (hardware, samples) = (self.hardware, self.samples);
        let job = Job { problem, inputs: &Tensors::new(), hardware, samples, device_staging: None, announce: &|_| {} };
        let times = Staging::outline(&mut **device, &job, FIRST)?.time(&job, |staging| {
            launch(&mut Launcher::new(&job, staging, sources, loaded)).map(|whole| done = whole)
        })?;
        Ok(times.median() * amount as f64 / done as f64)
    }
}
