//! One computation by an adapter. Its shared memory is the [`Device`], in which an address is an offset.

use std::cell::{Cell, RefCell};

use te_check_reports::FailureKind;

use super::messages::{Call, Done, Memory, Placed, Reply, Request};
use super::process::Process;
use crate::backend::device::{Device, Fill, Kernel, Queue, Region, Unit, Visit};
use crate::backend::staging::Staging;
use crate::backend::timing::Times;
use crate::backend::trials::Trial;
use crate::backend::{Activity, Description, Job, Stop};
use crate::shared_memory::SharedMemory;

/// Also the alignment of a buffer, which is as strict as any library's.
const GUARD_BYTES: usize = 1024;

pub struct Exchange<'a> {
    process: &'a RefCell<Process>,
    memory: &'a RefCell<SharedMemory>,
    announce: &'a dyn Fn(Activity),
    /// Where each region starts, and then where the last one ends.
    bounds: RefCell<Vec<usize>>,
    capturing: Cell<bool>,
    /// What the adapter said of the last call.
    pub done: RefCell<Done>,
}

impl<'a> Exchange<'a> {
    pub fn new(
        process: &'a RefCell<Process>,
        memory: &'a RefCell<SharedMemory>,
        announce: &'a dyn Fn(Activity),
    ) -> Self {
        let (capturing, done) = Default::default();
        Self { process, memory, announce, bounds: RefCell::new(vec![0]), capturing, done }
    }

    fn end(&self) -> usize {
        self.bounds.borrow().last().copied().unwrap_or_default()
    }

    fn with_bytes(&self, region: Region, work: impl FnOnce(&mut [u8])) -> Result<(), Stop> {
        let bounds = self.bounds.borrow();
        let mut memory = self.memory.borrow_mut();
        // SAFETY: by the protocol, the adapter uses the memory only while `ask` waits for its reply. No view is taken.
        unsafe { memory.bytes(bounds[region.id]..bounds[region.id + 1]) }.map(work).map_err(|error| {
            Stop::failed(FailureKind::Crash, format!("cannot use the memory shared with the adapter: {error}"))
        })
    }

    /// Has the adapter run the staged job, or record it during a capture.
    pub fn call(&self, staging: &Staging, job: &Job) -> Result<(), Stop> {
        let specs = job.problem.tensors().map_err(|invalid| Stop::Unsupported(invalid.0))?;
        let tensors = specs.into_iter().map(|spec| Placed::new(spec, |name| staging.view(name))).collect();
        let path = self.memory.borrow().path().display().to_string();
        let call = Call::new(job.problem, Memory { path, bytes: self.end() }, tensors);
        self.done.replace(self.ask(&if self.capturing.get() { Request::Capture(call) } else { Request::Run(call) })?);
        Ok(())
    }

    /// Has the adapter time the work of the last call.
    pub fn time(&self, samples: u32) -> Result<(), Stop> {
        self.ask(&Request::Time { samples }).map(drop)
    }

    fn ask(&self, request: &Request) -> Result<Done, Stop> {
        let mut process = self.process.borrow_mut();
        let name = process.name.clone();
        let crash = |message| Stop::failed(FailureKind::Crash, message);
        (self.announce)(Activity::Running(name.clone()));
        process.send(request);
        let mut compiling = false;
        loop {
            let reply = process.receive().map_err(crash)?;
            let was_compiling = std::mem::replace(&mut compiling, matches!(reply, Reply::Compiling));
            match reply {
                Reply::Compiling => (self.announce)(Activity::Compiling(name.clone())),
                Reply::Running => (self.announce)(Activity::Running(name.clone())),
                Reply::Loaded { .. } => unreachable!("`receive` handles it"),
                Reply::Done(done) => {
                    done.path.iter().for_each(|path| (self.announce)(Activity::Took(path.clone())));
                    return Ok(done);
                }
                Reply::Timed { seconds } => {
                    let asked = matches!(request, Request::Time { samples } if *samples as usize == seconds.len());
                    let wrong = || crash(format!("{name} did not give one positive time for each sample asked for"));
                    (self.announce)(Activity::Timed(Times::new(seconds).filter(|_| asked).ok_or_else(wrong)?));
                    return Ok(Done::default());
                }
                Reply::Unsupported { reason } => return Err(Stop::Unsupported(reason)),
                Reply::NoRoom { reason } => return Err(Stop::Skipped(reason)),
                Reply::Error { message, recovered } => {
                    process.is_sound = recovered;
                    let kind = if was_compiling && recovered { FailureKind::Compile } else { FailureKind::Crash };
                    return Err(Stop::failed(kind, message));
                }
                Reply::Ready(_) | Reply::Formula { .. } => {
                    process.is_sound = false;
                    return Err(crash(format!("{name} said `ready` in the middle of a case")));
                }
            }
        }
    }
}

impl Device for &Exchange<'_> {
    fn describe(&self) -> Description {
        Description::default()
    }

    fn controls_order(&self) -> bool {
        false
    }

    fn allocate(&mut self, _: &str, bytes: usize, _: Trial) -> Result<Region, Stop> {
        let (id, start) = (self.bounds.borrow().len() - 1, self.end());
        let after = GUARD_BYTES + bytes.next_multiple_of(GUARD_BYTES) - bytes;
        self.bounds.borrow_mut().push(start + GUARD_BYTES + bytes + after);
        Ok(Region { id, address: (start + GUARD_BYTES) as u64, before: GUARD_BYTES, after })
    }

    fn write(&mut self, region: Region, fill: Fill) -> Result<(), Stop> {
        self.with_bytes(region, |bytes| fill(0, bytes))
    }

    fn read(&mut self, region: Region, visit: Visit) -> Result<(), Stop> {
        self.with_bytes(region, |bytes| visit(0, bytes))
    }

    /// The file never shrinks, so an adapter may keep it mapped.
    fn free_all(&mut self) {
        self.bounds.borrow_mut().truncate(1);
    }

    fn load(&mut self, _: &Unit) -> Result<Kernel, Stop> {
        Err(Stop::Unsupported("an adapter takes no hosted kernel".to_owned()))
    }

    fn launch(&mut self, _: Kernel, _: u32, _: &[u8], _: Trial) -> Result<(), Stop> {
        Err(Stop::Unsupported("an adapter takes no hosted kernel".to_owned()))
    }

    fn queue(&self) -> Option<Queue> {
        None
    }

    fn finish(&mut self, _: &str) -> Result<(), Stop> {
        Ok(())
    }

    fn begin_capture(&mut self) -> Result<(), Stop> {
        self.capturing.set(true);
        Ok(())
    }

    fn end_capture(&mut self) -> Result<(), Stop> {
        self.capturing.set(false);
        Ok(())
    }

    fn replay(&mut self) -> Result<(), Stop> {
        self.ask(&Request::Replay).map(drop)
    }
}
