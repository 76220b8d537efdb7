//! What a plan works with: the staged tensors of one problem, and calls into the library.

use te_check_references::{Role, TensorSpec};

use super::arguments::{Arg, Args};
use super::call::Call;
use super::library::Library;
use super::substitutes::Substitutes;
use super::tensors::Data;
use crate::backend::device::Queue;
use crate::backend::staging::Staging;
use crate::backend::{Activity, Job, Stop};

pub struct Run<'a, 'device> {
    pub job: &'a Job<'a>,
    pub staging: &'a mut Staging<'device>,
    pub library: &'a Library,
    pub queue: Queue,
    pub substitutes: Substitutes,
    specs: Vec<TensorSpec>,
}

impl<'a, 'device> Run<'a, 'device> {
    pub fn new(job: &'a Job, staging: &'a mut Staging<'device>, library: &'a Library) -> Result<Self, Stop> {
        let specs = job.problem.tensors().map_err(|invalid| Stop::Unsupported(invalid.0))?;
        let queue = staging.device.queue().ok_or_else(|| Stop::Unsupported("it needs a real GPU".to_owned()))?;
        Ok(Self { job, staging, library, queue, substitutes: Substitutes::default(), specs })
    }

    /// An output that updates an input stands for that input.
    pub fn spec(&self, name: &str) -> Option<&TensorSpec> {
        let spec = self.specs.iter().find(|spec| spec.name == name)?;
        if let Role::Updates(input) = spec.role { self.spec(input) } else { Some(spec) }
    }

    /// The output that this tensor's buffer holds afterwards.
    pub fn output_of(&self, spec: &TensorSpec) -> Option<&'static str> {
        let update = self.specs.iter().find(|other| other.role == Role::Updates(spec.name));
        if spec.role == Role::In { update.map(|update| update.name) } else { Some(spec.name) }
    }

    /// One of the problem's tensors, if it has one of that name.
    pub fn data(&self, name: &str) -> Option<Data> {
        let spec = self.spec(name)?;
        Some(Data { address: self.staging.view(spec.name).address, dtype: spec.dtype, shape: spec.shape.clone() })
    }

    /// The same under another shape.
    pub fn shaped(&self, name: &str, shape: &[usize]) -> Option<Data> {
        self.data(name).map(|data| data.shaped(shape))
    }

    /// Calls a function and waits for its work. With an [`Arg::Workspace`], it first asks for the size.
    pub fn call(&mut self, function: &str, mut args: Args) -> Result<(), Stop> {
        if let Some(index) = args.iter().position(|(_, arg)| matches!(arg, Arg::Workspace)) {
            let asked = self.query(function, &args)?.0.expect("it was given a workspace");
            args[index].1 = self.scratch("workspace", asked.dtype, &asked.shape)?.into();
        }
        self.make(function, &args).map(drop)
    }

    /// The workspace and the pack that a function asks for.
    pub fn query(&mut self, function: &str, args: &Args) -> Result<(Option<Data>, Vec<Data>), Stop> {
        self.make(function, args)?.0.answers()
    }

    /// Calls a function that returns an `int` or an enum.
    pub fn ask(&mut self, function: &str, args: Args) -> Result<i32, Stop> {
        Ok(self.make(function, &args)?.1 as i32)
    }

    fn make(&mut self, function: &str, args: &Args) -> Result<(Call<'a>, u64), Stop> {
        assert!(super::coverage::is_called(function), "recorded.txt must list {function}");
        let call = Call::new(self.library, function, self.queue.stream, args)?;
        (self.job.announce)(Activity::Running(function.to_owned()));
        // SAFETY: a plan passes no raw address. Its tensors are in device memory, which no Rust reference points to, and
        // where an access out of bounds is one of the faults under test.
        let result = unsafe { call.make() };
        // On ROCm 6, waiting for the device would clear the error of a launch.
        let (launched, finished) = (self.library.check_launches(function), self.staging.device.finish(function));
        // A fault on the device outweighs a refusal that came after the launch.
        if !matches!(result, Err(Stop::Failed(_))) {
            finished.and(launched)?;
        }
        Ok((call, result?))
    }
}
