suite: bench
description: What `te-check bench` times by default. It has every family of kernels, and each tensor is larger than a GPU's cache.
tests:
  - {op: quantize, level: 3, shape: &matrix 16384x4096, params: {direction: [rowwise, both]}}
  - {op: quantize, level: 3, shape: *matrix, params: {recipe: [current, block_1x128, block_128x128], direction: both}}
  - {op: [dequantize, transpose, dropout_fwd], level: 3, shape: *matrix}
  - {op: [activation_fwd, activation_bwd], level: 3, shape: *matrix, params: {act: [gelu, swiglu]}}
  - {op: [layernorm_fwd, layernorm_bwd, rmsnorm_fwd, rmsnorm_bwd], level: 3, shape: [*matrix, 4096x12288]}
  - {op: [softmax_fwd, softmax_bwd], level: 3, shape: 1x16x2048x2048}
  - {op: cross_entropy, level: 3, shape: 2048x128256}
  - {op: rope_fwd, level: 3, shape: 4096x4x32x128}
  - {op: gemm, level: 3, dtype: [bf16, e4m3], shape: 8192x8192x8192, params: {trans_b: true}}
  - {op: gemm, level: 3, dtype: e4m3, shape: 4096x4096x4096, params: {trans_b: true, recipe: block_128x128}}
  - op: grouped_gemm
    level: 3
    shape: 8192x4096x2048
    params: {trans_b: true, groups: 1024+1024+1024+1024+1024+1024+1024+1024}
  - {op: [attention_fwd, attention_bwd], level: 3, shape: [2x2048x2048x16x128, 1x8192x8192x8x128], params: {mask: causal}}
  - {op: router_fwd, level: 3, shape: 65536x256, params: {top_k: 8}}
  - {op: [permute, unpermute], level: 3, shape: 8192x4096, params: {top_k: 4, experts: 64}}
  - {op: adam, level: 3, dtype: f32, shape: 8, params: {sizes: 4194304}}
