//! What the emulator and a compiled kernel must agree on. `kernels/prelude/emu.h` has the same definitions in C++.

use std::ffi::c_char;

/// `kMachineAbi`: the version of [`Machine`].
pub const MACHINE_ABI: u32 = 1;
/// `kExchangeBytes`: the most that one lane passes to its warp in a shuffle or a matrix instruction.
pub const EXCHANGE_BYTES: usize = 128;

/// The global through which a kernel learns which thread it is, and calls back into the emulator.
#[repr(C)]
pub struct Machine {
    pub abi: u32,
    pub thread: [u32; 3],
    pub block: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub dynamic_shared: *mut u8,
    pub barrier: unsafe extern "C" fn(file: *const c_char, line: i32),
    pub exchange: unsafe extern "C" fn(mine: *const u8, bytes: u32, file: *const c_char, line: i32) -> *const u8,
    pub stop: unsafe extern "C" fn(what: *const c_char, file: *const c_char, line: i32),
    pub trace: extern "C" fn(address: usize, bytes: usize, writes: bool, return_address: usize),
}
