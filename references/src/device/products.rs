//! Launches the matrix products of `kernels/products.cu`, and describes matrix cores to the kernels that bound them.

use super::{Args, Halt, Kernel, Session, Word};
use crate::number::pow2;
use crate::{CoreRounding, MatrixCore, args};

/// `kTile`: a block computes a square of the result with this side.
const TILE: usize = 128;
const MOST_WIDE_PRODUCTS: usize = 5;

/// `batch` times `c[m, n] = a[m, k] * b[n, k]`. The depth `k` is a multiple of [`Self::DEPTH`].
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// For `a`, `b` and `c`, the elements from one stored line to the next, and from one matrix to the next.
    pub strides: [[usize; 2]; 3],
    /// So many matrices of `a` in a row take the same one of `b`.
    pub sharing: usize,
    /// The product is added to `c`.
    pub accumulates: bool,
}

impl Shape {
    pub const DEPTH: usize = 32;

    fn launch(self, session: &mut Session, instance: &str, count: usize, operands: Args) -> Result<(), Halt> {
        let Self { batch, m, n, k, strides, sharing, accumulates } = self;
        let blocks = count * batch * m.div_ceil(TILE) * n.div_ceil(TILE);
        let args = args![count, batch, m, n, k, strides, sharing, accumulates, operands];
        session.launch(&Kernel::new("products.cu", instance), blocks, args)
    }

    /// Several f64 products of this shape. `along_k` says for `a` and `b` whether k runs along their stored lines.
    pub fn wide(self, session: &mut Session, along_k: [bool; 2], products: &[WideOperands]) -> Result<(), Halt> {
        let instance = format!("WideProduct<{}, {}>", along_k[0], along_k[1]);
        self.launch(session, &instance, products.len(), args![*products].padded(5 * MOST_WIDE_PRODUCTS))
    }

    /// `count` products of bf16 operands in f32. For each of `a`, `b` and `c`, `first` has the address of the first
    /// product's matrices, and `strides` the elements to those of the next.
    pub fn narrow(self, session: &mut Session, count: usize, first: [u64; 3], strides: [usize; 3]) -> Result<(), Halt> {
        self.launch(session, "NarrowProduct", count, args![first, strides])
    }
}

/// What is multiplied in place of an operand's element. Only `b` is ever squared.
#[derive(Clone, Copy)]
pub(crate) enum Term {
    Value,
    Size,
    Square,
}

#[derive(Clone, Copy)]
pub(crate) struct WideOperands {
    /// Of `a`, `b` and `c`.
    pub addresses: [u64; 3],
    pub terms: [Term; 2],
}

impl Word for WideOperands {
    fn append_to(&self, args: &mut Args) {
        args![self.addresses, self.terms.map(|term| term as usize)].append_to(args);
    }
}

/// `Accumulation` in `kernels/ball.h`.
#[derive(Clone)]
pub(crate) struct Accumulation(pub Args);

impl Accumulation {
    /// The arguments are the fields of a [`crate::budget::Accumulation`].
    pub fn new(session: &mut Session, cores: &[&MatrixCore], run: usize, block_scaled: bool) -> Result<Self, Halt> {
        let truncating = cores.iter().filter(|core| core.rounding != CoreRounding::Nearest);
        let figures: Vec<_> =
            truncating.map(|core| [core.products as f64, pow2(-(core.fraction_bits as i32))]).collect();
        let exact_below = cores.iter().map(|core| pow2(core.fraction_bits as i32 + 1)).fold(f64::INFINITY, f64::min);
        let (table, roundings) = (session.upload(&args![figures[..]].0)?, if block_scaled { 3.0 } else { 1.0 });
        Ok(Self(args![table, figures.len(), exact_below, run as f64, roundings]))
    }
}
