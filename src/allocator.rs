//! The global allocator, and what keeps it within a limit on the address space such as `ulimit -v`.

use std::ffi::{c_int, c_long};

use rustix::process::{Resource, getrlimit};

/// It keeps freed memory for a moment, and asks for huge pages. Faulting in each tensor anew took longer than judging it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_arena_reserve` in mimalloc.h, which the crate does not export. Its value is in KiB.
const ARENA_RESERVE: c_int = 23;
const SMALL_ARENA_KIB: c_long = 64 << 10;

unsafe extern "C" {
    fn mi_option_set(option: c_int, value: c_long);
}

/// Rust's runtime allocates before `main`, so the loader must make this call.
// SAFETY: the function needs nothing of Rust's runtime. It does not allocate, and it cannot panic.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = fit_address_space;

/// mimalloc reserves 1 GiB of address space at a time, and glibc 64 MiB for each thread. That costs nothing without a
/// limit, but under `ulimit -v` it leaves no room to map a large file.
extern "C" fn fit_address_space() {
    if getrlimit(Resource::As).current.is_none() {
        return;
    }
    // SAFETY: each call only stores a setting, and no other thread exists yet that could read it.
    unsafe {
        mi_option_set(ARENA_RESERVE, SMALL_ARENA_KIB);
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
