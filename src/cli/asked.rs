//! What the user asked a run to judge. For each of these subjects, at least one case must be executed:
//!
//! - each arch and backend, each `--filter`, and each case given by its id;
//! - on each backend, an op that a filter names, or that the user's adapter defines or nearly spells;
//! - on some backend, each op of the user's suites, and each of their cases that is too large to emulate.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use te_check_references::Problem;
use te_check_references::ops::layers;
use te_check_reports::asked::Asked;
use te_check_reports::{Record, Status};

use super::selection::DEFAULT_EMU_LIMIT;
use crate::plan::cost::Size;
use crate::plan::{Case, Plan, Selection};
use crate::runner::Runner;
use crate::suite::Suites;

/// When the cases of a subject count as judged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    /// One was executed.
    Executed,
    /// One was executed, or a policy or `--emu-limit` skipped them all. The command line did not name the subject.
    ExecutedOrSkipped,
    /// Never: the adapter has a function for a layer, and te-check does not call it.
    Uncalled,
}

pub struct Request<'a> {
    pub selection: &'a Selection,
    pub suites: &'a Suites,
    pub plan: &'a Plan,
    pub runner: &'a Runner<'a>,
}

impl Request<'_> {
    /// What the results must record: each subject that was not judged, or of which other shards have cases too.
    pub fn asked<'r>(&self, records: impl IntoIterator<Item = &'r Record>) -> Vec<Asked> {
        let records: HashMap<_, _> = records.into_iter().map(|record| (&record.case.id, record)).collect();
        let mut subjects = BTreeMap::<String, (Demand, Vec<&Case>)>::new();
        for case in self.plan.cases.iter().chain(&self.plan.elsewhere) {
            for (subject, demand) in self.subjects_of(case) {
                subjects.entry(subject).or_insert((demand, Vec::new())).1.push(case);
            }
        }
        let asked = subjects.into_iter().filter_map(|(subject, (demand, cases))| {
            let taken = cases.iter().filter_map(|case| records.get(&case.id).copied()).collect_vec();
            let executed = demand != Demand::Uncalled && taken.iter().any(|record| record.status.is_executed());
            let unmet = if executed { &[][..] } else { &taken };
            let not_run = unmet.iter().filter(|record| record.status == Status::NotRun);
            let asked = Asked {
                subject,
                runner: self.selection.runner.as_ref().map(|runner| runner.name.clone()),
                split: self.plan.shard.as_ref().map(|shard| shard.plan.clone()),
                cases: cases.len(),
                taken: taken.len(),
                executed,
                reason: reason(demand, unmet),
                not_run: not_run.map(|record| record.case.id.clone()).collect(),
            };
            (asked.taken > 0 && (asked.taken < asked.cases || asked.reason.is_some())).then_some(asked)
        });
        asked.collect()
    }

    fn subjects_of(&self, case: &Case) -> Vec<(String, Demand)> {
        let Selection { ids, filters, emu_limit, .. } = self.selection;
        if !ids.is_empty() {
            return vec![(format!("the case {}", case.id), Demand::Executed)];
        }
        let (arch, backend) = (case.target.arch_name(), case.target.backend.name());
        let mut subjects = vec![(format!("the backend {backend} on {arch}"), Demand::Executed)];
        let op = case.stated().map(|problem| problem.op.name());
        let (naming_op, others): (Vec<_>, Vec<_>) =
            filters.iter().filter(|filter| case.matches(filter)).partition(|filter| Some(filter.as_str()) == op);
        subjects.extend(others.iter().map(|filter| (format!("the filter `{}`", filter.as_str()), Demand::Executed)));
        let Some((problem, op)) = case.stated().zip(op) else { return subjects };

        let is_defined = self.runner.pool.defined_ops(&case.target).iter().any(|defined| defined == op);
        let demand = match () {
            () if is_defined && is_layer(problem) => Some(Demand::Uncalled),
            () if !naming_op.is_empty() => Some(Demand::Executed),
            () => is_defined.then_some(Demand::ExecutedOrSkipped),
        };
        subjects.extend(demand.map(|demand| (format!("the op {op} on {backend}"), demand)));
        if !self.suites.tests_are_built_in {
            subjects.push((format!("the op {op} of the suite"), Demand::ExecutedOrSkipped));
            // Whoever sets the limit means to leave out what is above it.
            if *emu_limit == DEFAULT_EMU_LIMIT && self.is_too_large_to_emulate(case, problem) {
                subjects.push((format!("{problem} of the suite"), Demand::Executed));
            }
        }
        subjects
    }

    /// Whether its size, and no policy, keeps the problem from the emulators of this run. Another backend may take it.
    fn is_too_large_to_emulate(&self, case: &Case, problem: &Problem) -> bool {
        let emulates = self.plan.targets.iter().any(|target| target.backend.emulates());
        emulates
            && Size::of(problem).is_above(self.selection.emu_limit)
            && self.runner.case_rules(case, case.pinned().as_ref()).treatment(None).skip.is_none()
    }
}

fn is_layer(problem: &Problem) -> bool {
    layers::stages(problem).is_ok_and(|stages| !stages.is_empty())
}

/// The commonest reason for which these cases were not executed.
fn reason(demand: Demand, records: &[&Record]) -> Option<String> {
    if demand == Demand::Uncalled {
        let why = "te-check composes a layer from its stages, such as gemm, and never calls a function for the whole \
                   layer; rename or remove it";
        return Some(why.to_owned());
    }
    // A case that was computed and then skipped had nothing to judge, which is not the user's choice.
    let is_waived = |record: &Record| record.status == Status::Skipped && record.attempts == 0;
    let counted = records.iter().filter(|record| demand == Demand::Executed || !is_waived(record));
    let reasons = counted.filter_map(|record| record.reason.as_deref()).counts();
    reasons.into_iter().max_by_key(|&(reason, count)| (count, reason)).map(|(reason, _)| reason.to_owned())
}
