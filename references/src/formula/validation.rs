//! Checks that a formula is well formed and of a size that can be judged. The engine relies on every check here.

use std::collections::HashSet;

use super::given::Given;
use super::graph::{Formula, Node, Primitive};
use crate::{Dtype, Invalid, Precision, Role, TensorSpec, Tensors, names};

const VERSION: u32 = 1;
const MOST_JSON_BYTES: usize = 64 << 20;
const MOST_NODES: usize = 500_000;
const MOST_OUTPUTS: usize = 4096;
const MOST_AXES: usize = 16;
/// The elements of one node, the elements of all nodes, and the multiplications in all matrix products.
const MOST_ELEMENTS: usize = 1 << 32;
const MOST_WORK: usize = 1 << 36;
const MOST_PRODUCTS: usize = 1 << 42;

/// What an index along each axis of a tensor is called in messages.
pub fn axis_names(rank: usize) -> &'static [&'static str] {
    static AXES: [&str; MOST_AXES] = {
        let mut axes = ["slice"; MOST_AXES];
        (axes[MOST_AXES - 2], axes[MOST_AXES - 1]) = ("row", "column");
        axes
    };
    if rank == 1 { &["element"] } else { &AXES[MOST_AXES.saturating_sub(rank)..] }
}

/// A formula that has passed the checks.
#[derive(Clone, Debug)]
pub struct Checked {
    pub(super) formula: Formula,
    pub(crate) given: Given,
    elements: usize,
    products: usize,
}

impl Checked {
    /// `tensors` holds the formula's inputs.
    pub fn parse(json: &str, tensors: &Tensors) -> Result<Self, Invalid> {
        if json.len() > MOST_JSON_BYTES {
            return Err(Invalid(format!("the formula takes more than {} MiB", MOST_JSON_BYTES >> 20)));
        }
        let formula = serde_json::from_str(json).map_err(|why| Invalid(format!("the formula is malformed: {why}")))?;
        Self::new(formula, tensors)
    }

    pub fn new(formula: Formula, tensors: &Tensors) -> Result<Self, Invalid> {
        let Formula { version, nodes, outputs, operands, .. } = &formula;
        let refuse = |why: String| Err(Invalid(format!("the formula {why}")));
        if *version != VERSION {
            return refuse(format!("has version {version}, and this te-check reads version {VERSION}"));
        }
        if nodes.len() > MOST_NODES {
            return refuse(format!("has {} steps, and the limit is {MOST_NODES}", nodes.len()));
        }
        if !(1..=MOST_OUTPUTS).contains(&outputs.len()) {
            return refuse(format!("has {} outputs, and needs from 1 to {MOST_OUTPUTS}", outputs.len()));
        }
        if !matches!(operands, None | Some(Dtype::F16 | Dtype::Bf16)) {
            return refuse("has `operands` that are neither f16 nor bf16".to_owned());
        }
        let mut elements = 0;
        for (index, node) in nodes.iter().enumerate() {
            check_node(node, &nodes[..index], formula.sources.len(), tensors)
                .map_err(|why| Invalid(format!("step {index} of the formula {why}")))?;
            elements += node.len();
        }
        let products = formula.products();
        if elements > MOST_WORK || products > MOST_PRODUCTS {
            return refuse("is too large: the limits are 2^36 elements in all steps, and 2^42 products".to_owned());
        }
        let mut names: HashSet<_> = formula.inputs().collect();
        for output in outputs {
            let name = output.name.escape_debug();
            if nodes.get(output.node).is_none_or(|node| count(&output.shape) != Ok(node.len())) {
                return refuse(format!("has no step that fits its output `{name}`"));
            }
            if !names.insert(&output.name) {
                return refuse(format!("uses the name `{name}` twice"));
            }
        }
        Ok(Self { formula, given: Given::default(), elements, products })
    }

    pub fn formula(&self) -> &Formula {
        &self.formula
    }

    /// The multiplications in its matrix products.
    pub fn products(&self) -> usize {
        self.products
    }

    /// A rough measure of the time that judging takes: the elements of all steps, and one more for every 64 products.
    pub(crate) fn cost(&self) -> usize {
        const PER_STEP: usize = 256;
        self.elements + self.products / 64 + self.formula.nodes.len() * PER_STEP
    }

    /// The most memory that judging holds at a time, beside the tensors themselves.
    pub fn peak_bytes(&self) -> usize {
        self.plan(&Precision::default(), &[], |_| None).peak_bytes()
    }

