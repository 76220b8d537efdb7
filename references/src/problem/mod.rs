//! A problem: op, dtypes, shape, parameters, fill and seed. Its values depend on nothing else.

mod batches;
mod excerpt;
mod huge;
mod id;
mod key;
mod signature;

use std::hash::{Hash, Hasher};

pub use batches::Batch;
pub(crate) use excerpt::{Excerpt, Window};
pub use huge::{HUGE_ELEMENTS, Repeated};
pub use key::{Choice, Dim, Flag, Integer, Key, Real, Sizes};
pub use signature::{Param, ParamKind, Role, Slot, TensorSpec, Value};

use crate::device::Lender;
use crate::names::{self, UnknownName};
use crate::ops::ranks::ranks;
use crate::{Draw, Dtype, DtypeChoice, Fill, Fp8Flavour, Op, Tensor, Tensors, all_made, named_enum};

/// The most elements that one tensor of a problem may have.
const MOST_ELEMENTS: usize = 1 << 36;

/// Why a problem cannot be posed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<UnknownName> for Invalid {
    fn from(unknown: UnknownName) -> Self {
        Self(unknown.to_string())
    }
}

named_enum! {
    /// How a backend is handed the tensors. It changes no value.
    pub enum Layout as "layout" {
        Contiguous = "contiguous",
        /// Rows start 16-byte aligned, with a gap after each that differs from tensor to tensor.
        Padded = "padded",
        /// Neither tensors nor rows are aligned beyond their element type.
        Unaligned = "unaligned",
    }
}

named_enum! {
    /// How a backend runs the op. It changes no value.
    pub enum Mode as "mode" {
        Eager = "eager",
        /// Many times over, with equal bits each time in every output that does not declare atomics.
        Repeat = "repeat",
        /// Captured once on other inputs, and then replayed on these.
        Graph = "graph",
        /// Repeated on the device until its main tensors have more than [`HUGE_ELEMENTS`].
        Huge = "huge",
        /// On `emu`, the matrix cores drop the bits that the arch's own would. Any other backend runs it as `eager`.
        BitAccurate = "bit_accurate",
        /// Also in smaller batches and in another order. Each row or sequence must give the same bits every time.
        BatchInvariant = "batch_invariant",
    }
}

/// Start from [`Problem::new`] or an id, set what differs, and ask [`Problem::tensors`] whether the
/// settings fit together.
///
/// Code that knows its op reads a setting by its [`Key`], as in `problem[dim::ROWS]`. The getters that take a string are
/// for names that arrive at run time. Both panic on a name that the op does not declare.
#[derive(Clone, Debug)]
pub struct Problem {
    pub op: &'static dyn Op,
    /// By slot. `None` takes the slot's default.
    dtypes: Vec<Option<DtypeChoice>>,
    shape: Vec<usize>,
    params: Vec<Value>,
    pub fill: Fill,
    pub layout: Layout,
    pub mode: Mode,
    pub seed: u64,
}

/// A dtype that was left to its default equals the same one spelled out.
impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.dtypes().eq(other.dtypes())
    }
}

impl Eq for Problem {}

impl Hash for Problem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op.name(), &self.shape, self.fill, self.layout, self.mode, self.seed).hash(state);
        // Most parameters are at their defaults, and planning hashes each problem several times.
        let stated = self.params().enumerate().filter(|(_, (param, value))| param.default != *value);
        stated.for_each(|(index, (_, value))| (index, value).hash(state));
        self.dtypes().for_each(|(_, dtype)| dtype.hash(state));
    }
}

impl Problem {
    /// The op with its defaults, and every dimension 1.
    pub fn new(op: &'static dyn Op) -> Self {
        Self {
            op,
            dtypes: vec![None; op.slots().len()],
            shape: vec![1; op.dims().len()],
            params: op.params().map(|param| param.default).collect(),
            fill: Fill::Normal,
            layout: Layout::Contiguous,
            mode: Mode::Eager,
            seed: 0,
        }
    }

    /// All that tells problems apart but the dtypes.
    fn identity(&self) -> (&str, &[usize], &[Value], Fill, Layout, Mode, u64) {
        (self.op.name(), &self.shape, &self.params, self.fill, self.layout, self.mode, self.seed)
    }

