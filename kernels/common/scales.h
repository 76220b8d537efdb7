// How an amax becomes a scale.
#pragma once

#include "prelude/prelude.h"

struct ScaleRule {
  float amax_epsilon;
  int pow2;

  // Maps `amax` to `format_max`. `cap` replaces a scale that overflows.
  TE_INLINE float scale(float amax, float format_max, float cap) const {
    amax = fmaxf(amax, amax_epsilon);
    if (amax == 0.0f || !is_finite(amax)) return 1.0f;
    float scale = format_max / amax;
    if (!is_finite(scale)) scale = cap;
    return pow2 ? __uint_as_float(__float_as_uint(scale) & kFloatInfinityBits) : scale;
  }
};

// The block recipes. Each has the length of a block and the type of its scales.
struct F32Blocks {
  static constexpr int kLength = 128;
  using Scale = f32;
};

struct MxBlocks {
  static constexpr int kLength = 32;
  using Scale = e8m0;
};

struct NvBlocks {
  static constexpr int kLength = 16;
  using Scale = e4m3fn;
  // What a tensor's amax is mapped to: E4M3's maximum times E2M1's.
  static constexpr float kRange = 2688.0f;
};

struct PerTensor {
  static constexpr int kLength = 0;
  using Scale = f32;
};

enum class ScaleLayout : int { kLogical, kPadded, kSwizzled };

TE_INLINE i64 round_up(i64 size, i64 multiple) { return ceil_div(size, multiple) * multiple; }

// Where block scales lie: a row of them for each line of the matrix, or for each 128 lines.
struct ScaleIndex {
  i64 stride;
  ScaleLayout layout;
  int lines_share;

  // With no gaps but the layout's own padding.
  static TE_INLINE ScaleIndex dense(ScaleLayout layout, int lines_share, i64 blocks) {
    return {layout == ScaleLayout::kLogical ? blocks : round_up(blocks, 4), layout, lines_share};
  }

  TE_INLINE i64 size(i64 lines) const {
    return stride * (lines_share                       ? ceil_div(lines, 128)
                     : layout == ScaleLayout::kLogical ? lines
                                                       : round_up(lines, 128));
  }

  TE_INLINE i64 of(i64 line, i64 block) const {
    if (layout != ScaleLayout::kSwizzled) return (lines_share ? line >> 7 : line) * stride + block;
    return (line >> 7 << 7) * stride + (block >> 2 << 9) + ((line & 31) << 4 | (line >> 5 & 3) << 2 | (block & 3));
  }
};

template <class Blocks>
struct BlockScales {
  const typename Blocks::Scale* data;
  ScaleIndex index;

  TE_INLINE float at(i64 line, i64 along) const { return data[index.of(line, along / Blocks::kLength)].to_float(); }
};
