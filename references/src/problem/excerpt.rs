//! A part of a problem that is a problem of its own, such as some rows of a norm or one group of a grouped GEMM.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Dim, Invalid, Mode, Problem, TensorSpec};
use crate::{Tensor, Tensors};

/// A block of a tensor that is taken as a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    /// The flat index of its first element.
    pub start: usize,
    pub rows: usize,
    pub cols: usize,
    /// The length of the tensor's rows.
    pub stride: usize,
}

impl Window {
    pub fn whole((rows, cols): (usize, usize)) -> Self {
        Self { start: 0, rows, cols, stride: cols }
    }

    pub fn len(&self) -> usize {
        self.rows * self.cols
    }

    /// The flat index in the tensor of the window's own element `index`.
    pub fn place(&self, index: usize) -> usize {
        self.start + index / self.cols * self.stride + index % self.cols
    }

    /// A block of this block.
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self { start: self.start + rows.start * self.stride + cols.start, rows: rows.len(), cols: cols.len(), ..*self }
    }

    /// Its elements of `tensor`, under a shape with as many.
    pub fn of(&self, tensor: &Tensor, shape: &[usize]) -> Tensor {
        Tensor::from_code_runs(tensor.dtype(), shape, &|mut index, mut codes| {
            while let Some(run @ [_, ..]) = codes.split_off_mut(..codes.len().min(self.cols - index % self.cols)) {
                tensor.codes(self.place(index), run);
                index += run.len();
            }
        })
    }
}

#[derive(Clone)]
pub(crate) struct Excerpt {
    pub problem: Problem,
    /// Each of its tensors, with its place in the whole problem's tensor of that name.
    pub tensors: BTreeMap<&'static str, (TensorSpec, Window)>,
}

impl Excerpt {
    /// `start` gives the flat index at which each tensor's elements begin, and they lie together from there on.
    pub fn new(problem: &Problem, start: impl Fn(&TensorSpec) -> usize) -> Result<Self, Invalid> {
        let problem = problem.with_mode(Mode::Eager);
        let placed = |spec: TensorSpec| {
            let window = match spec.shape[..] {
                [len] => Window::whole((1, len)),
                [rows, cols] => Window::whole((rows, cols)),
                _ => return Err(Invalid(format!("`{}` is no matrix", spec.name))),
            };
            Ok((spec.name, (spec.clone(), Window { start: start(&spec), ..window })))
        };
        Ok(Self { tensors: problem.tensors()?.into_iter().map(placed).collect::<Result<_, _>>()?, problem })
    }

    pub fn window(&self, name: &str) -> Window {
        self.tensors[name].1
    }

    /// These indices of one dimension. Where a block of them shares a scale, they must begin a block or lie within one.
    pub fn cut(&self, dim: Dim, range: Range<usize>) -> Result<Self, Invalid> {
        let mut problem = self.problem.clone();
        problem.set(dim, range.len())?;
        let mut part = Self::new(&problem, |_| 0)?;
        for (name, (_, window)) in &mut part.tensors {
            let whole = self.window(name);
            // An axis that follows the dimension has an entry for each index, or for each block of them.
            let kept = |size: usize, new: usize| {
                let block = self.problem[dim].div_ceil(size.max(1)).next_power_of_two();
                let first = if new == size { 0 } else { range.start / block };
                first..first + new
            };
            *window = whole.part(kept(whole.rows, window.rows), kept(whole.cols, window.cols));
        }
        Ok(part)
    }

    /// Its own copy of those of the whole problem's tensors that are given.
    pub fn copied(&self, whole: &Tensors) -> Tensors {
        let copy = |name: &str, tensor: &Tensor| match self.tensors.get(name) {
            Some((spec, window)) => window.of(tensor, &spec.shape),
            None => tensor.clone(),
        };
        whole.iter().map(|(name, tensor)| (name.clone(), copy(name, tensor))).collect()
    }
}
