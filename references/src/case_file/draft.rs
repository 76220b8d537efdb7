//! A file of a built-in op before its problem is settled: the op, its `params` and its tensors, as the file states them.

use bytes::Bytes;
use serde_json::{Map, Value as Json};

use super::container::{Container, as_text};
use super::spelling;
use crate::{Dtype, DtypeChoice, Invalid, Op, Problem, Tensor, Tensors};

#[derive(Clone)]
pub(super) struct Draft {
    pub op: &'static dyn Op,
    pub params: Map<String, Json>,
    pub tensors: Tensors,
    /// How the file was read, where that is not just what it holds. One sentence for each such step.
    pub notes: Vec<String>,
    /// The tensors of a dtype that te-check does not know, each with the name of that dtype and its bytes.
    pub unreadable: Vec<(String, String, Bytes)>,
}

impl Draft {
    pub fn of(container: &Container) -> Result<Self, Invalid> {
        let text = |key: &str| container.metadata.get(key).map(String::as_str);
        let op = text("op").ok_or_else(|| spelling::missing_op(&container.metadata))?;
        let mut params = spelling::parse_params(text("params").unwrap_or_default())?;
        params.retain(|_, value| !value.is_null());
        let unreadable = container
            .unreadable
            .iter()
            .map(|(name, stored, bytes)| (name.clone(), stored.to_string(), bytes.clone()))
            .collect();
        Ok(Self {
            op: spelling::find_op(op)?,
            params,
            tensors: container.tensors.clone(),
            notes: Vec::new(),
            unreadable,
        })
    }

    pub fn has(&self, tensor: &str) -> bool {
        self.tensors.contains_key(tensor)
    }

    pub fn set(&mut self, param: &str, value: impl Into<Json>) {
        self.params.insert(param.to_owned(), value.into());
    }

    /// The op with the settings in `params` alone.
    pub fn stated(&self) -> Result<Problem, Invalid> {
        let mut problem = Problem::new(self.op);
        for (name, value) in &self.params {
            let text = as_text(value);
            if self.op.has_slot(name) {
                problem.set_dtype(Some(name), text.parse()?)?;
            } else if self.op.dims().contains(&name.as_str()) {
                let size = text.parse().map_err(|_| Invalid(format!("`{name}` must be a whole number")))?;
                problem.set_dim(name, size)?;
            } else {
                problem
                    .set_param(name, &text)
                    .map_err(|error| spelling::advise(self.op, name, value).unwrap_or(error))?;
            }
        }
        Ok(problem)
    }

    /// The problem, with the dtypes, the shape and the parameters that the tensors imply.
    pub fn inferred(&self) -> Result<Problem, Invalid> {
        let mut problem = self.stated()?;
        for slot in self.op.slots() {
            if let Some(tensor) = self.tensors.get(slot.name).or_else(|| self.tensors.get(&format!("{}_t", slot.name)))
            {
                problem.set_dtype(Some(slot.name), DtypeChoice::Pinned(tensor.dtype()))?;
            }
        }
        self.op.infer_settings(&mut problem, &self.tensors)?;
        Ok(problem)
    }

    /// Rounds the f64 tensors to f32, in which kernels are judged.
    pub fn narrow_f64(&mut self) {
        let mut names = Vec::new();
        for (name, tensor) in self.tensors.iter_mut().filter(|(_, tensor)| tensor.dtype() == Dtype::F64) {
            *tensor = Tensor::from_fn(Dtype::F32, tensor.shape(), |i| tensor.value(i));
            names.push(format!("`{}`", name.escape_debug()));
        }
        if !names.is_empty() {
            self.notes.push(format!("f64 is judged only to the precision of f32: {}", names.join(", ")));
        }
    }
}

/// NaN counts as equal to NaN.
pub(super) fn has_same_values(one: &Tensor, other: &Tensor) -> bool {
    let is_same = |(a, b): (f64, f64)| a == b || (a.is_nan() && b.is_nan());
    one.len() == other.len() && (0..one.len()).map(|i| (one.value(i), other.value(i))).all(is_same)
}
