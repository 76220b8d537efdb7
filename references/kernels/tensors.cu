// Makes whole tensors: from a fill, from one number, or by rounding exact values.
#include "judge/fill.h"
#include "judge/threads.h"

namespace judge {

// Draws a tensor into its rows, and copies every `spacing`th unit to `sample`.
struct DrawTensor : Strided {
  struct Args {
    Draw draw;
    u8* target;
    i64 row_units, stride_bytes, units;
    u32* sample;
    i64 spacing;
  };

  static TE_INLINE void run(const Args& args) {
    const int bytes = args.draw.unit_bytes();
    for (i64 i = first(); i < args.units; i += stride()) {
      const u32 code = args.draw.unit(i);
      store_unit(args.target + i / args.row_units * args.stride_bytes + i % args.row_units * bytes, bytes, code);
      if (i % args.spacing == 0) args.sample[i / args.spacing] = code;
    }
  }
};

struct SetAll : Strided {
  struct Args {
    double* target;
    i64 len;
    double value;
  };

  static TE_INLINE void run(const Args& args) {
    for (i64 i = first(); i < args.len; i += stride()) args.target[i] = args.value;
  }
};

// Rounds exact values to a format of 8 bits or more, and lists those that are so near a tie that the last bits of f64
// decide. A negative radius marks padding, which becomes zero.
struct RoundExact : Strided {
  struct Args {
    const double *values, *radii;
    Format format;
    // A value may be off by this part of its radius.
    double doubt;
    u8* target;
    i64 len;
    // The number of doubtful elements, and then the places of as many as there is room for.
    u64* doubtful;
    u64 room;
  };

  static TE_INLINE void run(const Args& args) {
    const Format format = args.format;
    for (i64 i = first(); i < args.len; i += stride()) {
      const double value = args.values[i], error = args.doubt * greater(args.radii[i], 0.0);
      const u32 code = format.encode(value - error);
      store_unit(args.target + i * (format.bits / 8), format.bits / 8, code);
      if (code == format.encode(value + error) && is_finite(value + error)) continue;
      const u64 turn = atomicAdd(args.doubtful, u64{1});
      if (turn < args.room) args.doubtful[1 + turn] = i;
    }
  }
};

}  // namespace judge
