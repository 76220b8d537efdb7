//! Case files: one op's inputs and outputs in a safetensors file. `docs/case-files.md` has the format.

mod axes;
mod batched;
mod container;
mod conventions;
mod cutting;
mod draft;
mod formula;
mod gaps;
mod masks;
mod readings;
mod rotation;
mod saved;
mod spelling;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use serde_json::{Map, Value as Json};

use self::container::Container;
use self::draft::Draft;
pub use self::formula::FormulaCase;
pub(crate) use self::gaps::operand_scales;
pub use self::saved::SavedCase;
use crate::{Dtype, Invalid, Problem, Role, Tensor, TensorSpec, Tensors};

/// A safetensors file of these tensors alone.
pub fn tensors_to_bytes(tensors: &Tensors) -> Vec<u8> {
    container::to_bytes(tensors, HashMap::new())
}

pub fn tensors_of(file: Bytes) -> Result<Tensors, Invalid> {
    Ok(Container::parse(file)?.tensors)
}

/// The metadata alone, with no look at the tensors.
pub fn metadata_of(file: &Bytes) -> Result<BTreeMap<String, String>, Invalid> {
    container::metadata_of(file)
}

/// A case file of either kind.
#[derive(Clone)]
pub enum AnyCase {
    Op(CaseFile),
    Formula(FormulaCase),
}

/// A case of a built-in op.
#[derive(Clone, Debug)]
pub struct CaseFile {
    /// Its fill and seed mean nothing: the values are the file's.
    pub problem: Problem,
    /// Where the outputs were computed, if the file says.
    pub arch: Option<String>,
    /// Inputs and outputs, and whatever else the file holds. A tensor of a dtype that no op takes is its bytes, as `u8`.
    pub tensors: Tensors,
}

impl CaseFile {
    /// [`SavedCase::parse`] reads either kind of file, and also knows what the file lacks.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        let container = Container::parse(file)?;
        Ok(Self::of_draft(Draft::of(&container)?, &container.metadata)?.0)
    }

    /// Also gives the notes on how the file was read, and the main outputs that it rightly lacks.
    fn of_draft(
        mut draft: Draft,
        metadata: &BTreeMap<String, String>,
    ) -> Result<(Self, Vec<String>, Vec<&'static str>), Invalid> {
        // A tensor of a foreign dtype is harmless unless the op wants it, and then it is the cause.
        let unreadable = std::mem::take(&mut draft.unreadable);
        let blame = |wanted: &dyn Fn(&str) -> bool| {
            let (name, stored, _) = unreadable.iter().find(|(name, ..)| wanted(name))?;
            Some(Invalid(format!("`{name}` has dtype {stored}, which no op takes")))
        };
        draft.narrow_f64();
        let mut settle = || {
            let absent = conventions::apply(&mut draft)?;
            let problem = draft.inferred()?;
            Ok::<_, Invalid>((problem.tensors()?, problem, absent))
        };
        let (specs, problem, absent) =
            settle().map_err(|error| blame(&|name| error.0.contains(&format!("`{name}`"))).unwrap_or(error))?;
        let is_wanted =
            |name: &str| problem.op.outputs().contains(&name) || gaps::possible_inputs(&problem).contains(name);
        if let Some(error) = blame(&is_wanted) {
            return Err(error);
        }
        let Draft { mut tensors, notes, op, .. } = draft;
        specs.iter().try_for_each(|spec| settle_dtype(spec, &mut tensors))?;
        metadata.iter().try_for_each(|(key, text)| spelling::check_note(&problem, key, text))?;
        tensors.extend(
            unreadable.into_iter().map(|(name, _, bytes)| (name, Tensor::from_bytes(Dtype::U8, &[bytes.len()], bytes))),
        );

        let file = Self { problem, arch: metadata.get("arch").cloned(), tensors };
        let outputs: Vec<_> = specs.iter().filter(|spec| spec.role != Role::In).map(|spec| spec.name).collect();
        if file.unused().is_empty() && !outputs.iter().any(|&name| file.tensors.contains_key(name)) {
            return Err(Invalid(format!("it holds none of the outputs of {}: `{}`", op.name(), outputs.join("`, `"))));
        }
        Ok((file, notes, absent))
    }

    /// `notes` go into the metadata, for people to read.
    pub fn to_bytes(&self, notes: &[(&str, &str)]) -> Vec<u8> {
        let problem = &self.problem;
        let mut params: Map<_, _> =
            problem.params().map(|(param, value)| (param.name.into(), value.to_json())).collect();
        params.extend(problem.dims().map(|(dim, size)| (dim.to_owned(), size.into())));
        let unseen = problem.dtypes().filter(|(slot, _)| !self.tensors.contains_key(*slot));
        params.extend(unseen.map(|(slot, dtype)| (slot.to_owned(), dtype.name().into())));
        let mut metadata: HashMap<_, _> = notes.iter().map(|&(key, note)| (key.to_owned(), note.to_owned())).collect();
        metadata.insert("op".to_owned(), problem.op.name().to_owned());
        metadata.insert("params".to_owned(), Json::Object(params).to_string());
        metadata.extend(self.arch.clone().map(|arch| ("arch".to_owned(), arch)));
        container::to_bytes(&self.tensors, metadata)
    }
}

/// Libraries keep one-byte scales as `u8`. Any other integers in place of floats would be misread as numbers.
fn settle_dtype(spec: &TensorSpec, tensors: &mut Tensors) -> Result<(), Invalid> {
    match tensors.get_mut(spec.name).filter(|tensor| spec.dtype.format().is_some() && tensor.dtype().format().is_none())
    {
        Some(tensor) if (tensor.dtype(), spec.dtype.bits()) == (Dtype::U8, 8) => {
            *tensor = Tensor::from_bytes(spec.dtype, tensor.shape(), tensor.bytes().to_vec());
            Ok(())
        }
        Some(tensor) => {
            Err(Invalid(format!("`{}` has dtype {}, where {} is needed", spec.name, tensor.dtype(), spec.dtype)))
        }
        None => Ok(()),
    }
}
