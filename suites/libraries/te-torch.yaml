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
  # ROCm's builds have these kernels in Triton too. NVIDIA's ignore the variables, so TE_CHECK_TE_TRITON refuses those.
  triton:
    base: te-torch
    ops: ["*norm_*", "*quantize", "*gemm"]
    env:
      TE_CHECK_TE_TRITON: 1
      NVTE_USE_RMSNORM_TRITON: 1
      NVTE_USE_LAYERNORM_TRITON: 1
      NVTE_USE_CAST_TRANSPOSE_TRITON: 1
      NVTE_USE_DEQUANTIZE_TRITON: 1
      NVTE_USE_GEMM_TRITON: 1

# Nothing here is known of AMD's builds.
x-cuda: &cuda {backend: te-torch, arch: "sm*"}
x-narrow: &narrow [f16, bf16]

# te.yaml has the rules for the kernels that this package shares with the C API.
precision:
  - when: {backend: te-torch, backend_version: "<=2.17", op: cross_entropy, dtype: {logits: *narrow}}
    gives_up: [narrow_intermediate]
    reason: Its cross entropy keeps the gradient in the place and the dtype of the logits, and scales it there.
  - when: {backend: te-torch, path: unfused, dtype: {q: *narrow}}
    gives_up: [narrow_intermediate]
    reason: &unfused Unfused attention passes the scores and their gradients between kernels in the input's dtype.
  - when: {backend: te-torch, path: unfused, dtype: {q: *narrow}, params: {sink: learnable}}
    rounds: [sinks]
    reason: Unfused attention rounds the sinks to the dtype of the scores, which it appends them to.
  - when: {backend: te-torch, path: unfused, dtype: {q: *narrow}, params: {softcap: ">0"}}
    rounds: [squashed]
    reason: *unfused

# A known fault holds for later releases until one is known to fix it.
policies:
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
    symptom:
      - &most-rows {output: [o, dq, dk, dv], relative: 2}
      # The right values are then small or zero, beside what all the other queries add.
      - {when: {shape: {sk: "<=2"}}, output: [o, dv], relative: 1e6}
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

  - when: {<<: *cuda, op: attention_bwd, params: {bias_type: post_scale}, not: {params: {sink: none}}}
    expect: crash
    symptom: {error: [returned an invalid gradient, illegal memory access]}
    reason: With a bias and a sink, fused attention's backward gives the bias's gradient the shape of the sinks.

  # Faults of the kernels, which leave memory that PyTorch allocated as it was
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
  - when: {<<: *cuda, path: "fused*", params: {lengths: with_empty}, not: {params: {format: thd}}}
    expect: [mismatch, memory, nondeterministic]
    # PyTorch allocates the outputs, so those rows have no poison, and can hold anything.
    symptom: {output: [o, dk, dv], unwritten: 99%, varies: 99%, nan: 99%, finite: 99%, relative: 1e6}
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {<<: *cuda, op: [quantize, "rope_*", router_bwd], shape: ["0x*", "*x0"]}
    expect: [crash, mismatch, memory, nondeterministic]
    symptom:
      - {error: [invalid argument, invalid configuration, SIGFPE]}
      - {output: [scale_inv, scale_inv_t, amax], unwritten: all, zero: all, varies: all, nan: all, relative: 1e6}
    reason: An empty tensor ends in a launch of no blocks, a division by zero, or a scale that is never written.
