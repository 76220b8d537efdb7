description: JAX's backends, and its known faults. docs/findings.md explains each.
backends:
  jax-cudnn: {base: jax, ops: "attention_*", env: {TE_CHECK_JAX_PATH: cudnn}}

precision:
  - when: {backend: jax, path: xla, op: attention_bwd, dtype: [{q: f16}, {q: bf16}]}
    gives_up: [narrow_intermediate]
    reason: JAX's own attention rounds the probabilities to the input's dtype, and so autodiff rounds their gradient.

policies:
  - when:
      backend: jax
      backend_version: "<=0.11"
      op: activation_bwd
      params: {act: [gelu, geglu]}
      dtype: [{x: f32}, {x: bf16}]
      fill: [bits, special]
    expect: mismatch
    reason: GELU's gradient is NaN where the square of a finite x overflows.
