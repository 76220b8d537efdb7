//! A GEMM problem's settings, and the tensors that they call for.

use std::ops::Range;

use crate::ops::keys::{dim, param, tensor};
use crate::ops::refuse_any;
use crate::ops::scaling::{Recipe, ScaleGrid, groups, groups_spec};
use crate::{Dim, Dtype, Invalid, Precision, Problem, Role, TensorSpec, named_enum};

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
    /// With groups along k, the blocks that the earlier groups have in each line.
    blocks_before: usize,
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
        let mut blocks = 0;
        let group = |(index, range): (usize, Range<usize>)| match by_k {
            true => {
                let own = self.recipe.block().map_or(0, |block| range.len().div_ceil(block));
                blocks += own;
                let (d_row, blocks_before) = (index * self.m, blocks - own);
                GroupProduct { index, rows: 0..self.m, depth: range, b_copy: 0, d_row, blocks_before }
            }
            false => GroupProduct {
                index,
                d_row: range.start,
                rows: range,
                depth: 0..self.k,
                b_copy: index,
                blocks_before: 0,
            },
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
        self.grid_of_depth(side, self.k)
    }

    fn grid_of_depth(&self, side: Side, depth: usize) -> Option<ScaleGrid> {
        let recipe = if self.recipe == Recipe::Block2d && side == Side::A { Recipe::Block1d } else { self.recipe };
        recipe.block().map(|_| ScaleGrid::stated(self.problem, recipe, self.copies(side) * self.lines(side), depth))
    }

    /// Whether groups along k each have a grid of block scales of their own. These lie back to back, as `grouped_quantize`
    /// writes those of its column-wise copy.
    pub fn has_scales_by_group(&self) -> bool {
        self.split == Some(dim::K) && self.group_count() > 1 && self.recipe.block().is_some()
    }

    /// Where the grid that holds a group's block scales starts, and that grid. Its blocks count from the group's first k.
    pub fn group_grid(&self, side: Side, group: &GroupProduct) -> Option<(usize, ScaleGrid)> {
        self.grid_of_depth(side, group.depth.len()).map(|grid| (grid.lines * group.blocks_before, grid))
    }

    /// Frameworks allow TF32 for a whole program, and it means nothing to other operands.
    pub(crate) fn tf32(&self) -> bool {
        self.problem[param::TF32] && self.problem.dtype(tensor::A) == Dtype::F32
    }

    pub(super) fn may_use_tf32(&self, precision: &Precision) -> bool {
        self.tf32() || (precision.tf32 && self.problem.dtype(tensor::A) == Dtype::F32)
    }

    /// The inputs of the matrix cores that can take these operands. A narrow format may also be decoded to bf16 first.
    pub(super) fn core_inputs(&self, precision: &Precision) -> &'static [&'static str] {
        match (self.problem.dtype(tensor::A), self.recipe) {
            (Dtype::F32, _) if self.may_use_tf32(precision) => &["tf32"],
            (Dtype::F32, _) => &[],
            (Dtype::F16, _) => &["f16"],
            (Dtype::Bf16, _) => &["bf16"],
            (Dtype::E2m1, _) => &["fp4", "bf16"],
            (_, Recipe::Mxfp8) => &["mxfp8", "bf16"],
            _ => &["fp8", "bf16"],
        }
    }

    /// Whether an FP8 core's sum moves to f32 now and then, as it must where blocks have scales.
    pub(super) fn splits_accumulator(&self) -> bool {
        self.problem[param::SPLIT_ACCUMULATOR] || (self.recipe.block().is_some() && self.recipe != Recipe::PerRow)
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
        let plain_groups =
            matches!(self.recipe, Recipe::Delayed | Recipe::Block1d | Recipe::Mxfp8 | Recipe::Mxfp4 | Recipe::PerRow)
                || (self.recipe == Recipe::Block2d && self.split == Some(dim::M) && self.n.is_multiple_of(128));
        let odd_depth = |block| self.group_products().iter().any(|group| !group.depth.len().is_multiple_of(block));
        let objections = [
            (a != b && (a.bits(), b.bits()) != (8, 8), "`a` and `b` must have one dtype, or both be FP8"),
            (
                self.recipe.is_nvfp4() && (!self.k.is_multiple_of(16) || odd_rows),
                "NVFP4 needs k in multiples of 16, and even stored rows",
            ),
            (
                self.recipe == Recipe::Mxfp4 && (odd_depth(32) || odd_rows),
                "MXFP4 needs k in multiples of 32, and even stored rows",
            ),
            (
                a == Dtype::E2m1 && self.split == Some(dim::M) && problem[param::TRANS_A],
                "groups along m take an FP4 `a` only with k along its rows",
            ),
            (problem[param::ACCUMULATE] && d.bits() == 8, "an FP8 `d` cannot accumulate"),
            (
                self.epilogue == Epilogue::BiasGradient && self.recipe.block().is_some(),
                "the `dbias` epilogue takes no block scales",
            ),
            (
                self.split.is_some() && (!plain_groups || problem[param::SCALE_LAYOUT] != "logical"),
                "groups take logical scales and no NVFP4, and block_128x128 only along m with n in multiples of 128",
            ),
        ];
        refuse_any(objections)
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
                Some(_) if self.has_scales_by_group() => {
                    let grids = self.group_products().into_iter().filter_map(|group| self.group_grid(side, &group));
                    let len = grids.map(|(_, grid)| grid.stored_len()).sum();
                    tensors.push(TensorSpec::flat(side.scales(), Role::In, self.recipe.scale_dtype(), len));
                }
                Some(grid) => tensors.push(grid.spec(side.scales(), Role::In, self.recipe.scale_dtype())),
                None => tensors.extend(
                    (dtype.bits() == 8).then(|| TensorSpec::per_group(side.scales(), Role::In, count).optional()),
                ),
            }
            tensors.extend(match (self.recipe, side) {
                (Recipe::Nvfp4ByRow, Side::A) => Some(TensorSpec::per_row(side.amax(), Role::In, Dtype::F32, m)),
                _ => self.recipe.is_nvfp4().then(|| TensorSpec::scalar(side.amax(), Role::In)),
            });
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
                tensors.push(TensorSpec::per_row(tensor::DBIAS, Role::Out, side_dtype, rows).summing([a_terms]))
            }
            Epilogue::GeluAndBiasGradient => {
                tensors.push(TensorSpec::per_column(tensor::DBIAS, Role::Out, side_dtype, count * n))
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
