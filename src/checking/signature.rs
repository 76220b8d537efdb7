//! A saved formula as the suites' rules see it: an op with a name, dtypes, a shape and outputs, but no reference.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use itertools::Itertools;
use te_check_references::case_file::FormulaCase;
use te_check_references::device::Lender;
use te_check_references::names::interned;
use te_check_references::verdict::Comparison;
use te_check_references::{Dtype, DtypeChoice, Invalid, Op, Param, Problem, Slot, TensorSpec, Tensors};

struct Signature {
    name: &'static str,
    dims: &'static [&'static str],
    slots: &'static [Slot],
    outputs: &'static [&'static str],
}

/// The formula's name, the rank of its first output, its tensors with their dtypes, and its outputs.
type Key = (&'static str, usize, Vec<(&'static str, Dtype)>, Vec<&'static str>);

/// An op lives for good, so formulas that look alike share one, however many calls a process judges.
static SIGNATURES: Mutex<BTreeMap<Key, &'static Signature>> = Mutex::new(BTreeMap::new());

/// Its dtype keys are the formula's outputs and float inputs, and its shape is that of the first output.
pub fn problem_of(case: &FormulaCase) -> Problem {
    let formula = case.formula.formula();
    let shape = &formula.outputs[0].shape;
    let outputs =
        formula.outputs.iter().map(|it| (&*it.name, case.tensors.get(&it.name).map_or(it.dtype, |t| t.dtype())));
    let inputs = formula.inputs().map(|name| (name, case.tensors[name].dtype())).filter(|(_, it)| !it.is_integer());
    let dtypes = outputs.chain(inputs).unique().map(|(name, dtype)| (interned(name), dtype)).collect();
    let outputs = formula.outputs.iter().map(|output| interned(&output.name)).collect();
    let key = (interned(&formula.name), shape.len(), dtypes, outputs);
    let op = *SIGNATURES.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with_key(signature);

    let mut problem = Problem::new(op);
    op.dims().iter().zip(shape).for_each(|(dim, &size)| problem.set_dim(dim, size).expect("its own dimension"));
    problem
}

fn signature((name, rank, dtypes, outputs): &Key) -> &'static Signature {
    let dim = |axis: usize| match rank - axis {
        1 => "cols",
        2 => "rows",
        _ => interned(&format!("axis{axis}")),
    };
    let slot = |&(name, dtype): &(&'static str, Dtype)| {
        Slot::fixed(name, vec![DtypeChoice::Pinned(dtype)].leak(), DtypeChoice::Pinned(dtype))
    };
    Box::leak(Box::new(Signature {
        name,
        dims: (0..*rank).map(dim).collect_vec().leak(),
        slots: dtypes.iter().map(slot).collect_vec().leak(),
        outputs: outputs.clone().leak(),
    }))
}

impl Signature {
    fn refusal(&self) -> Invalid {
        Invalid(format!("{} is known only from a case file, which holds its formula for one shape", self.name))
    }
}

impl Op for Signature {
    fn name(&self) -> &'static str {
        self.name
    }

    fn about(&self) -> &'static str {
        "The formula of a case file"
    }

    fn dims(&self) -> &'static [&'static str] {
        self.dims
    }

    fn slots(&self) -> &'static [Slot] {
        self.slots
    }

    fn outputs(&self) -> &'static [&'static str] {
        self.outputs
    }

    fn param_groups(&self) -> &'static [&'static [Param]] {
        &[]
    }

    fn tensors(&self, _: &Problem) -> Result<Vec<TensorSpec>, Invalid> {
        Err(self.refusal())
    }

    fn inputs(&self, _: &Problem, _: &[TensorSpec], _: Option<&dyn Lender>) -> Result<Tensors, Invalid> {
        Err(self.refusal())
    }

    fn products(&self, _: &Problem) -> usize {
        0
    }

    fn compare(&self, _: &Problem, _: &Tensors, _: &Comparison) -> Result<(), Invalid> {
        Err(self.refusal())
    }
}
