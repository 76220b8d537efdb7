suite: te
description: >-
  Transformer Engine's kernels: the precision that they give up, their known faults (docs/findings.md explains each),
  and shapes for those that refuse the other suites' odd ones.
# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te, arch: "sm*"}
# The PyTorch and JAX packages call the same kernels.
x-every-api: &every-api {backend: [te, te-torch, te-jax], arch: "sm*"}
x-to-2.11: &to-2-11 {<<: *cuda, backend_version: "<=2.11"}
x-before-2.21: &before-2-21 {<<: *every-api, backend_version: "<2.21"}
x-before-blackwell: &before-blackwell {<<: *cuda, arch: "<sm100"}
x-narrow: &narrow [f16, bf16]
x-empty: &empty ["0x*", "*x0", "*x0x*"]

precision:
  - when: {<<: *every-api, op: "*gemm", params: {epilogue: "*gelu*"}}
    gives_up: [fast_math]
    reason: cuBLASLt's GELU epilogues use the approximate tanh.
  - when:
      <<: *every-api
      op: "*gemm"
      dtype: {d: *narrow}
      params: {epilogue: [bias, "*gelu"]}
      not: &tiled {shape: {m: "%8", k: "%8", n: "%8"}}
    gives_up: [narrow_intermediate, fast_math]
    reason: &stored At sizes that are no multiples of 8, cuBLASLt may store the product, and apply the epilogue in a second kernel.
  - when:
      <<: *every-api
      op: [linear_fwd, "layernorm_mlp_*"]
      dtype: {operands: *narrow}
      not: &tiled-layer [{shape: {rows: "%8", in: "%8", out: "%8"}}, {shape: {rows: "%8", hidden: "%8", ffn: "%8"}}]
    gives_up: [narrow_intermediate]
    reason: *stored
  - when: {<<: *cuda, op: "*gemm", dtype: {d: *narrow}, params: [{epilogue: "dgelu*"}, {beta: 1, accumulate: true}]}
    gives_up: [narrow_intermediate, fast_math]
    reason: cuBLASLt may round the product before it multiplies by GELU's slope, or adds it to `d` in place.
  - when: {<<: *every-api, op: "*gemm", dtype: {a: f32}}
    gives_up: [tf32, fast_math]
    reason: &tf32 On CUDA it runs every f32 GEMM as TF32, and has no switch for that.
  - when: {<<: *every-api, op: ["linear_*", "layernorm_mlp_*"], dtype: {operands: f32}}
    gives_up: [tf32]
    reason: *tf32
  - when: {<<: *every-api, op: gemm, dtype: {d: *narrow}, not: [*tiled, {dtype: {a: [e4m3, e5m2, e2m1]}}]}
    rounds: &split-k [{step: product, partial_sums: 16}]
    reason: &split At sizes that are no multiples of 8, it lets cuBLASLt split k and round each part to the output's dtype.
  - when: {<<: *every-api, op: ["linear_*", "layernorm_mlp_*"], dtype: {operands: *narrow}, not: *tiled-layer}
    rounds: *split-k
    reason: *split
  - when: {<<: *every-api, op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    rounds: [factor]
    reason: Softmax rounds `scale` to the tensor's dtype.
  - when: {<<: *cuda, op: [unpermute, moe_mlp_fwd]}
    rounds: [probs, weighted, {step: y, partial_sums: 8}]
    reason: &unpermute Unpermute rounds its probabilities to the input's dtype, and sums in it.
  - when: {<<: *cuda, op: unpermute_bwd, params: {probs: true}}
    rounds: [probs, product]
    reason: *unpermute
  - when: {<<: *cuda, op: moe_mlp_bwd}
    rounds: [probs, product, {step: dx, partial_sums: 8}]
    reason: *unpermute
  - when: {<<: *cuda, op: permute_bwd, params: {top_k: ">2"}}
    rounds: [{step: dx, partial_sums: 8}]
    reason: *unpermute
  - when: {<<: *every-api, op: sgd, dtype: {p: *narrow}, params: {master: false}}
    rounds: [change]
    reason: SGD rounds its step to the weight's dtype before it adds it.

# A known fault holds for later releases until one is known to fix it. Each `symptom` is what an H100 showed, with room
# for other seeds.
policies:
  # Casts and activations
  - when: {<<: *before-blackwell, op: [quantize, grouped_quantize, "activation_*"], params: {recipe: "mxfp8*"}}
    expect: mismatch
    symptom:
      - {output: [y, y_t, dx, dx_t, scale_inv, scale_inv_t], unwritten: all}
      # In a swizzled layout, scales can also come back as zero bytes, beside others that keep their poison, a NaN.
      - {when: {params: {scale_layout: swizzled}}, output: [scale_inv, scale_inv_t], nan: 50%, finite: 75%, ulps: 1}
    reason: Before Blackwell, an MXFP8 cast returns without an error and writes nothing.
  - when: {<<: *before-blackwell, op: "*quantize", dtype: {y: e2m1}, not: {fill: zeros}}
    expect: mismatch
    symptom: &fp4-zeros {output: [y, y_t], zero: all}
    reason: &fp4-cast Before Blackwell, an NVFP4 cast returns without an error and writes zeros.
  - when: {<<: *before-blackwell, op: quantize, params: {recipe: nvfp4_by_row}}
    expect: [mismatch, crash]
    symptom:
      - *fp4-zeros
      # The kernel that finds each row's amax is empty there too, so the scales are those of an amax of zero.
      - {output: amax, zero: all, lost_nan: 15%}
      - {output: scale_inv, relative: 1}
      - {error: "CUDA Error: invalid argument"}
    reason: *fp4-cast
  - when: {<<: *before-blackwell, op: [quantize, grouped_quantize], params: {hadamard: true}}
    expect: crash
    symptom: &invalid-argument {error: "CUDA Error: invalid argument"}
    reason: &hadamard Before Blackwell, NVFP4's Hadamard transform and some of its casts fail with a CUDA error.
  - when: {<<: *before-blackwell, op: ["linear_*", "layernorm_mlp_*"], dtype: e2m1}
    expect: crash
    symptom: *invalid-argument
    reason: *hadamard
  - when: {<<: *to-2-11, op: activation_fwd, params: {act: "*glu", direction: both}}
    expect: mismatch
    symptom: {output: y_t, unwritten: all}
    reason: &gated A gated activation never writes its transposed FP8 copy.
  - when: {<<: *to-2-11, op: layernorm_mlp_bwd, params: {act: "*glu"}, dtype: e4m3}
    expect: mismatch
    symptom: {output: act_q_t, unwritten: all}
    reason: *gated
  - when:
      <<: *every-api
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu, clamped_swiglu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    symptom: {output: [dx, dx_t], nan: 30%}
    reason: GELU's gradient is NaN where the square of a finite x overflows, and QuickGELU's and clamped SwiGLU's where 1.702 x does.
  - when: {<<: *to-2-11, op: block_scales_to_mxfp8}
    expect: mismatch
    # The neighbour's exponent gains 128.
    symptom: {output: y, finite: 15%, nan: 1%, relative: 1e6}
    reason: When block scales are packed as MXFP8's, a subnormal one spills a bit into its neighbour.

  # Softmax
  - when: {<<: *cuda, op: softmax_fwd, params: {mask: [arbitrary, causal_bottom_right]}, fill: far_negative}
    expect: mismatch
    symptom:
      - {output: y, zero: 70%}
      # A row that lies near -10000 shares its weight with the hidden keys.
      - {when: {params: {scale: "<1"}}, output: y, finite: 50%, relative: 1}
    reason: Masked softmax hides a key with -10000, so a row that lies below that comes out as zeros.
  - when: {<<: *cuda, op: "softmax_*", shape: {sk: ">64"}, not: {shape: {sk: "%4"}}}
    expect: crash
    symptom: &misaligned {error: MISALIGNED_ADDRESS}
    reason: Softmax loads four elements at once, and does not check that a row's length allows it.
  - when:
      <<: *cuda
      op: softmax_bwd
      params: {mask: [none, arbitrary]}
      not: [{shape: {sq: "%8"}}, {shape: {sq: "%4", sk: ">128"}}]
    expect: [mismatch, crash]
    symptom:
      - {output: dx, unwritten: 50%}
      - *invalid-argument
    reason: Softmax's backward rounds its count of blocks down, so the last rows are never written, or nothing launches.

  # Attention
  - when: {<<: *every-api, op: "attention_*", params: {scale: "<0"}, not: {path: [unfused, "flash*"]}}
    expect: mismatch
    symptom: {output: [o, lse, dq, dk, dv], nan: all}
    reason: cuDNN's attention is NaN for a negative scale.
  - when:
      <<: *cuda
      op: "attention_*"
      params: {lengths: with_empty}
      not: {params: {format: thd}, not: {shape: [{sq: ">sk"}, {sk: ">sq"}]}}
    expect: mismatch
    symptom: {output: [o, dk, dv], unwritten: all}
    reason: &one-sided Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  # A rank's chunk of a short sequence is all padding. The ranks' parts are then added, poison and all.
  - when: {<<: *cuda, op: attention_bwd, params: {gaps: true, ranks: ">1"}}
    expect: mismatch
    symptom: {output: [dk, dv], nan: 75%}
    reason: *one-sided
  - when: {<<: *every-api, op: "attention_*", fill: poisoned}
    expect: mismatch
    symptom: {output: [o, lse, dq, dk, dv], nan: all}
    reason: Attention multiplies padding and hidden keys by a weight of zero, so a NaN in them reaches the output.
  - when: {<<: *every-api, op: attention_fwd, shape: {sq: 1, sk: ">256"}, params: {inference: false}}
    expect: [nondeterministic, memory]
    symptom: {output: [o, lse], varies: 25%}
    reason: For one query, cuDNN's attention differs in its last bit from one launch to the next.
  - when: {<<: *cuda, backend_version: "<=2.12", op: attention_bwd, params: {bias_shape: [11ss, b1ss, bhss]}}
    expect: mismatch
    symptom: {output: dbias, unwritten: all}
    reason: Attention's backward takes a bias of any shape, but writes its gradient only for 1hss.
  - when: {<<: *cuda, backend_version: "<=2.14", op: attention_fwd, dtype: {q: [e4m3, e5m2]}}
    expect: mismatch
    symptom: {output: [o, amax], relative: 0.8}
    reason: &q-scale FP8 attention uses Q's scale for K and V too.
  - when: {<<: *cuda, backend_version: "<=2.14", op: attention_bwd, dtype: {q: [e4m3, e5m2]}}
    expect: mismatch
    symptom:
      - {output: [dq, dk, dv], finite: 1%, relative: 0.8}
      - {output: amax, relative: 0.5}
    reason: *q-scale
  # Later releases refuse these cases, unless cuDNN is one that has the fix.
  - when: {<<: *before-2-21, op: attention_bwd, params: {sink: learnable, format: thd}}
    expect: mismatch
    symptom: {output: dsinks, nan: all}
    reason: For packed sequences, cuDNN's gradient of a sink reads the log-sum-exp where a dense batch would have it.
  - when: {<<: *cuda, backend_version: ">=2.17,<2.21", op: attention_bwd}
    expect: crash
    symptom: {error: CUDNN_ATTR_OPERATION_RESHAPE_MODE}
    reason: With a cuDNN before 9.22, the backward sets an attribute that cuDNN does not know.

  # Mixture of experts
  - when: {<<: *every-api, backend_version: "<=2.12", op: [router_fwd, router_bwd, "router_scores_*"], dtype: *narrow}
    expect: mismatch
    symptom:
      - {output: dlogits, finite: 80%, relative: 0.08}
      - {output: scores, finite: 80%, ulps: 6}
      - {output: probs, finite: 40%, ulps: 10}
      # In bf16, scores that differ can round to a tie, and then another expert is chosen.
      - {when: {dtype: bf16}, output: probs, finite: 40%, relative: 2}
      - {output: routing_map, finite: 25%, ulps: 1}
    reason: The router keeps its scores in the input's dtype, and rounds them at every step.
  - when: {<<: *every-api, backend_version: "<=2.13", op: "router_scores_*", params: {score: sigmoid, top_k: 1}}
    expect: mismatch
    # The scores lack a division by their sum, which is about half the number of experts.
    symptom: {output: [scores, dlogits], relative: 40, lost_nan: 20%}
    reason: With a `top_k` of 1, the sigmoid scores of the auxiliary loss are not normalised.
  - when: {<<: *before-2-21, op: router_fwd, params: {expert_bias: true}, fill: [spike, special]}
    expect: mismatch
    symptom: {output: probs, finite: 2%, relative: 1e-6}
    reason: The router adds its bias to a score and takes it off again, which loses a small score.
  - when: {<<: *every-api, op: [router_fwd, router_scores_fwd], params: {top_k: ">1"}, fill: [special, minus_inf, nan_rows]}
    expect: mismatch
    symptom:
      - {output: routing_map, finite: 15%, ulps: 1}
      - {output: probs, nan: 5%, lost_nan: 20%}
    reason: Among scores that are NaN or minus infinity, the router picks one expert several times.
  - when:
      <<: *every-api
      backend_version: ">=2.15"
      op: [router_fwd, router_scores_fwd]
      params: {score: softmax}
      fill: [special, minus_inf]
    expect: mismatch
    symptom:
      - {output: scores, nan: 30%}
      # Among the NaN scores, it then chooses other experts.
      - {output: probs, nan: 15%, zero: 25%}
      - {output: routing_map, finite: 35%, ulps: 1}
    reason: The router's softmax is NaN where the first logit that a thread takes is minus infinity.
  - when: {<<: *cuda, op: unpermute_bwd, dtype: f16, fill: special}
    expect: mismatch
    symptom: {output: dprobs, nan: 10%}
    reason: Unpermute's backward multiplies in f16, where a product of two finite numbers overflows.
  # These are too large for the definition, by which a case under the `precision` rules above is judged.
  - when: {<<: *cuda, op: [permute_bwd, unpermute, unpermute_bwd], dtype: *narrow, shape: {tokens: ">=4096"}}
    expect: mismatch
    symptom:
      - {output: [y, dx], finite: 65%, relative: 0.02}
      - {output: dprobs, relative: 0.015}
    reason: *unpermute
  - when: {<<: *cuda, op: unpermute_bwd, params: {probs: false, top_k: ">1"}, not: {params: {out_rows: 0}}}
    expect: mismatch
    symptom: {output: dx, unwritten: 90%}
    reason: Without probabilities, unpermute's backward writes only the first of a token's rows.
  - when: {<<: *cuda, op: "*permute*", not: [{shape: {cols: "%8"}}, {shape: {cols: "%4"}, dtype: f32}]}
    expect: crash
    # A row of less than 16 bytes gets no thread at all.
    symptom: [*misaligned, *invalid-argument]
    reason: Permute moves 16 bytes at once, and does not check that a row's length allows it.

  # Lists of tensors
  - when: {backend: te, backend_version: "<2.6", op: adam, not: {dtype: {m: f32}}}
    skip: true
    reason: Before 2.6, Adam reads its moments as f32, and does not check their dtype.
  - when: {<<: *before-2-21, op: [scale, l2norm, adam, sgd, scales_from_amax], params: {sizes: "*+0"}, not: {op: l2norm, fill: zeros}}
    expect: mismatch
    symptom:
      - {output: [y, p_out, m_out, v_out, master_out], unwritten: all}
      - {output: [scale, scale_inv], unwritten: all}
      - {output: [norm, norms, found_inf], zero: all, lost_nan: all}
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {<<: *before-2-21, op: l2norm, params: {sizes: "*+0+*"}, shape: {tensors: ">110"}}
    expect: crash
    # The kernel then follows a pointer that is not one.
    symptom: {error: [ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, illegal memory access, misaligned address]}
    reason: Where a batch of a list fills up at an empty tensor, the next tensor is written past the end of its table.
  - when: {<<: *every-api, op: scales_from_amax, params: {recipe: current, amax_epsilon: 0}, fill: [special, tiny]}
    expect: mismatch
    symptom:
      - {output: [scale, scale_inv], finite: 5%, relative: 1}
      # Every right `scale_inv` is subnormal there, and some come out as 1.
      - {when: {fill: tiny}, output: scale_inv, relative: 1e6}
      - {when: {fill: tiny}, output: scale, finite: 25%, relative: 1}
    reason: The scales from a list of amaxes are compiled with fast math, so a subnormal amax or inverse scale becomes zero.

  # More than 2^32 elements
  - when: {<<: *every-api, op: [layernorm_fwd, rmsnorm_fwd, "rope_*"], mode: huge}
    expect: crash
    symptom: {error: [ILLEGAL_ADDRESS, illegal memory access]}
    reason: The norms and RoPE keep their offsets in 32 bits.
  - when: {<<: *every-api, op: attention_bwd, mode: huge}
    expect: [memory, mismatch]
    symptom:
      - {error: does an index overflow}
      - {output: dq, unwritten: all}
      - {output: dk, relative: 0.9}
    reason: Past 2^32 elements, cuDNN's attention gets dq and dk wrong.

  # Empty tensors
  - when:
      <<: *cuda
      op: [quantize, transpose, amax_update, "dropout_*", unswizzle_scales, "*norm_*", "softmax_*", "*permute*", router_aux_loss_bwd]
      shape: *empty
      not: {params: {recipe: block_1x128}}
    expect: [crash, mismatch]
    symptom:
      - &no-blocks {error: ["CUDA Error: invalid argument", SIGFPE]}
      - &no-scale {output: scale_inv, unwritten: all}
    reason: &no-elements An empty tensor ends in a launch of no blocks, a division by zero, or an output that is never written.
  - when: {<<: *cuda, op: "attention_*", shape: ["0x*", "*x0x*"], not: {op: attention_fwd, shape: {batch: ">0", sq: ">0"}}}
    expect: crash
    symptom: {error: [CUDNN_ATTR_TENSOR_DIMENSIONS, SIGFPE]}
    reason: *no-elements
  - when:
      <<: *cuda
      op: [grouped_quantize, "grouped_linear_*", multi_cast_transpose]
      params: [{groups: ["0+*", "*+0*"]}, {rows: "*+0*"}]
      not: [{params: {recipe: block_1x128}}, {shape: "0"}]
    expect: [crash, mismatch]
    symptom: [*no-blocks, *no-scale]
    reason: *no-elements
  - when: {<<: *cuda, op: gemm, shape: {m: 0}, params: {epilogue: dgelu_dbias}}
    expect: mismatch
    symptom: {output: dbias, unwritten: all}
    reason: *no-elements
  - when: {<<: *cuda, op: grouped_gemm, params: {epilogue: dgelu_dbias, split: m, groups: ["0+*", "*+0*"]}}
    expect: mismatch
    symptom: {output: dbias, unwritten: 50%}
    reason: *no-elements
  - when: {<<: *cuda, backend_version: "<2.17", op: swizzle_scales, shape: *empty}
    expect: crash
    symptom: *no-blocks
    reason: *no-elements

tests:
  # The lists of the other suites' level 1 end in an empty tensor, for which these functions do nothing.
  - name: te-lists
    op: [scale, l2norm, adam, sgd]
    level: 1
    backends: [te]
    shape: 4
    params: {sizes: 777+1+8200+61}
    fill: normal
  - name: te-lists
    op: adam
    level: 2
    backends: &both-apis [te, te-torch]
    dtype: bf16
    shape: 4
    params:
      - {sizes: &filled 777+1+8200+61, remainder: true, lr: 0.1, step: 3, weight_decay: 0.01, decoupled: [false, true]}
      - {sizes: *filled, capturable: true, master: [false, true], lr: 0.1, step: 20, inv_scale: 0.3, skip: [false, true]}
    fill: [normal, wide]
  - name: te-lists
    op: adam
    level: 2
    backends: *both-apis
    dtype: [{p: [e4m3, e5m2], g: [f32, bf16]}]
    shape: [4, 40]
    params: {sizes: *filled, master: true, lr: 0.1, weight_decay: 0.01}
  - name: te-lists
    op: l2norm
    level: 2
    backends: *both-apis
    dtype: [f32, bf16]
    shape: 4
    params: {sizes: *filled, inv_scale: 0.3, per_tensor: true}
    fill: [uniform, special]
  - name: te-lists
    op: scales_from_amax
    level: 2
    backends: *both-apis
    dtype: {amax: [f32, bf16], fp8: [e4m3, e5m2]}
    shape: 4
    params: [{sizes: *filled, pow2: [false, true], amax_epsilon: [0, 0.5]}, {sizes: *filled, recipe: mxfp8}]
    fill: [wide, special, tiny]
  - name: te-groups
    op: grouped_gemm
    level: 2
    backends: [te]
    dtype: e4m3
    shape: 128x400x128
    params: {groups: 128+256+16, split: k, recipe: block_1x128, trans_b: true}
    fill: [normal, integers]
  - name: te-groups
    op: grouped_gemm
    level: 2
    backends: [te]
    dtype: [f32, bf16]
    shape: 200x200x40
    params: [{groups: 128+64+8, epilogue: [gelu, bias_gelu, dgelu_dbias]}, {groups: 128+64+8, split: k, trans_a: true, epilogue: dbias}]
    fill: uniform
  - name: te-groups
    op: grouped_quantize
    level: 2
    backends: [te]
    shape: 400x136
    params: {groups: 128+256+16, direction: both, dbias: true}
  - name: te-slices
    op: partial_amax
    level: 2
    backends: *both-apis
    dtype: {x: bf16, amax: f32}
    shape: 300x200
    params: {start: 777, length: 30000}
  - name: te-fused-casts
    op: quantize
    level: 2
    backends: [te]
    dtype: [f32, bf16]
    # Multiples of 32 take the kernels that are compiled at run time.
    shape: &tiles [136x200, 160x288]
    params: {direction: both, dbias: [false, true], dact: [none, gelu, qgelu, silu, relu, srelu]}
    fill: uniform
  - name: te-fused-casts
    op: [activation_fwd, activation_bwd]
    level: 2
    backends: [te]
    dtype: e4m3
    shape: *tiles
    params: {direction: [rowwise, both], act: [gelu, qgelu, silu, relu, srelu, geglu, qgeglu, swiglu, reglu, sreglu]}
    fill: uniform
  - name: te-lists
    op: multi_cast_transpose
    level: 2
    backends: [te]
    shape: 70
    params: {rows: 1+300+64+128, cols: 301+16+256}
    fill: [uniform, special]
  - name: te-lists
    op: [scale, l2norm, adam, sgd]
    level: 2
    backends: [te]
    dtype: [f32, f16]
    shape: [3, 333]
    params: {sizes: 777+1+8200+61}
    fill: [normal, wide, special]
  - name: te-epilogues
    op: gemm
    level: 2
    backends: [te]
    dtype: [f32, f16, bf16, e4m3]
    shape: 144x96x80
    params:
      - {epilogue: [bias, gelu, bias_gelu, dgelu, dgelu_dbias], trans_b: [false, true], alpha: 0.25}
      - {epilogue: dbias, trans_a: true}
      - {accumulate: true, beta: [1, 0.7], trans_b: true}
    fill: [uniform, integers]
  - name: te-fp8-gemm
    op: gemm
    level: 2
    backends: [te]
    dtype: [{a: e4m3, d: [f32, bf16, e4m3]}, {a: e5m2, b: e4m3}]
    shape: 48x4096x64
    params: {trans_b: true, split_accumulator: [true, false]}
    fill: [normal, positive, equal, integers]
  - name: te-fp8-gemm
    op: gemm
    level: 2
    backends: [te]
    dtype: {a: e4m3, d: [f32, bf16]}
    shape: [136x400x144, 256x1024x384]
    params: {trans_b: true, recipe: [block_1x128, block_128x128], epilogue: [none, bias]}
    fill: [uniform, integers]
  - name: te-lists
    op: grouped_gemm
    level: 2
    backends: [te]
    dtype: [bf16, e4m3]
    shape: 208x208x48
    params: {groups: 32+128+16+16+16, split: [m, k], trans_b: true, epilogue: bias}
    fill: uniform
  - name: te-softmax
    op: [softmax_fwd, softmax_bwd]
    level: 2
    backends: [te]
    dtype: [f16, bf16]
    shape: [2x4x40x40, 1x4x264x264]
    params: {scale: 0.125, mask: [none, causal, causal_bottom_right, arbitrary]}
    fill: [uniform, outliers]
  - name: te-router
    op: router_scores_fwd
    level: 2
    backends: [te]
    dtype: {logits: bf16, scores: f32}
    shape: 16x40
    params: {score: [softmax, sigmoid]}
  - name: te-router
    op: router_scores_bwd
    level: 2
    backends: [te]
    dtype: {logits: bf16, dscores: f32}
    shape: 16x40
    params: {score: [softmax, sigmoid]}
