//! An open case file, with one interface to both kinds: that of a built-in op, and that with a formula.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::container::Container;
use super::{AnyCase, CaseFile, FormulaCase, formula};
use crate::{Candidate, Invalid, Problem, Tensors, Verdict};

pub struct SavedCase {
    pub case: AnyCase,
    pub metadata: BTreeMap<String, String>,
}

impl SavedCase {
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        let container = Container::parse(file)?;
        let metadata = container.metadata.clone();
        let case = match metadata.contains_key(formula::KEY) {
            true => AnyCase::Formula(FormulaCase::of(container)?),
            false => AnyCase::Op(CaseFile::of(container)?),
        };
        Ok(Self { case, metadata })
    }

    /// The inputs and the outputs.
    pub fn tensors(&self) -> &Tensors {
        match &self.case {
            AnyCase::Op(file) => &file.tensors,
            AnyCase::Formula(case) => &case.tensors,
        }
    }

    /// Such as "rmsnorm_fwd bf16 128x576".
    pub fn title(&self, problem: &Problem) -> String {
        match &self.case {
            AnyCase::Op(_) => format!("{} {} {}", problem.op.name(), problem.dtype_label(), problem.shape_label()),
            AnyCase::Formula(case) => case.title(),
        }
    }

    /// The memory that judging needs beside the tensors, where that can be far more than they take.
    pub fn working_bytes(&self) -> usize {
        match &self.case {
            AnyCase::Op(_) => 0,
            AnyCase::Formula(case) => case.formula.peak_bytes(),
        }
    }

    pub fn judge(&self, problem: &Problem, candidate: &Candidate) -> Result<Verdict, Invalid> {
        Ok(match &self.case {
            AnyCase::Op(file) => crate::judge(problem, &file.tensors, std::slice::from_ref(candidate))?.remove(0),
            AnyCase::Formula(case) => case.formula.judge(&case.tensors, candidate)?,
        })
    }

    /// Adds the grade to a verdict that failed.
    pub fn grade(&self, problem: &Problem, candidate: &Candidate, verdict: &mut Verdict) {
        match &self.case {
            AnyCase::Op(file) => problem.op.grade(problem, &file.tensors, candidate, verdict),
            AnyCase::Formula(case) => case.formula.grade(&case.tensors, candidate, verdict),
        }
    }

    /// The tensors that the op does not use.
    pub fn unused(&self) -> Vec<&str> {
        match &self.case {
            AnyCase::Op(file) => file.unused(),
            AnyCase::Formula(_) => Vec::new(),
        }
    }

    /// Each tensor that should have been judged or read, and is not.
    pub fn omissions(&self) -> Vec<String> {
        match &self.case {
            AnyCase::Op(file) => file.omissions(),
            AnyCase::Formula(_) => Vec::new(),
        }
    }

    /// Why a verdict that passed says nothing about the kernel, if that is so.
    pub fn inconclusive(&self, verdict: &Verdict) -> Vec<String> {
        match &self.case {
            AnyCase::Op(file) => file.inconclusive(verdict),
            AnyCase::Formula(_) => FormulaCase::inconclusive(verdict),
        }
    }
}
