//! A case file that carries its own formula, so that it can be judged with no knowledge of its op and no PyTorch.

use std::collections::HashMap;

use bytes::Bytes;

use super::container::{self, Container};
use crate::formula::Checked;
use crate::verdict::OutputVerdict;
use crate::{Dtype, Invalid, Tensors, Verdict};

/// The key of the metadata that holds the formula.
pub(super) const KEY: &str = "formula";
/// An output with fewer elements, such as a loss, can be vacuous by chance: its terms may happen to cancel.
const FEW_ELEMENTS: usize = 16;

#[derive(Clone, Debug)]
pub struct FormulaCase {
    pub formula: Checked,
    /// The arch whose matrix cores apply, if the file states one.
    pub arch: Option<String>,
    /// The arch of the device that held the tensors. Unlike `arch`, it need not be one that te-check knows.
    pub device: Option<String>,
    /// The formula's inputs and the kernel's outputs.
    pub tensors: Tensors,
}

impl FormulaCase {
    /// The file need not hold the outputs.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        Self::of(Container::parse(file)?)
    }

    pub(super) fn of(Container { mut metadata, tensors, unreadable }: Container) -> Result<Self, Invalid> {
        if let Some((name, dtype, _)) = unreadable.first() {
            return Err(Invalid(format!("`{}` has dtype {dtype}, which no formula takes", name.escape_debug())));
        }
        let formula = Checked::parse(metadata.get(KEY).map_or("", String::as_str), &tensors)?;
        Ok(Self { formula, arch: metadata.remove("arch"), device: metadata.remove("device"), tensors })
    }

    /// `notes` go into the metadata, for people to read.
    pub fn to_bytes(&self, notes: &[(&str, &str)]) -> Vec<u8> {
        let mut metadata: HashMap<_, _> = notes.iter().map(|&(key, note)| (key.to_owned(), note.to_owned())).collect();
        metadata
            .insert(KEY.to_owned(), serde_json::to_string(self.formula.formula()).expect("a formula is plain data"));
        metadata.extend(self.arch.clone().map(|arch| ("arch".to_owned(), arch)));
        container::to_bytes(&self.tensors, metadata)
    }

    /// That of its first output.
    pub fn dtype(&self) -> Dtype {
        let first = &self.formula.formula().outputs[0];
        self.tensors.get(&first.name).map_or(first.dtype, |tensor| tensor.dtype())
    }

    /// The formula's name, and the dtype and shape of its first output.
    pub fn title(&self) -> String {
        let formula = self.formula.formula();
        let (first, dtype) = (&formula.outputs[0], self.dtype());
        let shape: Vec<_> = first.shape.iter().map(usize::to_string).collect();
        format!("{} {dtype} {}", formula.name.escape_debug(), shape.join("x")).trim_end().to_owned()
    }

    /// Why a verdict that passed says nothing about the kernel, if that is so. One sentence for each such output.
    pub fn inconclusive(verdict: &Verdict) -> Vec<String> {
        let judged = verdict.outputs.iter().filter(|output| output.conclusive);
        let largest_judged = judged.map(|output| output.elements).max();
        // Beside an output that was judged, a small one may say nothing, and a smaller one may rightly be all NaN.
        let matters = |output: &&OutputVerdict| match largest_judged {
            Some(_) if output.elements < FEW_ELEMENTS => false,
            Some(largest) => output.vacuous || output.undefined > 0 || output.elements >= largest,
            None => true,
        };
        let explain = |output: &OutputVerdict| {
            let why = match output.elements {
                0 => "it has no elements",
                all if output.undefined == all => {
                    "the formula does not define it for these inputs, so any value would pass"
                }
                _ if output.vacuous => "it would also pass as all zeros, because the formula allows so large an error",
                _ => "with these inputs the formula gives NaN or infinity",
            };
            format!("nothing in `{}` could be judged: {why}", output.name)
        };
        verdict.outputs.iter().filter(|output| !output.conclusive).filter(matters).map(explain).collect()
    }
}
