description: The backends of Transformer Engine's PyTorch package, and its known faults. docs/findings.md explains each.
# Named and set as in ROCm's CI. TE_CHECK_TE_ATTENTION keeps a fallback from passing as the kernel that was meant.
backends:
  auto: {base: te-torch}
  flash:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 1, NVTE_FUSED_ATTN: 0, TE_CHECK_TE_ATTENTION: flash}
  fused:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 1, TE_CHECK_TE_ATTENTION: fused}
  ck:
    base: fused
    env: {NVTE_FUSED_ATTN_CK: 1, NVTE_FUSED_ATTN_AOTRITON: 0, TE_CHECK_TE_ATTENTION: ck}
  aotriton:
    base: fused
    env: {NVTE_FUSED_ATTN_CK: 0, NVTE_FUSED_ATTN_AOTRITON: 1, TE_CHECK_TE_ATTENTION: aotriton}
  unfused:
    base: te-torch
    env: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 0, TE_CHECK_TE_ATTENTION: unfused}
  # ROCm's builds have these kernels in Triton too. NVIDIA's ignore the variables.
  triton:
    base: te-torch
    ops: ["*norm_*", "*quantize", "*gemm"]
    env:
      NVTE_USE_RMSNORM_TRITON: 1
      NVTE_USE_LAYERNORM_TRITON: 1
      NVTE_USE_CAST_TRANSPOSE_TRITON: 1
      NVTE_USE_DEQUANTIZE_TRITON: 1
      NVTE_USE_GEMM_TRITON: 1

# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te-torch, arch: "sm*"}
x-before-2.21: &before-2-21 {<<: *cuda, backend_version: "<2.21"}
x-narrow: &narrow [f16, bf16]
x-tiled: &tiled {shape: {m: "%8", k: "%8", n: "%8"}}

precision:
  - when: {<<: *cuda, op: gemm, params: {epilogue: "*gelu*"}}
    gives_up: [fast_math]
    reason: cuBLASLt's GELU epilogues use the approximate tanh.
  - when: {<<: *cuda, op: "*gemm", dtype: {a: *narrow}, params: {epilogue: [bias, "*gelu"]}, not: *tiled}
    gives_up: [narrow_intermediate, fast_math]
    reason: &stored At sizes that are no multiples of 8, cuBLASLt may store the product, and apply the epilogue in a second kernel.
  - when: {<<: *cuda, op: [linear_fwd, "layernorm_mlp_*"], dtype: {operands: *narrow}, not: {shape: {rows: "%8"}}}
    gives_up: [narrow_intermediate]
    reason: *stored
  - when: {<<: *cuda, op: "*gemm", dtype: {a: f32}}
    gives_up: [tf32, fast_math]
    reason: On CUDA it runs every f32 GEMM as TF32, and has no switch for that.
  - when: {backend: te-torch, backend_version: "<=2.17", op: cross_entropy, dtype: {logits: *narrow}}
    gives_up: [narrow_intermediate]
    reason: Its cross entropy keeps the gradient in the place and the dtype of the logits, and scales it there.
  - when: {backend: te-torch, path: unfused, dtype: {q: *narrow}}
    gives_up: [narrow_intermediate]
    reason: Unfused attention passes the scores and their gradients between kernels in the input's dtype.

