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
