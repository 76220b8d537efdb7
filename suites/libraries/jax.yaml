description: JAX's backends, and its known faults. docs/findings.md explains each.
backends:
  jax-cudnn: {base: jax, ops: "attention_*", env: {TE_CHECK_JAX_PATH: cudnn}}