# A known fault holds for later releases until one is known to fix it. No `symptom` here was measured through this
# package: each is that of the same fault on `te` or `torch`, or follows from its cause.
policies:
  # Faults of the PyTorch package
  - when: {<<: *cuda, op: cross_entropy, params: {reduction: mean, ignored: some}, shape: {rows: ">1"}}
    expect: mismatch
    # Both are too small by the fraction of the rows that is ignored.
    symptom: {output: [loss, dlogits], relative: 0.7}
    reason: The mean of cross entropy counts the ignored rows.
  - when: {backend: te-torch, op: cross_entropy, fill: minus_inf, shape: {vocab: ">32768"}}
    expect: mismatch
    symptom: {output: [loss, dlogits], nan: all}
    reason: Cross entropy is NaN for a row whose first 32,768 logits are all minus infinity.
  - when: {<<: *cuda, path: unfused, params: {mask: arbitrary}}
    expect: mismatch
    symptom:
      - {output: [o, dq], finite: 20%, relative: 0.6}
      - {output: [dk, dv], relative: 0.6}
    reason: &no-key Unfused attention hides a key with -10000, so a query that sees no key gets an average, and not zeros.
  - when: {<<: *cuda, path: unfused, shape: {sq: ">sk"}, params: [{mask: "causal*"}, {bottom_right: true}]}
    expect: mismatch
    symptom: &most-rows {output: [o, dq, dk, dv], relative: 2}
    reason: *no-key
  - when: {<<: *cuda, path: unfused, shape: {sq: ">sk"}, params: {mask: causal, window_left: -1}}
    expect: mismatch
    symptom: *most-rows
    reason: Unfused causal attention takes no window for one of sk keys, which hides keys where there are more queries.
  - when: {<<: *cuda, op: attention_bwd, mode: graph, path: "fused*", params: {lengths: full}, not: {shape: {sk: "%128"}}}
    expect: [crash, mismatch]
    symptom:
      - {output: [dq, dk, dv, dbias], zero: all}
      - {error: [illegal memory access, misaligned address]}
    reason: With cuDNN up to 9.15.0, a captured backward of fused attention faults or gives zeros, unless the keys come in 128s or have lengths.
  - when: {<<: *before-2-21, op: router_fwd, params: {expert_bias: true}, fill: [spike, special]}
    expect: mismatch
    symptom: {output: probs, finite: 2%, relative: 1e-6}
    reason: The router adds the bias to a score and takes it off again, which loses a small score.
  - when: {<<: *cuda, backend_version: "<=2.13", op: "router_scores_*", params: {score: sigmoid, top_k: 1}}
    expect: mismatch
    symptom: {output: [scores, dlogits], relative: 40, lost_nan: 20%}
    reason: With one expert for each token, the sigmoid scores for the auxiliary loss are not divided by their sum.

  # Faults of the kernels, which the backend te shows too
  - when:
      <<: *cuda
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    symptom: {output: [dx, dx_t], nan: 30%}
    reason: GELU's gradient is NaN where the square of a finite x overflows, and QuickGELU's where 1.702 x does.
  - when:
      <<: *cuda
      arch: "<sm100"
      backend_version: "<=2.11"
      op: ["activation_*", layernorm_mlp_bwd]
      params: {act: "*glu"}
    expect: [mismatch, memory, nondeterministic]
    # PyTorch allocates the copy, so it has no poison, and can hold anything.
    symptom: {output: [y_t, dx_t, act_q_t, dfc1_q_t], unwritten: all, varies: all, nan: all, relative: 1e6}
    reason: A gated activation never writes its transposed FP8 copy.
  - when:
      <<: *cuda
      op: gemm
      dtype: {a: *narrow}
      not: [*tiled, {fill: [integers, zeros]}, {shape: {k: "<=1024"}, not: {params: {epilogue: "*gelu"}}}]
    expect: mismatch
    symptom: {output: [d, aux, dbias], finite: 60%, relative: 0.03}
    reason: It lets cuBLASLt split k, and round each part to the output's dtype.
  - when: {<<: *cuda, op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    expect: mismatch
    symptom:
      - {when: {dtype: bf16}, output: y, finite: 40%, ulps: 64, relative: 0.02}
      - {when: {dtype: f16}, output: y, finite: 40%, ulps: 16, relative: 0.002}
    reason: Softmax rounds `scale` to the tensor's dtype.
  - when: {<<: *cuda, path: "fused*", params: {scale: "<0"}}
    expect: mismatch
    symptom: {output: [o, lse, dq, dk, dv], nan: all}
    reason: cuDNN's attention is NaN for a negative scale.
  - when: {<<: *cuda, path: "fused*", params: {lengths: with_empty}, not: {params: {format: thd}}}
    expect: [mismatch, memory, nondeterministic]
    # PyTorch allocates the outputs, so those rows have no poison, and can hold anything.
    symptom: {output: [o, dk, dv], unwritten: 99%, varies: 99%, nan: 99%, finite: 99%, relative: 1e6}
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {<<: *cuda, backend_version: "<=2.12", op: [router_fwd, router_scores_fwd], dtype: {logits: *narrow}}
    expect: mismatch
    symptom:
      - {output: scores, finite: 80%, ulps: 6}
      - {output: probs, finite: 40%, ulps: 10}
      - {when: {dtype: bf16}, output: probs, finite: 40%, relative: 2}
      - {output: routing_map, finite: 25%, ulps: 1}
    reason: The router keeps its scores in the input's dtype, and rounds them at every step.
  - when: {<<: *cuda, op: [router_fwd, router_scores_fwd], fill: [special, minus_inf, nan_rows]}
    expect: mismatch
    symptom:
      - {output: routing_map, finite: 15%, ulps: 1}
      - {output: probs, nan: 5%, lost_nan: 10%}
    reason: Among scores that are NaN or minus infinity, the router picks one expert several times.
  - when: {<<: *cuda, op: sgd, dtype: {p: *narrow}, params: {master: false}}
    expect: mismatch
    symptom:
      - {when: {dtype: {p: f16}}, output: p_out, finite: 30%, relative: 0.002, unwritten: 2%}
      - {when: {dtype: {p: bf16}}, output: p_out, finite: 30%, relative: 0.015, unwritten: 2%}
    reason: SGD rounds its step to the weight's dtype before it adds it.
  - when: {<<: *before-2-21, op: [scale, l2norm, adam, sgd], params: {sizes: "*+0"}, not: {op: l2norm, fill: zeros}}
    expect: mismatch
    symptom:
      - {output: [y, p_out, m_out, v_out, master_out], unwritten: all}
      - {output: [norm, norms, found_inf], zero: all, lost_nan: all}
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {<<: *before-2-21, op: l2norm, params: {sizes: "*+0+*", per_tensor: true}, shape: {tensors: ">110"}}
    expect: crash
    symptom: {error: [illegal memory access, misaligned address]}
    reason: Where a batch of a list fills up at an empty tensor, the next tensor is written past the end of its table.
  - when: {<<: *cuda, op: [quantize, "rope_*", router_bwd], shape: ["0x*", "*x0"]}
    expect: [crash, mismatch, memory, nondeterministic]
    symptom:
      - {error: [invalid argument, invalid configuration, SIGFPE]}
      - {output: [scale_inv, scale_inv_t, amax], unwritten: all, varies: all, nan: all, relative: 1e6}
    reason: An empty tensor ends in a launch of no blocks, a division by zero, or a scale that is never written.