    pub fn with_seed(&self, seed: u64) -> Self {
        Self { seed, ..self.clone() }
    }

    /// A new problem of another op that is a part of this one, and is run in the same way.
    pub(crate) fn part(&self, op: &'static dyn Op) -> Self {
        Self { fill: self.fill, layout: self.layout, mode: self.mode, seed: self.seed, ..Self::new(op) }
    }

    pub fn set_dim(&mut self, name: &str, size: usize) -> Result<(), Invalid> {
        let what = format_args!("dimension of {}", self.op.name());
        self.shape[names::position(what, name, self.op.dims().iter().copied())?] = size;
        Ok(())
    }

    pub fn set_param(&mut self, name: &str, text: &str) -> Result<(), Invalid> {
        let (index, param) = self.op.param(name)?;
        self.params[index] = param.parse(text)?;
        Ok(())
    }

    /// With no `slot`, sets the first one that takes this dtype.
    pub fn set_dtype(&mut self, slot: Option<&str>, dtype: DtypeChoice) -> Result<(), Invalid> {
        let slots = self.op.slots();
        let index = match slot {
            Some(name) => self.op.slot(name)?,
            None => slots.iter().position(|slot| slot.takes(dtype)).unwrap_or(0),
        };
        if !slots[index].takes(dtype) {
            let valid: Vec<_> = slots[index].dtypes.iter().map(|dtype| dtype.name()).collect();
            let (op, slot) = (self.op.name(), slots[index].name);
            return Err(Invalid(format!("`{slot}` of {op} cannot be {dtype}; valid: {}", valid.join(", "))));
        }
        self.dtypes[index] = Some(dtype);
        Ok(())
    }

    /// The problem as an arch with this FP8 flavour runs it.
    pub fn pinned(&self, flavour: Fp8Flavour) -> Self {
        let dtypes = self.dtypes().map(|(_, choice)| Some(DtypeChoice::Pinned(choice.resolve(flavour)))).collect();
        Self { dtypes, ..self.clone() }
    }

    /// Each slot's name and dtype.
    pub fn dtypes(&self) -> impl Iterator<Item = (&'static str, DtypeChoice)> {
        let first = self.dtypes[0].or(self.op.slots()[0].default).expect("the first slot has a default");
        self.op
            .slots()
            .iter()
            .zip(&self.dtypes)
            .map(move |(slot, set)| (slot.name, set.unwrap_or_else(|| slot.implied(first))))
    }

    pub fn dims(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.op.dims().iter().copied().zip(self.shape.iter().copied())
    }

    pub fn params(&self) -> impl Iterator<Item = (&'static Param, Value)> {
        self.op.params().zip(self.params.iter().copied())
    }

    /// A bare FP8 name reads as OCP until the problem is [pinned](Self::pinned).
    pub fn dtype(&self, slot: &str) -> Dtype {
        self.declared(slot, self.dtypes()).resolve(Fp8Flavour::Ocp)
    }

    pub fn dim(&self, name: &str) -> usize {
        self.declared(name, self.dims())
    }

    pub fn param(&self, name: &str) -> Value {
        self.declared(name, self.params().map(|(param, value)| (param.name, value)))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.param(name) == Value::Flag(true)
    }

    /// Like [`Self::flag`], for code that also serves ops without that flag.
    pub(crate) fn has_flag_on(&self, name: &str) -> bool {
        self.params().any(|(param, value)| param.name == name && value == Value::Flag(true))
    }

    pub fn number(&self, name: &str) -> f64 {
        self.param(name).number().unwrap_or_else(|| panic!("`{name}` is not a number"))
    }

