//! The shapes of a permutation, and the map between slots and rows.
//!
//! A token has `top_k` slots. Slot `s` of token `t` is number `t * top_k + s`, and `row_map[s, t]` is its row, or -1.

use super::top_k;
use crate::ops::keys::{dim, param, tensor};
use crate::{Dtype, Invalid, Problem, Role, Tensor, TensorSpec};

#[derive(Clone, Copy)]
pub struct Shapes {
    pub tokens: usize,
    pub top_k: usize,
    /// Of the permuted tensor.
    pub rows: usize,
    pub cols: usize,
    pub align: usize,
    pub dtype: Dtype,
}

impl Shapes {
    pub fn new(problem: &Problem) -> Result<Self, Invalid> {
        let (tokens, top_k, dropped) = (problem[dim::TOKENS], top_k(problem), problem[param::DROPPED] as usize);
        let slots = tokens * top_k;
        if slots > i32::MAX as usize || dropped > slots {
            return Err(Invalid(format!(
                "`tokens * top_k` is {slots}, but must be from `dropped` ({dropped}) to 2^31 - 1"
            )));
        }
        let (routed, asked) = (slots - dropped, problem[param::OUT_ROWS]);
        // The shape cannot depend on the routing, so there is room for the most padding that the experts may need.
        let (align, experts) = (problem[param::ALIGN] as usize, problem[param::EXPERTS] as usize);
        let room = (routed + experts.min(routed) * (align - 1)) / align * align;
        let rows = if asked < 0 { room } else { asked as usize };
        if rows > routed && align == 1 {
            return Err(Invalid(format!("there are {rows} permuted rows, but only {routed} slots are routed")));
        }
        Ok(Self {
            tokens,
            top_k,
            rows,
            cols: problem[dim::COLS],
            align,
            dtype: problem.dtype(problem.op.slots()[0].name),
        })
    }

    /// For a problem whose tensors were listed before.
    pub fn of(problem: &Problem) -> Self {
        Self::new(problem).expect("its settings fit together")
    }

    pub(super) fn tokens(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec { axes: &["token", "column"], ..TensorSpec::matrix(name, role, self.dtype, self.tokens, self.cols) }
    }

    pub(super) fn rows(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec::matrix(name, role, self.dtype, self.rows, self.cols)
    }

    pub(super) fn by_row(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec::per_row(name, role, Dtype::F32, self.rows)
    }

    pub(super) fn by_slot(self, name: &'static str, role: Role) -> TensorSpec {
        TensorSpec { axes: &["token", "slot"], ..TensorSpec::matrix(name, role, Dtype::F32, self.tokens, self.top_k) }
    }

    pub(super) fn map(self, role: Role) -> TensorSpec {
        TensorSpec {
            axes: &["slot", "token"],
            ..TensorSpec::matrix(tensor::ROW_MAP, role, Dtype::I32, self.top_k, self.tokens)
        }
    }

    /// The row of each slot, by its number.
    pub(super) fn rows_of_slots(self, row_map: &Tensor) -> Vec<Option<usize>> {
        let row = |slot: usize| row_map.value(slot % self.top_k * self.tokens + slot / self.top_k);
        (0..self.tokens * self.top_k).map(|slot| (row(slot) >= 0.0).then(|| row(slot) as usize)).collect()
    }

    /// The slot of each row.
    pub(super) fn slots_of_rows(self, row_map: &Tensor) -> Vec<Option<usize>> {
        let mut slots = vec![None; self.rows];
        for (slot, row) in self.rows_of_slots(row_map).into_iter().enumerate() {
            row.into_iter().for_each(|row| slots[row] = Some(slot));
        }
        slots
    }

    pub(super) fn row_map(self, indices: &Tensor) -> Tensor {
        let mut map = vec![-1.0; self.top_k * self.tokens];
        let (mut row, mut expert) = (0_usize, 0.0);
        for slot in sorted_slots(indices).into_iter().filter(|&slot| indices.value(slot) >= 0.0) {
            if std::mem::replace(&mut expert, indices.value(slot)) != expert {
                row = row.next_multiple_of(self.align);
            }
            if row < self.rows {
                map[slot % self.top_k * self.tokens + slot / self.top_k] = row as f64;
            }
            row += 1;
        }
        Tensor::from_fn(Dtype::I32, &[self.top_k, self.tokens], |i| map[i])
    }
}

/// The numbers of all slots, in the order of their rows. The dropped ones come last.
fn sorted_slots(indices: &Tensor) -> Vec<usize> {
    let mut slots: Vec<_> = (0..indices.len()).collect();
    slots.sort_by_cached_key(|&slot| indices.value(slot) as i64 as u64);
    slots
}
