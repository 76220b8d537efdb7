//! What an attention problem's settings come to: sizes, tensors, sequences, and the keys that each query sees.

use std::ops::Range;

use super::{Format, Operand};
use crate::ops::ranks::{parts, ranks};
use crate::{Dtype, Invalid, Problem, Role, TensorSpec, Tensors};

const PREFIX_SUMS: [&str; 2] = ["cu_seqlens_q", "cu_seqlens_kv"];

#[derive(Clone, Copy)]
pub struct AttentionSettings<'a> {
    pub problem: &'a Problem,
    pub backward: bool,
    pub format: Format,
    pub batch: usize,
    pub sq: usize,
    pub sk: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub d: usize,
    pub d_v: usize,
    /// How far before and after the diagonal a query sees. A causal mask sees nothing after it.
    pub window: [Option<usize>; 2],
    /// The diagonal ends at a sequence's last query and key, and does not start at its first.
    pub bottom_right: bool,
}

/// The tokens that attend to each other.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Along the tensors' batch axis, which `thd` lacks.
    pub batch: usize,
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

impl<'a> AttentionSettings<'a> {
    pub fn of(problem: &'a Problem) -> Self {
        let [batch, sq, sk, heads, d] = ["batch", "sq", "sk", "heads", "d"].map(|dim| problem.dim(dim));
        let size = |name: &str| usize::try_from(problem.number(name) as i64).ok();
        let or = |name: &str, default: usize| size(name).filter(|&size| size > 0).unwrap_or(default);
        let mask = problem.choice("mask");
        Self {
            problem,
            backward: problem.op.traits().is_backward,
            format: problem.choice("format").parse().expect("the choices are the formats"),
            batch,
            sq,
            sk,
            heads,
            kv_heads: or("kv_heads", heads),
            d,
            d_v: or("d_v", d),
            window: [size("window_left"), if mask.starts_with("causal") { Some(0) } else { size("window_right") }],
            bottom_right: mask == "causal_bottom_right" || problem.flag("bottom_right"),
        }
    }

    pub fn scale(self) -> f64 {
        Some(self.problem.number("scale")).filter(|&scale| scale != 0.0).unwrap_or((self.d as f64).sqrt().recip())
    }

    /// The query heads that share a head of `k` and `v`.
    pub fn group(self) -> usize {
        self.heads / self.kv_heads.max(1)
    }

    /// The size of the tensors' batch axis.
    pub fn stored_batch(self) -> usize {
        if self.format == Format::Thd { 1 } else { self.batch }
    }

    pub fn has_lengths(self) -> bool {
        self.format == Format::Thd || self.problem.choice("lengths") != "full"
    }

    pub fn is_fp8(self) -> bool {
        self.problem.dtype("q").bits() == 8
    }

    pub fn dropout(self) -> f64 {
        self.problem.number("dropout")
    }

    /// The backend draws `keep`.
    pub fn draws_dropout(self) -> bool {
        !self.backward && self.dropout() > 0.0 && self.problem.choice("dropout_mask") == "returned"
    }

    pub(super) fn products(self) -> usize {
        let per_score = if self.backward { 4 * self.d + 3 * self.d_v } else { self.d + self.d_v };
        let all =
            [self.stored_batch(), self.heads, self.sq, self.sk].into_iter().fold(per_score, usize::saturating_mul);
        if self.format == Format::Thd { all.div_ceil(self.batch.max(1)) } else { all }
    }

    fn check(self) -> Result<(), Invalid> {
        let (problem, packing) = (self.problem, self.problem.choice("packing"));
        let plain = self.dropout() == 0.0
            && !self.has_lengths()
            && problem.choice("bias_type") == "none"
            && packing == "separate";
        let chunks = 2 * ranks(problem);
        let faults = [
            (self.d == 0, "`d` must be at least 1"),
            (self.batch.saturating_mul(self.heads.max(1)) > 1 << 24, "`batch` times `heads` may be at most 2^24"),
            (self.heads != self.group() * self.kv_heads, "`kv_heads` must divide `heads`"),
            (self.dropout() >= 1.0, "`dropout` must be below 1"),
            (self.format == Format::Thd && self.batch == 0, "`thd` needs at least one sequence"),
            (packing != "separate" && self.d_v != self.d, "packed tensors need `d_v` equal to `d`"),
            (
                packing.contains('3') && (self.sq, self.heads) != (self.sk, self.kv_heads),
                "a packed `qkv` needs equal tokens and heads in q, k and v",
            ),
            (
                problem.choice("mask").starts_with("causal") && problem.number("window_right") > 0.0,
                "a causal mask cannot have a `window_right` above 0",
            ),
            (!self.backward && problem.number("p_scale") == 0.0, "`p_scale` must be above 0"),
            (!self.backward && problem.dtype("o").bits() == 8 && !self.is_fp8(), "an FP8 `o` needs FP8 inputs"),
            (
                chunks > 2 && (self.sq != self.sk || !self.sq.is_multiple_of(chunks)),
                "with `ranks`, `sq` must equal `sk` and be a multiple of twice the ranks",
            ),
            (
                chunks > 2
                    && (!plain
                        || self.is_fp8()
                        || problem.choice("mask") == "arbitrary"
                        || problem.number("window_left") >= 0.0
                        || problem.number("window_right") >= 0.0),
                "with `ranks`, attention is full or causal, with no window, bias, dropout, padding, packing or FP8",
            ),
        ];
        faults.into_iter().find(|&(found, _)| found).map_or(Ok(()), |(_, why)| Err(Invalid(why.to_owned())))
    }

