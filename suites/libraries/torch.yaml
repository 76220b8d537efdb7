description: PyTorch's backends, and its known faults. docs/findings.md explains each.
backends:
  torch-flash: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: flash}}
  torch-cudnn: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: cudnn}}
  torch-efficient: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: efficient}}
  torch-math: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: math}}
  torch-fp8: {base: torch, ops: gemm, env: {TE_CHECK_TORCH_PATH: fp8}}
  torch-compile:
    base: torch
    ops: ["activation_*", "*norm_*", "softmax_*", cross_entropy, "rope_*"]
    env: {TE_CHECK_TORCH_PATH: compile}

precision:
  - when:
      backend: torch
      op: softmax_bwd
      params: {scale: 1}
      dtype: [{y: f16, dy: f16}, {y: bf16, dy: bf16}]
      not: [{arch: cpu}, {backend: torch-compile}]
    gives_up: [narrow_intermediate]
    reason: On a GPU, PyTorch's softmax backward takes `dy * y` from a kernel of its own, in the input's dtype.

policies:
  - when:
      backend: torch
      backend_version: "<=2.14"
      op: activation_bwd
      params: {act: [gelu, geglu]}
      dtype: [{x: f32}, {x: bf16}]
      fill: [bits, special]
    expect: mismatch
    reason: GELU's gradient is NaN where the square of a finite x overflows.
  - when:
      backend: torch
      backend_version: "<=2.14"
      arch: cpu
      op: layernorm_bwd
      fill: [offset, equal]
      output: [dx, dgamma]
      not: {backend: torch-compile}
    expect: mismatch
    reason: The CPU's LayerNorm backward expands x - mu into two products, which cancel at a large mean.
  - when:
      backend: torch
      backend_version: "<=2.14"
      arch: cpu
      op: [layernorm_bwd, layernorm_mlp_bwd]
      dtype: [{x: f16}, {x: bf16}]
      output: [dgamma, dbeta]
      not:
        - {backend: torch-compile}
        - {params: [{zero_centered_gamma: true}, {norm: rmsnorm}]}
        - {dtype: [{gamma: f32}, {dy: f32}]}
        - {fill: integers}
    expect: mismatch
    reason: The CPU's LayerNorm backward sums dgamma and dbeta over the rows in the input's dtype.
  - when: {backend: torch, backend_version: "<=2.14", arch: cpu, path: flash, dtype: [{q: f16}, {q: bf16}], output: lse}
    expect: mismatch
    reason: For 16-bit inputs the CPU's flash attention takes a short polynomial for exp, which shows in the f32 lse.
  - when:
      backend: torch
      backend_version: "<=2.14"
      arch: cpu
      path: flash
      dtype: [{q: f16}, {q: bf16}]
      output: [dk, dv, dkv, dqkv]
    expect: mismatch
    reason: The CPU's flash attention sums dk and dv over blocks of queries in the input's dtype.
  - when: {backend: torch, backend_version: "<=2.11", path: cudnn, params: {mask: arbitrary}}
    expect: mismatch
    reason: For cuDNN, PyTorch hides a key with a finite number, so a query that sees no key gets an average, and not zeros.
