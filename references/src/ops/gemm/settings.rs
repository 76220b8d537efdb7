//! A GEMM problem's settings, and the tensors that they call for.

use std::ops::Range;

use crate::ops::keys::{dim, param, tensor};
use crate::ops::scaling::{Recipe, ScaleGrid, groups, groups_spec};
use crate::{Dim, Dtype, Invalid, Problem, Role, TensorSpec, named_enum};

named_enum! {
    pub enum Epilogue as "epilogue" {
        None = "none",
        Bias = "bias",
        /// Writes `aux` before the GELU.
        Gelu = "gelu",
        BiasGelu = "bias_gelu",
        /// Leaves `d` alone, and sums each row of `a` into `dbias`.
        BiasGradient = "dbias",
        /// Multiplies by GELU's derivative at `aux`.
        GeluGradient = "dgelu",
        /// Also sums each column of that into `dbias`.
        GeluAndBiasGradient = "dgelu_dbias",
    }
}

impl Epilogue {
    pub fn adds_bias(self) -> bool {
        matches!(self, Self::Bias | Self::BiasGelu)
    }

    pub fn applies_gelu(self) -> bool {
        matches!(self, Self::Gelu | Self::BiasGelu)
    }

    pub fn applies_gelu_slope(self) -> bool {
        matches!(self, Self::GeluGradient | Self::GeluAndBiasGradient)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    A,
    B,
}

impl Side {
    pub fn name(self) -> &'static str {
        [tensor::A, tensor::B][self as usize]
    }

    pub fn scales(self) -> &'static str {
        [tensor::A_SCALE_INV, tensor::B_SCALE_INV][self as usize]
    }

    /// NVFP4's amax of the whole tensor.
    pub fn amax(self) -> &'static str {
        [tensor::A_AMAX, tensor::B_AMAX][self as usize]
    }
}

/// One product of a problem: the only one, or a group's.
pub struct GroupProduct {
    pub index: usize,
    /// Its rows of `a`.
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    /// Which of the stacked matrices of `b` it takes.
    pub b_copy: usize,
    /// Where its rows start in `d`.
    pub d_row: usize,
}

#[derive(Clone, Copy)]
pub struct GemmSettings<'a> {
    pub problem: &'a Problem,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub recipe: Recipe,
    pub epilogue: Epilogue,
    /// The dimension that groups divide, if there are any.
    pub split: Option<Dim>,
}

impl<'a> GemmSettings<'a> {
    pub fn of(problem: &'a Problem) -> Self {
        let [m, k, n] = [dim::M, dim::K, dim::N].map(|dim| problem[dim]);
        let epilogue = problem[param::EPILOGUE].parse().expect("a declared choice");
        let split = problem.get(param::SPLIT).map(Dim::new);
        Self { problem, m, k, n, recipe: Recipe::of(problem), epilogue, split }
    }

    pub fn group_products(&self) -> Vec<GroupProduct> {
        let by_k = self.split == Some(dim::K);
        let group = |(index, range): (usize, Range<usize>)| match by_k {
            true => GroupProduct { index, rows: 0..self.m, depth: range, b_copy: 0, d_row: index * self.m },
            false => GroupProduct { index, d_row: range.start, rows: range, depth: 0..self.k, b_copy: index },
        };
        groups(self.problem, if by_k { self.k } else { self.m }).into_iter().enumerate().map(group).collect()
    }

    pub(super) fn group_count(&self) -> usize {
        self.split.map_or(1, |_| self.problem[param::GROUPS].len())
    }

    /// How many matrices an operand stacks.
    pub fn copies(&self, side: Side) -> usize {
        if side == Side::B && self.split == Some(dim::M) { self.group_count() } else { 1 }
    }

    /// The rows of `a`, or the columns of one `b`.
    pub fn lines(&self, side: Side) -> usize {
        [self.m, self.n][side as usize]
    }

    /// Whether k runs along the operand's stored rows.
    pub fn is_k_major(&self, side: Side) -> bool {
        if side == Side::A { !self.problem[param::TRANS_A] } else { self.problem[param::TRANS_B] }
    }

    /// An operand's block scales, with a line for each of its lines in all its copies.
    pub fn grid(&self, side: Side) -> Option<ScaleGrid> {
        let recipe = if self.recipe == Recipe::Block2d && side == Side::A { Recipe::Block1d } else { self.recipe };
        recipe.block().map(|_| ScaleGrid::stated(self.problem, recipe, self.copies(side) * self.lines(side), self.k))
    }

    /// Frameworks allow TF32 for a whole program, and it means nothing to other operands.
    pub(crate) fn tf32(&self) -> bool {
        self.problem[param::TF32] && self.problem.dtype(tensor::A) == Dtype::F32
    }

    pub(crate) fn beta(&self) -> f64 {
        let beta = self.problem[param::BETA];
        if beta == 0.0 && self.problem[param::ACCUMULATE] { 1.0 } else { beta }
    }

