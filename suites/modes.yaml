suite: modes
description: Each family replayed from a graph, repeated on grids that fill a GPU, and run in other batches.
tests:
  # Level 1
  - name: graph
    op: [quantize, layernorm_bwd]
    level: 1
    shape: 71x229
    mode: graph

  # Level 2
  - name: graph
    op: [transpose, dequantize, activation_fwd, activation_bwd, layernorm_fwd, rmsnorm_fwd, rmsnorm_bwd]
    level: 2
    shape: 128x256
    mode: [graph, repeat]
  - name: graph
    op: quantize
    level: 2
    shape: 128x256
    params: {recipe: [delayed, current, block_1x128, mxfp8]}
    mode: [graph, repeat]
  - name: graph
    op: gemm
    level: 2
    dtype: [bf16, e4m3]
    shape: 144x160x80
    params: {trans_b: true, epilogue: [none, bias]}
    mode: [graph, repeat]
  - name: graph
    op: grouped_gemm
    level: 2
    shape: 144x64x80
    params: {groups: 128+0+16}
    mode: graph
  # Only the hosted kernels claim this property. To require it of yours, copy these entries with your own `backends`.
  - name: batch-invariant
    op: [activation_fwd, activation_bwd, layernorm_fwd, layernorm_bwd, rmsnorm_fwd, rmsnorm_bwd, cross_entropy]
    level: 2
    backends: &hosted [cuda, hip, emu]
    shape: [37x264, 300x1031]
    mode: batch_invariant
  - name: batch-invariant
    op: [softmax_fwd, softmax_bwd]
    level: 2
    backends: *hosted
    shape: 5x2x9x200
    mode: batch_invariant
  - name: batch-invariant
    op: gemm
    level: 2
    backends: *hosted
    dtype: [bf16, e4m3]
    shape: [144x528x80, 300x1024x256]
    params: {trans_b: true}
    mode: batch_invariant
  - name: batch-invariant
    op: [attention_fwd, attention_bwd]
    level: 2
    backends: *hosted
    shape: 4x130x130x2x64
    params: [{mask: causal}, {format: thd, lengths: ragged}]
    mode: batch_invariant
  # Elsewhere the emulated matrix cores keep every bit, so these cases are what tests an arch's error model without its GPU.
  - name: bit-accurate
    op: gemm
    level: 2
    backends: [emu]
    dtype: [{a: bf16, d: f32}, {a: f16, d: f32}, {a: e4m3, d: f32}]
    shape: 32x1024x32
    params: {trans_b: true}
    fill: [normal, positive, equal, outliers]
    mode: bit_accurate
  - name: bit-accurate
    op: [attention_fwd, attention_bwd]
    level: 2
    backends: [emu]
    shape: 1x40x200x1x64
    fill: [normal, offset]
    mode: bit_accurate

  # Level 3
  - name: repeat
    op: [quantize, activation_bwd, layernorm_fwd, layernorm_bwd, rmsnorm_bwd]
    level: 3
    shape: [2048x1024, 1024x2048]
    mode: repeat
  - name: repeat
    op: gemm
    level: 3
    dtype: [bf16, e4m3]
    shape: 2048x256x2048
    params: {trans_b: true}
    mode: repeat
