// Zeroes a buffer that the next kernel writes only in part.
#include "prelude/prelude.h"

template <class Byte>
struct Clear {
  static constexpr Geometry geometry{256, 1, 256 * 16};

  struct Args {
    Byte* bytes;
    i64 count;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 first = (static_cast<i64>(blockIdx.x) * geometry.threads + threadIdx.x) * 16;
    if (first < args.count) store_pack(args.bytes + first, Pack<Byte, 16>{}, args.count - first);
  }
};
