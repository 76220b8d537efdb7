//! `mode: huge`: a small problem, repeated along one dimension until 32 bits no longer index its main tensors.
//!
//! Every copy has the same inputs, and so must give the same outputs. The reference judges one.

use super::{Dim, Invalid, Layout, Mode, Problem, Role, TensorSpec};
use crate::ops::keys::{param, tensor};
use crate::ops::multi_tensor;
use crate::ops::ranks::ranks;

/// Past this, both a signed and an unsigned 32-bit offset have wrapped.
pub const HUGE_ELEMENTS: usize = 1 << 32;
/// A tensor that is at most this many times smaller than the largest is a main one. Scales and statistics are not.
const MAIN_RATIO: usize = 4;
/// Outputs that more copies leave as they are.
const UNCHANGED: &[&str] = &[tensor::AMAX, tensor::SCALE_INV, tensor::ROW_MAP, tensor::FOUND_INF];

pub struct Repeated {
    /// What the kernels are given.
    pub problem: Problem,
    pub copies: usize,
    /// Each tensor of the small problem that is repeated, with the axis along which.
    pub tensors: Vec<(TensorSpec, usize)>,
}

impl Repeated {
    /// The memory that the copies take.
    pub fn bytes(&self) -> usize {
        let own = self.tensors.iter().filter(|(spec, _)| !matches!(spec.role, Role::Updates(_)));
        own.map(|(spec, _)| spec.bytes() * self.copies).sum()
    }
}

impl Problem {
    /// What runs in its place, if its mode is `huge`.
    pub fn huge(&self) -> Option<Repeated> {
        (self.mode == Mode::Huge).then(|| self.repeated(HUGE_ELEMENTS).ok()).flatten()
    }

    /// With enough copies that each main tensor has more than `elements`. In a list of tensors, one member gets more than
    /// half as many, which is enough to wrap the signed sizes that such kernels keep.
    pub fn repeated(&self, elements: usize) -> Result<Repeated, Invalid> {
        let refuse = |why: String| Invalid(format!("`mode: huge` repeats this problem, but {why}"));
        let dim = self.op.traits().repeats_along.unwrap_or_else(|| Dim::new(self.op.dims()[0]));
        let is_list = self.has(crate::ops::keys::dim::TENSORS) && self.has(param::SIZES) && self.op.is_built_in();
        let elements = if is_list { elements / 2 } else { elements };
        let times = |copies: usize| {
            let mut problem = Self { mode: Mode::Eager, ..self.clone() };
            match is_list {
                true => multi_tensor::lengthen_largest(&mut problem, copies),
                false => problem.set(dim, self[dim].saturating_mul(copies)),
            }
            .map(|()| problem)
        };
        if self.layout != Layout::Contiguous || ranks(self) > 1 {
            return Err(refuse("it takes no `layout` and no `ranks`".to_owned()));
        }
        let (small, tripled) = (times(1)?.tensors()?, times(3)?.tensors().map_err(|why| refuse(why.0))?);
        let mut tensors = Vec::new();
        for (spec, larger) in small.into_iter().zip(tripled) {
            let axis = spec.grown_axis(&larger);
            let shared = (spec.role == Role::In && spec.name != tensor::RNG_STATE) || UNCHANGED.contains(&spec.name);
            match axis {
                Some(axis) if larger.elements() == 3 * spec.elements() && spec.role != Role::Zeroed => {
                    tensors.push((spec, axis))
                }
                None if shared => {}
                _ => return Err(refuse(format!("`{}` does not repeat with `{dim}`", spec.name))),
            }
        }
        let sizes = tensors.iter().map(|(spec, _)| spec.elements());
        let largest = sizes.clone().max().filter(|&size| size > 0).ok_or_else(|| refuse("it is empty".to_owned()))?;
        let copies = elements / sizes.filter(|size| size * MAIN_RATIO >= largest).min().unwrap_or(largest) + 2;
        Ok(Repeated { problem: times(copies)?, copies, tensors })
    }
}
