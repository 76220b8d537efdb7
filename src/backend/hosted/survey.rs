//! Finds the kernel instances that problems need, by running their launch plans on a device that has no memory.
//!
//! A plan reads a kernel's geometry before it asks for the next kernel. So it stops at the first one that has not
//! been compiled, and is run again once that has.

use std::collections::HashMap;

use te_check_references::ops::layers::plain_problems;
use te_check_references::{Problem, Tensors};
use te_check_reports::Failure;

use super::launcher::{Launcher, Loaded};
use super::{Sources, plans};
use crate::arch::Hardware;
use crate::backend::device::{Device, Fill, Kernel, Queue, Region, Unit, Visit};
use crate::backend::staging::Staging;
use crate::backend::trials::{FIRST, Order, Trial};
use crate::backend::{Description, Job, Stop};

/// A [`Unit`] that is yet to be compiled.
pub struct PendingUnit {
    pub label: String,
    pub symbol: String,
    pub source: String,
}

impl PendingUnit {
    pub fn unit<'a>(&'a self, hardware: &'a Hardware) -> Unit<'a> {
        Unit { label: &self.label, symbol: &self.symbol, source: &self.source, hardware, order: Order::Forward }
    }
}

/// An instance's label without its template arguments, as in `Quantize (quantize.cu)`.
pub fn kernel_of(label: &str) -> String {
    label.split_once('<').map_or("", |(name, _)| name).to_owned()
        + label.rsplit_once('>').map_or(label, |(_, file)| file)
}

#[derive(Default)]
struct Recorder {
    /// One instance stands for all of its kernel.
    sample: bool,
    /// By label, and for a sample by [`kernel_of`] too. `None` for what did not compile, or has not yet.
    known: HashMap<String, Option<Kernel>>,
    wanted: Vec<PendingUnit>,
}

pub struct Survey<'a> {
    sources: &'a Sources,
    hardware: &'a Hardware,
    /// Those whose plans have not run to their end.
    problems: Vec<Problem>,
    recorder: Recorder,
    /// What plans found wrong, such as a missing file, or arguments of another size than the kernel's.
    pub failures: Vec<Failure>,
}

impl<'a> Survey<'a> {
    pub fn new(sources: &'a Sources, hardware: &'a Hardware, problems: Vec<Problem>, sample: bool) -> Self {
        let problems = problems.iter().flat_map(plain_problems).collect();
        Self { sources, hardware, problems, recorder: Recorder { sample, ..Recorder::default() }, failures: Vec::new() }
    }

    /// The instances that hold plans up. None are left when the survey is over.
    pub fn advance(&mut self) -> Vec<PendingUnit> {
        let (inputs, mut loaded) = (Tensors::new(), Loaded::new());
        self.problems.retain(|problem| {
            let Some(plan) = plans::find(problem.op.name()) else { return false };
            let job = Job {
                problem,
                inputs: &inputs,
                hardware: self.hardware,
                samples: 0,
                device_staging: None,
                announce: &|_| {},
            };
            let planned = Staging::outline(&mut self.recorder, &job, FIRST).and_then(|mut staging| {
                plan(&mut Launcher::new(&job, &mut staging, self.sources, &mut loaded), problem)
            });
            match planned {
                Err(Stop::Failed(failure)) if !self.failures.contains(&failure) => self.failures.push(*failure),
                Err(Stop::Unsupported(_)) => return true,
                _ => {}
            }
            false
        });
        std::mem::take(&mut self.recorder.wanted)
    }

    pub fn learn(&mut self, wanted: &PendingUnit, kernel: Kernel) {
        self.recorder.known.insert(wanted.label.clone(), Some(kernel));
        // Other instances borrow its geometry, but their arguments may have another size.
        self.recorder.known.insert(kernel_of(&wanted.label), Some(Kernel { argument_bytes: None, ..kernel }));
    }
}

impl Device for Recorder {
    fn describe(&self) -> Description {
        Description::default()
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn allocate(&mut self, _: &str, _: usize, _: Trial) -> Result<Region, Stop> {
        // Any address but null, which means that a tensor is absent.
        Ok(Region { id: 0, address: 4096, before: 0, after: 0 })
    }

    fn write(&mut self, _: Region, _: Fill) -> Result<(), Stop> {
        Ok(())
    }

    fn read(&mut self, _: Region, _: Visit) -> Result<(), Stop> {
        Err(Stop::Unsupported("a survey computes nothing".to_owned()))
    }

    fn free_all(&mut self) {}

    fn load(&mut self, &Unit { label, symbol, source, .. }: &Unit) -> Result<Kernel, Stop> {
        let known = self.known.get(label).or(self.known.get(&kernel_of(label)).filter(|_| self.sample)).copied();
        if known.is_none() {
            self.known.insert(label.to_owned(), None);
            self.known.entry(kernel_of(label)).or_default();
            self.wanted.push(PendingUnit {
                label: label.to_owned(),
                symbol: symbol.to_owned(),
                source: source.to_owned(),
            });
        }
        known.flatten().ok_or_else(|| Stop::Unsupported(format!("{label} has not been compiled")))
    }

    fn launch(&mut self, _: Kernel, _: u32, _: &[u8], _: Trial) -> Result<(), Stop> {
        Ok(())
    }

    fn queue(&self) -> Option<Queue> {
        None
    }

    fn finish(&mut self, _: &str) -> Result<(), Stop> {
        Ok(())
    }

    fn begin_capture(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    fn end_capture(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    fn replay(&mut self) -> Result<(), Stop> {
        Ok(())
    }
}
