//! Turns a signal inside a kernel into the worker's last words: what happened, and at which line.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use te_check_reports::{Failure, FailureKind};

use super::machine::Pause;
use super::memory::Fenced;
use super::module::Module;

/// Sent to a worker that missed its deadline, to ask where it is.
pub const DEADLINE_SIGNAL: c_int = libc::SIGUSR1;
const SIGNAL_STACK_BYTES: usize = 1 << 20;

/// The launch in progress: its module, its buffers and its dynamic shared memory.
type Running = (&'static Module, *const [Fenced], *const Fenced);

thread_local! {
    static RUNNING: Cell<Option<Running>> = const { Cell::new(None) };
    static LAST_MEETING: Cell<Pause> = const { Cell::new(Pause::Finished) };
}

static LAST_WORDS: OnceLock<fn(Failure)> = OnceLock::new();

/// From now on, a fault in a kernel that this thread emulates goes to `last_words`, and ends the process.
pub fn report_faults(last_words: fn(Failure)) {
    LAST_WORDS.get_or_init(|| last_words);
}

pub(super) fn install_handlers() {
    let stack = vec![0u8; SIGNAL_STACK_BYTES].leak();
    // SAFETY: the stack is leaked, all zeros is a valid `sigaction`, and `handle` has the signature
    // that SA_SIGINFO calls for.
    unsafe {
        libc::sigaltstack(
            &libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() },
            std::ptr::null_mut(),
        );
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE, DEADLINE_SIGNAL] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// Runs `launch`, during which a signal is the kernel's doing.
pub(super) fn watching<T>(
    module: &'static Module,
    buffers: &[Fenced],
    shared: *const Fenced,
    launch: impl FnOnce() -> T,
) -> T {
    RUNNING.set(Some((module, buffers, shared)));
    LAST_MEETING.set(Pause::Finished);
    let result = launch();
    RUNNING.set(None);
    result
}

/// Remembers where a warp last met: the best clue when a deadline strikes outside the kernel's own code.
pub(super) fn note_meeting(pause: Pause) {
    LAST_MEETING.set(pause);
}

pub(super) fn position(module: &Module) -> String {
    let (block, thread) = module.position();
    format!("in block {block}, thread {thread}")
}

/// This allocates and starts a process, which a signal handler may not do in general. Here the
/// interrupted code is a kernel or its scheduler, and should it hold a lock, the runner kills the worker.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some((module, buffers, shared)), Some(last_words)) = (RUNNING.get(), LAST_WORDS.get()) else {
        // SAFETY: the default action is back in place, and ends the process once this returns.
        unsafe { libc::raise(signal) };
        return;
    };
    // SAFETY: the system passes valid pointers, and `watching` borrows the buffers for the launch.
    let (address, (instruction, writes), mut buffers) =
        unsafe { ((*info).si_addr() as usize, registers(&*context.cast()), (*buffers).iter().chain([&*shared])) };

    let place = match (module.locate(instruction), LAST_MEETING.get()) {
        (Some(place), _) => format!(" at {place}"),
        (None, Pause::Barrier(site) | Pause::Exchange(site)) => format!(" after {site}"),
        (None, _) => String::new(),
    };
    let access = writes.map_or("reached", |writes| if writes { "wrote" } else { "read" });
    let stray = buffers.find_map(|buffer| Some((&buffer.name, buffer.place_of(address)?)));
    let (kind, output, what) = match (signal, stray) {
        (DEADLINE_SIGNAL, _) => (FailureKind::Timeout, None, "was".to_owned()),
        (libc::SIGSEGV, Some((name, side))) => (FailureKind::Memory, Some(name.as_str()), format!("{access} {side}")),
        (libc::SIGSEGV | libc::SIGBUS, _) => {
            (FailureKind::Crash, None, format!("{access} the invalid address {address:#x}"))
        }
        (libc::SIGFPE, _) => (FailureKind::Crash, None, "divided an integer by zero".to_owned()),
        _ => (FailureKind::Crash, None, "hit a trap".to_owned()),
    };
    let subject = if signal == DEADLINE_SIGNAL { "it" } else { &module.label };
    last_words(Failure::new(kind, output, format!("{subject} {what}{place}\n{}", position(module))));
    // SAFETY: the fibers are in no state to go on, and nothing here needs flushing.
    unsafe { libc::_exit(1) }
}

/// The interrupted instruction, and whether it was writing.
#[cfg(target_arch = "x86_64")]
fn registers(context: &libc::ucontext_t) -> (usize, Option<bool>) {
    let register = |which: c_int| context.uc_mcontext.gregs[which as usize];
    (register(libc::REG_RIP) as usize, Some(register(libc::REG_ERR) & 2 != 0))
}

#[cfg(target_arch = "aarch64")]
fn registers(context: &libc::ucontext_t) -> (usize, Option<bool>) {
    (context.uc_mcontext.pc as usize, None)
}
