//! Turns a signal inside a kernel into the worker's last message: what happened, and at which source line.
//!
//! Writing that message allocates and starts `addr2line`, which a signal handler must not do. So the handler only
//! records the fault, wakes a reporting thread and then sleeps until that thread ends the process.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

use te_check_reports::{Failure, FailureKind};

use super::machine::Pause;
use super::memory::Fences;
use super::module::Module;

/// Sent to a worker that missed its deadline, to ask where it is.
pub const DEADLINE_SIGNAL: c_int = libc::SIGUSR1;
const SIGNAL_STACK_BYTES: usize = 1 << 20;

/// The launch in progress.
#[derive(Clone, Copy)]
struct Launch {
    module: &'static Module,
    /// Valid for as long as [`watching`] runs.
    fences: *const [Fences],
}

/// What the handler saw. It stays on the handler's stack.
struct Fault {
    signal: c_int,
    address: usize,
    instruction: usize,
    writes: Option<bool>,
    launch: Launch,
    last_meeting: Pause,
}

// These have constant initialisers and no destructors, so a signal handler may read them.
thread_local! {
    static RUNNING: Cell<Option<Launch>> = const { Cell::new(None) };
    static LAST_MEETING: Cell<Pause> = const { Cell::new(Pause::Finished) };
}

static LAST_WORDS: OnceLock<fn(Failure)> = OnceLock::new();
static FAULT: AtomicPtr<Fault> = AtomicPtr::new(ptr::null_mut());
/// The pipe that wakes the reporting thread, or -1 if there is no such thread.
static WAKE_UP: AtomicI32 = AtomicI32::new(-1);

/// A fault in a kernel of any emulator that is opened after this call goes to `last_words`, and ends the process.
pub fn report_faults(last_words: fn(Failure)) {
    LAST_WORDS.get_or_init(|| last_words);
}

/// Call this on the thread that will run the kernels.
pub(super) fn install_handlers() -> io::Result<()> {
    if let Some(&last_words) = LAST_WORDS.get().filter(|_| WAKE_UP.load(Ordering::Relaxed) < 0) {
        let (reader, writer) = io::pipe()?;
        std::thread::Builder::new().spawn(move || report(reader, last_words))?;
        WAKE_UP.store(writer.into_raw_fd(), Ordering::Relaxed);
    }
    let stack = vec![0u8; SIGNAL_STACK_BYTES].leak();
    // SAFETY: the stack is leaked, all zeros is a valid `sigaction`, and `handle` has the signature
    // that SA_SIGINFO calls for.
    unsafe {
        libc::sigaltstack(
            &libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() },
            ptr::null_mut(),
        );
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE, DEADLINE_SIGNAL] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
    Ok(())
}

/// Runs `launch`. A signal on this thread meanwhile is blamed on the kernel of `module`.
pub(super) fn watching<T>(module: &'static Module, fences: &[Fences], launch: impl FnOnce() -> T) -> T {
    /// Ends the watch even if `launch` panics, so that the handler never follows a stale pointer.
    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            RUNNING.set(None);
        }
    }
    let _watch = Watch;
    LAST_MEETING.set(Pause::Finished);
    RUNNING.set(Some(Launch { module, fences }));
    launch()
}

/// Remembers where a warp last met, which is the best clue when a deadline strikes outside the kernel's own code.
pub(super) fn note_meeting(pause: Pause) {
    LAST_MEETING.set(pause);
}

pub(super) fn position(module: &Module) -> String {
    let (block, thread) = module.position();
    format!("in block {block}, thread {thread}")
}

/// Calls only functions that are async-signal-safe.
///
/// # Safety
/// `info` and `context` must be what the system passes to an SA_SIGINFO handler.
unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some(launch), pipe @ 0..) = (RUNNING.get(), WAKE_UP.load(Ordering::Relaxed)) else {
        // SAFETY: the default action is back in place, and ends the process once this returns.
        unsafe { libc::raise(signal) };
        return;
    };
    // SAFETY: the system passes valid pointers.
    let (address, (instruction, writes)) = unsafe { ((*info).si_addr() as usize, registers(&*context.cast())) };
    let mut fault = Fault { signal, address, instruction, writes, launch, last_meeting: LAST_MEETING.get() };
    FAULT.store(&raw mut fault, Ordering::Release);
    // SAFETY: the pipe is never closed. This function never returns from here, so `fault` and the launch stay alive.
    unsafe {
        libc::write(pipe, [0u8].as_ptr().cast(), 1);
        loop {
            libc::pause();
        }
    }
}

/// The reporting thread. If the interrupted thread holds a lock that this one needs, the runner kills the worker.
fn report(mut wake_up: PipeReader, last_words: fn(Failure)) {
    if wake_up.read_exact(&mut [0]).is_ok() {
        // SAFETY: the handler stored the fault before it wrote to the pipe. Its thread now sleeps for good inside
        // `watching`, so the fault and the fences are alive and nothing changes them.
        let (fault, fences) = unsafe {
            let fault = &*FAULT.load(Ordering::Acquire);
            (fault, &*fault.launch.fences)
        };
        last_words(describe(fault, fences));
    }
    // SAFETY: the fibers are in no state to go on, and nothing here needs flushing.
    unsafe { libc::_exit(1) }
}

fn describe(fault: &Fault, fences: &[Fences]) -> Failure {
    let Fault { signal, address, instruction, writes, launch: Launch { module, .. }, last_meeting } = *fault;
    let place = match (module.locate(instruction), last_meeting) {
        (Some(place), _) => format!(" at {place}"),
        (None, Pause::Barrier(site) | Pause::Exchange(site)) => format!(" after {site}"),
        (None, _) => String::new(),
    };
    let access = writes.map_or("reached", |writes| if writes { "wrote" } else { "read" });
    let stray = fences.iter().find_map(|fences| Some((&fences.name, fences.place_of(address)?)));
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
    Failure::new(kind, output, format!("{subject} {what}{place}\n{}", position(module)))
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
