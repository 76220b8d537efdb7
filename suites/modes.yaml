suite: modes
description: Each family replayed from a graph, and repeated on grids that fill a GPU.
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
