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

  // Where a thread's pieces lie. They are kRowsAtOnce rows apart in each slab.
  template <int kThreads>
  struct Turns {
    static constexpr int kRowsAtOnce = kThreads / kPieces, kSlabs = kCols / kSlabCols,
                         kCount = kRows / kRowsAtOnce * kSlabs;
    static_assert(kRowsAtOnce % 8 == 0 && kRows % kRowsAtOnce == 0);

    static TE_INLINE int row(int turn) { return threadIdx.x / kPieces + turn / kSlabs * kRowsAtOnce; }
    static TE_INLINE int col(int turn) { return threadIdx.x % kPieces * kPiece + turn % kSlabs * kSlabCols; }
    static TE_INLINE Pack<T, kPiece>& target(SwizzledTile& tile, int turn) {
      return tile.piece[turn % kSlabs][row(turn)][(threadIdx.x ^ threadIdx.x / kPieces) % kPieces];
    }
  };

  // A matrix that tiles are copied from, one after another. What does not change between them is worked out once.
  template <int kThreads>
  struct Feed {
    using Own = Turns<kThreads>;
    // This thread's first piece of the next tile.
    const T* next;
    i64 stride;
    bool is_aligned;

    TE_INLINE Feed(const T* corner, i64 stride)
        : next(corner + Own::row(0) * stride + Own::col(0)),
          stride(stride),
          is_aligned(stride % kPiece == 0 && is_aligned_for<Pack<T, kPiece>>(corner)) {}

    // Starts to copy the first `rows` and `cols`. The rest becomes zero.
    TE_INLINE void fill(Copies& copies, SwizzledTile& tile, int rows, int cols) const {
      if (is_aligned & (rows >= kRows) & (cols >= kCols)) {
        TE_UNROLL
        for (int turn = 0; turn < Own::kCount; ++turn) copies.start(Own::target(tile, turn), source(turn));
        return;
      }
      TE_ROLLED
      for (int turn = 0; turn < Own::kCount; ++turn)
        copies.fetch(Own::target(tile, turn), source(turn), Own::row(turn) < rows ? cols - Own::col(turn) : 0);
    }

    TE_INLINE const T* source(int turn) const {
      return next + turn / Own::kSlabs * Own::kRowsAtOnce * stride + turn % Own::kSlabs * kSlabCols;
    }
    TE_INLINE void go_down() { next += kRows * stride; }
    TE_INLINE void go_across() { next += kCols; }
  };

  // For a single tile.
  template <int kThreads>
  TE_INLINE void fill(Copies& copies, const T* source, i64 stride, int rows, int cols) {
    Feed<kThreads>(source, stride).fill(copies, *this, rows, cols);
  }

  // Names the operand that starts at this element, whose row is a multiple of 8. The fields count 16 bytes: where it
  // starts, how far it is to the next slab, and how far to the next 8 rows. The last one chooses the swizzle.
  TE_INLINE u64 describe(int row, int col) const {
    const u32 start =
        shared_address(this) / 16 % (1 << 14) + (col / kSlabCols * kRows + row) * kPieces + col % kSlabCols / kPiece;
    return (start + (kRows * kPieces << 16)) | u64{8 * kPieces} << 32 | u64{1} << 62;
  }
};
