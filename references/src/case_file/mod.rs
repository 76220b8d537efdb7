//! Case files: one op's inputs and outputs in a safetensors file. `docs/case-files.md` has the format.

mod container;
mod formula;
mod gaps;
mod saved;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use serde_json::{Map, Value as Json};

use self::container::{Container, as_text};
pub use self::formula::FormulaCase;
pub(crate) use self::gaps::operand_scales;
pub use self::saved::SavedCase;
use crate::{Dtype, DtypeChoice, Invalid, Problem, Role, Tensor, TensorSpec, Tensors, ops};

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
    /// A file passes only if its verdict does, and [`Self::omissions`] and [`Self::inconclusive`] find nothing.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        Self::of(Container::parse(file)?)
    }

    fn of(Container { metadata, mut tensors, unreadable }: Container) -> Result<Self, Invalid> {
        let text = |key: &str| metadata.get(key).map(String::as_str);
        let op = text("op").ok_or_else(|| Invalid("its metadata has no `op`, and no `formula`".to_owned()))?;
        let mut problem = Problem::new(ops::find(op)?);

        // A tensor of a foreign dtype is harmless unless the op wants it, and then it is the cause.
        let blame = |wanted: &dyn Fn(&str) -> bool| {
            let (name, stored, _) = unreadable.iter().find(|(name, ..)| wanted(name))?;
            Some(Invalid(format!("`{name}` has dtype {stored}, which no op takes")))
        };
        set_params(&mut problem, text("params").unwrap_or("{}"))?;
        let specs = infer_settings(&mut problem, &tensors)
            .and_then(|()| problem.tensors())
            .map_err(|error| blame(&|name| error.0.contains(&format!("`{name}`"))).unwrap_or(error))?;
        let is_wanted =
            |name: &str| problem.op.outputs().contains(&name) || gaps::possible_inputs(&problem).contains(name);
        if let Some(error) = blame(&is_wanted) {
            return Err(error);
        }
        specs.iter().try_for_each(|spec| settle_dtype(spec, &mut tensors))?;
        metadata.iter().try_for_each(|(key, text)| gaps::check_note(&problem, key, text)).map_err(Invalid)?;
        tensors.extend(
            unreadable.into_iter().map(|(name, _, bytes)| (name, Tensor::from_bytes(Dtype::U8, &[bytes.len()], bytes))),
        );

        let file = Self { problem, arch: text("arch").map(str::to_owned), tensors };
        let outputs: Vec<_> = specs.iter().filter(|spec| spec.role != Role::In).map(|spec| spec.name).collect();
        if file.unused().is_empty() && !outputs.iter().any(|&name| file.tensors.contains_key(name)) {
            return Err(Invalid(format!("it holds none of the outputs of {op}: `{}`", outputs.join("`, `"))));
        }
        Ok(file)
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

fn set_params(problem: &mut Problem, json: &str) -> Result<(), Invalid> {
    let params: Map<String, Json> =
        serde_json::from_str(json).map_err(|error| Invalid(format!("`params` is not a JSON object: {error}")))?;
    for (name, value) in params.iter().filter(|(_, value)| !value.is_null()) {
        let text = as_text(value);
        if problem.op.has_slot(name) {
            problem.set_dtype(Some(name), text.parse()?)?;
        } else if problem.op.dims().contains(&name.as_str()) {
            problem.set_dim(name, text.parse().map_err(|_| Invalid(format!("`{name}` must be a whole number")))?)?;
        } else {
            problem.set_param(name, &text)?;
        }
    }
    Ok(())
}

fn infer_settings(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    for slot in problem.op.slots() {
        if let Some(tensor) = tensors.get(slot.name).or_else(|| tensors.get(&format!("{}_t", slot.name))) {
            problem.set_dtype(Some(slot.name), DtypeChoice::Pinned(tensor.dtype()))?;
        }
    }
    problem.op.infer_settings(problem, tensors)
}
