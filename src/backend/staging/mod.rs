//! Lays a problem's tensors out in device memory, with poison and guards, and checks them afterwards.

mod buffer;
mod image;
mod on_device;

use std::cell::Cell;
use std::ops::Range;

use te_check_references::{Dtype, Layout, Mode, Problem, Role, Tensor, TensorSpec, Tensors, all_made};
use te_check_reports::{Failure, FailureKind};

use self::buffer::Buffer;
use self::image::{Body, Image};
pub use self::on_device::DeviceStaging;
use super::device::Device;
use super::trials::{Poison, Trial};
use super::{Activity, Computed, Job, Stop};
use crate::bulk::CHUNK_BYTES;

/// Differs from the outputs' poison, or a kernel that copied guard to guard would change nothing.
const INPUT_GUARD_BYTE: u8 = 0x35;

thread_local! {
    /// Those of the last trial, for the next one.
    static CAPTURE_INPUTS: Cell<Option<(Problem, Tensors)>> = const { Cell::new(None) };
}

/// A tensor as a kernel is handed it. The default is an absent one.
#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    pub address: u64,
    /// In elements, from one row to the next. For a vector, its length.
    pub stride: usize,
}

impl View {
    pub fn is_present(self) -> bool {
        self.address != 0
    }

    /// This tensor, or `other` if it is absent.
    pub fn or(self, other: Self) -> Self {
        if self.is_present() { self } else { other }
    }

    /// The same tensor from a later element on.
    pub fn advanced(self, dtype: Dtype, elements: usize) -> Self {
        if self.is_present() { Self { address: self.address + dtype.bytes(elements) as u64, ..self } } else { self }
    }
}

/// Makes a buffer's contents from the job's inputs.
pub type Contents = Box<dyn Fn(&Tensors) -> Tensor>;

pub struct Staging<'a> {
    pub device: &'a mut dyn Device,
    pub trial: Trial,
    on_device: Option<&'a DeviceStaging<'a>>,
    buffers: Vec<Buffer>,
    /// During a capture, the workspaces that the run before it took and that have not been asked for again.
    spare: Option<Range<usize>>,
    /// What plans are given in place of the staged tensors of these names.
    replaced: Vec<(&'static str, View)>,
    /// Whether buffers get contents. In an outline they have only their places.
    filled: bool,
}

impl<'a> Staging<'a> {
    /// Stages the job's tensors, has `launch` do the work in the problem's mode, and reads everything back.
    ///
    /// For a graph, `launch` is called twice on other inputs: once to warm up, and once under capture, when it must
    /// ask for the same workspaces.
    pub fn compute(
        device: &'a mut dyn Device,
        job: &Job<'a>,
        trial: Trial,
        mut launch: impl FnMut(&mut Staging, &Job) -> Result<(), Stop>,
    ) -> Result<Computed, Stop> {
        let kept = CAPTURE_INPUTS.take().filter(|(problem, _)| problem == job.problem);
        let staging = if job.problem.mode == Mode::Graph {
            let inputs = match kept {
                Some((_, inputs)) => inputs,
                None => job.problem.capture_inputs().map_err(|invalid| Stop::Unsupported(invalid.0))?,
            };
            CAPTURE_INPUTS.set(Some((job.problem.clone(), inputs.clone())));
            let earlier = Job { inputs: &inputs, ..*job };
            let mut staging = Self::new(device, &earlier, job.device_staging, trial, true)?;
            staging.capture(|staging| launch(staging, &earlier))?;
            staging.refill(job.inputs)?;
            (job.announce)(Activity::Running("the captured graph".to_owned()));
            staging.device.replay()?;
            staging
        } else {
            let mut staging = Self::new(device, job, job.device_staging, trial, true)?;
            if job.samples == 0 {
                launch(&mut staging, job)?;
            } else {
                (job.announce)(Activity::Timed(staging.time(job, |staging| launch(staging, job))?));
            }
            staging
        };
        (job.announce)(Activity::Copying);
        staging.collect()
    }

    pub(super) fn capture(&mut self, mut launch: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let tensors = self.buffers.len();
        launch(self)?;
        self.spare = Some(tensors..self.buffers.len());
        self.device.begin_capture()?;
        let launched = launch(self);
        let ended = self.device.end_capture();
        launched.and(ended)
    }

    /// Puts every buffer back as it was before any launch, but with these inputs.
    fn refill(&mut self, inputs: &Tensors) -> Result<(), Stop> {
        self.buffers.iter_mut().try_for_each(|buffer| {
            let made = buffer.contents.as_ref().map(|make| make(inputs));
            buffer.upload(self.device, self.on_device, made.as_ref().or(inputs.get(buffer.spec.name)))
        })
    }

    /// For a plan that is run only to see what it launches. The job needs no inputs.
    pub fn outline(device: &'a mut dyn Device, job: &Job, trial: Trial) -> Result<Self, Stop> {
        Self::new(device, job, None, trial, false)
    }

    fn new(
        device: &'a mut dyn Device,
        job: &Job,
        on_device: Option<&'a DeviceStaging<'a>>,
        trial: Trial,
        filled: bool,
    ) -> Result<Self, Stop> {
        let mut staging =
            Self { device, trial, on_device, buffers: Vec::new(), spare: None, replaced: Vec::new(), filled };
        let specs = job.problem.tensors().map_err(|invalid| Stop::Unsupported(invalid.0))?;
        for spec in specs.iter().filter(|spec| !matches!(spec.role, Role::Updates(_))) {
            let holds = match spec.role {
                Role::In => specs.iter().find(|other| other.role == Role::Updates(spec.name)).map(|other| other.name),
                _ => Some(spec.name),
            };
            staging.place(spec.clone(), holds.map(str::to_owned), job.problem.layout, job.inputs.get(spec.name))?;
        }
        Ok(staging)
    }

