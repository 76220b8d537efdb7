// Everything that a kernel may assume. It includes no system header, so every compiler takes it.
//
// The host defines TE_TARGET_CUDA, TE_TARGET_HIP or TE_TARGET_EMU, TE_WARP (lanes in a warp), TE_SHARED_BYTES (shared
// memory for a block), TE_HAS_<FEATURE> for each feature in the arch's file, and TE_HAS_FNUZ for that FP8 flavour.
//
// A kernel is a struct with a `geometry`, an `Args` and a `run`. The host appends
// `TE_ENTRY(name, Kernel<types>)` to the source, and reads the geometry back to size the grid.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int kWarp = TE_WARP;

struct Geometry {
  int threads;
  // The part of the problem that one block covers.
  int tile_rows = 1;
  int tile_cols = 1;
  int dynamic_shared_bytes = 0;
  // NVRTC leaves registers for this many blocks on a multiprocessor. With 0 it chooses.
  int resident_blocks = 0;
};

// What the host reads: the geometry, and the size of the arguments, which must match its own.
#define TE_DESCRIBE(Kernel)                                                          \
  {Kernel::geometry.threads, Kernel::geometry.tile_rows, Kernel::geometry.tile_cols, \
   Kernel::geometry.dynamic_shared_bytes, sizeof(typename Kernel::Args)}

#if defined(TE_TARGET_CUDA)
#include "prelude/cuda.h"
#elif defined(TE_TARGET_HIP)
#include "prelude/hip.h"
#elif defined(TE_TARGET_EMU)
#include "prelude/emu.h"
#endif

// Further parameters and arguments, by which `emu` learns the line from which a warp's lanes were told to meet.
#ifdef TE_TARGET_EMU
#define TE_CALLER , const char *file = __builtin_FILE(), int line = __builtin_LINE()
#define TE_FOR_CALLER , file, line
#define TE_ROLLED
#else
#define TE_CALLER
#define TE_FOR_CALLER
#define TE_ROLLED _Pragma("unroll 1")
#endif

#include "prelude/formats.h"
#include "prelude/memory.h"
#include "prelude/mma.h"
#include "prelude/reduce.h"
