//! The tensors of an attention problem, and the settings and sequence lengths that are refused.

use super::settings::{AttentionSettings, Format, Operand, PREFIX_SUMS};
use crate::ops::ranks::ranks;
use crate::{Dtype, Invalid, Role, TensorSpec, Tensors};

impl AttentionSettings<'_> {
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
}
