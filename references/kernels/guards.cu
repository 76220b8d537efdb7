// Poisons the buffers of a kernel under test, and afterwards tells what it has changed. The host's side of this is
// `src/backend/staging/on_device.rs` in te-check itself.
#include "judge/threads.h"

namespace judge {

// A buffer with its guard bytes, which is aligned to 8 bytes. The tensor's rows lie inside, and all else is poison.
struct Region {
  u8* bytes;
  i64 len, start, rows, row_bytes, stride_bytes;
  u64 poison;

  TE_INLINE i64 words() const { return (len + 7) / 8; }

  // The last word may be cut short, and is then completed with poison.
  TE_INLINE u64 load(i64 word) const {
    if (8 * word + 8 <= len) return reinterpret_cast<const u64*>(bytes)[word];
    u64 bits = poison;
    for (i64 at = 8 * word; at < len; ++at) bits ^= (bytes[at] ^ poison >> at % 8 * 8 & 255) << at % 8 * 8;
    return bits;
  }

  // All ones in each byte of a word that belongs to a row.
  TE_INLINE u64 mask(i64 word) const {
    const i64 offset = 8 * word - start;
    if (row_bytes == stride_bytes && offset >= 0 && offset + 8 <= rows * row_bytes) return ~0ull;
    u64 mask = 0;
    i64 row = greater<i64>(offset, 0) / stride_bytes, col = offset - row * stride_bytes;
    for (int byte = 0; byte < 8; ++byte, ++col) {
      if (col == stride_bytes) row += 1, col = 0;
      if (col >= 0 && col < row_bytes && row < rows) mask |= 255ull << 8 * byte;
    }
    return mask;
  }
};

struct Poison : Strided {
  using Args = Region;

  static TE_INLINE void run(const Region& region) {
    for (i64 word = first(); word < region.len / 8; word += stride())
      reinterpret_cast<u64*>(region.bytes)[word] = region.poison;
    const i64 at = region.len / 8 * 8 + first();
    if (at < region.len) region.bytes[at] = region.poison >> at % 8 * 8;
  }
};

// Each block leaves two sums: that of a hash of each word of the rows, and the number of other words that are not
// poison. The hash is one-to-one, so a change to any single word changes the sum.
struct Digest : Strided {
  struct Args {
    Region region;
    u64* sums;
  };

  static TE_INLINE void run(const Args& args) {
    const Region region = args.region;
    u64 sums[2] = {};
    for (i64 word = first(); word < region.words(); word += stride()) {
      const u64 bits = region.load(word), mask = region.mask(word);
      if (mask != 0) sums[0] += Random{bits & mask}.bits(word - region.start / 8);
      sums[1] += ((bits ^ region.poison) & ~mask) != 0;
    }
    over_block<Plus>(sums);
    if (threadIdx.x == 0) args.sums[2 * blockIdx.x] = sums[0], args.sums[2 * blockIdx.x + 1] = sums[1];
  }
};

}  // namespace judge
