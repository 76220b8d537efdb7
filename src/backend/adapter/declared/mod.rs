//! Ops that a Python adapter declares with `@te_check.op`. Their reference is a PyTorch function, which is traced.

mod op;
mod tracer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use te_check_references::{Dtype, Op, Problem, ops};

pub use self::op::DeclaredOp;
use self::tracer::Tracer;

static DECLARED: Mutex<Vec<&'static DeclaredOp>> = Mutex::new(Vec::new());

/// All that another process needs in order to know an op.
#[derive(Clone, Serialize, Deserialize)]
pub struct Declaration {
    pub signature: Signature,
    adapter: PathBuf,
    environment: BTreeMap<String, String>,
}

/// What the decorator and the formula's own signature say.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    about: String,
    /// A hash of the formula's source, to tell two formulas of one name apart.
    fingerprint: String,
    dims: Vec<String>,
    /// The inputs that a fill makes.
    filled: Vec<Filled>,
    /// Whether functions make the other inputs, whose shapes may then depend on the seed.
    has_makers: bool,
    params: Vec<Parameter>,
    outputs: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Filled {
    name: String,
    /// Without one, it follows the case's dtype.
    dtype: Option<Dtype>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Parameter {
    name: String,
    default: Value,
    /// For a string, the default and then the other values that its `Literal` annotation lists.
    choices: Vec<String>,
}

/// What the formula takes and gives for one problem.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProblemDescription {
    /// The problem's id, without the parts that change no tensor's shape or dtype.
    #[serde(default)]
    key: String,
    tensors: Vec<Described>,
    products: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Described {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    is_input: bool,
    /// The input that this output replaces, if the formula updates one in place.
    updates: Option<String>,
}

/// Starts the adapter, and registers the ops that it declares.
pub fn declare(adapter: &Path, environment: &BTreeMap<String, String>) -> Result<Vec<&'static DeclaredOp>> {
    // Importing an adapter takes seconds, and most declare nothing. One that declares an op without these words
    // refuses to open later, and says what to write.
    let text = std::fs::read(adapter).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();
    let is_python = adapter.extension().is_some_and(|ending| ending == "py");
    if !is_python || !["te_check.op", ".kernel"].iter().any(|word| text.contains(word)) {
        return Ok(Vec::new());
    }
    let tracer = Tracer::new(adapter, environment);
    let signatures: Vec<Signature> = tracer.ask(json!({"question": "declare"}))?;
    let tracer = &*Box::leak(Box::new(if signatures.is_empty() { tracer.ended() } else { tracer }));
    let enter = |signature: Signature| match find(&signature.name) {
        Some(known) => {
            let (name, other) = (&signature.name, known.declaration.adapter.display());
            ensure!(known.declaration.signature == signature, "{other} declares another op called `{name}`");
            Ok(known)
        }
        None => enter(Declaration { signature, adapter: adapter.to_owned(), environment: environment.clone() }, tracer),
    };
    signatures
        .into_iter()
        .map(enter)
        .collect::<Result<_>>()
        .with_context(|| format!("the adapter {}", adapter.display()))
}

/// For a worker. Its tracer starts only if the worker has to make inputs of its own, as for `mode: graph`.
pub fn register(declaration: Declaration) -> Result<()> {
    let tracer = Box::leak(Box::new(Tracer::new(&declaration.adapter, &declaration.environment)));
    enter(declaration, tracer).map(drop)
}

fn enter(declaration: Declaration, tracer: &'static Tracer) -> Result<&'static DeclaredOp> {
    let op = &*Box::leak(Box::new(DeclaredOp::new(declaration, tracer)));
    ops::register(op)?;
    DECLARED.lock().unwrap_or_else(PoisonError::into_inner).push(op);
    Ok(op)
}

fn find(name: &str) -> Option<&'static DeclaredOp> {
    DECLARED.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().find(|op| op.name() == name)
}

pub fn declarations() -> Vec<Declaration> {
    DECLARED.lock().unwrap_or_else(PoisonError::into_inner).iter().map(|op| op.declaration.clone()).collect()
}

/// `None` for a built-in op.
pub fn description_of(problem: &Problem) -> Option<ProblemDescription> {
    find(problem.op.name())?.describe(problem, None).ok()
}

/// Takes over a description that another process has made.
pub fn remember(description: ProblemDescription) {
    description.key.split('/').next().and_then(find).into_iter().for_each(|op| op.remember(description.clone()));
}
