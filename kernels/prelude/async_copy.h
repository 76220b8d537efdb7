// Copies from global to shared memory that land while the thread goes on: NVIDIA's `cp.async`, and its twin.
//
// A thread starts copies, closes them into a batch with `commit`, and with `wait<N>` waits for all its batches but the
// last N. Other threads see them after a barrier. An arch with no such instruction copies at once.
#pragma once
#include "prelude/prelude.h"

class Copies {
 public:
  // Takes the first `count` elements, and zeros for the rest. A part of a pack, or an unaligned one, is copied at once.
  template <class T, int N>
  TE_INLINE void fetch(Pack<T, N>& target, const T* source, i64 count) {
    if (count >= N && is_aligned_for<Pack<T, N>>(source)) {
      start(target, source);
    } else {
      target = load_pack<N>(source, count);
    }
  }

  // `source` is aligned for the pack.
  template <class T, int N>
  TE_INLINE void start(Pack<T, N>& target, const T* source) {
    static_assert(sizeof(target) == sizeof(Bytes));
    start_bytes(reinterpret_cast<Bytes*>(&target), reinterpret_cast<const Bytes*>(source));
  }

 private:
  using Bytes = Pack<u32, 4>;

#if defined(TE_HAS_MMA) && defined(TE_TARGET_CUDA)
  TE_INLINE void start_bytes(Bytes* target, const Bytes* source) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(target)), "l"(source) : "memory");
  }

 public:
  TE_INLINE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  template <int kPending>
  TE_INLINE void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#ifdef TE_HAS_WGMMA
    // `wgmma` reads by another route, which sees no write that has not passed this fence.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

#elif defined(TE_HAS_MMA) && defined(TE_TARGET_EMU)
  // The twin spoils the target as early as hardware may, and fills it as late. So a missing wait gives NaN.
  static constexpr int kMostPending = 64;
  struct Pending {
    Bytes bytes, *target;
    int batch;
  } pending_[kMostPending];
  int started_ = 0, landed_ = 0, batches_ = 0;

  void start_bytes(Bytes* target, const Bytes* source) {
    if (started_ - landed_ == kMostPending) __trap();
    pending_[started_++ % kMostPending] = {*source, target, batches_};
    *target = {{~0u, ~0u, ~0u, ~0u}};
  }

 public:
  void commit() { ++batches_; }

  template <int kPending>
  void wait() {
    for (; landed_ < started_; ++landed_) {
      const Pending& copy = pending_[landed_ % kMostPending];
      if (copy.batch >= batches_ - kPending) return;
      *copy.target = copy.bytes;
    }
  }

#else
  TE_INLINE void start_bytes(Bytes* target, const Bytes* source) { *target = *source; }

 public:
  TE_INLINE void commit() {}

  template <int kPending>
  TE_INLINE void wait() {}
#endif
};
