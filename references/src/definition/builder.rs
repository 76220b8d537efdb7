//! Builds a formula's nodes from values that depend on indices, such as `x[r, c] * weight[c]`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::formula::{Function, Node, Primitive};
use crate::{Dtype, Invalid};

/// One use of an index. It is a position in [`Builder::sizes`].
pub(super) type Axis = usize;

/// `offset + sum(stride * index)`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Affine {
    offset: i64,
    strides: BTreeMap<Axis, i64>,
}

impl Affine {
    /// `self + times * other`.
    fn plus(mut self, times: i64, other: &Self) -> Self {
        self.offset += times * other.offset;
        other.strides.iter().for_each(|(&axis, stride)| *self.strides.entry(axis).or_default() += times * stride);
        self.strides.retain(|_, stride| *stride != 0);
        self
    }
}

/// A value for each combination of the indices that it depends on.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    /// True is 1 and false is 0.
    Number(f64),
    Text(String),
    /// A whole number that is known without a node.
    Index(Affine),
    /// The elements of a node at these flat positions, which are all inside it.
    Elements(usize, Affine),
}

impl Term {
    pub fn of_axis(axis: Axis) -> Self {
        Self::Index(Affine { offset: 0, strides: [(axis, 1)].into() })
    }

    pub fn truth(holds: bool) -> Self {
        Self::Number(f64::from(u8::from(holds)))
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> + '_ {
        let places = if let Self::Index(at) | Self::Elements(_, at) = self { Some(at) } else { None };
        places.into_iter().flat_map(|at| at.strides.keys().copied())
    }

    fn affine(&self) -> Option<Affine> {
        match *self {
            Self::Number(number) if is_whole(number) => Some(Affine { offset: number as i64, ..Affine::default() }),
            Self::Index(ref index) => Some(index.clone()),
            _ => None,
        }
    }

    fn of_affine(index: Affine) -> Self {
        if index.strides.is_empty() { Self::Number(index.offset as f64) } else { Self::Index(index) }
    }
}

fn is_whole(number: f64) -> bool {
    number.fract() == 0.0 && number.abs() < (1u64 << 48) as f64
}

fn axes_of(terms: &[Term]) -> Vec<Axis> {
    terms.iter().flat_map(Term::axes).collect::<BTreeSet<_>>().into_iter().collect()
}

#[derive(Default)]
pub(super) struct Builder {
    pub nodes: Vec<Node>,
    /// Each node by its description, so that what is written twice is computed once.
    known: HashMap<String, usize>,
    sizes: Vec<usize>,
}

