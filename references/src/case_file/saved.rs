//! An open case file, with one interface to both kinds: that of a built-in op, and that with a formula.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::container::Container;
use super::draft::Draft;
use super::{AnyCase, CaseFile, FormulaCase, formula};
use crate::device::Lender;
use crate::verdict::{Inspection, inspect};
use crate::{Candidate, Invalid, Problem, Tensors, Verdict};

pub struct SavedCase {
    pub case: AnyCase,
    pub metadata: BTreeMap<String, String>,
    /// How the file was read, where that is not just what it holds.
    pub notes: Vec<String>,
    /// The main outputs that it need not hold, such as the gradient of a bias that the layer does not have.
    rightly_absent: Vec<&'static str>,
    /// For an op, the file as it was written.
    pub(super) draft: Option<Draft>,
}

impl SavedCase {
    /// A file passes only if its verdict does, and [`Self::omissions`] and [`Self::inconclusive`] find nothing.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        let container = Container::parse(file)?;
        let metadata = container.metadata.clone();
        if metadata.contains_key(formula::KEY) {
            let case = AnyCase::Formula(FormulaCase::of(container)?);
            return Ok(Self { case, metadata, notes: Vec::new(), rightly_absent: Vec::new(), draft: None });
        }
        let draft = Draft::of(&container)?;
        let fits = |draft: &Draft| {
            let read = CaseFile::of_draft(draft.clone(), &metadata)?;
            crate::verdict::check_shapes(&read.0.problem.tensors()?, &read.0.tensors).map(|()| read)
        };
        // Shapes that do not fit together often have their axes in another order.
        let in_another_format = |error: Invalid| {
            let mut formats = draft.other_readings().into_iter().filter(|(advice, _)| advice.contains(r#""format""#));
            let found = formats.find(|(_, other)| fits(other).is_ok());
            found.map_or(error.clone(), |(advice, _)| Invalid(format!("{error}; the shapes would fit {advice}")))
        };
        let (file, notes, rightly_absent) = fits(&draft).map_err(in_another_format)?;
        Ok(Self { case: AnyCase::Op(file), metadata, notes, rightly_absent, draft: Some(draft) })
    }

    /// The same file with a part of its case.
    pub fn with_case(&self, case: AnyCase) -> Self {
        Self {
            case,
            metadata: self.metadata.clone(),
            notes: Vec::new(),
            rightly_absent: self.rightly_absent.clone(),
            draft: None,
        }
    }

    /// The file as te-check writes it, with the notes of its metadata.
    pub fn to_bytes(&self) -> Vec<u8> {
        let notes = self
            .metadata
            .iter()
            .map(|(key, note)| (&**key, &**note))
            .filter(|(key, _)| !["op", "params", formula::KEY].contains(key));
        match &self.case {
            AnyCase::Op(file) => file.to_bytes(&notes.collect::<Vec<_>>()),
            AnyCase::Formula(case) => case.to_bytes(&notes.collect::<Vec<_>>()),
        }
    }

    /// The inputs and the outputs.
    pub fn tensors(&self) -> &Tensors {
        self.case.tensors()
    }

    /// The terms of each output's bound at its worst element.
    pub fn inspect(&self, problem: &Problem, candidate: &Candidate) -> Result<Vec<Inspection>, Invalid> {
        match &self.case {
            AnyCase::Op(file) => inspect(problem, &file.tensors, candidate),
            AnyCase::Formula(case) => case.formula.inspect(&case.tensors, candidate),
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

    pub fn judge(
        &self,
        device: Option<&dyn Lender>,
        problem: &Problem,
        candidate: &Candidate,
    ) -> Result<Verdict, Invalid> {
        Ok(match &self.case {
            AnyCase::Op(file) => {
                crate::judge_on(device, problem, &file.tensors, std::slice::from_ref(candidate))?.remove(0)
            }
            AnyCase::Formula(case) => case.formula.judge_on(device, &case.tensors, candidate)?,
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
            AnyCase::Op(file) => file.omissions(&self.rightly_absent),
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
