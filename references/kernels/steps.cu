// The steps of a formula that are kept in memory, apart from the matrix products themselves. `Reader` is generated from
// the formula, and gives any element of the step's argument.
#include "judge/maps.h"
#include "judge/threads.h"

namespace judge {

// Keeps the elements as they are.
template <class Reader>
struct Keep : Strided {
  struct Args {
    Words words;
    Kept kept;
  };

  static TE_INLINE void run(const Args& args) {
    for (i64 i = first(); i < args.kept.len; i += stride()) args.kept.set(i, Reader::read(args.words, i));
  }
};

// A row is cut into parts, each of which takes every `parts`th run of its elements. A second kernel joins the parts.
struct Rows {
  static constexpr int kRun = 8;
  i64 rows, length, parts;
};

struct PartOfSum {
  double size, fractions, repeats;
  Element total;
};

template <class Reader>
struct SumParts : Strided {
  struct Args {
    Words words;
    Rows shape;
    // The bits of a term that f32 may lose in a sum of this length.
    u64 rounding_bits;
    PartOfSum* parts;
  };

  static TE_INLINE void run(const Args& args) {
    const Rows shape = args.shape;
    for (i64 i = first(); i < shape.rows * shape.parts; i += stride()) {
      const u32 row_start = i / shape.parts * shape.length;
      PartOfSum part{};
      for (i64 start = i % shape.parts * Rows::kRun; start < shape.length; start += shape.parts * Rows::kRun) {
        double before = start > 0 ? Reader::read(args.words, row_start + start - 1).ball.value : 0.0;
        TE_ROLLED
        for (i64 at = start; at < lesser(start + Rows::kRun, shape.length); ++at) {
          const Element term = Reader::read(args.words, row_start + at);
          const double value = term.ball.value;
          part.total.ball = {part.total.ball.value + value, part.total.ball.radius + term.ball.radius};
          TE_EACH_SAMPLE(k) part.total.samples[k] += term.samples[k];
          part.size += size_of(value);
          part.fractions += !is_integer(value);
          part.repeats += value == before && (bits_of(value) & args.rounding_bits) != 0;
          before = value;
        }
      }
      args.parts[i] = part;
    }
  }
};

struct JoinSums : Strided {
  struct Args {
    Noise noise;
    Rows shape;
    const PartOfSum* parts;
    i64 of_integers;
    Kept kept;
  };

  static TE_INLINE void run(const Args& args) {
    for (i64 row = first(); row < args.shape.rows; row += stride()) {
      PartOfSum all{};
      for (i64 i = row * args.shape.parts; i < (row + 1) * args.shape.parts; ++i) {
        const PartOfSum& part = args.parts[i];
        all.total.ball = {all.total.ball.value + part.total.ball.value, all.total.ball.radius + part.total.ball.radius};
        TE_EACH_SAMPLE(k) all.total.samples[k] += part.total.samples[k];
        all.size += part.size, all.fractions += part.fractions, all.repeats += part.repeats;
      }
      Element& sum = all.total;
      const double own =
          args.of_integers ? 0.0
                           : sum_radius(args.shape.length, sum.ball.value, all.size, all.fractions == 0.0, all.repeats);
      sum.ball = Ball{sum.ball.value, sum.ball.radius + own}.undefined_if(!is_finite(sum.ball.value));
      args.noise.add_arithmetic(sum, row, own);
      args.kept.set(row, sum);
    }
  }
};

// The largest value so far and its first place, and the least and the most that the largest element may be.
struct PartOfLargest {
  double value, least, most;
  i64 place;

  static TE_INLINE PartOfLargest none(i64 place) { return {-infinity(), -infinity(), -infinity(), place}; }

  TE_INLINE void add(const PartOfLargest& other) {
    if (other.value > value || (other.value == value && other.place < place)) value = other.value, place = other.place;
    least = greater(other.least, least), most = greater(other.most, most);
  }
};

struct LargestArgs {
  Words words;
  Rows shape;
  PartOfLargest* parts;
  Kept kept;
};

template <class Reader>
struct LargestParts : Strided {
  using Args = LargestArgs;

  static TE_INLINE void run(const Args& args) {
    const Rows shape = args.shape;
    for (i64 i = first(); i < shape.rows * shape.parts; i += stride()) {
      const i64 row_start = i / shape.parts * shape.length;
      PartOfLargest part = PartOfLargest::none(row_start);
      for (i64 place = row_start + i % shape.parts; place < row_start + shape.length; place += shape.parts) {
        const Ball x = Reader::read(args.words, place).ball;
        part.add({x.value, x.value - x.radius, x.is_defined() ? x.value + x.radius : infinity(), place});
      }
      args.parts[i] = part;
    }
  }
};

template <class Reader>
struct JoinLargest : Strided {
  using Args = LargestArgs;

