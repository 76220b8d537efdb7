//! Computes layers and sharded problems as a series of plain ones, so that any backend can take them.
//!
//! Tensors pass through the host between stages and between ranks.

mod context;
mod pieces;
mod split;
mod vocabulary;

use anyhow::Result;
use itertools::Itertools;
use te_check_references::ops::Sharding;
use te_check_references::ops::keys::param;
use te_check_references::ops::layers::{Stage, stages};
use te_check_references::ops::ranks::ranks;
use te_check_references::{Dim, Invalid, Problem, Role, Tensors};
use te_check_reports::{Failure, FailureKind};

use super::worker::Attempt;
use crate::backend::timing::Times;
use crate::backend::{Computed, Stop};

pub const HOST_EXCHANGE: &str =
    "ranks exchange data through the host: cases with `ranks` check the sharded arithmetic, not NCCL or RCCL";

/// Computes one plain problem, for the given rank if it is one's share.
pub type Compute<'a> = &'a dyn Fn(Option<usize>, &Problem, &Tensors) -> Result<Attempt>;

/// Why a composed problem has no outputs.
enum Halt {
    Stopped(Stop),
    NotRun(anyhow::Error),
}

impl From<Invalid> for Halt {
    fn from(invalid: Invalid) -> Self {
        Self::Stopped(Stop::Unsupported(invalid.0))
    }
}

/// The plain problems of one case so far.
struct Series<'a> {
    compute: Compute<'a>,
    stage: Option<&'a Stage>,
    attempts: Vec<Attempt>,
    failures: Vec<Failure>,
}

pub fn compute(problem: &Problem, inputs: &Tensors, compute: Compute) -> Result<Attempt> {
    let (stages, traits) = (stages(problem)?, problem.op.traits());
    if stages.is_empty() && (traits.sharding.is_none() || ranks(problem) == 1) {
        return compute(None, problem, inputs);
    }
    let mut series = Series { compute, stage: None, attempts: Vec::new(), failures: Vec::new() };
    let outputs = match traits.sharding {
        Some(Sharding::Context) if traits.is_backward => context::backward(&mut series, problem, inputs),
        Some(Sharding::Context) => context::forward(&mut series, problem, inputs),
        Some(Sharding::Vocabulary) => vocabulary::cross_entropy(&mut series, problem, inputs),
        Some(Sharding::Along(dim)) => split::along(&mut series, problem, inputs, dim, ranks(problem)),
        None => series.layer(&stages, inputs, ranks(problem)),
    };
    let outcome = match outputs {
        Ok(outputs) => Ok(Computed { outputs, failures: series.failures }),
        Err(Halt::Stopped(stop)) => Err(stop),
        Err(Halt::NotRun(error)) => return Err(error),
    };
    let attempts = series.attempts;
    Ok(Attempt {
        outcome,
        kernels: attempts.iter().flat_map(|attempt| attempt.kernels.clone()).unique().collect(),
        path: Some(attempts.iter().flat_map(|attempt| &attempt.path).unique().join(", "))
            .filter(|path| !path.is_empty()),
        times: attempts.iter().filter_map(|attempt| attempt.times.clone()).reduce(Times::then),
        device: attempts.iter().map(|attempt| &attempt.device).unique().join(", "),
        doubt: attempts.iter().find_map(|attempt| attempt.doubt.clone()),
        seconds: attempts.iter().map(|attempt| attempt.seconds).sum(),
    })
}

impl<'a> Series<'a> {
    fn layer(&mut self, stages: &'a [Stage], inputs: &Tensors, ranks: usize) -> Result<Tensors, Halt> {
        let mut outputs = Tensors::new();
        for stage in stages {
            self.stage = Some(stage);
            let own = stage.inputs(|name| outputs.get(name).or(inputs.get(name)).cloned()).map_err(|name| {
                let message = format!("{}an earlier stage gave a `{name}` that cannot be used", self.place(None));
                Halt::Stopped(Stop::Failed(Failure::new(FailureKind::Mismatch, Some(name), message).into()))
            })?;
            let mut given = match stage.sharded_by.filter(|_| ranks > 1) {
                Some(dim) => split::along(self, &stage.problem, &own, dim, ranks)?,
                None => self.run(None, &stage.problem, &own)?,
            };
            outputs
                .extend(stage.tensors().filter_map(|(spec, name)| Some((name.to_owned(), given.remove(spec.name)?))));
        }
        Ok(outputs)
    }

    /// Such as `stage fc1, rank 2: `.
    fn place(&self, rank: Option<usize>) -> String {
        let stage = self.stage.map(|stage| format!("stage {}", stage.name()));
        stage.into_iter().chain(rank.map(|rank| format!("rank {rank}"))).join(", ") + ": "
    }

    /// The failure as the whole problem's.
    fn placed(&self, rank: Option<usize>, failure: &Failure) -> Failure {
        let own = failure.output.as_deref();
        let renamed = self.stage.and_then(|stage| stage.tensors().find(|(spec, _)| Some(spec.name) == own));
        let output = renamed.map(|(_, name)| name).or(own).map(str::to_owned);
        Failure { output, message: self.place(rank) + &failure.message, ..failure.clone() }
    }

    /// Gives every output of the problem.
    fn run(&mut self, rank: Option<usize>, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
        let mut attempt = (self.compute)(rank, problem, inputs).map_err(Halt::NotRun)?;
        let outcome =
            std::mem::replace(&mut attempt.outcome, Ok(Computed { outputs: Tensors::new(), failures: Vec::new() }));
        self.attempts.push(attempt);
        let unsupported = |why: String| Halt::Stopped(Stop::Unsupported(self.place(rank) + &why));
        let Computed { outputs, failures } = outcome.map_err(|stop| match stop {
            Stop::Unsupported(why) => unsupported(why),
            Stop::Skipped(_) => Halt::Stopped(stop),
            Stop::Failed(failure) => Halt::Stopped(Stop::Failed(self.placed(rank, &failure).into())),
        })?;
        if let Some(spec) =
            problem.tensors()?.iter().find(|spec| spec.role != Role::In && !outputs.contains_key(spec.name))
        {
            return Err(unsupported(format!("{} gave no `{}`", problem.op.name(), spec.name)));
        }
        failures.iter().for_each(|failure| self.fail(rank, failure));
        Ok(outputs)
    }

    /// Keeps the first failure of each kind and output.
    fn fail(&mut self, rank: Option<usize>, failure: &Failure) {
        let new = self.placed(rank, failure);
        if self.failures.iter().all(|old| (old.kind, &old.output) != (new.kind, &new.output)) {
            self.failures.push(new);
        }
    }
}

/// The problem as one rank poses it, with these dimensions changed.
fn shard_of(problem: &Problem, dims: &[(Dim, usize)]) -> Result<Problem, Invalid> {
    let mut shard = problem.clone();
    if ranks(problem) > 1 {
        shard.set(param::RANKS, 1)?;
    }
    dims.iter().try_for_each(|&(dim, size)| shard.set(dim, size))?;
    Ok(shard)
}
