//! Runs single instructions of a GPU's matrix cores, or of their emulation.

use te_check_references::{Dtype, Problem, Tensor, Tensors};

use super::arguments::Args;
use super::launcher::Launcher;
use super::{Hosted, Sources};
use crate::arch::{Hardware, Vendor};
use crate::backend::emu::Emu;
use crate::backend::staging::{Staging, View};
use crate::backend::trials::FIRST;
use crate::backend::{Description, Job, Stop, open_gpu};

pub(super) const FILE: &str = "probe.cu";
/// What one instruction takes of each operand, along k.
const VECTOR_BYTES: usize = 32;
/// Those of `Steps::Step`: two vectors, `c` and `d`.
const STEP_BYTES: usize = 2 * VECTOR_BYTES + 8;

/// One `a . b + c`. Vectors that are shorter than the instruction end in zeros.
#[derive(Clone, Default)]
pub struct Step {
    pub a: Vec<f64>,
    pub b: Vec<f64>,
    pub c: f32,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    /// f32 stands for TF32.
    pub dtype: Dtype,
    /// Hopper's `wgmma`, and not `mma.sync` or MFMA.
    pub by_warpgroup: bool,
}

impl Instruction {
    /// How many products it adds.
    pub fn depth(self) -> usize {
        VECTOR_BYTES / self.dtype.bytes(1)
    }
}

pub struct MatrixSteps(Hosted);

impl MatrixSteps {
    pub fn on_gpu(vendor: Vendor, gpu: usize) -> anyhow::Result<Self> {
        Ok(Self(Hosted::new(open_gpu(vendor, gpu)?, Sources::built_in())))
    }

    pub fn emulated() -> anyhow::Result<Self> {
        Ok(Self(Hosted::new(Box::new(Emu::open()?), Sources::built_in())))
    }

    pub fn describe(&self) -> Description {
        self.0.device.describe()
    }

    /// The result of each step.
    pub fn run(&mut self, hardware: &Hardware, instruction: Instruction, steps: &[Step]) -> Result<Vec<f32>, Stop> {
        let Instruction { dtype, by_warpgroup } = instruction;
        let vector =
            |values: &[f64]| Tensor::from_fn(dtype, &[instruction.depth()], |k| values.get(k).copied().unwrap_or(0.0));
        let encoded = |Step { a, b, c }: &Step| {
            [vector(a).bytes(), vector(b).bytes(), &c.to_le_bytes(), &f32::NAN.to_le_bytes()].concat()
        };
        let problem: Problem = "transpose/f32/1x1/mode=bit_accurate/zeros/s0".parse().expect("a valid id");
        let job = Job {
            problem: &problem,
            inputs: &Tensors::new(),
            hardware,
            samples: 0,
            device_staging: None,
            announce: &|_| {},
        };
        let Hosted { device, sources, loaded, .. } = &mut self.0;
        let mut staging = Staging::outline(&mut **device, &job, FIRST)?;
        let region = staging.device.allocate("steps", steps.len() * STEP_BYTES, FIRST)?;
        let image = [vec![0; region.before], steps.iter().flat_map(encoded).collect(), vec![0; region.after]].concat();
        staging.device.write(region, &mut |offset, window| window.copy_from_slice(&image[offset..][..window.len()]))?;

        let mut run = Launcher::new(&job, &mut staging, sources, loaded);
        let operand = if dtype == Dtype::F32 { "tf32".to_owned() } else { dtype.to_string() };
        let kernel = run.kernel(FILE, if by_warpgroup { "WarpgroupFp8Step" } else { "WarpStep" }, &[&operand])?;
        run.launch(&kernel, steps.len(), Args::default().pointer(View { address: region.address, stride: 1 }))?;
        let after = staging.device.read_whole(region)?;
        let results = after[region.before..].chunks(STEP_BYTES).take(steps.len()).filter_map(<[u8]>::last_chunk);
        Ok(results.map(|&d| f32::from_le_bytes(d)).collect())
    }
}
