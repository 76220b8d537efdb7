suite: bench
description: What `te-check bench` times by default. Each tensor is larger than a GPU's cache.
tests:
  - {op: quantize, level: 3, shape: &matrix 16384x4096, params: {direction: [rowwise, both]}}
  - {op: [activation_fwd, activation_bwd], level: 3, shape: *matrix, params: {act: [gelu, swiglu]}}
  - {op: [layernorm_fwd, layernorm_bwd, rmsnorm_fwd, rmsnorm_bwd], level: 3, shape: [*matrix, 4096x12288]}
  - {op: [softmax_fwd, softmax_bwd], level: 3, shape: 1x16x2048x2048}
  - {op: gemm, level: 3, shape: 8192x8192x8192, params: {trans_b: true}}
  - {op: attention_fwd, level: 3, shape: [2x2048x2048x16x128, 1x8192x8192x8x128], params: {mask: causal}}