  static TE_INLINE void run(const Args& args) {
    for (i64 row = first(); row < args.shape.rows; row += stride()) {
      PartOfLargest all = PartOfLargest::none(row * args.shape.length);
      for (i64 i = row * args.shape.parts; i < (row + 1) * args.shape.parts; ++i) all.add(args.parts[i]);
      Element largest = Reader::read(args.words, all.place);
      const double radius = is_finite(all.value) ? greater(all.most - all.value, all.value - all.least) : 0.0;
      largest.ball = Ball{all.value, radius}.undefined_if(all.most == infinity());
      largest.forget_samples_if_exact();
      args.kept.set(row, largest);
    }
  }
};

// The lines of a product's operand, each padded with zeros to `stride` elements. A plane that is not needed is null.
struct Planes {
  double* values;
  // What the narrow products take. The samples are 32 planes.
  bf16 *sizes, *squares, *signs, *radii, *narrow_values, *samples;
  i64 lines, length, stride;
};

template <class Reader>
struct LayOut : Strided {
  struct Args {
    Words words;
    Planes planes;
  };

  static TE_INLINE void run(const Args& args) {
    const Planes& planes = args.planes;
    const i64 len = planes.lines * planes.stride;
    for (i64 i = first(); i < len; i += stride()) {
      const i64 line = i / planes.stride, at = i % planes.stride;
      const Element element = at < planes.length ? Reader::read(args.words, line * planes.length + at) : input(0.0);
      const Ball x = element.ball;
      const float value = x.value;
      // A NaN spoils every total that this element is part of, which leaves those to the CPU.
      planes.values[i] = x.is_defined() && is_finite(x.value) ? x.value : not_a_number();
      planes.sizes[i] = bf16::from(fabsf(value));
      if (planes.squares) planes.squares[i] = bf16::from(value * value);
      if (planes.signs) planes.signs[i] = bf16::from((x.value > 0.0) - (x.value < 0.0));
      if (planes.radii) planes.radii[i] = bf16::from(x.radius);
      if (planes.narrow_values) planes.narrow_values[i] = bf16::from(value);
      if (planes.samples) TE_EACH_SAMPLE(k) planes.samples[k * len + i] = bf16::from(element.samples[k]);
    }
  }
};

// A block takes one line.
struct DescribeLines : Strided {
  struct Args {
    Planes planes;
    Line* lines;
  };

  static TE_INLINE void run(const Args& args) {
    const i64 length = args.planes.length;
    for (i64 line = blockIdx.x; line < args.planes.lines; line += gridDim.x) {
      const double* values = args.planes.values + line * args.planes.stride;
      double largest[1] = {}, counts[2] = {};
      for (i64 at = threadIdx.x; at < length; at += kThreads) {
        largest[0] = greater(size_of(values[at]), largest[0]);
        counts[0] += values[at] != whole_below(values[at]);
        counts[1] += at > 0 && values[at] != 0.0 && values[at] == values[at - 1];
      }
      over_block<Larger>(largest);
      over_block<Plus>(counts);
      if (threadIdx.x == 0)
        args.lines[line] = {largest[0], counts[0] == 0.0 ? 1.0 : 0.0, counts[1] / greater<i64>(length, 1)};
    }
  }
};

// Gives each total of a product its radius, and adds the product's own errors to the samples that it has inherited.
struct FinishProduct : Strided {
  struct Args {
    Noise noise;
    Kept kept;
    const float *sizes, *squares, *surpluses, *inherited;
    const Line *left, *right;
    i64 m, n, length, of_integers;
    // The kernel may add in either way.
    Accumulation ways[2];
    i64 way_count;
  };

  static TE_INLINE void run(const Args& args) {
    for (i64 i = first(); i < args.kept.len; i += stride()) {
      const u32 row = static_cast<u32>(i) / static_cast<u32>(args.n), batch = row / static_cast<u32>(args.m);
      const Line a = args.left[row], b = args.right[batch * args.n + i - row * args.n];
      const Dot dot{args.kept.values[i], args.sizes[i], args.squares ? args.squares[i] : 0.0f,
                    args.surpluses ? args.surpluses[i] : 0.0f};
      double own = args.ways[0].radius(args.length, dot, a, b);
      if (args.way_count > 1) own = greater(args.ways[1].radius(args.length, dot, a, b), own);
      if (args.of_integers) own = 0.0;
      const double radius = own + (args.inherited ? args.inherited[i] : 0.0f);
      Element element = unsampled(Ball{dot.total, radius}.undefined_if(!is_finite(dot.total + radius + dot.squares)));
      if (args.kept.samples) {
        TE_EACH_SAMPLE(k) element.samples[k] = args.kept.samples[k * args.kept.len + i];
        args.noise.add_arithmetic(element, i, own);
        element.forget_samples_if_exact();
      }
      args.kept.set(i, element);
    }
  }
};

}  // namespace judge
