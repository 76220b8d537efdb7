// The vectors of tokens, in shared memory and in fragments, and their products.
#pragma once
#include "common/swizzled_tile.h"

using Lay = FragmentLayout;

// Some tokens' vectors in shared memory, with zeros beyond the last token and the last channel.
template <class T, int kTokens, int kWidth>
struct VectorTile {
  // The gap moves each token to other banks.
  static constexpr int kStride = kWidth + 16 / sizeof(T);
  alignas(16) T item[kTokens][kStride];

  // Like that of a SwizzledTile. `Stored` may be narrower than T.
  template <int kThreads, class Stored>
  struct Feed {
    const Stored* next;
    i64 token_stride;

    TE_INLINE Feed(const Stored* first, i64 token_stride) : next(first), token_stride(token_stride) {}

    TE_INLINE void fill(Copies& copies, VectorTile& tile, int tokens, int width) const {
      constexpr int kPiece = 16 / sizeof(T), kPieces = kWidth / kPiece;
      for (int piece = threadIdx.x; piece < kTokens * kPieces; piece += kThreads) {
        const int token = piece / kPieces, channel = piece % kPieces * kPiece;
        const Stored* from = next + token * token_stride + channel;
        const int count = token < tokens ? width - channel : 0;
        Pack<T, kPiece>& target = *reinterpret_cast<Pack<T, kPiece>*>(&tile.item[token][channel]);
        if constexpr (kSame<T, Stored>) {
          copies.fetch(target, from, count);
        } else {
          float values[kPiece];
          load(values, from, count);
          target = narrow<T>(values);
        }
      }
    }

    TE_INLINE void go_down() { next += kTokens * token_stride; }
  };

  // sums[f] += own @ tile[16 f ..]^T, over the channels.
  template <int kFragments>
  TE_INLINE void add_products(FragmentSums (&sums)[kFragments], const Fragment<T> (&own)[kWidth / kFragment]) const {
    constexpr int kStep = kStepFragments<T>;
    TE_UNROLL
    for (int channel = 0; channel < kWidth / kFragment; channel += kStep) {
      TE_UNROLL
      for (int f = 0; f < kFragments; ++f) {
        Fragment<T> a[kStep], b[kStep];
        TE_UNROLL
        for (int i = 0; i < kStep; ++i) {
          a[i] = own[channel + i];
          b[i] = Fragment<T>::load(&item[f * kFragment][(channel + i) * kFragment], kStride);
        }
        multiply_add<T>(sums[f], a, b);
      }
    }
  }

  // sums += weights @ tile, over the tokens. The weights are rounded to the tile's type.
  TE_INLINE void add_weighted(FragmentSums (&sums)[kWidth / kFragment],
                              const FragmentSums (&weights)[kTokens / kFragment]) const {
    constexpr int kStep = kStepFragments<T>;
    TE_UNROLL
    for (int token = 0; token < kTokens / kFragment; token += kStep) {
      Fragment<T> a[kStep], b[kStep];
      TE_UNROLL
      for (int i = 0; i < kStep; ++i) a[i] = weights[token + i].template narrowed<T>();
      TE_UNROLL
      for (int f = 0; f < kWidth / kFragment; ++f) {
        TE_UNROLL
        for (int i = 0; i < kStep; ++i) {
          b[i] = Fragment<T>::load_transposed(&item[(token + i) * kFragment][f * kFragment], kStride);
        }
        multiply_add<T>(sums[f], a, b);
      }
    }
  }
};

// The same for `wgmma`, where the four teams of a warpgroup multiply together.
template <class T, int kTokens, int kWidth>
struct WarpgroupTile : SwizzledTile<T, kTokens, kWidth> {
  template <int kThreads, class>
  using Feed = typename SwizzledTile<T, kTokens, kWidth>::template Feed<kThreads>;

  // `own` cannot stay in registers: NVRTC 13.0 may overwrite an operand of `wgmma` that was loaded before a loop,
  // although the next turn needs it.
  TE_INLINE void add_products(FragmentSums (&sums)[kTokens / kFragment],
                              const SwizzledTile<T, kWarpgroupLines, kWidth>& own) const {
    Warpgroup<T>::begin(sums);
    TE_UNROLL
    for (int channel = 0; channel < kWidth; channel += kFragment)
      Warpgroup<T>::template step<true, true>(sums, own.describe(0, channel), this->describe(0, channel));
    Warpgroup<T>::commit();
    Warpgroup<T>::end(sums);
  }

  TE_INLINE void add_weighted(FragmentSums (&sums)[kWidth / kFragment],
                              const FragmentSums (&weights)[kTokens / kFragment]) const {
    Fragment<T> rounded[kTokens / kFragment];
    TE_UNROLL
    for (int token = 0; token < kTokens / kFragment; ++token) rounded[token] = weights[token].template narrowed<T>();
    Warpgroup<T>::begin(sums);
    TE_UNROLL
    for (int token = 0; token < kTokens / kFragment; ++token)
      Warpgroup<T>::template step<false>(sums, rounded[token], this->describe(token * kFragment, 0));
    Warpgroup<T>::commit();
    Warpgroup<T>::end(sums);
  }
};

// The vectors of 16 tokens, as operands that stay in registers. Tokens from `tokens` on are zeros.
template <class T, int N, class Stored>
TE_INLINE void load_own(Fragment<T> (&own)[N], const Stored* source, i64 token_stride, int tokens, int width) {
  TE_UNROLL
  for (int index = 0; index < N * Lay::kLines * Lay::kItems; ++index) {
    const int item = index % Lay::kItems, line = index / Lay::kItems % Lay::kLines,
              f = index / (Lay::kItems * Lay::kLines);
    const int token = Lay::line(line), channel = f * kFragment + Lay::place(item);
    const Stored value = token < tokens && channel < width ? source[token * token_stride + channel] : Stored{};
    if constexpr (kSame<T, Stored>) {
      own[f].line[line].item[item] = value;
    } else {
      own[f].line[line].item[item] = T::from(value.to_float());
    }
  }
}

// Writes one of this lane's lines, times `factor`.
template <class T, int N>
TE_INLINE void store_line(T* target, const FragmentSums (&sums)[N], int line, float factor, int width) {
  TE_UNROLL
  for (int f = 0; f < N; ++f) {
    TE_UNROLL
    for (int item = 0; item < Lay::kItems; item += Lay::kNeighbours) {
      const int channel = f * kFragment + Lay::place(item);
      float values[Lay::kNeighbours];
      TE_UNROLL
      for (int i = 0; i < Lay::kNeighbours; ++i) values[i] = sums[f].at[line][item + i] * factor;
      if (channel < width) store(target + channel, values, width - channel);
    }
  }
}

// A block has this many teams, each of which holds 16 tokens in fragments.
constexpr int kTeams = 4;
TE_INLINE int team_token() { return threadIdx.x / Lay::kLanes * kFragment; }
