// Moves groups of rows between a plain matrix, and one in which they are padded or in another order.
#include "common/rows.h"

// A warp takes one row of the second matrix. `Bits` is an unsigned type as wide as an element.
template <class Bits>
struct MoveGroups {
  using Group = RowGroup<false>;
  static constexpr Geometry geometry = Group::geometry;
  static constexpr int kLength = 16 / sizeof(Bits);

  struct Args {
    Matrix<Bits> plain, moved;
    // The rows of each group, and the group at each place in `moved`. Without `order` they keep their places.
    const i64 *groups, *order;
    i64 moved_rows, cols, align;
    int backward;
  };

  // The row of `plain` that belongs to this one of `moved`, or -1 for padding.
  static TE_INLINE i64 origin(const Args& args, i64 row) {
    for (int place = 0;; ++place) {
      const i64 group = args.order ? args.order[place] : place,
                room = ceil_div(args.groups[group], args.align) * args.align;
      if (row < room) {
        if (row >= args.groups[group]) return -1;
        for (int earlier = 0; earlier < group; ++earlier) row += args.groups[earlier];
        return row;
      }
      row -= room;
    }
  }

  static TE_INLINE void run(const Args& args) {
    const i64 row = Group::row();
    if (row >= args.moved_rows) return;
    const i64 source = origin(args, row);
    Group::for_each_run<kLength>(args.cols, [&](i64 col, i64 count) {
      if (!args.backward) {
        store_pack(args.moved.at(row, col),
                   source < 0 ? Pack<Bits, kLength>{} : load_pack<kLength>(args.plain.at(source, col), count), count);
      } else if (source >= 0) {
        store_pack(args.plain.at(source, col), load_pack<kLength>(args.moved.at(row, col), count), count);
      }
    });
  }
};
