// The calls that the host compiler's sanitizers insert, answered by `emu` in place of their runtimes.
#pragma once

#define TE_UNTRACED __attribute__((noinline, no_sanitize("thread")))

struct CheckedPlace {
  const char* file;
  int line;
};

TE_UNTRACED inline void stop_at(const char* what, const void* place) {
  te_machine.stop(what, static_cast<const CheckedPlace*>(place)->file, static_cast<const CheckedPlace*>(place)->line);
}

extern "C" {
TE_UNTRACED void __ubsan_handle_out_of_bounds_abort(void* place, void*) {
  stop_at("indexed past the end of an array", place);
  __builtin_trap();
}

TE_UNTRACED void __ubsan_handle_type_mismatch_v1_abort(void* place, void*) {
  stop_at("made a misaligned access", place);
  __builtin_trap();
}

// Defined only for the run that looks for the cause of a race.
#ifdef TE_TRACE
#define TE_TRACE_HOOK(name, bytes, writes, ...) \
  TE_UNTRACED void name(void* at, ##__VA_ARGS__) { te_machine.trace(at, bytes, writes, __builtin_return_address(0)); }
#define TE_TRACE_HOOKS(bytes)                               \
  TE_TRACE_HOOK(__tsan_read##bytes, bytes, false)           \
  TE_TRACE_HOOK(__tsan_write##bytes, bytes, true)           \
  TE_TRACE_HOOK(__tsan_unaligned_read##bytes, bytes, false) \
  TE_TRACE_HOOK(__tsan_unaligned_write##bytes, bytes, true)

TE_TRACE_HOOKS(1)
TE_TRACE_HOOKS(2)
TE_TRACE_HOOKS(4)
TE_TRACE_HOOKS(8)
TE_TRACE_HOOKS(16)
TE_TRACE_HOOK(__tsan_read_range, size, false, long size)
TE_TRACE_HOOK(__tsan_write_range, size, true, long size)
TE_UNTRACED void __tsan_init() {}
TE_UNTRACED void __tsan_func_entry(void*) {}
TE_UNTRACED void __tsan_func_exit(void*) {}
TE_UNTRACED void* __tsan_memset(void* to, int byte, u64 bytes) { return __builtin_memset(to, byte, bytes); }
TE_UNTRACED void* __tsan_memcpy(void* to, const void* from, u64 bytes) { return __builtin_memcpy(to, from, bytes); }
#endif
}
