//! Case files: one op's inputs and outputs in a safetensors file. `docs/case-files.md` has the format.

mod gaps;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use safetensors::Dtype as Stored;
use safetensors::tensor::{TensorInfo, TensorView};
use serde_json::{Map, Value as Json};

use crate::{Dtype, DtypeChoice, Invalid, Problem, Role, Tensor, TensorSpec, Tensors, ops};

const STORED: &[(Dtype, Stored)] = &[
    (Dtype::F32, Stored::F32),
    (Dtype::F16, Stored::F16),
    (Dtype::Bf16, Stored::BF16),
    (Dtype::E4m3Ocp, Stored::F8_E4M3),
    (Dtype::E5m2Ocp, Stored::F8_E5M2),
    (Dtype::E4m3Fnuz, Stored::F8_E4M3FNUZ),
    (Dtype::E5m2Fnuz, Stored::F8_E5M2FNUZ),
    (Dtype::E8m0, Stored::F8_E8M0),
    (Dtype::E2m1, Stored::F4),
    (Dtype::U8, Stored::U8),
    (Dtype::U8, Stored::BOOL),
    (Dtype::I32, Stored::I32),
    (Dtype::I64, Stored::I64),
];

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
    /// The tensors share `file`, so a mapped file is never copied.
    ///
    /// A file passes only if its verdict does, and [`Self::omissions`] and [`Self::inconclusive`] find nothing.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        let (mut header, data) = split(&file)?;
        let metadata = read_metadata(header.remove("__metadata__"))?;
        let text = |key: &str| metadata.get(key).map(String::as_str);
        let op = text("op").ok_or_else(|| Invalid("its metadata has no `op`".to_owned()))?;
        let mut problem = Problem::new(ops::find(op)?);

        let (mut tensors, mut unreadable) = (Tensors::new(), Vec::new());
        for (name, entry) in header {
            match read_tensor(&name, entry, &data)? {
                Ok(tensor) => drop(tensors.insert(name, tensor)),
                Err((stored, bytes)) => unreadable.push((name, stored, bytes)),
            }
        }
        // A tensor of a foreign dtype is harmless unless the op wants it, and then it is the cause.
        let blame = |wanted: &dyn Fn(&str) -> bool| {
            let (name, stored, _) = unreadable.iter().find(|(name, ..)| wanted(name))?;
            Some(Invalid(format!("`{name}` has dtype {stored}, which no op takes")))
        };
        set_params(&mut problem, text("params").unwrap_or("{}"))?;
        let specs = adopt(&mut problem, &tensors)
            .and_then(|()| problem.tensors())
            .map_err(|error| blame(&|name| error.0.contains(&format!("`{name}`"))).unwrap_or(error))?;
        let is_wanted =
            |name: &str| problem.op.outputs.contains(&name) || gaps::possible_inputs(&problem).contains(name);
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
        metadata.insert("op".to_owned(), problem.op.name.to_owned());
        metadata.insert("params".to_owned(), Json::Object(params).to_string());
        metadata.extend(self.arch.clone().map(|arch| ("arch".to_owned(), arch)));

        let views = self.tensors.iter().map(|(name, tensor)| {
            let stored = STORED.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every dtype is listed").1;
            (name, TensorView::new(stored, tensor.shape().to_vec(), tensor.bytes()).expect("a tensor fits its shape"))
        });
        safetensors::serialize(views, Some(metadata)).expect("a small header and whole tensors")
    }
}

/// The library's own reader would refuse a truncated file without naming the tensor.
fn split(file: &Bytes) -> Result<(Map<String, Json>, Bytes), Invalid> {
    let end = file.first_chunk().and_then(|&length| usize::try_from(u64::from_le_bytes(length)).ok()?.checked_add(8));
    let header = end.and_then(|end| file.get(8..end));
    let header =
        header.ok_or_else(|| Invalid("it is not a safetensors file, or is cut short in its header".to_owned()))?;
    let parsed = serde_json::from_slice(header).map_err(|error| Invalid(format!("its header is damaged: {error}")))?;
    Ok((parsed, file.slice(8 + header.len()..)))
}

/// The format has only strings here. A value of another type, such as `params` as a JSON object, is read as its JSON.
fn read_metadata(metadata: Option<Json>) -> Result<BTreeMap<String, String>, Invalid> {
    let entries: Option<Map<String, Json>> = serde_json::from_value(metadata.unwrap_or_default())
        .map_err(|error| Invalid(format!("its metadata is damaged: {error}")))?;
    let stated = entries.into_iter().flatten().filter(|(_, value)| !value.is_null());
    Ok(stated.map(|(key, value)| (key, as_text(&value))).collect())
}

fn as_text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The inner error is a dtype that no op takes, with the tensor's bytes.
fn read_tensor(name: &str, entry: Json, data: &Bytes) -> Result<Result<Tensor, (Stored, Bytes)>, Invalid> {
    let TensorInfo { dtype: stored, shape, data_offsets: (start, end) } = serde_json::from_value(entry)
        .map_err(|error| Invalid(format!("the header of `{name}` is damaged: {error}")))?;
    if end > data.len() {
        return Err(Invalid(format!("it is truncated: `{name}` ends at byte {end} of {}", data.len())));
    }
    let Some(&(dtype, _)) = STORED.iter().find(|(_, known)| *known == stored) else {
        return Ok(Err((stored, data.slice(start.min(end)..end))));
    };
    let fits = shape.iter().try_fold(64usize, |product, &size| product.checked_mul(size.max(1))).is_some();
    if !fits || end.checked_sub(start) != Some(dtype.bytes(shape.iter().product())) {
        return Err(Invalid(format!("the bytes of `{name}` do not fit its shape {shape:?} and dtype {dtype}")));
    }
    Ok(Ok(Tensor::from_bytes(dtype, &shape, data.slice(start..end))))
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
        } else if problem.op.dims.contains(&name.as_str()) {
            problem.set_dim(name, text.parse().map_err(|_| Invalid(format!("`{name}` must be a whole number")))?)?;
        } else {
            problem.set_param(name, &text)?;
        }
    }
    Ok(())
}

fn adopt(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    for slot in problem.op.slots {
        if let Some(tensor) = tensors.get(slot.name).or_else(|| tensors.get(&format!("{}_t", slot.name))) {
            problem.set_dtype(Some(slot.name), DtypeChoice::Pinned(tensor.dtype()))?;
        }
    }
    (problem.op.adopt)(problem, tensors)
}