    pub(super) fn tensors(self) -> Result<Vec<TensorSpec>, Invalid> {
        self.check()?;
        let (problem, dtype) = (self.problem, self.problem.dtype("q"));
        let mut specs: Vec<_> = self
            .first_operands()
            .map(|operand| self.spec(operand, self.place(operand).name, Role::In, dtype))
            .collect();
        if self.is_fp8() {
            specs.extend(
                ["q_scale_inv", "k_scale_inv", "v_scale_inv"].map(|name| TensorSpec::scalar(name, Role::In).optional()),
            );
        }
        if self.has_lengths() {
            specs.extend(PREFIX_SUMS.map(|name| TensorSpec::flat(name, Role::In, Dtype::I32, self.batch + 1)));
        }
        specs.extend((problem.choice("mask") == "arbitrary").then(|| self.score_spec("mask", Role::In, Dtype::U8)));
        let has_bias = problem.choice("bias_type") == "post_scale";
        specs.extend(has_bias.then(|| self.score_spec("bias", Role::In, problem.dtype("bias"))));
        if problem.choice("bias_type") == "alibi" {
            specs.push(TensorSpec::shaped("alibi_slopes", Role::In, Dtype::F32, &[self.heads], &["head"]).optional());
        }
        if self.draws_dropout() {
            specs.push(TensorSpec::flat("rng_state", Role::In, Dtype::I64, 2).optional());
            specs.push(TensorSpec { has_padding: true, ..self.score_spec("keep", Role::Out, Dtype::U8) });
        } else if self.dropout() > 0.0 {
            specs.push(self.score_spec("keep", Role::In, Dtype::U8));
        }

        if self.backward {
            specs.push(self.spec(Operand::O, "do", Role::In, dtype));
            specs.extend(
                [self.spec(Operand::O, "o", Role::In, dtype), self.lse_spec(Role::In)].map(TensorSpec::optional),
            );
            let gradients =
                self.first_operands().map(|operand| self.spec(operand, self.place(operand).gradient, Role::Out, dtype));
            let gradients =
                gradients.chain(has_bias.then(|| self.score_spec("dbias", Role::Out, problem.dtype("bias"))));
            specs.extend(gradients.map(|spec| if problem.flag("deterministic") { spec } else { spec.atomic() }));
            return Ok(specs);
        }
        specs.push(self.spec(Operand::O, "o", Role::Out, problem.dtype("o")));
        specs.extend((!problem.flag("inference")).then(|| self.lse_spec(Role::Out)));
        if problem.dtype("o").bits() == 8 {
            specs.extend([TensorSpec::scalar("o_scale", Role::In), TensorSpec::scalar("amax", Role::Zeroed).side()]);
        }
        Ok(specs)
    }

    /// Refuses prefix sums that describe no sequences within the tensors.
    pub(super) fn check_lengths(self, tensors: &Tensors) -> Result<(), Invalid> {
        for (name, tokens) in PREFIX_SUMS.into_iter().zip([self.sq, self.sk]) {
            let Some(sums) = tensors.get(name) else { continue };
            let fits = |i: usize| {
                let (sum, before) = (sums.value(i), if i == 0 { 0.0 } else { sums.value(i - 1) });
                let end = if self.format == Format::Thd { sum } else { sum - before };
                sum >= before && end <= tokens as f64 && (i > 0 || sum == 0.0)
            };
            if let Some(index) = (0..sums.len()).find(|&i| !fits(i)) {
                let why = format!("must rise from 0, with every sequence inside the {tokens} tokens");
                return Err(Invalid(format!("`{name}` {why}, but entry {index} is {}", sums.value(index))));
            }
        }
        Ok(())
    }

    pub fn sequences(self, inputs: &Tensors) -> Vec<Sequence> {
        let span = |index: usize, name: &str, tokens: usize| {
            let Some(sums) = inputs.get(name).filter(|_| self.has_lengths()) else { return 0..tokens };
            let [start, end] = [index, index + 1].map(|i| sums.value(i) as usize);
            if self.format == Format::Thd {
                start.min(tokens)..end.min(tokens)
            } else {
                0..end.saturating_sub(start).min(tokens)
            }
        };
        let sequence = |index: usize| Sequence {
            batch: index % self.stored_batch(),
            queries: span(index, PREFIX_SUMS[0], self.sq),
            keys: span(index, PREFIX_SUMS[1], self.sk),
        };
        (0..self.batch).map(sequence).collect()
    }

    /// The key on a query's diagonal. Both count from the start of their sequence.
    pub(super) fn diagonal(self, sequence: &Sequence, query: usize) -> i64 {
        query as i64 + if self.bottom_right { sequence.keys.len() as i64 - sequence.queries.len() as i64 } else { 0 }
    }

    /// The keys that any of these queries sees, before an arbitrary mask.
    pub(super) fn band(self, sequence: &Sequence, queries: Range<usize>) -> Range<usize> {
        let keys = sequence.keys.len() as i64;
        let first =
            self.window[0].map_or(0, |left| self.diagonal(sequence, queries.start) - left as i64).clamp(0, keys);
        let end = self.window[1].map_or(keys, |right| self.diagonal(sequence, queries.end) + right as i64);
        first as usize..end.clamp(first, keys) as usize
    }

    /// The pieces of a sequence whose results may each be rounded before they are added: two for each rank.
    pub fn chunks(self, tokens: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        parts(tokens, Some(2 * ranks(self.problem)).filter(|&count| count > 2).unwrap_or(1))
    }
}
