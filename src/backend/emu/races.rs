//! Names the two lines of a data race, from the memory accesses of a traced launch.
//!
//! It runs only after a result was seen to depend on thread order, so it explains and never convicts.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use te_check_reports::FailureKind;

use super::memory::Fenced;
use super::module::Module;
use crate::backend::Stop;

/// Tracing is slow, and a missing barrier is missing in every block.
const TRACED_BLOCKS: usize = 4;

#[derive(Clone, Copy)]
struct Access {
    thread: u32,
    writes: bool,
    instruction: usize,
}

struct Trace {
    module: &'static Module,
    shared: [Range<usize>; 2],
    /// For each byte touched since the last barrier: its last write, and its first read.
    bytes: HashMap<usize, [Option<Access>; 2]>,
    race: Option<(usize, [Access; 2])>,
}

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// `position` counts the blocks of this launch.
pub fn begin_block(module: &'static Module, position: usize, dynamic_shared: &Fenced) {
    let span = |start: *mut u8, len: usize| start as usize..start as usize + len;
    let shared = [
        span(module.static_shared.cast(), module.static_shared.len()),
        span(dynamic_shared.start(), dynamic_shared.buffer.len()),
    ];
    TRACE.set((position < TRACED_BLOCKS).then(|| Trace { module, shared, bytes: HashMap::new(), race: None }));
}

pub extern "C" fn record(address: usize, bytes: usize, writes: bool, return_address: usize) {
    TRACE.with_borrow_mut(|trace| {
        let Some(trace) = trace.as_mut().filter(|trace| trace.race.is_none()) else { return };
        let this = Access { thread: trace.module.position().1, writes, instruction: return_address - 1 };
        for byte in address..address + bytes {
            let [write, read] = trace.bytes.entry(byte).or_default();
            let mut rivals = write.iter().chain(read.iter().filter(|_| writes));
            if let Some(&earlier) = rivals.find(|earlier| earlier.thread != this.thread) {
                trace.race = Some((byte, [earlier, this]));
                return;
            }
            if writes { *write = Some(this) } else { *read = read.or(Some(this)) }
        }
    });
}

/// A barrier orders everything before it, so this reports what raced since the last and starts afresh.
pub fn pass_barrier(module: &Module) -> Result<(), Stop> {
    let race = TRACE.with_borrow_mut(|trace| {
        let trace = trace.as_mut()?;
        trace.bytes.clear();
        let (byte, accesses) = trace.race?;
        Some((trace.shared.iter().any(|span| span.contains(&byte)), accesses))
    });
    let Some((in_shared, accesses)) = race else { return Ok(()) };
    let [first, second] = accesses.map(|Access { thread, writes, instruction }| {
        let place = module.locate(instruction).map_or(String::new(), |place| format!(" at {place}"));
        format!("thread {thread} {}{place}", if writes { "writes" } else { "reads" })
    });
    let memory = if in_shared { "shared" } else { "global" };
    let message =
        format!("a race on {memory} memory in {}, with no barrier between these:\n{first}\n{second}", module.label);
    Err(Stop::failed(FailureKind::Nondeterministic, message))
}
