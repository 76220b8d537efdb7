// Fills a huge tensor with copies of a small one, and compares its copies afterwards.
#include "prelude/prelude.h"

// The small tensor is [lines, bytes], and the huge one [lines, copies, bytes].
struct Copies {
  u8 *small, *huge;
  // The last copy that differs from the first, or 0.
  u32* odd;
  i64 lines, copies, bytes;
};

enum class CopyStep { kSpread, kCompare, kFetch };

// kFetch runs for one copy only, and takes the odd one back to the small tensor.
template <CopyStep kStep>
struct ForCopies {
  static constexpr int kLength = 16, kThreads = 256;
  static constexpr Geometry geometry{kThreads, 1, 16 * kThreads* kLength};
  using Args = Copies;

  static TE_INLINE void run(const Copies& args) {
    const Corner corner = block_corner(args.bytes, 1, geometry.tile_cols);
    const i64 line = corner.row % args.lines, copy = kStep == CopyStep::kFetch ? *args.odd : corner.row / args.lines;
    u8 *small = args.small + line * args.bytes, *first = args.huge + line * args.copies * args.bytes;
    u8* own = first + copy * args.bytes;
    const i64 end = corner.col + geometry.tile_cols < args.bytes ? corner.col + geometry.tile_cols : args.bytes;
    bool differs = false;
    for (i64 at = corner.col + threadIdx.x * kLength; at < end; at += kThreads * kLength) {
      const Pack<u8, kLength> run = load_pack<kLength>((kStep == CopyStep::kSpread ? small : own) + at, end - at);
      if constexpr (kStep == CopyStep::kCompare) {
        const Pack<u8, kLength> expected = load_pack<kLength>(first + at, end - at);
        TE_UNROLL
        for (int i = 0; i < kLength; ++i) differs |= run.item[i] != expected.item[i];
      } else {
        store_pack((kStep == CopyStep::kSpread ? own : small) + at, run, end - at);
      }
    }
    if (differs) atomicMax(args.odd, static_cast<u32>(copy));
  }
};

template <class = void>
using SpreadCopies = ForCopies<CopyStep::kSpread>;
template <class = void>
using CompareCopies = ForCopies<CopyStep::kCompare>;
template <class = void>
using FetchCopy = ForCopies<CopyStep::kFetch>;
