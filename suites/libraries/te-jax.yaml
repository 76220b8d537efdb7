description: The known faults of Transformer Engine's JAX package. te.yaml has those that it shares with the C API.
policies:
  - when: {backend: te-jax, arch: "sm*", op: "attention_*", params: {lengths: with_empty}}
    expect: [mismatch, memory, nondeterministic]
    # XLA allocates the outputs, so those rows have no poison, and can hold anything.
    symptom: {output: [o, dk, dv], unwritten: all, varies: all, nan: all, relative: 1e6}
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
  - when: {backend: te-jax, arch: "sm*", op: attention_bwd, params: {sink: learnable, bias_type: none}}
    expect: [mismatch, nondeterministic, memory]
    # It is the gradient for whatever the empty bias's buffer holds.
    symptom: {output: dsinks, varies: all, relative: 1e6}
    reason: Without a bias, the backward reads the sinks from the bias's buffer, so their gradient is wrong.
