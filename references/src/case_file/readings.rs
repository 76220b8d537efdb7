//! Other readings of a file that fails wholesale. Such a file is more often described wrongly than computed wrongly.

use serde_json::json;

use super::draft::Draft;
use super::{AnyCase, CaseFile, SavedCase};
use crate::verdict::Fault;
use crate::{Candidate, Dtype, ParamKind, Problem, Tensor, Value, Verdict, judge};

/// An output fails wholesale if this part of its elements is wrong, by this part of its largest value.
const WRONG_PART: f64 = 0.1;
const LEAST_ERROR: f64 = 0.01;
/// Each reading takes a whole verdict, so a problem that costs more gets none.
const MOST_COST: usize = 1 << 26;
/// These allow more error, and do not change what is computed.
const OF_PRECISION: [&str; 3] = ["fast_math", "tf32", "split_accumulator"];

impl Draft {
    /// The file with one setting changed or its mask inverted, each with what to tell its author.
    pub(super) fn other_readings(&self) -> Vec<(String, Self)> {
        let mut readings = Vec::new();
        let mut set = |name: &str, value: serde_json::Value| {
            let meaning = if value == "bhsd" { ", which has heads before tokens" } else { "" };
            let mut other = self.clone();
            other.set(name, value.clone());
            readings.push((format!("with {} in `params`{meaning}", json!({name: value})), other));
        };
        let stated = self.stated().unwrap_or_else(|_| Problem::new(self.op));
        for (param, value) in stated.params().filter(|(param, _)| !OF_PRECISION.contains(&param.name)) {
            match (param.kind, value) {
                (ParamKind::Flag, Value::Flag(on)) => set(param.name, (!on).into()),
                (ParamKind::Choice(choices), _) => choices.iter().for_each(|&choice| set(param.name, choice.into())),
                _ => {}
            }
        }
        match self.op.name() {
            "rope_fwd" | "rope_bwd" => set("format", "bhsd".into()),
            "attention_fwd" | "attention_bwd" => set("scale", 1.into()),
            _ => {}
        }
        if let Some(mask) = self.tensors.get("mask") {
            let mut other = self.clone();
            let inverted = Tensor::from_codes(Dtype::U8, mask.shape(), |i| (mask.value(i) == 0.0).into());
            other.tensors.insert("mask".to_owned(), inverted);
            let advice =
                "if a true entry of `mask` keeps its key, as in PyTorch. Here it hides the key, so save `~mask`";
            readings.push((advice.to_owned(), other));
        }
        readings
    }
}

impl SavedCase {
    /// If `verdict` is a wholesale failure, a sentence that says how to describe the file so that it passes.
    pub fn reading_that_passes(&self, candidate: &Candidate, verdict: &Verdict) -> Option<String> {
        let is_wholesale = |fault: &Fault| matches!(fault, Fault::Interval(it) if it.wrong as f64 >= WRONG_PART * it.elements as f64 && (it.relative >= LEAST_ERROR || it.groups.finite == 0));
        let (AnyCase::Op(file), Some(draft)) = (&self.case, &self.draft) else { return None };
        if file.problem.cost() > MOST_COST
            || !verdict.outputs.iter().filter_map(|it| it.fault.as_ref()).any(is_wholesale)
        {
            return None;
        }
        let passes = |other: Draft| {
            let (other, ..) = CaseFile::of_draft(other, &self.metadata).ok()?;
            let candidate = Candidate { outputs: &other.tensors, slack: candidate.slack.clone(), ..*candidate };
            let own = judge(&other.problem, &other.tensors, &[candidate]).ok()?.remove(0);
            let judges_as_much = own.outputs.len() >= verdict.outputs.len() && other.inconclusive(&own).is_empty();
            Some(own.passed() && judges_as_much)
        };
        let (advice, _) = draft.other_readings().into_iter().find(|(_, other)| passes(other.clone()) == Some(true))?;
        Some(format!("it would pass {advice}"))
    }
}
