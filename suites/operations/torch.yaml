description: >
  Known faults of PyTorch's own operations, which `te_check.watch` judges under their names in `torch.ops.aten`.
  docs/findings.md explains each. The files of this folder are read only where formulas are judged.
policies:
  - when: {backend: torch, op: embedding_dense_backward, dtype: [f16, bf16]}
    expect: mismatch
    symptom: {output: out, relative: 0.03}
    reason: Embedding's backward adds the gradients of a repeated token in the weight's dtype.
  - when: {backend: torch, arch: "sm*", op: [mm, addmm, bmm, baddbmm], path: unaligned}
    expect: mismatch
    symptom: {output: out, finite: 60%, relative: 0.015}
    reason: At sizes that are no multiples of 8, cuBLAS may round partial sums, or the product before its bias, to 16 bits.
