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

// How an amax becomes an MX scale.
struct ExponentRule {
  // Take the least power of two under which no element saturates.
  int rounds_up;
  // Otherwise the amax moves into the format's top binade, once this is added to its bits.
  u32 nudge;

  TE_INLINE e8m0 scale(float amax, float format_max) const {
    if (rounds_up) return e8m0::at_least(amax * (1.0f / format_max));
    const int exponent = static_cast<int>((__float_as_uint(amax) + nudge) >> 23) + 127 -
                         static_cast<int>(__float_as_uint(format_max) >> 23);
    return {static_cast<u8>(exponent < 0 ? 0 : exponent > 254 ? 254 : exponent)};
  }
};

// The block recipes. Each has the length of a block and the type of its scales. With kByLine, the amax of a whole line
// counts.
template <int kBlockLength, class ScaleType, bool kOfLines = false>
struct BlockRecipe {
  static constexpr int kLength = kBlockLength;
  static constexpr bool kByLine = kOfLines, kMx = kLength == 32, kNvfp4 = kLength == 16;
  // A line then has a single scale, and is only walked in blocks.
  static constexpr bool kOneForLine = kByLine && !kNvfp4;
  using Scale = ScaleType;

  static TE_INLINE i64 count(i64 length) { return kOneForLine ? length > 0 : ceil_div(length, kLength); }
  // What NVFP4 maps an amax to: the largest scale times the largest element.
  static TE_INLINE constexpr float range() { return Scale::kMax * e2m1::kMax; }
};

using PerTensor = BlockRecipe<0, f32>;
using F32Blocks = BlockRecipe<128, f32>;
using RowScales = BlockRecipe<128, f32, true>;
using MxBlocks = BlockRecipe<32, e8m0>;
using NvBlocks = BlockRecipe<16, e4m3fn>;
using NvRowBlocks = BlockRecipe<16, e4m3fn, true>;
using NvFnuzBlocks = BlockRecipe<16, e4m3fnuz>;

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

  TE_INLINE float at(i64 line, i64 along) const {
    return data[index.of(line, Blocks::kOneForLine ? 0 : along / Blocks::kLength)].to_float();
  }
};
