// A tile in dynamic shared memory, as `wgmma` reads it.
#pragma once
#include "prelude/async_copy.h"
#include "prelude/wgmma.h"

// It is a series of slabs that are 128 bytes wide. In row r of a slab, the piece of 16 bytes that would be number p is
// number p ^ r % 8, so that neither a row nor a column of pieces meets a bank twice.
template <class T, int kRows, int kCols>
struct SwizzledTile {
  static constexpr int kPiece = 16 / sizeof(T), kPieces = 8, kSlabCols = kPieces * kPiece;
  alignas(1024) Pack<T, kPiece> piece[kCols / kSlabCols][kRows][kPieces];

  // Starts to copy the first `rows` and `cols` at `source`. The rest becomes zero.
  template <int kThreads>
  TE_INLINE void fill(Copies& copies, const T* source, i64 stride, int rows, int cols) {
    constexpr int kRowsAtOnce = kThreads / kPieces, kSlabs = kCols / kSlabCols, kTurns = kRows / kRowsAtOnce * kSlabs;
    static_assert(kRowsAtOnce % 8 == 0 && kRows % kRowsAtOnce == 0);
    const int row = threadIdx.x / kPieces, col = threadIdx.x % kPieces * kPiece,
              place = threadIdx.x % kPieces ^ row % 8;
    const bool whole =
        rows >= kRows && cols >= kCols && stride % kPiece == 0 && is_aligned_for<Pack<T, kPiece>>(source);
    source += row * stride + col;
    if (whole) {
      TE_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        const int slab = turn % kSlabs, down = turn / kSlabs * kRowsAtOnce;
        copies.start(piece[slab][row + down][place], source + down * stride + slab * kSlabCols);
      }
      return;
    }
    TE_ROLLED
    for (int turn = 0; turn < kTurns; ++turn) {
      const int slab = turn % kSlabs, down = turn / kSlabs * kRowsAtOnce;
      const int count = row + down < rows ? cols - col - slab * kSlabCols : 0;
      copies.fetch(piece[slab][row + down][place], source + down * stride + slab * kSlabCols, count);
    }
  }

  // Names the operand that starts at this element, whose row is a multiple of 8. The fields count 16 bytes: where it
  // starts, how far it is to the next slab, and how far to the next 8 rows. The last one chooses the swizzle.
  TE_INLINE u64 describe(int row, int col) const {
    const u32 start =
        shared_address(this) / 16 % (1 << 14) + (col / kSlabCols * kRows + row) * kPieces + col % kSlabCols / kPiece;
    return (start + (kRows * kPieces << 16)) | u64{8 * kPieces} << 32 | u64{1} << 62;
  }
};
