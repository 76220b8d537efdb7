suite: te
description: >-
  Transformer Engine's C API: the precision that it gives up, its known faults (docs/findings.md explains each), and
  shapes for the kernels of it that refuse the other suites' odd ones.
# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te, arch: "sm*"}
x-to-2.11: &to-2-11 {<<: *cuda, backend_version: "<=2.11"}
x-before-2.21: &before-2-21 {<<: *cuda, backend_version: "<2.21"}
x-before-blackwell: &before-blackwell {<<: *cuda, arch: "<sm100"}
x-narrow: &narrow [f16, bf16]
x-empty: &empty ["0x*", "*x0", "*x0x*"]

precision:
  - when: {<<: *cuda, op: gemm, params: {epilogue: "*gelu*"}}
    gives_up: [fast_math]
    reason: cuBLASLt's GELU epilogues use the approximate tanh.
  - when:
      <<: *cuda
      op: "*gemm"
      dtype: {d: *narrow}
      params: {epilogue: [bias, "*gelu"]}
      not: &tiled {shape: {m: "%8", k: "%8", n: "%8"}}
    gives_up: [narrow_intermediate, fast_math]
    reason: At sizes that are no multiples of 8, cuBLASLt may store the product, and apply the epilogue in a second kernel.
  - when: {<<: *cuda, op: gemm, dtype: {d: *narrow}, params: [{epilogue: "dgelu*"}, {beta: 1, accumulate: true}]}
    gives_up: [narrow_intermediate, fast_math]
    reason: cuBLASLt may round the product before it multiplies by GELU's slope, or adds it to `d` in place.
  - when: {<<: *cuda, op: "*gemm", dtype: {a: f32}}
    gives_up: [tf32, fast_math]
    reason: On CUDA it runs every f32 GEMM as TF32, and has no switch for that.

