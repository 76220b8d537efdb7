// Calls a function of Transformer Engine, and catches what it throws. Rust can do neither for a signature that is
// chosen at run time.
//
// On these two ABIs, integers and pointers fill their own registers and then 8-byte stack slots, floats fill theirs,
// and the caller clears the stack. So one call with more of each than any function takes serves them all.
#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "the te backend knows the calling conventions of Linux on x86-64 and AArch64"
#endif

#include <cstdint>
#include <cstdio>
#include <exception>
#include <utility>

namespace {

// As `Frame` in library.rs.
struct Frame {
  std::uint64_t words[64];
  // A float is passed in the low half of the register that would hold a double.
  double floats[8];
};

template <std::size_t... Word, std::size_t... Float>
std::uint64_t call(void* function, const Frame& frame, std::index_sequence<Word...>, std::index_sequence<Float...>) {
  using Function = std::uint64_t(decltype(+frame.words[Word])..., decltype(+frame.floats[Float])...);
  return reinterpret_cast<Function*>(function)(frame.words[Word]..., frame.floats[Float]...);
}

}  // namespace

extern "C" bool te_check_guarded_call(void* function, const Frame* frame, std::uint64_t* result, char* message,
                                      std::size_t room) {
  try {
    *result = call(function, *frame, std::make_index_sequence<64>(), std::make_index_sequence<8>());
    return true;
  } catch (const std::exception& error) {
    std::snprintf(message, room, "%s", error.what());
  } catch (const char* text) {
    std::snprintf(message, room, "%s", text);
  } catch (...) {
    std::snprintf(message, room, "an exception that is no std::exception");
  }
  return false;
}
