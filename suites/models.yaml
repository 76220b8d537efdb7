suite: models
description: The shapes that public models train and serve with. Each is what one GPU holds of a layer.
tests:
  # Llama 3 70B: a width of 8,192, an MLP of 28,672, and 64 heads that share 8 heads of k and v.
  - {name: dense-qkv, op: gemm, level: 3, dtype: bf16, shape: 4096x8192x10240, params: {trans_b: true}}
  - {name: dense-mlp, op: gemm, level: 3, dtype: [bf16, e4m3], shape: 4096x8192x28672, params: {trans_b: true}}
  - {name: dense-dgrad, op: gemm, level: 3, dtype: bf16, shape: 4096x28672x8192}
  - {name: dense-wgrad, op: gemm, level: 3, dtype: {a: bf16, d: f32}, shape: 8192x8192x8192, params: {trans_a: true}}
  - name: dense-attention
    op: &attention [attention_fwd, attention_bwd]
    level: 3
    shape: 1x4096x4096x64x128
    params: {mask: causal, kv_heads: 8}
  - {name: dense-norm, op: [rmsnorm_fwd, rmsnorm_bwd], level: 3, shape: 16384x8192}
  - {name: dense-swiglu, op: [activation_fwd, activation_bwd], level: 3, shape: 4096x28672, params: {act: swiglu}}
  - {name: dense-cast, op: quantize, level: 3, shape: 4096x28672, params: {recipe: current, direction: both}}
  - {name: dense-rope, op: &rope [rope_fwd, rope_bwd], level: 3, shape: 8192x1x64x128}
  - {name: dense-loss, op: cross_entropy, level: 3, shape: 2048x128256}

  # DeepSeek-V3: a width of 7,168, 256 experts of 2,048 with 8 on each GPU, FP8 in blocks, and latent attention.
  - name: moe-router
    op: [router_fwd, router_bwd]
    level: 3
    dtype: f32
    shape: 4096x256
    params: {top_k: 8, score: sigmoid, expert_groups: 8, top_groups: 4, expert_bias: true}
  - {name: moe-permute, op: [permute, unpermute], level: 3, shape: 4096x7168, params: {top_k: 8, experts: 256}}
  - name: moe-experts
    op: grouped_gemm
    level: 3
    dtype: bf16
    shape: 8192x7168x4096
    params: {groups: &loads 1536+384+0+2688+1024+128+1664+768, trans_b: true}
  - name: moe-experts
    op: grouped_gemm
    level: 3
    dtype: e4m3
    shape: 8192x2048x7168
    params: {groups: *loads, trans_b: true, recipe: block_128x128}
  - name: moe-wgrad
    op: grouped_gemm
    level: 3
    dtype: {a: bf16, d: f32}
    shape: 2048x8192x7168
    params: {groups: *loads, split: k, trans_a: true}
  - {name: moe-cast, op: quantize, level: 3, shape: 8192x7168, params: {recipe: block_1x128, direction: both}}
  - {name: moe-attention, op: *attention, level: 3, shape: 1x4096x4096x16x192, params: {d_v: 128, mask: causal}}

  # Long contexts, with the heads split over GPUs. The window is that of Mistral 7B.
  - {name: long-prefill, op: attention_fwd, level: 3, shape: 1x32768x32768x8x128, params: {mask: causal, kv_heads: 1}}
  - {name: long-training, op: attention_bwd, level: 3, shape: 1x32768x32768x2x128, params: {mask: causal, kv_heads: 1}}
  - name: long-window
    op: *attention
    level: 3
    shape: 1x65536x65536x4x128
    params: {mask: causal, window_left: 4095, kv_heads: 1}
  - name: long-decode
    op: attention_fwd
    level: 3
    shape: 4x1x131072x8x128
    params: {page_size: 256, lengths: ragged, kv_heads: 1, inference: true}
  - {name: long-rope, op: *rope, level: 3, shape: 131072x1x8x128}
