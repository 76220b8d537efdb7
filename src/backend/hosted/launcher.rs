//! What a launch plan works with: the staged tensors, and kernels by name.

use std::collections::HashMap;
use std::fmt::Display;

use itertools::Itertools;
use te_check_references::{Mode, Role, TensorSpec};
use te_check_reports::FailureKind;

use super::Sources;
use super::arguments::Args;
use crate::arch::Hardware;
use crate::backend::device::{Kernel, Unit};
use crate::backend::staging::{Staging, View};
use crate::backend::trials::Order;
use crate::backend::{Activity, Job, Stop};

/// By label, arch, and whether it is traced and bit-accurate. A kernel that did not compile is not tried again.
pub type Loaded = HashMap<(String, Hardware, [bool; 2]), Result<Kernel, Stop>>;

pub struct Launcher<'a, 'device> {
    pub job: &'a Job<'a>,
    pub staging: &'a mut Staging<'device>,
    pub sources: &'a Sources,
    pub loaded: &'a mut Loaded,
    /// Each output that updates an input, and that input.
    updated: Vec<(&'static str, &'static str)>,
}

/// A kernel with its name, for messages.
pub struct NamedKernel {
    pub kernel: Kernel,
    label: String,
}

impl NamedKernel {
    /// How many rows of tiles cover `rows`. An empty matrix still gets one, to write its scalars.
    pub fn bands(&self, rows: usize) -> usize {
        rows.div_ceil(self.kernel.tile_rows).max(1)
    }

    /// How many blocks cover a matrix.
    pub fn tiles(&self, rows: usize, cols: usize) -> usize {
        self.bands(rows) * cols.div_ceil(self.kernel.tile_cols).max(1)
    }
}

impl<'a, 'device> Launcher<'a, 'device> {
    pub fn new(job: &'a Job, staging: &'a mut Staging<'device>, sources: &'a Sources, loaded: &'a mut Loaded) -> Self {
        let update =
            |spec: TensorSpec| if let Role::Updates(input) = spec.role { Some((spec.name, input)) } else { None };
        let updated = job.problem.tensors().into_iter().flatten().filter_map(update).collect();
        Self { job, staging, sources, loaded, updated }
    }

    /// An output that updates an input has that input's buffer.
    pub fn view(&self, name: &str) -> View {
        self.staging.view(self.updated.iter().find(|(output, _)| *output == name).map_or(name, |(_, input)| input))
    }

    /// The kernel `name<types...>` of `file`.
    pub fn kernel(&mut self, file: &str, name: &str, types: &[&dyn Display]) -> Result<NamedKernel, Stop> {
        let instance = format!("{name}<{}>", types.iter().join(", "));
        let label = format!("{instance} ({file})");
        let (hardware, order) = (self.job.hardware, self.staging.trial.order);
        let is_bit_accurate = self.job.problem.mode == Mode::BitAccurate;
        let key = (label.clone(), hardware.clone(), [order == Order::Traced, is_bit_accurate]);
        let kernel = self.loaded.entry(key).or_insert_with(|| {
            (self.job.announce)(Activity::Compiling(label.clone()));
            let body = self.sources.expand(file).map_err(|error| Stop::failed(FailureKind::Compile, error))?;
            let cores =
                if is_bit_accurate { &format!("#define TE_BIT_ACCURATE\n{}", hardware.core_macros) } else { "" };
            let symbol = format!("te_{name}");
            let source = format!("{}{cores}{body}TE_ENTRY({symbol}, {instance})\n", hardware.macros());
            self.staging.device.load(&Unit { label: &label, symbol: &symbol, source: &source, hardware, order })
        });
        Ok(NamedKernel { kernel: kernel.clone()?, label })
    }

    pub fn launch(
        &mut self,
        NamedKernel { kernel, label }: &NamedKernel,
        blocks: usize,
        args: Args,
    ) -> Result<(), Stop> {
        let args = args.finish();
        if let Some(takes) = kernel.argument_bytes.filter(|&takes| takes != args.len()) {
            let given = args.len();
            let message = format!("{label} does not fit the launch plan: its Args has {takes} bytes, not {given}");
            return Err(Stop::failed(FailureKind::Compile, message));
        }
        let blocks = i32::try_from(blocks).map_err(|_| Stop::Unsupported(format!("{blocks} blocks exceed a grid")))?;
        (self.job.announce)(Activity::Running(label.clone()));
        self.staging.device.launch(*kernel, blocks as u32, &args, self.staging.trial)
    }
}
