//! The boundary between a kernel and the emulator: a fiber per GPU thread, and the calls that pause one.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::{fmt, io, ptr};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};

use super::abi::{EXCHANGE_BYTES, MACHINE_ABI, Machine};
use super::module::Module;
use super::races;

const MOST_LANES: usize = 64;
const STACK_BYTES: usize = 256 << 10;

/// A string literal of a kernel, which lives as long as the process.
#[derive(Clone, Copy, PartialEq)]
pub struct Literal(*const c_char);

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the prelude passes only string literals, and modules are never unloaded.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy().fmt(f)
    }
}

/// A line of a kernel's source.
#[derive(Clone, Copy, PartialEq)]
pub struct Site(Literal, i32);

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

/// Why a thread gave up its turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    Barrier(Site),
    /// It waits for the rest of its warp, in a shuffle or a matrix instruction.
    Exchange(Site),
    Finished,
    /// A check stopped it, for the reason that [`Threads::reason`] gives.
    Stopped(Site),
}

/// What the lanes of a warp put in for one exchange.
#[repr(align(64))]
struct ExchangeBuffer([u8; MOST_LANES * EXCHANGE_BYTES]);

/// What the running fiber needs. Only one runs at a time.
struct RunningFiber {
    yielder: Cell<*const Yielder<(), Pause>>,
    entry: Cell<Option<(&'static Module, *const u8)>>,
    exchange_buffer: Cell<*mut u8>,
    lane: Cell<usize>,
    reason: Cell<Literal>,
}

thread_local! {
    static RUNNING: RunningFiber = const {
        RunningFiber {
            yielder: Cell::new(ptr::null()),
            entry: Cell::new(None),
            exchange_buffer: Cell::new(ptr::null_mut()),
            lane: Cell::new(0),
            reason: Cell::new(Literal(c"".as_ptr())),
        }
    };
}

/// Gives the turn back to the scheduler.
///
/// # Safety
/// The caller must be running on a fiber.
#[inline(always)]
unsafe fn pause(why: Pause) {
    let yielder = RUNNING.with(|running| running.yielder.get());
    // SAFETY: each fiber sets its own yielder whenever it gets its turn.
    unsafe { &*yielder }.suspend(why);
    RUNNING.with(|running| running.yielder.set(yielder));
}

/// # Safety
/// Only a kernel on its fiber may call this, and `file` must be a string literal.
unsafe extern "C" fn barrier(file: *const c_char, line: i32) {
    // SAFETY: the caller is a kernel on its fiber.
    unsafe { pause(Pause::Barrier(Site(Literal(file), line))) };
}

/// # Safety
/// As for [`barrier`], and `mine` must point to `bytes` bytes.
unsafe extern "C" fn exchange(mine: *const u8, bytes: u32, file: *const c_char, line: i32) -> *const u8 {
    let (exchange_buffer, lane) = RUNNING.with(|running| (running.exchange_buffer.get(), running.lane.get()));
    // SAFETY: the exchange buffer has a slot for each lane, and `mine` points to `bytes` bytes.
    unsafe {
        ptr::copy_nonoverlapping(mine, exchange_buffer.add(lane * EXCHANGE_BYTES), EXCHANGE_BYTES.min(bytes as usize))
    };
    // SAFETY: the caller is a kernel on its fiber.
    unsafe { pause(Pause::Exchange(Site(Literal(file), line))) };
    exchange_buffer
}

/// # Safety
/// As for [`barrier`], and `what` must be a string literal too.
unsafe extern "C" fn stop(what: *const c_char, file: *const c_char, line: i32) {
    RUNNING.with(|running| running.reason.set(Literal(what)));
    // SAFETY: the caller is a kernel on its fiber.
    unsafe { pause(Pause::Stopped(Site(Literal(file), line))) };
}

struct Fiber(Coroutine<(), Pause, (), DefaultStack>);

impl Fiber {
    /// It runs the current entry once for each block, for ever, so that its stack is made only once.
    fn new() -> io::Result<Self> {
        let body = |yielder: &Yielder<(), Pause>, ()| {
            RUNNING.with(|running| running.yielder.set(yielder));
            while let Some((module, arguments)) = RUNNING.with(|running| running.entry.get()) {
                // SAFETY: the caller of `begin_launch` vouches for the arguments, and this closure is the fiber.
                unsafe {
                    (module.run)(arguments);
                    pause(Pause::Finished);
                }
            }
        };
        Ok(Self(Coroutine::with_stack(DefaultStack::new(STACK_BYTES)?, body)))
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: nothing on the stack has a destructor, and unwinding through C++ is no option.
        unsafe { self.0.force_reset() };
    }
}

/// The threads of a block. Keep it between launches, unless one ended with threads half-way.
pub struct Threads {
    fibers: Vec<Fiber>,
    /// Two, because a lane may start the next exchange while others still read the last.
    exchange_buffers: Box<[ExchangeBuffer; 2]>,
    arguments: Vec<u64>,
}

impl Threads {
    pub fn new() -> Self {
        let exchange_buffers = Box::new([const { ExchangeBuffer([0; MOST_LANES * EXCHANGE_BYTES]) }; 2]);
        Self { fibers: Vec::new(), exchange_buffers, arguments: Vec::new() }
    }

    /// # Safety
    /// 1. `arguments` must be the `Args` of the module's kernel, which will run in this process.
    /// 2. `dynamic_shared` must stay valid for as long as threads of this launch are resumed.
    pub unsafe fn begin_launch(
        &mut self,
        module: &'static Module,
        blocks: u32,
        threads: u32,
        arguments: &[u8],
        dynamic_shared: *mut u8,
    ) -> io::Result<()> {
        while self.fibers.len() < threads as usize {
            self.fibers.push(Fiber::new()?);
        }
        self.arguments = arguments.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
        RUNNING.with(|running| running.entry.set(Some((module, self.arguments.as_ptr().cast()))));
        let (block_size, grid_size, trace) = ([threads, 1, 1], [blocks, 1, 1], races::record);
        let machine = Machine {
            abi: MACHINE_ABI,
            thread: [0; 3],
            block: [0; 3],
            block_size,
            grid_size,
            dynamic_shared,
            barrier,
            exchange,
            stop,
            trace,
        };
        // SAFETY: the module exports a `Machine`, and none of its code is running.
        unsafe { module.machine.write(machine) };
        Ok(())
    }

    pub fn begin_block(&mut self, module: &Module, block: u32, poison: u8) {
        // SAFETY: both belong to the module, whose threads have all finished the block before.
        unsafe {
            (*module.machine).block[0] = block;
            (*module.static_shared).fill(poison);
        }
    }

    /// Call before each round of turns in a warp.
    pub fn begin_round(&mut self, round: usize) {
        RUNNING.with(|running| running.exchange_buffer.set(self.exchange_buffers[round % 2].0.as_mut_ptr()));
    }

    /// Runs one thread until it pauses.
    #[inline(always)]
    pub fn resume(&mut self, module: &Module, thread: u32, lane: u32) -> Pause {
        RUNNING.with(|running| running.lane.set(lane as usize % MOST_LANES));
        // SAFETY: the module exports a `Machine`, and its threads are all paused.
        unsafe { (*module.machine).thread[0] = thread };
        self.fibers[thread as usize].0.resume(()).as_yield().expect("fibers run for as long as there is an entry")
    }

    /// What the thread that was [stopped](Pause::Stopped) did.
    pub fn reason(&self) -> Literal {
        RUNNING.with(|running| running.reason.get())
    }
}
