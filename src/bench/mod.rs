//! Times the cases that passed, and holds each against the GPU's ceiling and the other backends.

pub mod report;

use anyhow::Result;
use te_check_references::{Mode, Problem, TensorSpec, Tensors};
use te_check_reports::{Record, Status};

use crate::backend::timing::Times;
use crate::backend::{Ceilings, Stop};
use crate::plan::Case;
use crate::runner::Runner;

/// One problem on one arch.
pub struct Comparison {
    /// A case id without its backend.
    pub title: String,
    pub work: Work,
    /// Or why there is none.
    pub ceiling: Result<Ceiling, String>,
    pub entries: Vec<Entry>,
}

/// What no kernel can avoid.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Each input once, and each output once.
    pub bytes: usize,
    pub products: usize,
}

/// The slower of a kernel that only moves the bytes, and one that only makes the products.
#[derive(Clone, Copy)]
pub struct Ceiling {
    pub seconds: f64,
    pub by_products: bool,
}

pub struct Entry {
    pub record: Record,
    /// Or why it was not timed.
    pub times: Result<Times, String>,
}

impl Work {
    fn of(problem: &Problem, inputs: &Tensors) -> Result<Self> {
        let bytes = problem.tensors()?.iter().map(TensorSpec::bytes).sum();
        Ok(Self { bytes, products: problem.needed_products(inputs) })
    }
}

impl Comparison {
    /// `judged` has the cases of one problem and arch, with their records.
    pub fn measure(runner: &Runner, judged: Vec<(&Case, Record)>, samples: u32) -> Result<Self> {
        let first = judged[0].0;
        let title = first.id.rsplit_once('/').map_or("", |(title, _)| title).to_owned();
        let mut problem = first.pinned().expect("command tests are left out");
        let huge = std::mem::replace(&mut problem.mode, Mode::Eager) == Mode::Huge;
        let objection = |record: &Record| match record.status {
            Status::Pass => huge.then(|| "`mode: huge` is not timed".to_owned()),
            status => Some(record.reason.iter().fold(status.name().to_owned(), |status, why| status + ": " + why)),
        };
        let any_passed = judged.iter().any(|(_, record)| objection(record).is_none());
        let inputs = if any_passed { problem.inputs()? } else { Tensors::new() };
        let work = if any_passed { Work::of(&problem, &inputs)? } else { Work::default() };

        let mut entries = Vec::new();
        for (case, record) in judged {
            let times = match objection(&record) {
                Some(why) => Err(why),
                None => runner.time(case, &problem, &inputs, samples)?.map_err(explain),
            };
            entries.push(Entry { record, times });
        }
        let timed = entries.iter().any(|entry| entry.times.is_ok());
        let ceiling = if timed { ceiling(first, &problem, work, samples) } else { Err("nothing was timed".to_owned()) };
        Ok(Self { title, work, ceiling, entries })
    }

    /// The speed of an entry as a share of that of the fastest other, and the other's backend.
    pub fn against_the_others(&self, entry: &Entry) -> Option<(f64, &str)> {
        let others = self.entries.iter().filter(|other| !std::ptr::eq(*other, entry));
        let timed = others.filter_map(|other| Some((other.times.as_ref().ok()?.median(), &*other.record.case.backend)));
        let (seconds, backend) = timed.min_by(|one, other| one.0.total_cmp(&other.0))?;
        Some((seconds / entry.times.as_ref().ok()?.median(), backend))
    }
}

fn ceiling(case: &Case, problem: &Problem, work: Work, samples: u32) -> Result<Ceiling, String> {
    let opened = Ceilings::open(case.target.arch(), case.target.gpus[0], samples);
    let mut gpu = opened.map_err(|error| format!("{error:#}"))?;
    let moving = gpu.moving(problem, work.bytes).map_err(explain)?;
    let multiplying = if work.products > 0 { gpu.multiplying(problem, work.products).map_err(explain)? } else { 0.0 };
    Ok(Ceiling { seconds: moving.max(multiplying), by_products: multiplying > moving })
}

fn explain(stop: Stop) -> String {
    match stop {
        Stop::Unsupported(why) | Stop::Skipped(why) => why,
        Stop::Failed(failure) => failure.summary(),
    }
}