    /// The named tensor, or an absent one if the problem has none of that name.
    pub fn view(&self, name: &str) -> View {
        let staged = || self.buffers.iter().find(|buffer| buffer.spec.name == name).map(Buffer::view);
        self.replaced.iter().find(|(own, _)| *own == name).map(|&(_, view)| view).or_else(staged).unwrap_or_default()
    }

    /// From now on, [`Self::view`] gives this memory, which the caller looks after, for the tensor.
    pub fn replace(&mut self, name: &'static str, view: View) {
        self.replaced.push((name, view));
    }

    pub fn is_replaced(&self, name: &str) -> bool {
        self.replaced.iter().any(|(own, _)| *own == name)
    }

    /// Poisons an output that would start as zeros, to learn whether anything stores to it.
    pub fn poison(&mut self, name: &str) -> Result<(), Stop> {
        let mut named = self.buffers.iter_mut().filter(|buffer| buffer.spec.name == name);
        named.try_for_each(|buffer| {
            buffer.spec.role = Role::Out;
            buffer.image.body = Body::Poison;
            buffer.upload(self.device, self.on_device, None)
        })
    }

    /// Poisoned scratch memory of exactly this size.
    pub fn workspace(&mut self, name: &'static str, dtype: Dtype, rows: usize, cols: usize) -> Result<View, Stop> {
        self.place(TensorSpec::matrix(name, Role::Out, dtype, rows, cols), None, Layout::Contiguous, None)
    }

    /// One more buffer, for a library that wants a tensor in another form. An input needs `contents`. What the buffer
    /// holds afterwards is among the outputs if `holds` names it.
    pub fn extra(
        &mut self,
        job: &Job,
        spec: TensorSpec,
        contents: Option<Contents>,
        holds: Option<String>,
    ) -> Result<View, Stop> {
        // Large contents come from all of a large input, which is then worth working out at once.
        let inputs = if contents.is_some() && spec.bytes() > CHUNK_BYTES { &all_made(job.inputs) } else { job.inputs };
        let (index, made) = (self.buffers.len(), contents.as_ref().map(|make| make(inputs)));
        let view = self.place(spec, holds, Layout::Contiguous, made.as_ref())?;
        if let Some(new) = self.buffers.get_mut(index) {
            new.contents = contents;
        }
        Ok(view)
    }

    fn place(
        &mut self,
        spec: TensorSpec,
        holds: Option<String>,
        layout: Layout,
        input: Option<&Tensor>,
    ) -> Result<View, Stop> {
        if let Some(spare) = &mut self.spare {
            let same = spare.next().map(|index| &self.buffers[index]).filter(|buffer| buffer.spec == spec);
            let why = || format!("the workspace `{}` changed between two launches of one problem", spec.name);
            return same.map(Buffer::view).ok_or_else(|| Stop::failed(FailureKind::Crash, why()));
        }
        let element = spec.dtype.bytes(1);
        let (rows, row_bytes) = match spec.shape.split_last() {
            Some((&cols, leading)) if !leading.is_empty() => (leading.iter().product(), spec.dtype.bytes(cols)),
            _ => (1, spec.bytes()),
        };
        // Each tensor gets a stride of its own, so that using another's shows.
        let turn = self.buffers.len();
        let (lead, stride_bytes) = match layout {
            Layout::Contiguous => (0, row_bytes),
            Layout::Padded => (0, row_bytes.next_multiple_of(16) + 16 * (1 + turn % 5)),
            Layout::Unaligned => (element, (((row_bytes / element + 1) | 1) + 2 * (turn % 5)) * element),
        };
        let stride_bytes = if spec.shape.len() < 2 { row_bytes } else { stride_bytes };
        let bytes = lead + rows.checked_sub(1).map_or(0, |gaps| gaps * stride_bytes + row_bytes);
        let region = self.device.allocate(spec.name, bytes, self.trial)?;

        let code = self.trial.poison.code(spec.dtype);
        let poison = match (self.trial.poison, spec.role) {
            (Poison::Finite, Role::In) => vec![INPUT_GUARD_BYTE],
            _ if spec.dtype.bits() == 4 => vec![code as u8 * 0x11],
            _ => code.to_le_bytes()[..element].to_vec(),
        };
        let (start, len) = (region.before + lead, region.before + bytes + region.after);
        let image = Image { len, start, rows, row_bytes, stride_bytes, poison, body: Body::Poison };
        let mut buffer = Buffer { spec, holds, contents: None, region, image, hash: None };
        if self.filled {
            buffer.upload(self.device, self.on_device, input)?;
        }
        let view = buffer.view();
        self.buffers.push(buffer);
        Ok(view)
    }

    /// Reads everything back, once the kernels have run.
    fn collect(self) -> Result<Computed, Stop> {
        let mut computed = Computed { outputs: Tensors::new(), failures: Vec::new() };
        for buffer in &self.buffers {
            let (output, faults) = buffer.collect(self.device, self.on_device)?;
            let failure = |message| Failure::new(FailureKind::Memory, Some(buffer.spec.name), message);
            computed.failures.extend(faults.into_iter().map(failure));
            computed.outputs.extend(buffer.holds.clone().zip(output));
        }
        Ok(computed)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.device.free_all();
    }
}
