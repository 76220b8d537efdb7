// Runs a grid of a kernel that was compiled with kernels/prelude/emu.h. It makes none of `emu`'s checks.
#pragma once
#include <ucontext.h>

#include <cstring>
#include <memory>
#include <vector>

namespace fibers {

struct Machine {
  unsigned abi, thread[3], block[3], block_size[3], grid_size[3];
  void* dynamic_shared;
  void (*barrier)(const char*, int);
  const char* (*exchange)(const void*, unsigned, const char*, int);
};

struct Kernel {
  Machine* machine;
  void (*run)(const void* arguments);
};

enum Pause { kExchange, kBarrier, kFinished };

constexpr size_t kStackBytes = 128 << 10, kExchangeBytes = 128;

inline struct Turn {
  Kernel kernel;
  const void* arguments;
  ucontext_t scheduler, *fiber;
  Pause pause;
  unsigned lane, round;
  alignas(64) char boards[2][64 * kExchangeBytes];
} turn;

inline void pause(Pause why) {
  turn.pause = why;
  swapcontext(turn.fiber, &turn.scheduler);
}

inline const char* exchange(const void* mine, unsigned bytes, const char*, int) {
  char* board = turn.boards[turn.round % 2];
  std::memcpy(board + turn.lane * kExchangeBytes, mine, bytes);
  pause(kExchange);
  return board;
}

inline void body() {
  for (;;) turn.kernel.run(turn.arguments), pause(kFinished);
}

inline void run(Kernel kernel, unsigned blocks, unsigned threads, unsigned warp, unsigned shared,
                const void* arguments) {
  const std::unique_ptr<char[]> stacks(new char[threads * kStackBytes]), dynamic_shared(new char[shared]);
  std::vector<ucontext_t> contexts(threads);
  for (unsigned thread = 0; thread < threads; ++thread) {
    getcontext(&contexts[thread]);
    contexts[thread].uc_stack = {&stacks[thread * kStackBytes], 0, kStackBytes};
    makecontext(&contexts[thread], body, 0);
  }
  turn.kernel = kernel, turn.arguments = arguments;
  Machine& machine = *kernel.machine;
  machine = {machine.abi, {}, {}, {threads, 1, 1}, {blocks, 1, 1}, dynamic_shared.get()};
  machine.barrier = [](const char*, int) { pause(kBarrier); };
  machine.exchange = exchange;

  const auto run_warp = [&](unsigned first) {
    do {
      ++turn.round;
      for (turn.lane = 0; turn.lane < warp && first + turn.lane < threads; ++turn.lane) {
        machine.thread[0] = first + turn.lane;
        swapcontext(&turn.scheduler, turn.fiber = &contexts[first + turn.lane]);
      }
    } while (turn.pause == kExchange);
  };
  for (; machine.block[0] < blocks; ++machine.block[0]) {
    do {
      for (unsigned first = 0; first < threads; first += warp) run_warp(first);
    } while (turn.pause == kBarrier);
  }
}

}  // namespace fibers