    /// The dtype of `c`, `bias`, `aux` and `dbias`: that of `d`, or bf16 beside an FP8 one.
    pub fn side_dtype(&self) -> Dtype {
        Some(self.problem.dtype(tensor::D)).filter(|dtype| dtype.bits() > 8).unwrap_or(Dtype::Bf16)
    }

    fn check(&self) -> Result<(), Invalid> {
        let problem = self.problem;
        let [a, b, d] = [tensor::A, tensor::B, tensor::D].map(|slot| problem.dtype(slot));
        self.recipe.check(problem, tensor::A, a)?;
        let odd_rows = [Side::A, Side::B].iter().any(|&side| !self.is_k_major(side) && self.lines(side) % 2 == 1);
        let plain_groups = matches!(self.recipe, Recipe::Delayed | Recipe::Block1d | Recipe::Mxfp8);
        let objections = [
            (a != b && (a.bits(), b.bits()) != (8, 8), "`a` and `b` must have one dtype, or both be FP8"),
            (
                self.recipe.is_nvfp4() && (!self.k.is_multiple_of(16) || odd_rows),
                "NVFP4 needs k in multiples of 16, and even stored rows",
            ),
            (problem[param::ACCUMULATE] && d.bits() == 8, "an FP8 `d` cannot accumulate"),
            (
                self.epilogue == Epilogue::BiasGradient && self.recipe.block().is_some(),
                "the `dbias` epilogue takes no block scales",
            ),
            (self.split == Some(dim::K) && self.recipe.block().is_some(), "groups along k take no block scales"),
            (
                self.split.is_some() && (!plain_groups || problem[param::SCALE_LAYOUT] != "logical"),
                "groups take the recipes tensor, block_1x128 and mxfp8, with logical scales",
            ),
        ];
        objections.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, why)| Err(Invalid(why.to_owned())))
    }

    pub(super) fn tensors(&self) -> Result<Vec<TensorSpec>, Invalid> {
        self.check()?;
        let (Self { problem, m, k, n, epilogue, .. }, count, side_dtype) =
            (*self, self.group_count(), self.side_dtype());
        let mut tensors = Vec::from_iter(self.split.map(|dim| groups_spec(problem, dim)).transpose()?);
        for side in [Side::A, Side::B] {
            let (dtype, copies, lines) = (problem.dtype(side.name()), self.copies(side), self.lines(side));
            let (rows, cols) = if self.is_k_major(side) { (lines, k) } else { (k, lines) };
            tensors.push(TensorSpec::matrix(side.name(), Role::In, dtype, copies * rows, cols));
            match self.grid(side) {
                Some(grid) => tensors.push(grid.spec(side.scales(), Role::In, self.recipe.scale_dtype())),
                None => tensors.extend(
                    (dtype.bits() == 8).then(|| TensorSpec::per_group(side.scales(), Role::In, count).optional()),
                ),
            }
            tensors.extend(self.recipe.is_nvfp4().then(|| TensorSpec::scalar(side.amax(), Role::In)));
        }

        let rows = if self.split == Some(dim::K) { count * m } else { m };
        let like_d = |name, role, dtype| TensorSpec::matrix(name, role, dtype, rows, n);
        tensors.extend((self.beta() != 0.0).then(|| like_d(tensor::C, Role::In, side_dtype)));
        tensors.extend(
            epilogue.adds_bias().then(|| TensorSpec::per_column(tensor::BIAS, Role::In, side_dtype, count * n)),
        );
        tensors.extend(epilogue.applies_gelu_slope().then(|| like_d(tensor::AUX, Role::In, side_dtype)));
        let [a_terms, b_terms] = [Side::A, Side::B].map(|side| (side.name(), usize::from(self.is_k_major(side))));
        let role = if problem[param::ACCUMULATE] { Role::Updates(tensor::C) } else { Role::Out };
        // Where `b` stacks several matrices along k, its last row is a term of the last product alone. `a` has the others'.
        tensors.push(like_d(tensor::D, role, problem.dtype(tensor::D)).summing([a_terms, b_terms]));
        match epilogue {
            Epilogue::Gelu | Epilogue::BiasGelu => {
                tensors.push(like_d(tensor::AUX, Role::Out, side_dtype).side().summing([a_terms, b_terms]))
            }
            Epilogue::BiasGradient => {
                tensors.push(TensorSpec::per_row(tensor::DBIAS, Role::Out, side_dtype, m).summing([a_terms]))
            }
            Epilogue::GeluAndBiasGradient => {
                tensors.push(TensorSpec::per_column(tensor::DBIAS, Role::Out, side_dtype, n))
            }
            _ => {}
        }
        if problem.dtype(tensor::D).bits() == 8 {
            let scalars = [(tensor::D_SCALE, Role::In), (tensor::AMAX, Role::Zeroed), (tensor::D_SCALE_INV, Role::Out)];
            tensors.extend(scalars.map(|(name, role)| TensorSpec::scalar(name, role).side()));
        }
        Ok(tensors)
    }
}
