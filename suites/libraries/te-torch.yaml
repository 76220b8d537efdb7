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

# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te-torch, arch: "sm*"}
x-to-2.11: &te {<<: *cuda, backend_version: "<=2.11"}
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

policies:
  # Faults of the PyTorch package
  - when: {<<: *te, op: cross_entropy, params: {reduction: mean, ignored: some}, shape: {rows: ">1"}}
    expect: mismatch
    reason: The mean of cross entropy counts the ignored rows.
  - when: {backend: te-torch, backend_version: "<=2.21", op: cross_entropy, fill: minus_inf, shape: {vocab: ">32768"}}
    expect: mismatch
    reason: Cross entropy is NaN for a row whose first 32,768 logits are all minus infinity.
  - when: {<<: *te, path: unfused, params: {mask: arbitrary}}
    expect: mismatch
    reason: &no-key Unfused attention hides a key with -10000, so a query that sees no key gets an average, and not zeros.
  - when: {<<: *te, path: unfused, shape: {sq: ">sk"}, params: [{mask: "causal*"}, {bottom_right: true}]}
    expect: mismatch
    reason: *no-key
  - when: {<<: *te, path: unfused, shape: {sq: ">sk"}, params: {mask: causal, window_left: -1}}
    expect: mismatch
    reason: Unfused causal attention takes no window for one of sk keys, which hides keys where there are more queries.
  - when: {<<: *te, op: attention_bwd, mode: graph, path: "fused*", params: {lengths: full}, not: {shape: {sk: "%128"}}}
    expect: [crash, mismatch]
    reason: With cuDNN up to 9.15.0, a captured backward of fused attention faults or gives zeros, unless the keys come in 128s or have lengths.
  - when: {<<: *te, op: router_fwd, params: {expert_bias: true}, fill: spike}
    expect: mismatch
    reason: The router adds the bias to a score and takes it off again, which loses a small score.
  - when: {<<: *te, op: "router_scores_*", params: {score: sigmoid, top_k: 1}}
    expect: mismatch
    reason: With one expert for each token, the sigmoid scores for the auxiliary loss are not divided by their sum.

  # Faults of the kernels, which the backend te shows too
  - when:
      <<: *te
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    reason: GELU's gradient is NaN where the square of a finite x overflows, and QuickGELU's where 1.702 x does.
  - when:
      <<: *te
      arch: "<sm100"
      op: ["activation_*", layernorm_mlp_bwd]
      params: {act: "*glu"}
      output: [y_t, dx_t, act_q_t, dfc1_q_t]
    expect: [mismatch, memory, nondeterministic]
    reason: A gated activation never writes its transposed FP8 copy.
  - when:
      <<: *te
      op: gemm
      dtype: {a: *narrow}
      not: [*tiled, {fill: [integers, zeros]}, {shape: {k: "<=1024"}, not: {params: {epilogue: "*gelu"}}}]
    expect: mismatch
    reason: It lets cuBLASLt split k, and round each part to the output's dtype.
  - when: {<<: *te, op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    expect: mismatch
    reason: Softmax rounds `scale` to the tensor's dtype.
  - when: {<<: *te, path: "fused*", params: {scale: "<0"}}
    expect: mismatch
    reason: cuDNN's attention is NaN for a negative scale.
  - when: {<<: *te, path: "fused*", params: {lengths: with_empty}, not: {params: {format: thd}}}
    expect: [mismatch, memory, nondeterministic]
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {<<: *te, op: [router_fwd, router_scores_fwd], dtype: {logits: *narrow}}
    expect: mismatch
    reason: The router keeps its scores in the input's dtype, and rounds them at every step.
  - when: {<<: *te, op: [router_fwd, router_scores_fwd], fill: [special, minus_inf, nan_rows]}
    expect: mismatch
    reason: Among scores that are NaN or minus infinity, the router picks one expert several times.
  - when: {<<: *te, op: sgd, dtype: {p: *narrow}, params: {master: false}, output: p_out}
    expect: mismatch
    reason: SGD rounds its step to the weight's dtype before it adds it.
  - when: {<<: *te, op: [scale, l2norm, adam, sgd], params: {sizes: "*+0"}, not: {op: l2norm, fill: zeros}}
    expect: mismatch
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {<<: *te, op: l2norm, params: {sizes: "*+0+*", per_tensor: true}, shape: {tensors: ">110"}}
    expect: crash
    reason: Where a batch of a list fills up at an empty tensor, the next tensor is written past the end of its table.
  - when: {<<: *te, op: [quantize, "rope_*", router_bwd], shape: ["0x*", "*x0"]}
    expect: [crash, mismatch, memory, nondeterministic]
    reason: An empty tensor ends in a launch of no blocks, a division by zero, or a scale that is never written.
