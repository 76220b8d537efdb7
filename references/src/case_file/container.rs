//! The safetensors file that holds a case: tensors by name, and text by key.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use safetensors::Dtype as Stored;
use safetensors::tensor::{TensorInfo, TensorView};
use serde_json::{Map, Value as Json};

use crate::{Dtype, Invalid, Tensor, Tensors};

const STORED: &[(Dtype, Stored)] = &[
    (Dtype::F64, Stored::F64),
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
    (Dtype::I8, Stored::I8),
    (Dtype::I16, Stored::I16),
    (Dtype::I32, Stored::I32),
    (Dtype::I64, Stored::I64),
];

pub(super) struct Container {
    pub metadata: BTreeMap<String, String>,
    pub tensors: Tensors,
    /// The tensors of a dtype that te-check does not know, each with its bytes.
    pub unreadable: Vec<(String, Stored, Bytes)>,
}

impl Container {
    /// The tensors share `file`, so a mapped file is never copied.
    pub fn parse(file: Bytes) -> Result<Self, Invalid> {
        let (mut header, data) = split(&file)?;
        let metadata = read_metadata(header.remove("__metadata__"))?;
        let (mut tensors, mut unreadable) = (Tensors::new(), Vec::new());
        for (name, entry) in header {
            match read_tensor(&name, entry, &data)? {
                Ok(tensor) => drop(tensors.insert(name, tensor)),
                Err((stored, bytes)) => unreadable.push((name, stored, bytes)),
            }
        }
        Ok(Self { metadata, tensors, unreadable })
    }
}

pub(super) fn metadata_of(file: &Bytes) -> Result<BTreeMap<String, String>, Invalid> {
    read_metadata(split(file)?.0.remove("__metadata__"))
}

pub(super) fn to_bytes(tensors: &Tensors, metadata: HashMap<String, String>) -> Vec<u8> {
    let views = tensors.iter().map(|(name, tensor)| {
        let stored = STORED.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every dtype is listed").1;
        (name, TensorView::new(stored, tensor.shape().to_vec(), tensor.bytes()).expect("a tensor fits its shape"))
    });
    safetensors::serialize(views, Some(metadata)).expect("a small header and whole tensors")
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

pub(super) fn as_text(value: &Json) -> String {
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
