description: Bugs of public projects in tails, offsets, strides and buffers, re-created in the hosted kernels. The classes are model-labelled.
faults:
  - name: keys-past-the-end
    class: tail
    description: The backward pass gives keys past the end a score of 0, whose probability can overflow f16.
    source: https://github.com/Dao-AILab/flash-attention/commit/a4f148b6
    when: {op: attention_bwd}
    patch:
      - file: attention_backward.cu
        old: "(other < seen[line].end);"
        new: "((other < seen[line].end) | (!kOwnsKeys && other >= share.keys.count && seen[line].end > 0));"
  - name: unaligned-tail
    class: tail
    description: A row that starts unaligned loses the last element of its tail.
    source: https://github.com/pytorch/pytorch/pull/36485
    when: {op: softmax_fwd}
    patch:
      - file: softmax.cu
        old: "(x + col, count)"
        new: "(x + col, count - (count < kRun && !is_aligned_for<Run<In>>(x)))"
  - name: softmax-offset
    class: index overflow
    description: A row's offset is a signed 32-bit number.
    source: https://github.com/NVIDIA/TransformerEngine/commit/f63b27e86
    when: {op: softmax_fwd, mode: huge}
    patch:
      - file: softmax.cu
        old: "args.x.at(row, 0)"
        new: "args.x.data + static_cast<int>(row * args.x.stride)"
  - name: permute-offset
    class: index overflow
    description: A token's offset is an unsigned 32-bit number.
    source: https://github.com/NVIDIA/TransformerEngine/commit/b7323b1ec
    when: {op: permute, mode: huge}
    patch:
      - file: permute.cu
        old: "load_run(args.tokens.at(token, col)"
        new: "load_run(args.tokens.data + static_cast<u32>(token * args.tokens.stride + col)"
  - name: gate-offset
    class: index overflow
    description: The offset of a gated row is a signed 32-bit number.
    source: https://github.com/linkedin/Liger-Kernel/pull/251
    when: {op: activation_fwd, mode: huge}
    patch:
      - file: activation.cu
        old: "(gate_offset) fetched.b = load_run(x.at(row, gate_offset + col)"
        new: "(gate_offset) fetched.b = load_run(x.data + static_cast<int>(row * x.stride) + gate_offset + col"
  - name: mxfp8-offset
    class: index overflow
    description: The offset of an MXFP8 output's row is an unsigned 32-bit number.
    source: https://github.com/pytorch/ao/pull/4201
    when: {op: quantize, params: {recipe: mxfp8}, mode: huge}
    patch:
      - file: common/cast_blocks.h
        old: "store_run(copy.data.at(out_row, out_col),"
        new: "store_run(copy.data.data + static_cast<u32>(out_row * copy.data.stride) + out_col,"
  - name: uncleared-dbias
    class: stale memory
    description: The bias gradient is added to what its buffer held.
    source: https://github.com/ROCm/TransformerEngine/commit/dfac177
    when: {op: gemm, params: {epilogue: dbias}}
    patch:
      - file: gemm.cu
        old: "Side::from(sum * args.a.factor(0))"
        new: "Side::from(args.sums[line].to_float() + sum * args.a.factor(0))"
  - name: unwritten-padding-rows
    class: stale memory
    description: >-
      The padding rows of a scale tensor are never written. The original is in a padded MoE permute, which is not
      hosted, so this is in the swizzle.
    source: https://github.com/NVIDIA/TransformerEngine/commit/c988548f7
    when: {op: swizzle_scales}
    patch:
      - file: swizzle.cu
        old: "store_pack(target,"
        new: "if (line < args.lines) store_pack(target,"
  - name: stale-scale-padding
    class: stale memory
    description: The padding of NVFP4's swizzled scales keeps its old bytes.
    source: https://github.com/vllm-project/vllm/pull/38148
    when: {op: quantize, dtype: e2m1}
    patch:
      - file: clear.cu
        old: "if (corner.row < args.rows && first < args.cols)"
        new: "if (false)"
  - name: padded-context-parallel
    class: stale memory
    description: Under context parallelism, the rows of `dq` between packed sequences keep what the buffer held.
    source: https://github.com/NVIDIA/TransformerEngine/issues/2186
    when: {op: attention_bwd, params: {gaps: true, ranks: [2, 4]}}
    patch:
      - file: attention_backward.cu
        old: "if (first + Lay::line(line) >= share.end) continue;"
        new: "if (first + Lay::line(line) >= (kOwnsKeys ? share.end : tokens.count)) continue;"
  - name: beta-zero-reads
    class: stale memory
    description: The old output is multiplied by a beta of zero.
    source: https://github.com/flashinfer-ai/flashinfer/issues/4724
    when: {op: gemm}
    patch:
      - file: common/gemm_epilogue.h
        old: "if (c.data) {"
        new: |-
          if (!c.data) {
            load(other, d.at(row, col), count);
            for (int i = 0; i < kRun; ++i) values[i] += beta * other[i];
          } else {
  - name: partial-tile-sums
    class: stray write
    description: Every thread of a partial tile stores its column sum.
    source: https://github.com/NVIDIA/TransformerEngine/commit/acf98b5c7
    when: {op: quantize, params: {dbias: true}}
    patch:
      - file: common/tiles.h
        old: "cols < across * kRun ? cols : across * kRun"
        new: "across * kRun"
  - name: spare-threads
    class: stray write
    description: Threads past the last row dequantize too.
    source: https://github.com/NVIDIA/TransformerEngine/commit/f3b97c26b
    when: {op: dequantize, dtype: e2m1}
    patch:
      - file: quantize.cu
        old: "row >= args.rows || col >= args.cols"
        new: "col >= args.cols"
  - name: statistics-past-the-end
    class: stray read
    description: Statistics are read for rows past the end, and not used. Only guard pages see that.
    source: https://github.com/NVIDIA/TransformerEngine/commit/693d65411
    when: {op: layernorm_bwd, backend: emu}
    patch:
      - file: norm_backward.cu
        old: "const Row row(args.shape, blockIdx.x);"
        new: |-
          const Row row(args.shape, blockIdx.x);
          [[maybe_unused]] const float unused = *static_cast<const volatile float*>(args.inputs.rsigma + row.index);
  - name: operand-past-the-end
    class: stray read
    description: A GEMM's tile reads lines past the end, and does not use them.
    source: https://github.com/ROCm/TransformerEngine/pull/728
    when: {op: gemm, params: {recipe: mxfp8}, backend: emu}
    patch:
      - file: common/gemm_operands.h
        old: "line < window.lines ? window.depth - done - k : 0"
        new: "window.depth - done - k"
  - name: dense-logits
    class: stride
    description: Cross entropy takes its logits to have no gaps.
    source: https://github.com/NVIDIA/TransformerEngine/commit/e6d97ffc7
    when: {op: cross_entropy}
    patch:
      - file: common/cross_entropy.h
        old: "load_run(logits.at(row, col),"
        new: "load_run(logits.data + row * cols + col,"
  - name: packed-heads
    class: stride
    description: RoPE takes its heads to lie back to back.
    source: https://github.com/vllm-project/vllm/pull/17091
    when: {op: "rope_*"}
    patch:
      - file: rope.cu
        old: ": matrix.at(head, channel);"
        new: ": matrix.data + head * dim + channel;"
  - name: sink-gradient
    class: stride
    description: The sink's gradient reads a packed sequence's log-sum-exp where a dense batch would have it.
    source: https://github.com/NVIDIA/TransformerEngine/issues/3249
    when: {op: attention_bwd, params: {sink: learnable, format: thd}}
    patch:
      - file: attention_heads.cu
        old: "const float lse = *args.lse.at(batch, token, head);"
        new: |-
          const Side& side = args.scores.queries;
          int sequence = 0, longest = 0;
          for (int other = 0; other < args.scores.sequences; ++other) {
            if (side.starts[other] <= token) sequence = other;
            if (side.of(other, true).count > longest) longest = side.of(other, true).count;
          }
          const i64 dense = sequence * longest + token - side.starts[sequence];
          const float lse = dense < side.tokens ? *args.lse.at(batch, dense, head) : 0.0f;
  - name: packed-exponents
    class: scale layout
    description: Packing f32 scales into exponent bytes lets a subnormal one spill into its neighbour.
    source: https://github.com/NVIDIA/TransformerEngine/commit/fcfa0c3c8
    when: {op: block_scales_to_mxfp8}
    patch:
      - file: swizzle.cu
        old: "{{exponent, exponent, exponent, exponent}}"
        new: "{{exponent, exponent, exponent, static_cast<u8>(exponent | (line + 1 < args.lines ? __float_as_uint(args.scales.at(line + 1, corner.col)) >> 15 : 0))}}"
  - name: scale-stride
    class: scale layout
    description: >-
      The stride of the block scales is ignored. The original is in a MoE scatter of scales, which is not hosted, so
      this is in the cast.
    source: https://github.com/vllm-project/vllm/pull/53345
    when: {op: quantize, params: {recipe: block_1x128}}
    patch:
      - file: common/cast_blocks.h
        old: "if (args.copies[kCopy].scale_stride)"
        new: "if (false)"
