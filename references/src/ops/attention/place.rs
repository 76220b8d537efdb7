//! Where a head's vector lies, in each format and packing.

use super::settings::{AttentionSettings, Format, Operand};
use crate::{Dtype, Role, TensorSpec};

/// A tensor's rows by batch, token and head. Every figure counts rows of its last axis.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub name: &'static str,
    /// The tensor that holds its gradient, in the same places.
    pub gradient: &'static str,
    pub first: usize,
    pub batch: usize,
    pub token: usize,
    pub head: usize,
}

impl Place {
    pub fn row(self, batch: usize, token: usize, head: usize) -> usize {
        self.first + batch * self.batch + token * self.token + head * self.head
    }
}

impl AttentionSettings<'_> {
    /// The operands that share a tensor with this one, itself included.
    pub(super) fn companions(self, operand: Operand) -> &'static [Operand] {
        use Operand::{K, O, Q, V};
        match (self.problem.choice("packing"), operand) {
            ("3hd" | "h3d", Q | K | V) => &[Q, K, V],
            ("2hd" | "h2d", K | V) => &[K, V],
            (_, Q) => &[Q],
            (_, K) => &[K],
            (_, V) => &[V],
            (_, O) => &[O],
        }
    }

    pub(super) fn axes(self, operand: Operand) -> &'static [&'static str] {
        let all: &[&[&str]; 3] = match self.format {
            Format::Bshd | Format::Thd => &[
                &["batch", "token", "head", "channel"],
                &["batch", "token", "part", "head", "channel"],
                &["batch", "token", "head", "part", "channel"],
            ],
            Format::Sbhd => &[
                &["token", "batch", "head", "channel"],
                &["token", "batch", "part", "head", "channel"],
                &["token", "batch", "head", "part", "channel"],
            ],
            Format::Bhsd => &[
                &["batch", "head", "token", "channel"],
                &["batch", "part", "head", "token", "channel"],
                &["batch", "head", "part", "token", "channel"],
            ],
        };
        let packed = self.companions(operand).len() > 1;
        let axes = all[usize::from(packed) + usize::from(packed && self.problem.choice("packing").starts_with('h'))];
        &axes[usize::from(self.format == Format::Thd)..]
    }

    /// The length of an operand's vectors.
    pub fn width(self, operand: Operand) -> usize {
        if matches!(operand, Operand::Q | Operand::K) { self.d } else { self.d_v }
    }

    pub(super) fn shape(self, operand: Operand) -> Vec<usize> {
        let of_keys = operand.is_on_key_side();
        let size = |&axis: &&str| match axis {
            "batch" => self.batch,
            "token" => [self.sq, self.sk][usize::from(of_keys)],
            "head" => [self.heads, self.kv_heads][usize::from(of_keys)],
            "part" => self.companions(operand).len(),
            _ => self.width(operand),
        };
        self.axes(operand).iter().map(size).collect()
    }

    pub fn place(self, operand: Operand) -> Place {
        let (shape, companions) = (self.shape(operand), self.companions(operand));
        let stride = |axis: &str| {
            let index = self.axes(operand).iter().position(|&name| name == axis);
            index.map_or(0, |index| {
                shape[index + 1..shape.len() - 1].iter().fold(1, |rows, size| size.saturating_mul(rows))
            })
        };
        let (name, gradient) = match companions {
            [_, _, _] => ("qkv", "dqkv"),
            [_, _] => ("kv", "dkv"),
            [Operand::Q] => ("q", "dq"),
            [Operand::K] => ("k", "dk"),
            [Operand::V] => ("v", "dv"),
            _ => ("o", "do"),
        };
        let first = companions.iter().take_while(|&&other| other != operand).count() * stride("part");
        Place { name, gradient, first, batch: stride("batch"), token: stride("token"), head: stride("head") }
    }

    /// The operands that each open a tensor of the inputs.
    pub(super) fn first_operands(self) -> impl Iterator<Item = Operand> {
        [Operand::Q, Operand::K, Operand::V].into_iter().filter(move |&operand| self.companions(operand)[0] == operand)
    }

    /// The operand that a row of the tensor opened by `first` belongs to.
    pub(super) fn owner(self, first: Operand, row: usize) -> Operand {
        match self.companions(first) {
            all @ [_, second, ..] => all[row / self.place(*second).first % all.len()],
            _ => first,
        }
    }

    pub(super) fn spec(self, operand: Operand, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
        TensorSpec::shaped(name, role, dtype, &self.shape(operand), self.axes(operand))
    }

    /// The batch and heads of `mask`, `bias` or `keep`.
    pub fn score_shape(self, name: &str) -> [usize; 2] {
        let shape = match name {
            "mask" => self.problem.choice("mask_shape"),
            "bias" | "dbias" => self.problem.choice("bias_shape"),
            _ => "bhss",
        };
        [if shape.starts_with('b') { self.stored_batch() } else { 1 }, if shape.contains('h') { self.heads } else { 1 }]
    }

    /// Of a tensor over the scores, which has a row for each query. An axis that is shared has a stride of 0.
    pub fn score_place(self, name: &'static str) -> Place {
        let [batch, heads] = self.score_shape(name);
        let stride = |size: usize, rows: usize| if size > 1 { rows } else { 0 };
        Place {
            name,
            gradient: "dbias",
            first: 0,
            batch: stride(batch, heads * self.sq),
            token: 1,
            head: stride(heads, self.sq),
        }
    }

    pub(super) fn score_spec(self, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
        let [batch, heads] = self.score_shape(name);
        TensorSpec::shaped(name, role, dtype, &[batch, heads, self.sq, self.sk], &["batch", "head", "query", "key"])
    }

    /// The index in `lse` of one query. `token` counts along the tensors' token axis.
    pub(super) fn lse_index(self, batch: usize, head: usize, token: usize) -> usize {
        (batch * self.heads + head) * self.sq + token
    }

    pub(super) fn lse_spec(self, role: Role) -> TensorSpec {
        let skip = usize::from(self.format == Format::Thd);
        let (shape, axes) = ([self.batch, self.heads, self.sq], &["batch", "head", "query"]);
        TensorSpec {
            has_padding: true,
            ..TensorSpec::shaped("lse", role, Dtype::F32, &shape[skip..], &axes[skip..]).side()
        }
    }
}
