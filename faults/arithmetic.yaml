description: Bugs of public projects in precision, special values and formulas, re-created in the hosted kernels. The classes are model-labelled.
faults:
  - name: one-pass-variance
    class: accumulator precision
    description: The variance is the mean square less the squared mean.
    source: https://github.com/pytorch/pytorch/pull/40308
    when: {op: layernorm_fwd}
    patch:
      - file: norm.cu
        old: "row_mean(args, row, kept, fetch, [mu](float x) { return (x - mu) * (x - mu); })"
        new: "row_mean(args, row, kept, fetch, [](float x) { return x * x; }) - mu * mu"
  - name: narrow-sine
    class: accumulator precision
    description: RoPE's sines and cosines are rounded to the tensors' type.
    source: https://github.com/NVIDIA/TransformerEngine/commit/70bd26e8e
    when: {op: "rope_*"}
    patch:
      - file: rope.cu
        old: "cosf(angle)"
        new: "T::from(cosf(angle)).to_float()"
      - file: rope.cu
        old: "sinf(angle)"
        new: "T::from(sinf(angle)).to_float()"
  - name: truncating-store
    class: rounding mode
    description: RMSNorm drops the low bits of a bf16 result.
    source: https://github.com/ROCm/aiter/issues/5151
    when: {op: rmsnorm_fwd}
    patch:
      - file: norm.cu
        old: "const Run<Out> run ="
        new: |-
          for (float& v : values) v = kSame<Out, bf16> ? __uint_as_float(__float_as_uint(v) >> 16 << 16) : v;
          const Run<Out> run =
  - name: e5m2-ties-up
    class: rounding mode
    description: The software cast to e5m2 rounds a tie away from zero. GPUs with FP8 have an instruction for it.
    source: https://github.com/triton-lang/triton/issues/5925
    when: {op: quantize, backend: emu}
    patch:
      - file: prelude/formats.h
        old: "odd = (magnitude >> kDropped) & 1"
        new: "odd = kFractionBits == 2 || ((magnitude >> kDropped) & 1)"
  - name: amax-before-rounding
    class: rounding mode
    description: The amax of a plain output is that of the unrounded values.
    source: https://github.com/NVIDIA/TransformerEngine/commit/d0d406313
    when: {op: "*norm_fwd", params: {amax: true}}
    patch:
      - file: norm.cu
        old: "fabsf(run.value(i))"
        new: "fabsf(values[i])"
  - name: unclamped-fp8
    class: saturation
    description: A scaled value beyond the FP8 range becomes NaN.
    source: https://github.com/ROCm/TransformerEngine/pull/249
    when: {op: rmsnorm_fwd}
    patch:
      - file: common/cast.h
        old: "values[i] *= scale;"
        new: "values[i] = fabsf(values[i] * scale) > 1.04f * Out::kMax ? __uint_as_float(0x7fffffffu) : values[i] * scale;"
  - name: stale-maximum
    class: saturation
    description: >-
      FP8 attention keeps a maximum that is up to 16 times too small, so probabilities clip and their sum does not.
    source: https://github.com/Dao-AILab/flash-attention/pull/2717
    when: {op: attention_fwd, dtype: e4m3}
    patch:
      - file: attention_forward.cu
        old: "sizeof(T) == 1 || args.largest.data ?"
        new: "args.largest.data ?"
  - name: tanh-overflow
    class: saturation
    description: GELU's tanh is a quotient of exponentials, which overflow.
    source: https://github.com/pytorch/pytorch/issues/186278
    when: {op: activation_fwd}
    patch:
      - file: common/activations.h
        old: "TE_INLINE float gelu_gate(float x) { return sigmoid("
        new: |-
          TE_INLINE float by_tanh(float twice) { return 0.5f + 0.5f * ((expf(twice) - 1) / (expf(twice) + 1)); }
          TE_INLINE float gelu_gate(float x) { return by_tanh(
  - name: infinite-scale
    class: special values
    description: A tiny amax gives an infinite scale.
    source: https://github.com/NVIDIA/TransformerEngine/commit/7acb5e2bd
    when: {op: amax_update}
    patch:
      - file: recipe.cu
        old: "scale > kFloatMax ? kFloatMax : scale"
        new: "scale"
  - name: e8m0-ends
    class: special values
    description: The scale bytes 0 and 255 decode as zero and infinity.
    source: https://github.com/NVIDIA/TransformerEngine/commit/4ff5fdfed
    when: {op: dequantize, params: {recipe: mxfp8}}
    patch:
      - file: prelude/formats.h
        old: "code == 0 ? 0x400000 : code == 255 ? 0x7fffffff : code << 23"
        new: "code << 23"
  - name: zero-block-scale
    class: special values
    description: An NVFP4 block of zeros is multiplied by infinity.
    source: https://github.com/flashinfer-ai/flashinfer/pull/5031
    when: {op: quantize, dtype: e2m1}
    patch:
      - file: common/nvfp4.h
        old: "(1.0f / global)), kFloatMax)"
        new: "(1.0f / global)), __uint_as_float(kFloatInfinityBits))"
  - name: leading-minus-infinity
    class: special values
    description: A running maximum of -inf is subtracted from itself.
    source: https://github.com/Dao-AILab/flash-attention/issues/1930
    when: {op: cross_entropy}
    patch:
      - file: common/exponentials.h
        old: "logits[i] - shift_for(larger)"
        new: "logits[i] - larger"
  - name: nan-scores
    class: special values
    description: No comparison with a NaN score succeeds, so a row of them gets no distinct experts.
    source: https://github.com/vllm-project/vllm/pull/39391
    when: {op: router_fwd}
    patch:
      - file: router.cu
        old: "fmaxf(rank, minus_infinity())"
        new: "rank"
  - name: finite-minus-infinity
    class: sentinel
    description: A product of -50,000 stands in for minus infinity.
    source: https://github.com/flashinfer-ai/flashinfer/pull/4401
    when: {op: attention_fwd}
    patch:
      - file: attention_forward.cu
        old: "top = minus_infinity();"
        new: "top = -5e4f * fabsf(scores.scale);"
  - name: dropped-slots-kept
    class: sentinel
    description: A routing entry of -1 sorts to the front, and counts as a token.
    source: https://github.com/NVIDIA/TransformerEngine/commit/b7323b1ec
    when: {op: permute}
    patch:
      - file: permute.cu
        old: "? *indices.at(slot / top_k, slot % top_k) : -1"
        new: "? fmaxf(*indices.at(slot / top_k, slot % top_k), 0) : -1"
  - name: masked-row-uniform
    class: fully masked rows
    description: Hidden logits get a finite value, so a row of them comes out uniform.
    source: https://github.com/NVIDIA/apex/pull/1444
    when: {op: softmax_fwd}
    patch:
      - file: softmax.cu
        old: "|| run.hidden.code(i) ? minus_infinity()"
        new: "? minus_infinity() : run.hidden.code(i) ? -1e30f"
  - name: masked-row-nan
    class: fully masked rows
    description: A query that sees no key is divided by its sum of zero.
    source: https://github.com/pytorch/pytorch/pull/133882
    when: {op: attention_fwd}
    patch:
      - file: attention_forward.cu
        old: "total == 0.0f ? 0.0f : unit / total"
        new: "unit / total"
  - name: fnuz-read-as-ocp
    class: FP8 flavour
    description: FNUZ bytes are decoded with OCP's exponent bias.
    source: https://github.com/vllm-project/vllm/pull/45720
    when: {op: attention_fwd, dtype: e4m3, arch: [gfx90a, gfx942], backend: emu}
    patch:
      - file: prelude/formats.h
        old: "widen_fields<kFractionBits, kBias>(fields);"
        new: "widen_fields<kFractionBits, kBias - kFnuz>(fields);"
  - name: always-averaged
    class: wrong denominator
    description: The gradient is divided by the rows although the loss is not.
    source: https://github.com/NVIDIA/TransformerEngine/commit/8ce49c01d
    when: {op: cross_entropy}
    patch:
      - file: cross_entropy.cu
        old: "args.upstream.of(row)};"
        new: "args.upstream.of(row) / (args.reduces ? 1 : args.rows)};"
  - name: ignored-rows-counted
    class: wrong denominator
    description: The mean is over all rows.
    source: https://github.com/NVIDIA/TransformerEngine/commit/36f2dfd28
    when: {op: cross_entropy}
    patch:
      - file: cross_entropy.cu
        old: "counted += args.target[row] != args.ignore_index"
        new: "++counted"
  - name: first-upstream-gradient
    class: wrong formula
    description: Every row takes the first one's upstream gradient.
    source: https://github.com/NVIDIA/TransformerEngine/commit/e9a5fa4e3
    when: {op: cross_entropy}
    patch:
      - file: common/cross_entropy.h
        old: "dloss_per_row ? row : 0"
        new: "0"
  - name: dbias-before-dgelu
    class: wrong formula
    description: The bias gradient leaves out GELU's derivative.
    source: https://github.com/ROCm/TransformerEngine/commit/95fb074
    when: {op: gemm, params: {epilogue: dgelu_dbias}}
    patch:
      - file: common/gemm_epilogue.h
        old: "if (unrounded.data) store"
        new: "if (false) store"
      - file: common/gemm_epilogue.h
        old: "if (gelu_input_aux.data) {"
        new: |-
          if (unrounded.data) store(reinterpret_cast<f32*>(unrounded.at(row, col)), values, count);
          if (gelu_input_aux.data) {
  - name: aux-after-gelu
    class: wrong formula
    description: With an f32 output, the saved pre-activation has been through GELU.
    source: https://github.com/ROCm/TransformerEngine/commit/0ff1a39
    when: {op: gemm, params: {epilogue: [gelu, bias_gelu]}}
    patch:
      - file: common/gemm_epilogue.h
        old: "activate(Act::kGelu, values);"
        new: |-
          activate(Act::kGelu, values);
          if (kSame<D, f32>) store(gelu_output_aux.at(row, col), values, count);
  - name: softcap
    class: wrong formula
    description: A capped score is `tanh(s / cap)` times `s / cap`, where the cap belongs.
    source: https://github.com/Dao-AILab/flash-attention/pull/2402
    when: {op: attention_fwd, params: {softcap: [1.5, 2, 5, 30]}}
    patch:
      - file: attention_forward.cu
        old: "s[f].at[line][item] = tanhf(s[f].at[line][item] * per_cap);"
        new: "s[f].at[line][item] *= tanhf(s[f].at[line][item] * per_cap);"
      - file: attention_forward.cu
        old: "factor = scores.softcap;"
        new: "factor = per_cap;"
  - name: mxfp4-scale
    class: saturation
    description: An MXFP4 scale is amax / 6 rounded down to a power of two, so the largest values of a block are clipped.
    source: https://github.com/vllm-project/vllm/pull/43557
    when: {op: quantize, params: {recipe: mxfp4}}
    patch:
      - file: common/scales.h
        old: "if (rounds_up) return"
        new: |-
          return {static_cast<u8>(__float_as_uint(amax / format_max) >> 23)};
          if (rounds_up) return
  - name: fused-moe-backward
    class: wrong formula
    description: An expert's input gradient has the product with the gate's weights, and loses that with the other half.
    source: https://github.com/linkedin/Liger-Kernel/pull/1413
    when: {op: moe_mlp_bwd, params: {act: swiglu}}
    patch:
      # The two halves lie side by side along k. In the suites' layers, only that product's depth is a multiple of 16.
      - file: gemm.cu
        old: "    if (args.depth_groups) {"
        new: |-
          if (args.extent.groups && !args.b.k_major && depth % 16 == 0) depth /= 2;
          if (args.depth_groups) {
