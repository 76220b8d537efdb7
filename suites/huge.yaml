suite: huge
description: Tensors of more than 2^32 elements. No shape is a power of two, so an offset that wraps lands in another place of its copy.
tests:
  - name: huge
    op: [transpose, dequantize, activation_bwd, layernorm_fwd, rmsnorm_fwd]
    level: 3
    shape: &matrix 384x4128
    mode: huge
  - {name: huge, op: activation_fwd, level: 3, shape: *matrix, params: {act: swiglu}, mode: huge}
  - name: huge
    op: quantize
    level: 3
    shape: *matrix
    params: {recipe: [delayed, block_1x128, mxfp8], direction: both}
    mode: huge
  - {name: huge, op: [softmax_fwd, softmax_bwd], level: 3, dtype: f16, shape: 1x3x250x1000, mode: huge}
  - {name: huge, op: cross_entropy, level: 3, shape: 24x50304, mode: huge}
  - {name: huge, op: [rope_fwd, rope_bwd], level: 3, shape: 100x3x24x128, mode: huge}
  - {name: huge, op: [permute, unpermute], level: 3, shape: 1000x1032, mode: huge}
  - {name: huge, op: gemm, level: 3, shape: 384x64x4128, params: {trans_b: true}, mode: huge}
  - {name: huge, op: [attention_fwd, attention_bwd], level: 3, shape: 3x64x64x24x128, mode: huge}
  # In a list, one member has more than 2^31 elements.
  - {name: huge, op: [scale, adam, sgd], level: 3, dtype: bf16, shape: 3, params: {sizes: 777+1000003+61}, mode: huge}
