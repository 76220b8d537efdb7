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

precision:
  - when: {backend: te-torch, arch: "sm*", op: gemm, params: {epilogue: "*gelu*"}}
    gives_up: [fast_math]
    reason: cuBLASLt's GELU epilogues use the approximate tanh.
  - when:
      backend: te-torch
      arch: "sm*"
      op: "*gemm"
      dtype: [{a: f16}, {a: bf16}]
      params: {epilogue: [bias, "*gelu"]}
      not: &tiled {shape: {m: "%8", k: "%8", n: "%8"}}
    gives_up: [narrow_intermediate, fast_math]
    reason: At sizes that are no multiples of 8, cuBLASLt may store the product, and apply the epilogue in a second kernel.
  - when: {backend: te-torch, arch: "sm*", op: "*gemm", dtype: {a: f32}}
    gives_up: [tf32, fast_math]
    reason: On CUDA it runs every f32 GEMM as TF32, and has no switch for that.
  - when: {backend: te-torch, op: cross_entropy, backend_version: "<=2.17", dtype: [{logits: f16}, {logits: bf16}]}
    gives_up: [narrow_intermediate]
    reason: Its cross entropy keeps the gradient in the place and the dtype of the logits, and scales it there.
  - when: {backend: te-torch, path: unfused, dtype: [{q: f16}, {q: bf16}]}
    gives_up: [narrow_intermediate]
    reason: Unfused attention passes the scores and their gradients between kernels in the input's dtype.

policies:
  - when:
      backend: te-torch
      backend_version: "<=2.11"
      op: activation_bwd
      params: {act: [gelu, geglu]}
      dtype: [{x: f32}, {x: bf16}]
      fill: [bits, special]
    expect: mismatch
    reason: GELU's gradient is NaN where the square of a finite x overflows.
  - when:
      backend: te-torch
      backend_version: "<=2.11"
      arch: sm90
      op: "activation_*"
      params: {act: "*glu", direction: [both, colwise]}
      output: [y_t, dx_t]
    expect: [mismatch, memory, nondeterministic]
    reason: A gated activation allocates its transposed FP8 copy, and never writes it.
  - when: {backend: te-torch, backend_version: "<=2.11", op: [scale, l2norm, adam, sgd], params: {sizes: "*+0"}}
    expect: mismatch
    reason: A multi-tensor kernel is not launched for the last batch of a list that ends in an empty tensor.
  - when: {backend: te-torch, backend_version: "<=2.11", op: softmax_fwd, not: {params: {scale: [0, 0.125, 1, 11]}}}
    expect: mismatch
    reason: Softmax rounds `scale` to the tensor's dtype.
  - when: {backend: te-torch, backend_version: "<=2.11", op: cross_entropy, params: {reduction: mean, ignored: some}}
    expect: mismatch
    reason: The mean of cross entropy counts the ignored rows.
  - when: {backend: te-torch, backend_version: "<=2.21", op: cross_entropy, fill: minus_inf, shape: {vocab: ">32768"}}
    expect: mismatch
    reason: Cross entropy is NaN for a row whose first 32,768 logits are all minus infinity.
  - when:
      backend: te-torch
      backend_version: "<=2.11"
      arch: sm90
      op: gemm
      dtype: [{d: f16}, {d: bf16}]
      shape: {k: ">1024"}
      not: [*tiled, {fill: [integers, zeros]}]
    expect: mismatch
    reason: It lets cuBLASLt split a long k, and add the parts in the output's dtype.
  - when: {backend: te-torch, backend_version: "<=2.11", path: unfused, params: {mask: arbitrary}}
    expect: mismatch
    reason: &no_key Unfused attention hides a key with -10000, so a query that sees no key gets an average, and not zeros.
  - when: {backend: te-torch, backend_version: "<=2.11", path: unfused, shape: {sq: ">sk"}, params: [{mask: "causal*"}, {bottom_right: true}]}
    expect: mismatch
    reason: *no_key
  - when: {backend: te-torch, backend_version: "<=2.11", path: unfused, shape: {sq: ">sk"}, params: {mask: causal, window_left: -1}}
    expect: mismatch
    reason: With more queries than keys, unfused causal attention takes no window for one of sk keys.
