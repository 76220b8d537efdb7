// Block scales on their way to the matrix cores.
#include "common/scales.h"

// A thread moves the four scales that stay neighbours, and a block one tile of 128 lines.
template <class Byte>
struct SwizzleScales {
  static constexpr Geometry geometry{128, 128, 4};

  struct Args {
    const Byte* padded;
    Byte* swizzled;
    i64 lines, blocks;
  };

  static TE_INLINE void run(const Args& args) {
    if (args.lines == 0 || args.blocks == 0) return;
    const Corner corner = block_corner(args.blocks, geometry.tile_rows, geometry.tile_cols);
    const i64 line = corner.row + threadIdx.x;
    const Byte* source = args.padded + ScaleIndex::dense(ScaleLayout::kPadded, 0, args.blocks).of(line, corner.col);
    Byte* target = args.swizzled + ScaleIndex::dense(ScaleLayout::kSwizzled, 0, args.blocks).of(line, corner.col);
    store_pack(target, load_pack<4>(source, line < args.lines ? args.blocks - corner.col : 0), 4);
  }
};

template <class Byte>
struct UnswizzleScales {
  static constexpr Geometry geometry = SwizzleScales<Byte>::geometry;

  struct Args {
    const Byte* swizzled;
    Byte* padded;
    i64 lines, blocks;
  };

  static TE_INLINE void run(const Args& args) {
    const Corner corner = block_corner(args.blocks, geometry.tile_rows, geometry.tile_cols);
    const i64 line = corner.row + threadIdx.x, count = line < args.lines ? args.blocks - corner.col : 0;
    if (count <= 0) return;
    const auto place = [&](ScaleLayout layout) {
      return ScaleIndex::dense(layout, 0, args.blocks).of(line, corner.col);
    };
    store_pack(args.padded + place(ScaleLayout::kPadded),
               load_pack<4>(args.swizzled + place(ScaleLayout::kSwizzled), count), count);
  }
};

// A thread turns the f32 scale of 128 elements of a line into the four E8M0 scales of the same elements.
template <class Unused = void>
struct BlockScalesToMx {
  static constexpr Geometry geometry{128, 128, 128};

  struct Args {
    BlockScales<F32Blocks> scales;
    u8* swizzled;
    i64 lines, length;
  };

  static TE_INLINE void run(const Args& args) {
    if (args.lines == 0 || args.length == 0) return;
    const Corner corner = block_corner(args.length, geometry.tile_rows, geometry.tile_cols);
    const i64 line = corner.row + threadIdx.x;
    const u8 exponent = line < args.lines ? __float_as_uint(args.scales.at(line, corner.col)) >> 23 : 0;
    const ScaleIndex index = ScaleIndex::dense(ScaleLayout::kSwizzled, 0, MxBlocks::count(args.length));
    store_pack(args.swizzled + index.of(line, corner.col / MxBlocks::kLength),
               Pack<u8, 4>{{exponent, exponent, exponent, exponent}}, 4);
  }
};
