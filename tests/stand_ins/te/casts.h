// The stand-in's casts, with the library's layouts for both copies and their scales.
#pragma once

#include "tensors.h"

inline size_t blocks_of(size_t size, size_t block) { return (size + block - 1) / block; }
inline size_t padded(size_t size, size_t multiple) { return blocks_of(size, multiple) * multiple; }

// One copy under a block recipe. Its lines are the rows of `x`, or the columns.
inline void cast_blocks(Stream stream, Buffer x, Buffer y, Buffer scales, Mode mode, bool by_column) {
  const size_t lines = x.sizes[by_column], length = x.sizes[!by_column], block = mode == Mxfp8 ? 32 : 128;
  const size_t blocks = blocks_of(length, block);
  const bool row_for_each_block = mode == Block1d || by_column, transposes = mode == Block1d && by_column;
  Shape expected = mode == Mxfp8 ? Shape{padded(lines, 128), padded(blocks, 4)} : Shape{padded(lines, 4), blocks};
  if (row_for_each_block) std::swap(expected[0], expected[1]);
  CHECK(scales.shape() == expected && y.sizes[0] == x.sizes[transposes]);
  launch(stream, [=] {
    for (size_t cell = 0; cell < lines * blocks; cell++) {
      const size_t line = cell / blocks, index = cell % blocks, end = std::min(length, (index + 1) * block);
      const auto source = [&](size_t along) { return by_column ? along * lines + line : line * length + along; };
      float amax = 0;
      for (size_t along = index * block; along < end; along++) amax = std::max(amax, std::abs(x[source(along)]));
      const float most = fp8_value(fp8_last);
      const float scale = mode == Mxfp8 ? std::exp2(-std::ceil(std::log2(double{amax * (1 / most)}))) : most / amax;
      scales.set(row_for_each_block ? index * expected[1] + line : line * expected[1] + index, 1 / scale);
      for (size_t along = index * block; along < end; along++) {
        y.set(transposes ? line * length + along : source(along), x[source(along)] * scale);
      }
    }
  });
}

extern "C" {
void nvte_compute_amax(Handle input, Handle output, Stream stream) {
  launch(stream, [x = data(input), amax = tensor(output).amax] {
    for (size_t at = 0; at < x.size(); at++) amax.set(0, std::max(amax[0], std::abs(x[at])));
  });
}

void nvte_compute_scale_from_amax(Handle output, Config* config, Stream stream) {
  launch(stream, [y = tensor(output), pow2 = config->get<bool>(0), floor = config->get<float>(1)] {
    const float scale = fp8_value(fp8_last) / std::max(y.amax[0], floor);
    y.scale.set(0, pow2 ? std::ldexp(1, std::ilogb(scale)) : scale);
  });
}

void nvte_quantize_v2(Handle input, Handle output, Config*, Stream stream) {
  const Buffer x = data(input);
  const Tensor y = tensor(output);
  if (y.mode != PerTensor) {
    if (y.data) cast_blocks(stream, x, y.data, y.scale_inv, y.mode, false);
    if (y.column_data) cast_blocks(stream, x, y.column_data, y.column_scale_inv, y.mode, true);
    return;
  }
  CHECK(y.data && (!y.column_data || y.scale_inv.address == y.column_scale_inv.address));
  if (y.amax) nvte_compute_amax(input, output, stream);
  launch(stream, [=] {
    y.scale_inv.set(0, 1 / y.scale[0]);
    for (size_t at = 0; at < x.size(); at++) {
      y.data.set(at, x[at] * y.scale[0]);
      if (y.column_data) y.column_data.set(at % x.sizes[1] * x.sizes[0] + at / x.sizes[1], x[at] * y.scale[0]);
    }
  });
}

#if MINOR >= 5
void nvte_multi_tensor_quantize(Handle* inputs, Handle* outputs, Config* config, size_t count, Stream stream) {
  for (size_t index = 0; index < count; index++) nvte_quantize_v2(inputs[index], outputs[index], config, stream);
}
#endif
}