    /// The specs of the outputs in `tensors`, which must have the formula's shapes, and dtypes that can hold its results.
    pub fn output_specs(&self, tensors: &Tensors) -> Result<Vec<TensorSpec>, Invalid> {
        let spec = |output: &super::Output| {
            let name = names::interned(&output.name);
            let tensor = tensors.get(name).ok_or_else(|| {
                let near = names::nearest(name, tensors.keys().map(String::as_str));
                let hint = near.map_or(String::new(), |near| format!("; is it `{}`?", near.escape_debug()));
                Invalid(format!("the output `{}` is missing{hint}", name.escape_debug()))
            })?;
            if tensor.shape() != output.shape {
                let (own, wanted) = (tensor.shape(), &output.shape);
                return Err(Invalid(format!("`{name}` has shape {own:?}, and the formula gives {wanted:?}")));
            }
            let (own, wanted) = (tensor.dtype(), output.dtype);
            if own == Dtype::F64 {
                return Err(Invalid(format!("`{name}` is f64; kernels are judged in f32, so store it as f32")));
            }
            // A wide result may be rounded once to any type. One that the formula has rounded already may not.
            let narrow = wanted.format().filter(|format| format.bits() < 32);
            if own.format().zip(narrow).is_some_and(|(own, narrow)| own.fraction_bits() < narrow.fraction_bits()) {
                return Err(Invalid(format!("`{name}` is {own}, which has fewer bits than the formula's {wanted}")));
            }
            Ok(TensorSpec::shaped(name, Role::Out, tensor.dtype(), &output.shape, axis_names(output.shape.len())))
        };
        self.formula.outputs.iter().map(spec).collect()
    }
}

fn count(shape: &[usize]) -> Result<usize, String> {
    let most = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match most {
        _ if shape.len() > MOST_AXES => Err(format!("has more than {MOST_AXES} axes")),
        Some(..=MOST_ELEMENTS) => Ok(shape.iter().product()),
        _ => Err("has more than 2^32 elements".to_owned()),
    }
}

/// The error ends a sentence about the node.
fn check_node(node: &Node, earlier: &[Node], sources: usize, tensors: &Tensors) -> Result<(), String> {
    let len = count(&node.shape)?;
    if node.source.is_some_and(|source| source >= sources) {
        return Err("names a source that does not exist".to_owned());
    }
    let args: Option<Vec<_>> = node.args.iter().map(|&arg| earlier.get(arg).map(Node::len)).collect();
    let args = args.ok_or("reads a step that does not come before it")?;
    let last = node.last_axis();
    let is_ranking =
        |source: usize, length: usize| len == 0 || (last <= length && (len / last).checked_mul(length) == Some(source));
    let fits = match (&node.op, &args[..]) {
        (Primitive::Input(name), []) => {
            let (tensor, name) = (tensors.get(name), name.escape_debug());
            let tensor = tensor.ok_or_else(|| format!("needs the input `{name}`, which is missing"))?;
            if (tensor.len(), tensor.dtype()) != (len, node.dtype) {
                let (dtype, shape) = (node.dtype, &node.shape);
                return Err(format!("needs the input `{name}` to be {dtype} of shape {shape:?}"));
            }
            true
        }
        (Primitive::Number(text), []) => len == 1 && text.parse::<f64>().is_ok(),
        (Primitive::Undefined | Primitive::Positions, []) => true,
        (Primitive::View { strides, offset }, &[source]) => {
            let further = |end: usize, (&size, &stride): (&usize, &usize)| {
                end.checked_add(size.saturating_sub(1).checked_mul(stride)?)
            };
            let end = node.shape.iter().zip(strides).try_fold(*offset, further);
            strides.len() == node.shape.len() && end.is_some_and(|end| len == 0 || end < source)
        }
        (&Primitive::Join { rows }, parts) => {
            rows > 0 && parts.iter().all(|part| part % rows == 0) && parts.iter().sum::<usize>() == len
        }
        (Primitive::Map(function), args) => {
            args.len() == function.arity() && args.iter().all(|&arg| arg == len || arg == 1)
        }
        (&Primitive::Sum { length }, &[source]) => len.checked_mul(length) == Some(source),
        (Primitive::RunningSum | Primitive::RunningProduct, &[source]) => source == len,
        (&Primitive::Product { length, .. }, &[a, b]) => match node.shape[..] {
            [batch, m, n] => (batch * m).checked_mul(length) == Some(a) && (batch * n).checked_mul(length) == Some(b),
            _ => false,
        },
        (&Primitive::Largest { length }, &[source]) => is_ranking(source, length),
        (&Primitive::Ranks { length, .. }, &[source, traced]) => is_ranking(source, length) && traced == len,
        (Primitive::Gather, &[source, positions]) => positions == len && (source > 0 || len == 0),
        (Primitive::Scatter | Primitive::ScatterAdd, &[base, positions, values]) => base == len && positions == values,
        _ => return Err(format!("has {} arguments, which its `op` does not take", args.len())),
    };
    if fits { Ok(()) } else { Err(format!("does not fit its shape {:?} and the sizes of its arguments", node.shape)) }
}