# A known fault holds for later releases until one is known to fix it. Each `symptom` is what an H100 showed, with room
# for other seeds.
policies:
  # Casts and activations
  - when: {<<: *before-blackwell, op: [quantize, "activation_*"], params: {recipe: mxfp8}}
    expect: mismatch
    symptom:
      - {output: [y, y_t, dx, dx_t, scale_inv, scale_inv_t], unwritten: all}
      # In a swizzled layout, scales can also come back as zero bytes, beside others that keep their poison, a NaN.
      - {when: {params: {scale_layout: swizzled}}, output: [scale_inv, scale_inv_t], nan: 50%, finite: 75%, ulps: 1}
    reason: Before Blackwell, an MXFP8 cast returns without an error and writes nothing.
  - when: {<<: *before-blackwell, op: "*quantize", dtype: {y: e2m1}, not: {fill: zeros}}
    expect: mismatch
    symptom: {output: [y, y_t], zero: all}
    reason: Before Blackwell, an NVFP4 cast returns without an error and writes zeros.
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
      <<: *cuda
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu]}
      dtype: {dx: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    symptom: {output: dx, nan: 30%}
    reason: GELU's gradient is NaN where the square of a finite x overflows, and QuickGELU's where 1.702 x does.

  # GEMM
  - when:
      <<: *cuda
      op: gemm
      dtype: {d: *narrow}
      shape: {k: ">512"}
      not: [*tiled, &exact-parts {fill: [integers, equal, zeros]}]
    expect: mismatch
    symptom: &split-k {output: [d, aux, dbias], finite: 60%, relative: 0.03}
    reason: &split At sizes that are no multiples of 8, it lets cuBLASLt split k and round each part to the output's dtype.
  - when:
      <<: *cuda
      op: gemm
      dtype: {d: *narrow}
      params: {epilogue: "*gelu*"}
      shape: {m: ">1", n: ">1"}
      not: [*tiled, *exact-parts, {dtype: {d: f16}, not: {params: {epilogue: dgelu_dbias}}}]
    expect: mismatch
    symptom: *split-k
    reason: *split
  - when: {<<: *cuda, op: ["linear_*", "layernorm_mlp_*"], dtype: {operands: bf16}, not: {shape: {rows: [1, "%8"]}}}
    expect: mismatch
    symptom: {output: [y, dx, fc1, dact, dnorm], finite: 60%, relative: 0.02}
    reason: *split

  # Softmax
  - when: {<<: *cuda, op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    expect: mismatch
    symptom:
      - {when: {dtype: bf16}, output: y, finite: 40%, ulps: 64, relative: 0.02}
      - {when: {dtype: f16}, output: y, finite: 40%, ulps: 16, relative: 0.002}
    reason: Softmax rounds `scale` to the tensor's dtype.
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
  - when: {<<: *cuda, op: "attention_*", params: {scale: "<0"}}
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
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {<<: *cuda, backend_version: "<=2.12", op: attention_bwd, params: {bias_shape: [11ss, b1ss, bhss]}}
    expect: mismatch
    symptom: {output: dbias, unwritten: all}
    reason: Attention's backward takes a bias of any shape, but writes its gradient only for 1hss.
  - when: {<<: *cuda, backend_version: "<=2.14", op: attention_fwd, dtype: {q: [e4m3, e5m2]}}
    expect: mismatch
    symptom: {output: [o, amax], relative: 0.8}
    reason: FP8 attention uses Q's scale for K and V too.
  - when: {<<: *cuda, backend_version: ">=2.17,<2.21", op: attention_bwd}
    expect: crash
    symptom: {error: CUDNN_ATTR_OPERATION_RESHAPE_MODE}
    reason: With a cuDNN before 9.22, the backward sets an attribute that cuDNN does not know.

  # Mixture of experts
  - when: {<<: *cuda, backend_version: "<=2.12", op: [router_fwd, router_bwd, "router_scores_*"], dtype: *narrow}
    expect: mismatch
    symptom:
      - {output: dlogits, finite: 80%, relative: 0.08}
      - {output: scores, finite: 80%, ulps: 6}
      - {output: probs, finite: 40%, ulps: 10}
      # In bf16, scores that differ can round to a tie, and then another expert is chosen.
      - {when: {dtype: bf16}, output: probs, finite: 40%, relative: 2}
      - {output: routing_map, finite: 25%, ulps: 1}
    reason: The router keeps its scores in the input's dtype, and rounds them at every step.
  - when: {<<: *cuda, backend_version: "<=2.13", op: "router_scores_*", params: {score: sigmoid, top_k: 1}}
    expect: mismatch
    # The scores lack a division by their sum, which is about half the number of experts.
    symptom: {output: [scores, dlogits], relative: 40, lost_nan: 20%}
    reason: With a `top_k` of 1, the sigmoid scores of the auxiliary loss are not normalised.
  - when: {<<: *before-2-21, op: router_fwd, params: {expert_bias: true}, fill: [spike, special]}
    expect: mismatch
    symptom: {output: probs, finite: 2%, relative: 1e-6}
    reason: The router adds its bias to a score and takes it off again, which loses a small score.
  - when: {<<: *cuda, op: [router_fwd, router_scores_fwd], params: {top_k: ">1"}, fill: [special, minus_inf, nan_rows]}
    expect: mismatch
    symptom:
      - {output: routing_map, finite: 15%, ulps: 1}
      - {output: probs, nan: 5%, lost_nan: 10%}
    reason: Among scores that are NaN or minus infinity, the router picks one expert several times.
  - when:
      <<: *cuda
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
  - when:
      <<: *cuda
      op: [permute_bwd, unpermute, unpermute_bwd]
      dtype: *narrow
      params: [{top_k: ">2"}, {probs: true}]
      not: {fill: integers}
    expect: mismatch
    symptom:
      - {output: [y, dx], finite: 65%, relative: 0.02}
      - {output: dprobs, relative: 0.015}
      - {when: {dtype: f16, fill: special}, output: dprobs, nan: 10%}
    reason: Unpermute rounds its probabilities to the input's dtype, and sums in it.
  - when: {<<: *cuda, op: unpermute_bwd, params: {probs: false, top_k: ">1"}, not: {params: {out_rows: 0}}}
    expect: mismatch
    symptom: {output: dx, unwritten: 90%}
    reason: Without probabilities, unpermute's backward writes only the first of a token's rows.
  - when: {<<: *cuda, op: "*permute*", not: [{shape: {cols: "%8"}}, {shape: {cols: "%4"}, dtype: f32}]}
    expect: crash
    symptom: *misaligned
    reason: Permute moves 16 bytes at once, and does not check that a row's length allows it.

  # Lists of tensors
  - when: {<<: *cuda, op: sgd, dtype: {p: *narrow}, params: {master: false}}
    expect: mismatch
    symptom:
      - {when: {dtype: {p: f16}}, output: p_out, finite: 30%, relative: 0.002, unwritten: 2%}
      - {when: {dtype: {p: bf16}}, output: p_out, finite: 30%, relative: 0.015, unwritten: 2%}
    reason: SGD rounds its step to the weight's dtype before it adds it.
  - when: {<<: *before-2-21, op: [scale, l2norm, adam, sgd], params: {sizes: "*+0"}, not: {fill: zeros}}
    expect: mismatch
    symptom:
      - {output: [y, p_out, m_out, v_out, master_out], unwritten: all}
      - {output: [norm, norms, found_inf], zero: all, lost_nan: all}
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {<<: *before-2-21, op: l2norm, params: {sizes: "*+0+*"}, shape: {tensors: ">110"}}
    expect: crash
    # The kernel then follows a pointer that is not one.
    symptom: {error: [ILLEGAL_ADDRESS, MISALIGNED_ADDRESS]}
    reason: Where a batch of a list fills up at an empty tensor, the next tensor is written past the end of its table.

  # Empty tensors
  - when:
      <<: *cuda
      op: [quantize, transpose, amax_update, "*norm_*", "softmax_*", "*permute*", router_aux_loss_bwd]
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
      op: [grouped_quantize, multi_cast_transpose]
      params: [{groups: ["0+*", "*+0*"]}, {rows: "*+0*"}]
      not: [{params: {recipe: block_1x128}}, {shape: "0"}]
    expect: [crash, mismatch]
    symptom: [*no-blocks, *no-scale]
    reason: *no-elements
  - when: {<<: *cuda, op: gemm, shape: {m: 0}, params: {epilogue: dgelu_dbias}}
    expect: mismatch
    symptom: {output: dbias, unwritten: all}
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
