description: Bugs of public projects in barriers and warps, re-created in the hosted kernels. The classes are model-labelled.
faults:
  - name: early-reuse-in-cast
    class: race
    description: The block cast writes shared memory again while it is still being read.
    source: https://github.com/NVIDIA/TransformerEngine/commit/5d947a037
    when: {op: quantize, params: {recipe: mxfp8}, backend: emu}
    patch:
      - file: common/cast_blocks.h
        old: |-
          for the next copy.
              __syncthreads();
        new: ""
  - name: early-reuse-of-k
    class: race
    description: The backward pass refills its tile of keys while other warps still read it.
    source: https://github.com/Dao-AILab/flash-attention/commit/1c41d2b0
    when: {op: attention_bwd}
    patch:
      - file: attention_backward.cu
        old: |-
          left the last tiles.
                __syncthreads();
        new: ""
  - name: early-reuse-in-reduction
    class: race
    description: The maximum and the sum go through one array, with no barrier between them.
    source: https://github.com/ggml-org/llama.cpp/pull/5853
    when: {op: softmax_fwd, backend: emu}
    patch:
      - file: prelude/reduce.h
        old: "struct Add {"
        new: |-
          TE_INLINE float* one_array() {
            __shared__ float partials[32];
            return partials;
          }
          struct Add {
      - file: prelude/reduce.h
        old: "__shared__ T by_warp[kThreads / kWarp];"
        new: "T* by_warp = reinterpret_cast<T*>(one_array());"
      - file: prelude/reduce.h
        old: |-
          writes the same array.
              __syncthreads();
        new: ""
  - name: warps-of-32
    class: warp width
    description: A block's reduction numbers its warps as if they had 32 lanes.
    source: https://github.com/vllm-project/vllm/pull/3321
    when: {op: "*norm_fwd", arch: "gfx*"}
    patch:
      - file: prelude/reduce.h
        old: "if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp]"
        new: "if (threadIdx.x % 32 == 0 && threadIdx.x / 32 < kThreads / kWarp) by_warp[threadIdx.x / 32]"
  - name: warps-of-64
    class: warp width
    description: The sums of dgamma and dbeta count on 64 lanes, and lose half with 32.
    source: https://github.com/pytorch/pytorch/pull/183864
    when: {op: "*norm_bwd", arch: "sm*"}
    patch:
      - file: common/tiles.h
        old: "band < kThreads;"
        new: "band < kThreads * kWarp / 64;"
  - name: grid-barrier
    class: hang
    description: A barrier between blocks sets its counter, where it should add to it.
    source: https://github.com/ROCm/TransformerEngine/commit/df2b954
    why_not: No hosted kernel has blocks that wait for each other.
  - name: no-keys-hang
    class: hang
    description: >-
      A sequence with queries and no keys waits for a tile that never comes. It is kept off GPUs, which an endless
      kernel can leave unusable.
    source: https://github.com/Dao-AILab/flash-attention/pull/2568
    when: {op: attention_fwd, backend: emu}
    patch:
      - file: attention_forward.cu
        old: "const Span own ="
        new: |-
          while (scores.back_to_back && share.queries.count > 0 && share.keys.count == 0) __syncthreads();
          const Span own =
