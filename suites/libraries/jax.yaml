description: JAX's backends, and its known faults. docs/findings.md explains each.
backends:
  jax-cudnn: {base: jax, ops: "attention_*", env: {TE_CHECK_JAX_PATH: cudnn}}

x-jax: &jax {backend: jax}

precision:
  - when: {backend: jax, path: xla, op: attention_bwd, dtype: {q: [f16, bf16]}}
    gives_up: [narrow_intermediate]
    reason: JAX's own attention rounds the probabilities to the input's dtype, and so autodiff rounds their gradient.

# A known fault holds for later releases until one is known to fix it.
policies:
  - when: {<<: *jax, op: "attention_*", fill: poisoned}
    skip: true
    reason: JAX documents its attention as a product of all weights with all values, so padding must be finite.
  - when:
      <<: *jax
      op: activation_bwd
      params: {act: [gelu, geglu, qgelu, qgeglu, silu, swiglu, gelu_erf, geglu_erf, glu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
    expect: mismatch
    symptom: {output: [dx, dx_t], nan: 30%}
    reason: The gradient of a smooth activation is NaN where `x * dy`, or a power of x, overflows.
  - when: {<<: *jax, arch: "sm*", path: cudnn, params: {scale: "<0"}}
    expect: mismatch
    symptom: {output: [o, lse, dq, dk, dv], nan: all}
    reason: cuDNN's attention is NaN for a negative scale.
  - when: {<<: *jax, arch: "sm*", op: "attention_*", dtype: {q: f16}, shape: [{sq: 1}, {sk: 1}], not: {backend: jax-cudnn}}
    expect: compile
    symptom: {error: Unsupported dot precision algorithm}
    reason: XLA cannot compile f16 attention for one query or one key.
  - when: {<<: *jax, arch: "sm*", path: xla, op: attention_fwd, dtype: {q: bf16}, shape: {sq: 1, sk: ">512"}}
    expect: mismatch
    symptom: {output: o, spread: 2}
    reason: For one query, XLA turns attention's products into multiplications that round each term to bf16.
  - when:
      <<: *jax
      arch: cpu
      op: "activation_*"
      params: {act: [relu, reglu, srelu, sreglu]}
      dtype: {x: [f32, bf16]}
      fill: [bits, special]
      not: {op: activation_fwd, params: {act: [srelu, sreglu]}}
    expect: mismatch
    symptom: {output: [y, dx], zero: 2%}
    reason: On the CPU, XLA takes subnormal inputs for zero.
