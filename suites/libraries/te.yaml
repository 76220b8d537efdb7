suite: te
description: >-
  Transformer Engine's C API: the precision that it gives up, its known faults (docs/findings.md explains each), and
  shapes for the kernels of it that refuse the other suites' odd ones.
# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te, arch: "sm*"}
x-to-2.11: &to-2-11 {<<: *cuda, backend_version: "<=2.11"}
x-to-2.17: &to-2-17 {<<: *cuda, backend_version: "<=2.17"}
x-before-blackwell: &before-blackwell {<<: *to-2-17, arch: "<sm100"}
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

policies:
  # Casts and activations
  - when: {<<: *before-blackwell, op: [quantize, "activation_*"], params: {recipe: mxfp8}}
    expect: mismatch
    reason: Before Blackwell, an MXFP8 cast returns without an error and writes nothing.
  - when: {<<: *before-blackwell, op: "*quantize", dtype: {y: e2m1}, not: {fill: zeros}}
    expect: mismatch
    reason: Before Blackwell, an NVFP4 cast returns without an error and writes zeros.
  - when: {<<: *before-blackwell, op: [quantize, grouped_quantize], params: {hadamard: true}}
    expect: crash
    reason: &hadamard Before Blackwell, NVFP4's Hadamard transform and some of its casts fail with a CUDA error.
  - when: {<<: *before-blackwell, op: ["linear_*", "layernorm_mlp_*"], dtype: e2m1}
    expect: crash
    reason: *hadamard
  - when: {<<: *to-2-11, op: activation_fwd, params: {act: "*glu", direction: both}, output: y_t}
    expect: mismatch
    reason: &gated A gated activation never writes its transposed FP8 copy.
  - when: {<<: *to-2-11, op: layernorm_mlp_bwd, params: {act: "*glu"}, dtype: e4m3, output: act_q_t}
    expect: mismatch
    reason: *gated
  - when:
      <<: *to-2-17
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu]}
      dtype: {dx: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    reason: GELU's gradient is NaN where the square of a finite x overflows, and QuickGELU's where 1.702 x does.

  # GEMM
  - when:
      <<: *to-2-17
      op: gemm
      dtype: {d: *narrow}
      shape: {k: ">512"}
      not: [*tiled, &exact-parts {fill: [integers, equal, zeros]}]
    expect: mismatch
    reason: &split At sizes that are no multiples of 8, it lets cuBLASLt split k and round each part to the output's dtype.
  - when:
      <<: *to-2-17
      op: gemm
      dtype: {d: *narrow}
      params: {epilogue: "*gelu*"}
      shape: {m: ">1", n: ">1"}
      not: [*tiled, *exact-parts, {dtype: {d: f16}, not: {params: {epilogue: dgelu_dbias}}}]
    expect: mismatch
    reason: *split
  - when: {<<: *to-2-17, op: ["linear_*", "layernorm_mlp_*"], dtype: {operands: bf16}, not: {shape: {rows: [1, "%8"]}}}
    expect: mismatch
    reason: *split

  # Softmax
  - when: {<<: *to-2-17, op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    expect: mismatch
    reason: Softmax rounds `scale` to the tensor's dtype.
  - when: {<<: *to-2-17, op: softmax_fwd, params: {mask: [arbitrary, causal_bottom_right]}, fill: far_negative}
    expect: mismatch
    reason: Masked softmax hides a key with -10000, so a row that lies below that comes out as zeros.
  - when: {<<: *to-2-17, op: "softmax_*", shape: {sk: ">64"}, not: {shape: {sk: "%4"}}}
    expect: crash
    reason: Softmax loads four elements at once, and does not check that a row's length allows it.
  - when:
      <<: *to-2-17
      op: softmax_bwd
      params: {mask: [none, arbitrary]}
      not: [{shape: {sq: "%8"}}, {shape: {sq: "%4", sk: ">128"}}]
    expect: [mismatch, crash]
    reason: Softmax's backward rounds its count of blocks down, so the last rows are never written, or nothing launches.

  # Attention
  - when: {<<: *to-2-17, op: "attention_*", params: {scale: "<0"}}
    expect: mismatch
    reason: cuDNN's attention is NaN for a negative scale.
  - when:
      <<: *to-2-17
      op: "attention_*"
      params: {lengths: with_empty}
      not: {params: {format: thd}, not: {shape: [{sq: ">sk"}, {sk: ">sq"}]}}
    expect: mismatch
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {<<: *cuda, backend_version: "<=2.12", op: attention_bwd, params: {bias_shape: [11ss, b1ss, bhss]}, output: dbias}
    expect: mismatch
    reason: Attention's backward takes a bias of any shape, but writes its gradient only for 1hss.
  - when: {<<: *cuda, backend_version: "<=2.14", op: attention_fwd, dtype: {q: [e4m3, e5m2]}}
    expect: mismatch
    reason: FP8 attention uses Q's scale for K and V too.
  - when: {<<: *cuda, backend_version: "2.17", op: attention_bwd}
    expect: crash
    reason: With a cuDNN before 9.22, the backward sets an attribute that cuDNN does not know.

  # Mixture of experts
  - when: {<<: *cuda, backend_version: "<=2.12", op: [router_fwd, router_bwd, "router_scores_*"], dtype: *narrow}
    expect: mismatch
    reason: The router keeps its scores in the input's dtype, and rounds them at every step.
  - when: {<<: *cuda, backend_version: "<=2.13", op: "router_scores_*", params: {score: sigmoid, top_k: 1}}
    expect: mismatch
    reason: With a `top_k` of 1, the sigmoid scores of the auxiliary loss are not normalised.
  - when: {<<: *to-2-17, op: router_fwd, params: {expert_bias: true}, fill: spike, output: probs}
    expect: mismatch
    reason: The router adds its bias to a score and takes it off again, which loses a small score.
  - when: {<<: *to-2-17, op: [router_fwd, router_scores_fwd], params: {top_k: ">1"}, fill: [special, minus_inf, nan_rows]}
    expect: mismatch
    reason: Among scores that are NaN or minus infinity, the router picks one expert several times.
  - when:
      <<: *cuda
      backend_version: ">=2.15,<=2.17"
      op: [router_fwd, router_scores_fwd]
      params: {score: softmax}
      fill: [special, minus_inf]
    expect: mismatch
    reason: The router's softmax is NaN where the first logit that a thread takes is minus infinity.
  - when:
      <<: *to-2-17
      op: [permute_bwd, unpermute, unpermute_bwd]
      dtype: *narrow
      params: [{top_k: ">2"}, {probs: true}]
      not: {fill: integers}
    expect: mismatch
    reason: Unpermute rounds its probabilities to the input's dtype, and sums in it.
  - when: {<<: *to-2-17, op: unpermute_bwd, params: {probs: false, top_k: ">1"}, not: {params: {out_rows: 0}}}
    expect: mismatch
    reason: Without probabilities, unpermute's backward writes only the first of a token's rows.
  - when: {<<: *to-2-17, op: "*permute*", not: [{shape: {cols: "%8"}}, {shape: {cols: "%4"}, dtype: f32}]}
    expect: crash
    reason: Permute moves 16 bytes at once, and does not check that a row's length allows it.

  # Lists of tensors
  - when: {<<: *to-2-17, op: sgd, dtype: {p: *narrow}, params: {master: false}, output: p_out}
    expect: mismatch
    reason: SGD rounds its step to the weight's dtype before it adds it.
  - when: {<<: *to-2-17, op: [scale, l2norm, adam, sgd], params: {sizes: "*+0"}, not: {fill: zeros}}
    expect: mismatch
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {<<: *to-2-17, op: l2norm, params: {sizes: "*+0+*"}, shape: {tensors: ">110"}}
    expect: crash
    reason: Where a batch of a list fills up at an empty tensor, the next tensor is written past the end of its table.

  # Empty tensors
  - when:
      <<: *to-2-17
      op: [quantize, transpose, amax_update, "*norm_*", "softmax_*", "*permute*", router_aux_loss_bwd]
      shape: *empty
      not: {params: {recipe: block_1x128}}
    expect: [crash, mismatch]
    reason: &no-elements An empty tensor ends in a launch of no blocks, a division by zero, or an output that is never written.
  - when: {<<: *to-2-17, op: "attention_*", shape: ["0x*", "*x0x*"], not: {op: attention_fwd, shape: {batch: ">0", sq: ">0"}}}
    expect: crash
    reason: *no-elements
  - when:
      <<: *to-2-17
      op: [grouped_quantize, multi_cast_transpose]
      params: [{groups: ["0+*", "*+0*"]}, {rows: "*+0*"}]
      not: [{params: {recipe: block_1x128}}, {shape: "0"}]
    expect: [crash, mismatch]
    reason: *no-elements
  - when: {<<: *to-2-17, op: gemm, shape: {m: 0}, params: {epilogue: dgelu_dbias}, output: dbias}
    expect: mismatch
    reason: *no-elements
  - when: {<<: *to-2-11, op: swizzle_scales, shape: *empty}
    expect: crash
    reason: *no-elements

tests:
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
