// What the attention kernels share: where heads lie, and which keys a query sees.
#pragma once
#include "common/exponentials.h"

// A tensor with a run of elements for each batch, token and head. An absent one has a null `data`.
template <class T>
struct Heads {
  T* data;
  i64 batch_stride, token_stride, head_stride;

  TE_INLINE T* at(i64 batch, i64 token, i64 head) const {
    return data + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

// The queries or the keys of one sequence.
struct Tokens {
  i64 first;
  // `room` includes the padding after them.
  int count, room;
};

// The queries or the keys of all sequences.
struct Side {
  // Null if every sequence is full.
  const int* prefix_sums;
  // Where sequences that lie back to back start. It differs from `prefix_sums` if there are gaps between them.
  const int* starts;
  i64 tokens, heads;

  TE_INLINE Tokens of(int sequence, bool back_to_back) const {
    const int all = tokens, count = prefix_sums ? prefix_sums[sequence + 1] - prefix_sums[sequence] : all;
    if (!back_to_back) return {0, count, all};
    return {starts[sequence], count, starts[sequence + 1] - starts[sequence]};
  }
};

// The tokens of one sequence and head that a block writes.
struct Share {
  i64 batch;
  int head;
  Tokens queries, keys;
  // Counted from the start of the sequence. `end` includes padding.
  int first, end;
  int sequence;
};

struct Span {
  int first, end;
};

TE_INLINE int clamped(i64 value, int least, int most) { return value < least ? least : value > most ? most : value; }

// The scores apart from the products: what is hidden, added and dropped.
template <class Bias>
struct Scores {
  Side queries, keys;
  i64 sequences, d, d_v;
  // Each has a run of keys for a query.
  Heads<const u8> mask;
  Heads<const Bias> bias;
  Heads<const u8> keep;
  const float* slopes;
  // With `has_sink`, null means a sink of 0.
  const float* sinks;
  // How far before and after the diagonal a query sees, or -1.
  int left, right;
  int bottom_right, back_to_back, has_sink;
  // A `softcap` of 0 means none.
  float scale, dropout, softcap;

  // The host starts `tokens / kTile + sequences` blocks a head for sequences that lie back to back, which is enough.
  template <int kTile>
  TE_INLINE Share find_share(bool of_keys) const {
    const Side& side = of_keys ? keys : queries;
    // The last queries see the most keys under a causal mask, so they go first.
    i64 tile = (of_keys ? blockIdx.x : gridDim.x - 1 - blockIdx.x) / side.heads;
    int sequence = 0;
    if (back_to_back) {
      for (; sequence + 1 < sequences && tile >= ceil_div(side.of(sequence, true).room, kTile); ++sequence) {
        tile -= ceil_div(side.of(sequence, true).room, kTile);
      }
    } else {
      sequence = tile % sequences;
      tile /= sequences;
    }
    return {back_to_back ? 0 : sequence,
            static_cast<int>(blockIdx.x % side.heads),
            queries.of(sequence, back_to_back),
            keys.of(sequence, back_to_back),
            static_cast<int>(tile * kTile),
            side.of(sequence, back_to_back).room,
            sequence};
  }

  // Calls `visit(batch, token)` for each query of each sequence. The block's threads share them.
  template <int kThreads, class F>
  TE_INLINE void for_each_query(F visit) const {
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const Tokens own = queries.of(sequence, back_to_back);
      for (int query = threadIdx.x; query < own.count; query += kThreads)
        visit(back_to_back ? 0 : sequence, own.first + query);
    }
  }

  TE_INLINE float sink(int head) const { return sinks ? sinks[head] : 0.0f; }

  TE_INLINE int shift(const Share& share) const { return bottom_right ? share.keys.count - share.queries.count : 0; }

  // The keys that any of these queries sees, before an arbitrary mask.
  TE_INLINE Span keys_of(const Share& share, Span span) const {
    const i64 offset = shift(share), end = clamped(span.end, 0, share.queries.count);
    if (span.first >= end) return {0, 0};
    return {left < 0 ? 0 : clamped(span.first + offset - left, 0, share.keys.count),
            right < 0 ? share.keys.count : clamped(end + offset + right, 0, share.keys.count)};
  }

  // The keys that every one of these queries sees.
  TE_INLINE Span keys_of_every(const Share& share, Span span) const {
    if (span.end > share.queries.count) return {0, 0};
    return {keys_of(share, {span.end - 1, span.end}).first, keys_of(share, {span.first, span.first + 1}).end};
  }

  // The queries that see any of these keys.
  TE_INLINE Span queries_of(const Share& share, Span span) const {
    const i64 offset = shift(share), end = clamped(span.end, 0, share.keys.count);
    if (span.first >= end) return {0, 0};
    return {right < 0 ? 0 : clamped(span.first - offset - right, 0, share.queries.count),
            left < 0 ? share.queries.count : clamped(end - offset + left, 0, share.queries.count)};
  }

  TE_INLINE bool in_band(const Share& share, int query, int key) const {
    const int ahead = key - query - shift(share);
    // With no short cuts, which would become branches.
    return (query < share.queries.count) & (key < share.keys.count) & ((left < 0) | (ahead >= -left)) &
           ((right < 0) | (ahead <= right));
  }

  TE_INLINE bool has_addends() const { return mask.data || bias.data || slopes; }

  // Whether all these scores are just the scaled products.
  TE_INLINE bool are_plain(const Share& share, Span queries, Span keys) const {
    return !has_addends() && in_band(share, queries.first, keys.end - 1) && in_band(share, queries.end - 1, keys.first);
  }

  template <class T>
  TE_INLINE T* entry(Heads<T> tensor, const Share& share, int head, int query, int key) const {
    return tensor.at(share.batch, share.queries.first + query, head) + share.keys.first + key;
  }

  // What is added to a scaled product: minus infinity if the key is hidden.
  TE_INLINE float addend(const Share& share, int head, int query, int key) const {
    if (!in_band(share, query, key) || (mask.data && *entry(mask, share, head, query, key))) return minus_infinity();
    if (bias.data) return entry(bias, share, head, query, key)->to_float();
    return slopes ? -slopes[head] * fabsf(static_cast<float>(query + shift(share) - key)) : 0.0f;
  }
};

// The value of an FP8 scale, which is null where there is none.
TE_INLINE float or_one(const float* scale) { return scale ? *scale : 1.0f; }

constexpr float kLog2E = 1.44269504089f;
