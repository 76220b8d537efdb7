//! The tensors of an attention problem, and the settings and sequence lengths that are refused.

use super::cache::Cache;
use super::settings::{AttentionSettings, Format, Operand, PADDED_SUMS, PREFIX_SUMS};
use crate::ops::keys::param;
use crate::ops::ranks::ranks;
use crate::ops::refuse_any;
use crate::{Dtype, Invalid, Role, TensorSpec, Tensors};

impl AttentionSettings<'_> {
    fn check(self) -> Result<(), Invalid> {
        let (problem, packing) = (self.problem, self.problem.choice("packing"));
        let plain = self.dropout() == 0.0
            && (!self.has_lengths() || self.format == Format::Thd)
            && problem.choice("bias_type") == "none"
            && packing == "separate";
        let (chunks, q) = (2 * ranks(problem), self.dtype(Operand::Q));
        let has_score_tensor = self.dropout() > 0.0
            || problem.choice("mask") == "arbitrary"
            || problem.choice("bias_type") == "post_scale";
        let has_extras = self.is_paged()
            || problem[param::SINK] != "none"
            || problem.get(param::MAX_LOGIT).is_some_and(|it| it != "none");
        let cache = self.dtype(Operand::K);
        let of_gradients = || ["upstream", "saved", "gradients"].map(|slot| problem.dtype(slot));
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
            (problem.number("p_scale") == 0.0, "`p_scale` must be above 0"),
            (problem.get(param::DS_SCALE) == Some(0.0), "`ds_scale` must be above 0"),
            (
                problem[param::GAPS] && (self.format != Format::Thd || self.is_paged()),
                "`gaps` needs the format thd, and no pages",
            ),
            (
                cache != q && (q.bits() != 16 || cache.bits() != 8 || packing != "separate"),
                "`cache` must be the dtype of `q`, or FP8 in separate tensors under a 16-bit `q`",
            ),
            (
                self.is_paged() && (has_score_tensor || packing != "separate"),
                "pages take no packing, dropout, arbitrary mask or post-scale bias",
            ),
            (
                !self.backward
                    && !self.is_paged()
                    && (problem[param::PAGES], problem[param::PAGES_PER_SEQUENCE]) != (0, 0),
                "`pages` and `pages_per_sequence` need a `page_size`",
            ),
            (
                self.backward && !self.is_fp8() && of_gradients() != [q; 3],
                "`upstream`, `saved` and `gradients` must be the dtype of `q`, unless that is FP8",
            ),
            (
                self.backward && self.is_fp8() && (of_gradients()[0].bits() != 8 || has_score_tensor),
                "the FP8 backward pass needs an FP8 `upstream`, and takes no dropout, arbitrary mask or post-scale bias",
            ),
            (!self.backward && problem.dtype("o").bits() == 8 && !self.is_fp8(), "an FP8 `o` needs FP8 inputs"),
            (
                chunks > 2 && (self.sq != self.sk || !self.sq.is_multiple_of(chunks)),
                "with `ranks`, `sq` must equal `sk` and be a multiple of twice the ranks",
            ),
            (
                chunks > 2
                    && (!plain
                        || has_extras
                        || cache.bits() == 8
                        || problem.choice("mask") == "arbitrary"
                        || problem.number("window_left") >= 0.0
                        || problem.number("window_right") >= 0.0),
                "with `ranks`, attention is full or causal, with no window, bias, dropout, sink, `max_logit`, pages, packing or FP8, and with padding only in thd",
            ),
        ];
        refuse_any(faults)
    }

    pub(super) fn tensors(self) -> Result<Vec<TensorSpec>, Invalid> {
        self.check()?;
        let (problem, scalar) = (self.problem, |name| TensorSpec::scalar(name, Role::In).optional());
        let operand = |operand| self.spec(operand, self.place(operand).name, Role::In, self.dtype(operand));
        let mut specs: Vec<_> = self.first_operands().map(operand).collect();
        if self.is_paged() {
            let cache = Cache::of(problem);
            cache.check()?;
            specs[1..]
                .iter_mut()
                .for_each(|spec| *spec = cache.spec(spec.name, Role::In, spec.dtype, spec.shape[spec.shape.len() - 1]));
            specs.push(cache.table_spec());
        }
        let scaled = [(Operand::Q, "q_scale_inv"), (Operand::K, "k_scale_inv"), (Operand::V, "v_scale_inv")];
        specs.extend(
            scaled.into_iter().filter(|&(operand, _)| self.dtype(operand).bits() == 8).map(|(_, name)| scalar(name)),
        );
        let sums = |name| TensorSpec::flat(name, Role::In, Dtype::I32, self.batch + 1);
        specs.extend(self.has_lengths().then(|| PREFIX_SUMS.map(sums)).into_iter().flatten());
        specs.extend(problem[param::GAPS].then(|| PADDED_SUMS.map(sums)).into_iter().flatten());
        let by_head = |name, role, dtype| TensorSpec::shaped(name, role, dtype, &[self.heads], &["head"]);
        let has_sinks = problem[param::SINK] == "learnable";
        specs.extend(has_sinks.then(|| by_head("sinks", Role::In, Dtype::F32)));
        specs.extend((problem.choice("mask") == "arbitrary").then(|| self.score_spec("mask", Role::In, Dtype::U8)));
        let has_bias = problem.choice("bias_type") == "post_scale";
        specs.extend(has_bias.then(|| self.score_spec("bias", Role::In, problem.dtype("bias"))));
        if problem.choice("bias_type") == "alibi" {
            specs.push(by_head("alibi_slopes", Role::In, Dtype::F32).optional());
        }
        if self.draws_dropout() {
            specs.push(TensorSpec::flat("rng_state", Role::In, Dtype::I64, 2).optional());
            specs.push(TensorSpec { has_padding: true, ..self.score_spec("keep", Role::Out, Dtype::U8) });
        } else if self.dropout() > 0.0 {
            specs.push(self.score_spec("keep", Role::In, Dtype::U8));
        }

        if self.backward {
            let (saved, dtype) = (problem.dtype("saved"), problem.dtype("gradients"));
            specs.push(self.spec(Operand::O, "do", Role::In, self.dtype(Operand::O)));
            specs.extend(self.is_fp8().then(|| scalar("do_scale_inv")));
            specs.extend((saved.bits() == 8).then(|| scalar("o_scale_inv")));
            specs.extend(
                [self.spec(Operand::O, "o", Role::In, saved), self.lse_spec(Role::In)].map(TensorSpec::optional),
            );
            specs.extend((dtype.bits() == 8).then(|| TensorSpec::scalar("dq_scale", Role::In)));
            let gradients = self
                .first_operands()
                .map(|operand| self.spec(operand, self.place(operand).gradient, Role::Out, dtype))
                .chain(has_bias.then(|| self.score_spec("dbias", Role::Out, problem.dtype("bias"))))
                .chain(has_sinks.then(|| by_head("dsinks", Role::Out, Dtype::F32)))
                .chain((dtype.bits() == 8).then(|| TensorSpec::scalar("amax", Role::Zeroed).side()));
            specs.extend(gradients.map(|spec| if problem.flag("deterministic") { spec } else { spec.atomic() }));
            return Ok(specs);
        }
        specs.push(self.spec(Operand::O, "o", Role::Out, problem.dtype("o")));
        specs.extend((!problem.flag("inference")).then(|| self.lse_spec(Role::Out)));
        if problem.dtype("o").bits() == 8 {
            specs.extend([TensorSpec::scalar("o_scale", Role::In), TensorSpec::scalar("amax", Role::Zeroed).side()]);
        }
        // Transformer Engine gives the figure for each head in the dtype of `o`.
        let of_heads = Some(problem.dtype("o")).filter(|dtype| dtype.bits() > 8).unwrap_or(Dtype::F32);
        specs.extend(match problem[param::MAX_LOGIT] {
            "per_query" => Some(TensorSpec { name: "max_logit", side: false, ..self.lse_spec(Role::Out) }),
            "per_head" => Some(TensorSpec { has_padding: true, ..by_head("max_logit", Role::Out, of_heads) }),
            _ => None,
        });
        Ok(specs)
    }

    /// Refuses prefix sums that describe no sequences within the tensors.
    pub(super) fn check_lengths(self, tensors: &Tensors) -> Result<(), Invalid> {
        for (name, tokens) in PREFIX_SUMS.into_iter().chain(PADDED_SUMS).zip([self.sq, self.sk].into_iter().cycle()) {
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
        let chunks = if ranks(self.problem) > 1 { 2 * ranks(self.problem) } else { 1 };
        for (name, padded) in PREFIX_SUMS.into_iter().zip(PADDED_SUMS) {
            let Some(sums) = tensors.get(name) else { continue };
            let places = tensors.get(padded).filter(|places| places.len() == sums.len()).unwrap_or(sums);
            for index in 1..sums.len() {
                let [length, room] = [sums, places].map(|sums| (sums.value(index) - sums.value(index - 1)) as usize);
                if length > room {
                    return Err(Invalid(format!("`{padded}` leaves {room} tokens for a sequence of {length}")));
                } else if !room.is_multiple_of(chunks) {
                    return Err(Invalid(format!(
                        "with `ranks`, a sequence of {room} tokens must be padded to a multiple of {chunks}"
                    )));
                }
            }
        }
        Ok(())
    }
}