impl Builder {
    pub fn new_axis(&mut self, size: usize) -> Axis {
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    pub fn shape(&self, axes: &[Axis]) -> Vec<usize> {
        axes.iter().map(|&axis| self.sizes[axis]).collect()
    }

    pub fn push(&mut self, op: Primitive, args: &[usize], shape: Vec<usize>, dtype: Dtype) -> usize {
        self.push_node(Node { op, args: args.to_vec(), shape, dtype, source: None })
    }

    pub fn push_node(&mut self, node: Node) -> usize {
        *self.known.entry(format!("{node:?}")).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    pub fn is_integer(&self, term: &Term) -> bool {
        if let Term::Elements(node, _) = term { self.nodes[*node].dtype.is_integer() } else { term.affine().is_some() }
    }

    /// All elements of a node, which lie in the order of `axes`.
    pub fn whole(&self, node: usize, axes: &[Axis]) -> Term {
        let (mut places, mut stride) = (Affine::default(), 1);
        for &axis in axes.iter().rev() {
            places.strides.insert(axis, stride);
            stride *= self.sizes[axis].max(1) as i64;
        }
        Term::Elements(node, places)
    }

    /// A node with the term's values in the order of `axes`, which include the term's own.
    pub fn laid_out(&mut self, term: &Term, axes: &[Axis]) -> Result<usize, Invalid> {
        let (node, places) = match term {
            Term::Text(text) => return Err(Invalid(format!("\"{text}\" is used as a number"))),
            &Term::Number(number) => (self.number(number, is_whole(number)), Affine::default()),
            Term::Index(index) => return self.counted(index).and_then(|counted| self.laid_out(&counted, axes)),
            Term::Elements(node, places) => (*node, places.clone()),
        };
        let (shape, source) = (self.shape(axes), &self.nodes[node]);
        let is_whole_node = source.shape.iter().product::<usize>() == shape.iter().product::<usize>();
        if is_whole_node && self.whole(node, axes) == Term::Elements(node, places.clone()) {
            return Ok(node);
        }
        let strides = axes.iter().map(|axis| places.strides.get(axis).map_or(0, |&stride| stride as usize)).collect();
        Ok(self.push(Primitive::View { strides, offset: places.offset as usize }, &[node], shape, source.dtype))
    }

    fn number(&mut self, number: f64, is_integer: bool) -> usize {
        let dtype = if is_integer { Dtype::I64 } else { Dtype::F32 };
        self.push(Primitive::Number(number.to_string()), &[], Vec::new(), dtype)
    }

    /// An index as the elements of a node.
    fn counted(&mut self, index: &Affine) -> Result<Term, Invalid> {
        let mut total = Term::Number(index.offset as f64);
        for (&axis, &stride) in &index.strides {
            let positions = self.push(Primitive::Positions, &[], self.shape(&[axis]), Dtype::I64);
            let part = self.apply(Function::Mul, &[self.whole(positions, &[axis]), Term::Number(stride as f64)])?;
            total = self.apply(Function::Add, &[total, part])?;
        }
        Ok(total)
    }

    /// The element of a row-major array at `indices`. An axis of size 1 is broadcast, and a single index is flat.
    pub fn element(&mut self, node: usize, shape: &[usize], indices: &[Term]) -> Result<Term, Invalid> {
        let (len, dtype) = (shape.iter().product::<usize>(), self.nodes[node].dtype);
        let mut position = if indices.len() == 1 && len != 1 { indices[0].clone() } else { Term::Number(0.0) };
        for (&size, index) in shape.iter().zip(indices).filter(|&(&size, _)| size != 1 && indices.len() > 1) {
            let earlier = self.apply(Function::Mul, &[position, Term::Number(size as f64)])?;
            position = self.apply(Function::Add, &[earlier, index.clone()])?;
        }
        let is_inside = |at: &Affine| {
            let reach: i64 = at.strides.iter().map(|(&axis, stride)| stride * (self.sizes[axis] as i64 - 1)).sum();
            at.offset >= 0 && at.strides.values().all(|&stride| stride > 0) && at.offset + reach < len as i64
        };
        if len == 0 {
            // Only a branch that is never chosen can read an empty tensor.
            return Ok(Term::Number(0.0));
        }
        if let Some(places) = position.affine().filter(is_inside) {
            return Ok(Term::Elements(node, places));
        }
        let axes: Vec<_> = position.axes().collect();
        let positions = self.laid_out(&position, &axes)?;
        let gathered = self.push(Primitive::Gather, &[node, positions], self.shape(&axes), dtype);
        Ok(self.whole(gathered, &axes))
    }

    /// A function of each element.
    pub fn apply(&mut self, function: Function, args: &[Term]) -> Result<Term, Invalid> {
        use Function::*;
        if let Some(folded) = folded(function, args) {
            return Ok(folded);
        }
        let values = &args[usize::from(function == Where)..];
        let keeps_integers = matches!(function, Add | Sub | Mul | Neg | Abs | Max | Min | FloorDiv | Where);
        let of_integers = keeps_integers && values.iter().all(|value| self.is_integer(value));
        let axes = axes_of(args);
        let node = |arg: &Term| match *arg {
            Term::Number(number) => Ok(self.number(number, of_integers)),
            _ => self.laid_out(arg, if arg.axes().next().is_some() { &axes } else { &[] }),
        };
        let args = args.iter().map(node).collect::<Result<Vec<_>, _>>()?;
        let dtype = if of_integers || matches!(function, Less | LessEqual | Equal) { Dtype::I64 } else { Dtype::F32 };
        let node = self.push(Primitive::Map(function), &args, self.shape(&axes), dtype);
        Ok(self.whole(node, &axes))
    }

    /// The same values in a node of their own, which may round them if `dtype` is narrow.
    pub fn cast(&mut self, term: &Term, dtype: Dtype, source: Option<usize>) -> Result<Term, Invalid> {
        let axes: Vec<_> = term.axes().collect();
        let (args, shape) = (vec![self.laid_out(term, &axes)?], self.shape(&axes));
        let node = self.push_node(Node { op: Primitive::Map(Function::Cast), args, shape, dtype, source });
        Ok(self.whole(node, &axes))
    }

    /// The term with `over` as its last axes, its other axes, and how many elements `over` spans.
    fn runs(&mut self, term: &Term, over: &[Axis]) -> Result<(usize, Vec<Axis>, usize), Invalid> {
        let kept: Vec<_> = term.axes().filter(|axis| !over.contains(axis)).collect();
        Ok((self.laid_out(term, &[&kept, over].concat())?, kept, self.shape(over).iter().product()))
    }

    pub fn sum(&mut self, term: &Term, over: &[Axis], source: Option<usize>) -> Result<Term, Invalid> {
        let (terms, kept, length) = self.runs(term, over)?;
        let (shape, dtype) = (self.shape(&kept), if self.is_integer(term) { Dtype::I64 } else { Dtype::F32 });
        let node = self.push_node(Node { op: Primitive::Sum { length }, args: vec![terms], shape, dtype, source });
        Ok(self.whole(node, &kept))
    }

    pub fn largest(&mut self, term: &Term, over: &[Axis]) -> Result<Term, Invalid> {
        let (terms, kept, length) = self.runs(term, over)?;
        if length == 0 {
            return Ok(Term::Number(f64::NEG_INFINITY));
        }
        let shape = [self.shape(&kept), vec![1]].concat();
        let node = self.push(Primitive::Largest { length }, &[terms], shape, self.nodes[terms].dtype);
        Ok(self.whole(node, &kept))
    }

    /// `sum(over: a * b)` as a matrix product. The axes that both have are its batch.
    pub fn dot(
        &mut self,
        [a, b]: [&Term; 2],
        over: &[Axis],
        fp8: bool,
        source: Option<usize>,
    ) -> Result<Term, Invalid> {
        let free = |term: &Term| term.axes().filter(|axis| !over.contains(axis)).collect::<Vec<_>>();
        let (batch, rows): (Vec<_>, Vec<_>) = free(a).into_iter().partition(|axis| free(b).contains(axis));
        let cols: Vec<_> = free(b).into_iter().filter(|axis| !batch.contains(axis)).collect();
        let args = vec![
            self.laid_out(a, &[&batch, &rows, over].concat())?,
            self.laid_out(b, &[&batch, &cols, over].concat())?,
        ];
        let count = |axes: &[Axis]| self.shape(axes).iter().product();
        let (op, shape) = (Primitive::Product { length: count(over), fp8 }, [&batch, &rows, &cols].map(|it| count(it)));
        let node = self.push_node(Node { op, args, shape: shape.to_vec(), dtype: Dtype::F32, source });
        Ok(self.whole(node, &[batch, rows, cols].concat()))
    }
}

/// The result, where it needs no arithmetic that a kernel could round. So `1 - 0.9` is not folded, and `x * 1` is.
fn folded(function: Function, args: &[Term]) -> Option<Term> {
    use Function::*;
    use Term::{Number, Text};
    Some(match (function, args) {
        (Equal, [Text(a), Text(b)]) => Term::truth(a == b),
        (Equal, [Number(a), Number(b)]) => Term::truth(a == b),
        (Less, [Number(a), Number(b)]) => Term::truth(a < b),
        (LessEqual, [Number(a), Number(b)]) => Term::truth(a <= b),
        (Neg, [Number(a)]) => Number(-a),
        (Max, [Number(a), Number(b)]) => Number(a.max(*b)),
        (Min, [Number(a), Number(b)]) => Number(a.min(*b)),
        (Mul | Div | FloorDiv, [a, Number(1.0)]) | (Mul, [Number(1.0), a]) => a.clone(),
        (Add | Sub, [a, Number(0.0)]) | (Add, [Number(0.0), a]) => a.clone(),
        (FloorDiv, [Number(a), Number(b)]) => Number(if *b == 0.0 { 0.0 } else { (a / b).floor() }),
        (Pow, [Number(2.0), Number(b)]) if is_whole(*b) => Number(b.exp2()),
        (Add, [a, b]) => Term::of_affine(a.affine()?.plus(1, &b.affine()?)),
        (Sub, [a, b]) => Term::of_affine(a.affine()?.plus(-1, &b.affine()?)),
        (Mul, [a, Number(b)] | [Number(b), a]) if is_whole(*b) => {
            a.affine()?.offset.checked_mul(*b as i64)?;
            Term::of_affine(Affine::default().plus(*b as i64, &a.affine()?))
        }
        _ => return None,
    })
}
