//! Ctrl-C and SIGTERM stop a run early, but still let it write its reports.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub const REASON: &str = te_check_reports::INTERRUPTED;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A second Ctrl-C ends the process at once. A second SIGTERM does not: `timeout` sends two.
pub fn catch() -> std::io::Result<()> {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    // A second set of handlers would take the first Ctrl-C for the second.
    if CAUGHT.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    flag::register_conditional_default(SIGINT, REQUESTED.clone())?;
    [SIGINT, SIGTERM].into_iter().try_for_each(|signal| flag::register(signal, REQUESTED.clone()).map(drop))
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
