//! What keeps a case file from passing although no judged number is wrong: an output that is missing, a name that is
//! misspelt, or an output whose pass says nothing.

use std::collections::BTreeSet;

use super::CaseFile;
use crate::names;
use crate::verdict::OutputVerdict;
use crate::{ParamKind, Problem, Role, TensorSpec, Verdict};

impl CaseFile {
    /// The tensors that play no part in the verdict.
    pub fn unused(&self) -> Vec<&str> {
        let specs = self.problem.tensors().unwrap_or_default();
        let used = |name: &str| specs.iter().any(|spec| spec.name == name) || is_operand_scale(&self.problem, name);
        self.tensors.keys().map(String::as_str).filter(|name| !used(name)).collect()
    }

    /// Each tensor that should have been judged or read, and is not. One sentence for each.
    pub(super) fn omissions(&self, rightly_absent: &[&str]) -> Vec<String> {
        let specs = self.problem.tensors().unwrap_or_default();
        let is_absent = |spec: &&TensorSpec| spec.role != Role::In && !self.tensors.contains_key(spec.name);
        let absent: Vec<_> = specs.iter().filter(is_absent).collect();
        let needed = absent.iter().filter(|spec| !(spec.side || rightly_absent.contains(&spec.name)));
        let missing = needed.map(|spec| format!("the output `{}` of {} is missing", spec.name, self.problem.op.name()));
        missing.chain(self.unused().into_iter().filter_map(|name| self.suspicion(name, &absent))).collect()
    }

    /// Why an unused tensor is probably one that the verdict should have seen.
    fn suspicion(&self, name: &str, absent_outputs: &[&TensorSpec]) -> Option<String> {
        let (op, shown) = (self.problem.op, name.escape_debug().to_string());
        if op.outputs().contains(&name) {
            return Some(format!(
                "`{name}` is not judged, because {} has no such output with these parameters; set the parameter that \
                 asks for it, or remove it",
                op.name()
            ));
        }
        let inputs = possible_inputs(&self.problem);
        if inputs.contains(name) {
            return None;
        }
        let is_absent = |name: &&str| !self.tensors.contains_key(*name);
        let inputs = inputs.iter().map(String::as_str).filter(|input| is_slip(name, input) || share_words(name, input));
        let outputs = op.outputs().iter().copied().filter(|output| is_slip(name, output));
        let alike: Vec<_> = inputs.chain(outputs).filter(is_absent).collect();
        let absent = absent_outputs.iter().map(|spec| spec.name);
        let same_size = absent_outputs.iter().find(|spec| spec.elements() == self.tensors[name].len());
        let meant = names::nearest(name, alike.iter().copied())
            .or(alike.first().copied())
            .or_else(|| names::nearest(name, absent.clone()))
            .or(same_size.map(|spec| spec.name))
            .or_else(|| absent.clone().next())?;
        let left_out = match &absent.map(|name| format!("`{name}`")).collect::<Vec<_>>()[..] {
            [] => String::new(),
            names => format!(", while the file has no {}", names.join(", ")),
        };
        Some(format!("{} has no tensor `{shown}`{left_out}; did you mean `{meant}`?", op.name()))
    }

    /// Each main output that passed although nothing about its finite values was judged. One sentence for each.
    pub fn inconclusive(&self, verdict: &Verdict) -> Vec<String> {
        let specs = self.problem.tensors().unwrap_or_default();
        let is_main = |output: &&OutputVerdict| specs.iter().any(|spec| spec.name == output.name && !spec.side);
        let main = verdict.outputs.iter().filter(is_main);
        let largest_judged = main.clone().filter(|output| output.conclusive).map(|output| output.elements).max();
        let explain = |output: &OutputVerdict| {
            let why = match output.elements {
                0 => "it has no elements",
                all if output.undefined == all => {
                    "any value would pass, because the op is undefined for these inputs, as when an f32 sum overflows"
                }
                _ if output.vacuous => "it would also pass as all zeros, because these inputs allow so large an error",
                // One NaN in `dy` rightly makes all of a sum such as `dgamma` NaN, and `dx` is still judged.
                all if largest_judged.is_some_and(|largest| largest > all) => return None,
                _ => "with these inputs its reference is NaN or infinite wherever zero would not pass",
            };
            Some(format!("nothing in `{}` could be judged: {why}", output.name))
        };
        main.filter(|output| !output.conclusive).filter_map(explain).collect()
    }
}

/// A GEMM applies per-tensor scales to operands of any dtype, although only FP8 operands list them.
fn is_operand_scale(problem: &Problem, name: &str) -> bool {
    operand_scales(problem).any(|scale| scale == name)
}

pub(crate) fn operand_scales(problem: &Problem) -> impl Iterator<Item = &'static str> {
    ["a_scale_inv", "b_scale_inv"].into_iter().filter(|_| problem.op.has_slot("a") && problem.op.has_slot("b"))
}

/// The inputs of the problem, and those that it has when any one flag or choice is set otherwise, such as `bias`.
pub(super) fn possible_inputs(problem: &Problem) -> BTreeSet<String> {
    let settings = problem.op.params().flat_map(|param| {
        let values: &[&str] = match param.kind {
            ParamKind::Flag => &["true"],
            ParamKind::Choice(choices) => choices,
            _ => &[],
        };
        values.iter().map(|value| (param.name, value))
    });
    let variants = settings.filter_map(|(name, value)| {
        let mut variant = problem.clone();
        variant.set_param(name, value).ok().map(|()| variant)
    });
    let specs = variants.chain([problem.clone()]).flat_map(|variant| variant.tensors().unwrap_or_default());
    let inputs = specs.filter(|spec| spec.role == Role::In).map(|spec| spec.name);
    inputs.chain(operand_scales(problem)).map(str::to_owned).collect()
}

/// Whether `given` is `valid` but for case, punctuation or one typing error, as `bais` is `bias`.
pub(super) fn is_slip(given: &str, valid: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let (given, valid) = (letters(given), letters(valid));
    strsim::damerau_levenshtein(&given, &valid) <= usize::from(valid.len() > 3)
}

/// Whether one name has all the words of the other, as `attn_mask` and `mask`, or `scale_a` and `a_scale_inv`.
fn share_words(given: &str, valid: &str) -> bool {
    let words = |name: &str| -> BTreeSet<String> {
        name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let (given, valid) = (words(given), words(valid));
    // A single letter is too common a word to mean anything.
    let is_part = |part: &BTreeSet<String>, whole| part.iter().any(|word| word.len() > 1) && part.is_subset(whole);
    is_part(&given, &valid) || is_part(&valid, &given)
}
