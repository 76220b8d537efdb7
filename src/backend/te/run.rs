//! What a plan works with: the staged tensors of one problem, and calls into the library.

use te_check_references::{Role, TensorSpec};

use super::arguments::{Arg, Call};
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
    ///
    /// # Safety
    /// 1. `args` must be the parameters of `function` in the loaded release, in the order of its header.
    /// 2. Each tensor must be a buffer of this run, of the size that its shape says.
    pub unsafe fn call(&mut self, function: &str, mut args: Vec<Arg>) -> Result<(), Stop> {
        if let Some(index) = args.iter().position(|arg| matches!(arg, Arg::Workspace)) {
            // SAFETY: the caller vouches for the arguments.
            let asked = unsafe { self.query(function, &args) }?.0.expect("it was given a workspace");
            args[index] = self.scratch("workspace", asked.dtype, &asked.shape)?.into();
        }
        // SAFETY: the caller vouches for the arguments, and the workspace has the size that the function asked for.
        unsafe { self.make(function, &args) }.map(drop)
    }

    /// The workspace and the pack that a function asks for.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn query(&mut self, function: &str, args: &[Arg]) -> Result<(Option<Data>, Vec<Data>), Stop> {
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.make(function, args) }?.0.answers()
    }

    /// Calls a function that returns an `int`.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn ask(&mut self, function: &str, args: Vec<Arg>) -> Result<i32, Stop> {
        // SAFETY: the caller vouches for the arguments.
        Ok(unsafe { self.make(function, &args) }?.1 as i32)
    }

    /// # Safety
    /// As for [`Self::call`].
    unsafe fn make<'call>(&mut self, function: &'call str, args: &[Arg]) -> Result<(Call<'call>, u64), Stop>
    where
        'a: 'call,
    {
        let call = Call::new(self.library, function, self.queue.stream, args)?;
        (self.job.announce)(Activity::Running(function.to_owned()));
        // SAFETY: the caller vouches for the arguments.
        let result = unsafe { call.make() };
        // A fault on the device outweighs a refusal that came after the launch.
        let (finished, launched) = (self.staging.device.finish(function), self.library.check_launches(function));
        if !matches!(result, Err(Stop::Failed(_))) {
            finished.and(launched)?;
        }
        Ok((call, result?))
    }
}
