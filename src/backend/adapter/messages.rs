//! The adapter protocol: a line of JSON a message. Keys may be added within a version, and unknown ones are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use te_check_references::{Problem, Repeated, Role, TensorSpec};

use crate::backend::staging::View;

pub const PROTOCOL: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request<'a> {
    Open {
        protocol: u32,
        arch: &'a str,
        ops: Vec<&'static str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        declared: Vec<String>,
    },
    Run(Call),
    Capture(Call),
    Replay,
    Time {
        samples: u32,
    },
    /// A question about the ops that a Python file declares. It is no part of the public protocol.
    Formula(Value),
}

#[derive(Serialize)]
pub struct Call {
    id: String,
    op: &'static str,
    shape: Map<String, Value>,
    dtypes: Map<String, Value>,
    params: Map<String, Value>,
    defaults: Map<String, Value>,
    memory: Memory,
    tensors: Vec<Placed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    huge: Option<Huge>,
}

/// How to repeat the tensors for `mode: huge`, and the settings of the problem that results.
#[derive(Serialize)]
struct Huge {
    copies: usize,
    axes: Map<String, Value>,
    shape: Map<String, Value>,
    params: Map<String, Value>,
}

fn shape(problem: &Problem) -> Map<String, Value> {
    problem.dims().map(|(dim, size)| (dim.to_owned(), size.into())).collect()
}

fn params(problem: &Problem) -> Map<String, Value> {
    problem.params().map(|(param, value)| (param.name.to_owned(), value.to_json())).collect()
}

#[derive(Serialize)]
pub struct Memory {
    pub path: String,
    pub bytes: usize,
}

/// A tensor in the shared memory.
#[derive(Serialize)]
pub struct Placed {
    name: &'static str,
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    updates: Option<&'static str>,
    dtype: &'static str,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<usize>,
    /// In bytes.
    offset: u64,
}

impl Call {
    pub fn new(problem: &Problem, memory: Memory, tensors: Vec<Placed>) -> Self {
        Self {
            id: problem.to_string(),
            op: problem.op.name(),
            shape: shape(problem),
            dtypes: problem.dtypes().map(|(slot, _)| (slot.to_owned(), problem.dtype(slot).name().into())).collect(),
            params: params(problem),
            defaults: problem.params().map(|(param, _)| (param.name.to_owned(), param.default.to_json())).collect(),
            memory,
            tensors,
            huge: problem.huge().map(|Repeated { problem, copies, tensors }| Huge {
                copies,
                axes: tensors.iter().map(|&(ref spec, axis)| (spec.name.to_owned(), axis.into())).collect(),
                shape: shape(&problem),
                params: params(&problem),
            }),
        }
    }
}

impl Placed {
    /// `view` finds a buffer by name.
    pub fn new(spec: TensorSpec, view: impl Fn(&str) -> View) -> Self {
        let updates = if let Role::Updates(input) = spec.role { Some(input) } else { None };
        let view = view(updates.unwrap_or(spec.name));
        let mut strides = vec![1; spec.shape.len()];
        for axis in (1..strides.len()).rev() {
            strides[axis - 1] = if axis + 1 == strides.len() { view.stride } else { strides[axis] * spec.shape[axis] };
        }
        let role = if spec.role == Role::In { "in" } else { "out" };
        let TensorSpec { name, dtype, shape, .. } = spec;
        Self { name, role, updates, dtype: dtype.name(), shape, strides, offset: view.address }
    }
}

#[derive(Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Ready(Greeting),
    /// The case's deadline stops until `running`.
    Compiling,
    Running,
    /// It may come before any other reply.
    Loaded {
        files: Vec<LoadedFile>,
    },
    Done(Done),
    /// The answer to [`Request::Formula`].
    Formula {
        answer: Value,
    },
    Timed {
        seconds: Vec<f64>,
    },
    Unsupported {
        reason: String,
    },
    /// The device lacks the memory for a huge case.
    NoRoom {
        reason: String,
    },
    Error {
        message: String,
        /// The process and its device can take another case.
        #[serde(default)]
        recovered: bool,
    },
}

#[derive(Default, Deserialize)]
pub struct Done {
    #[serde(default)]
    pub omitted: Vec<String>,
    /// Those of the dict that a Python function returned.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Which of its implementations the library took.
    pub path: Option<String>,
    /// By output of a huge case, the last copy that differs from the first.
    #[serde(default)]
    pub odd_copies: BTreeMap<String, usize>,
}

/// A file of the adapter's code.
#[derive(Deserialize)]
pub struct LoadedFile {
    /// The same on every machine. By default it is the file's own.
    pub name: Option<String>,
    pub path: PathBuf,
    /// It is an installed package, and `path` may be its folder.
    #[serde(default)]
    pub installed: bool,
}

#[derive(Clone, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub device: String,
    #[serde(default)]
    pub gpu: bool,
    /// It answers `time`.
    #[serde(default)]
    pub times: bool,
    /// It repeats its tensors if a call has `huge`.
    #[serde(default)]
    pub huge: bool,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// Without it, the adapter is asked for every op.
    pub ops: Option<Vec<String>>,
    /// For an op that a Python file lacks, its function whose name is nearly that op's.
    #[serde(default)]
    pub misspelt: BTreeMap<String, String>,
    /// Those of `ops` that a Python file also uses itself.
    #[serde(default)]
    pub used: Vec<String>,
    #[serde(default)]
    pub notes: Vec<String>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_reply_keeps_any_text_and_ignores_keys_of_later_versions(text: String, key in "x[a-z_]{0,8}", value: Vec<i64>) {
            let line = json!({"reply": "error", "message": text, key: value}).to_string();
            let kept = matches!(serde_json::from_str(&line), Ok(Reply::Error { message, recovered: false }) if message == text);
            prop_assert!(kept && !line.contains('\n'), "{line}");
        }

        #[test]
        fn a_reply_that_is_cut_short_is_never_taken_for_one(omitted in prop::collection::vec("[a-z}\"]{1,4}", 0..3), cut: prop::sample::Index) {
            let line = json!({"reply": "done", "omitted": omitted, "path": "flash"}).to_string();
            prop_assert!(serde_json::from_str::<Reply>(&line).is_ok());
            prop_assert!(serde_json::from_str::<Reply>(&line[..cut.index(line.len())]).is_err());
        }
    }
}
