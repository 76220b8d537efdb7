description: The known faults of Transformer Engine's JAX package. te.yaml has those that it shares with the C API.
policies:
  - when: {backend: te-jax, arch: "sm*", op: "attention_*", params: {lengths: with_empty}}
    expect: [mismatch, memory, nondeterministic]
    # XLA allocates the outputs, so those rows have no poison, and can hold anything.
    symptom: {output: [o, dk, dv], unwritten: all, varies: all, nan: all, relative: 1e6}
    reason: Where a sequence has no keys or no queries, attention leaves the other side's rows unwritten.