    pub fn choice(&self, name: &str) -> &'static str {
        match self.param(name) {
            Value::Choice(choice) => choice,
            _ => panic!("`{name}` is not a choice"),
        }
    }

    pub fn sizes(&self, name: &str) -> &'static [usize] {
        match self.param(name) {
            Value::Sizes(sizes) => sizes,
            _ => panic!("`{name}` is not a list of sizes"),
        }
    }

    /// Whether its budget depends on an arch's matrix cores.
    pub fn has_matrix_products(&self) -> bool {
        self.op.products(self) > 0
    }

    /// The multiplications that no algorithm for its matrix products can avoid, as FLOP/s are customarily counted.
    pub fn needed_products(&self, inputs: &Tensors) -> usize {
        self.op.traits().needed_products.map_or_else(|| self.op.products(self), |needed| needed(self, inputs))
    }

    /// A rough measure of the work: the elements of its tensors, and one more for every 16 products.
    pub fn cost(&self) -> usize {
        let elements = self.tensors().unwrap_or_default().iter().map(TensorSpec::elements).sum::<usize>();
        elements + self.op.products(self) / 16 + if self.mode == Mode::Huge { HUGE_ELEMENTS } else { 0 }
    }

    fn declared<T>(&self, name: &str, mut all: impl Iterator<Item = (&'static str, T)>) -> T {
        all.find(|(key, _)| *key == name).unwrap_or_else(|| panic!("{} declares no `{name}`", self.op.name())).1
    }

    /// The tensors that the op reads and writes, or why the settings do not fit together.
    pub fn tensors(&self) -> Result<Vec<TensorSpec>, Invalid> {
        let too_large = |shape: &[usize]| {
            let elements = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
            elements.is_none_or(|elements| elements > MOST_ELEMENTS)
        };
        let refusal = || Invalid(format!("shape {} has a tensor of more than 2^36 elements", self.shape_label()));
        if self.shape.iter().any(|&size| too_large(&[size])) {
            return Err(refusal());
        }
        let tensors = self.op.tensors(self)?;
        if self.mode == Mode::Huge {
            self.repeated(HUGE_ELEMENTS)?.problem.tensors()?;
        }
        if self.mode == Mode::BatchInvariant {
            self.batched_tensors()?;
        }
        if tensors.iter().any(|spec| too_large(&spec.shape)) { Err(refusal()) } else { Ok(tensors) }
    }

    /// Makes the op's inputs.
    pub fn inputs(&self) -> Result<Tensors, Invalid> {
        self.inputs_on(None)
    }

    /// The same inputs. If the problem is large enough for the device, those that the device can draw may be deferred.
    pub fn inputs_on(&self, device: Option<&dyn Lender>) -> Result<Tensors, Invalid> {
        // The host cuts the inputs of these into pieces, and so reads them all.
        let is_cut = ranks(self) > 1 || matches!(self.mode, Mode::Huge | Mode::BatchInvariant);
        let device = device.filter(|device| device.takes(self.work()) && !is_cut);
        let inputs = self.op.inputs(self, &self.tensors()?, device)?;
        Ok(if device.is_some() { inputs } else { all_made(&inputs) })
    }

    /// What judging takes on the CPU, as [`Lender::takes`] counts it: the elements, and one more for every 256 products.
    pub fn work(&self) -> usize {
        self.tensors().unwrap_or_default().iter().map(TensorSpec::elements).sum::<usize>()
            + self.op.products(self) / 256
    }

    /// The inputs on which a graph is captured. They have the same shapes, and other values.
    pub fn capture_inputs(&self) -> Result<Tensors, Invalid> {
        self.with_seed(!self.seed).inputs()
    }

    /// The key of one tensor's random values.
    pub fn key(&self, tensor: &str) -> u64 {
        let text = format!("{}/{}/{tensor}", self.op.name(), self.shape_label());
        xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), self.seed)
    }

    /// A seed and an offset for a kernel's own generator.
    pub(crate) fn rng_state(&self, spec: &TensorSpec) -> Tensor {
        let random = crate::fill::Random(self.key(spec.name));
        Tensor::from_codes(spec.dtype, &spec.shape, |i| random.bits(i) >> 32)
    }

    pub fn draw(&self, spec: &TensorSpec, fill: Fill) -> Tensor {
        self.draw_later(spec, fill).made()
    }

    /// The same tensor, deferred. It suits an input that goes to the kernel as it is, of an op that a device can judge.
    pub(crate) fn draw_later(&self, spec: &TensorSpec, fill: Fill) -> Tensor {
        Tensor::deferred(Draw::new(fill, self.key(spec.name), spec.dtype, &spec.shape), &spec.shape)
    }
}
