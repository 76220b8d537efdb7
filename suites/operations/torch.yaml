description: >
  Known faults of PyTorch's own operations, which `te_check.watch` judges under their names in `torch.ops.aten`.
  docs/findings.md explains each. The files of this folder are read only where formulas are judged.
policies:
  - when: {backend: torch, arch: cpu, op: embedding_dense_backward, dtype: [f16, bf16]}
    expect: mismatch
    symptom: {output: out, relative: 0.03}
    reason: The CPU's embedding backward adds the gradients of a repeated token in the weight's dtype.
