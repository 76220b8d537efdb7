//! Runs a plan on tensors that exist on the device alone, as copies of the staged ones. Poison is copied like any value.

use te_check_references::{Problem, Repeated, Role, TensorSpec};
use te_check_reports::{Failure, FailureKind};

use super::arguments::Args;
use super::launcher::Launcher;
use super::plans::clear;
use crate::backend::Stop;
use crate::backend::device::Region;
use crate::backend::staging::View;

const FILE: &str = "copies.cu";

/// A staged tensor and its copies.
struct Pair<'a> {
    spec: &'a TensorSpec,
    /// The runs of bytes that are each repeated in place.
    lines: usize,
    small: View,
    huge: View,
}

impl Pair<'_> {
    /// Launches a kernel of [`FILE`] over the first `count` copies.
    fn launch(&self, run: &mut Launcher, kernel: &str, copies: usize, count: usize, odd: View) -> Result<(), Stop> {
        let (kernel, bytes) = (run.kernel(FILE, kernel, &[])?, self.spec.bytes() / self.lines);
        let args = Args::default()
            .pointer(self.small)
            .pointer(self.huge)
            .pointer(odd)
            .size(self.lines)
            .size(copies)
            .size(bytes);
        run.launch(&kernel, kernel.tiles(self.lines * count, bytes), args)
    }
}

/// Each staged output ends up with a copy that differs from the first, if there is one. It also has a failure then.
pub fn launch(
    run: &mut Launcher,
    plan: impl FnOnce(&mut Launcher, &Problem) -> Result<(), Stop>,
    repeated @ Repeated { problem, copies, tensors }: &Repeated,
) -> Result<Vec<Failure>, Stop> {
    let gibibytes = repeated.bytes() as f64 / f64::from(1 << 30);
    let short = |_| Stop::Skipped(format!("it needs {gibibytes:.1} GiB of device memory, and that much is not free"));
    let mut pairs = Vec::<Pair>::new();
    for (spec, axis) in tensors {
        if let Some(input) = pairs.iter().find(|input| spec.role == Role::Updates(input.spec.name)) {
            pairs.push(Pair { spec, ..*input });
            continue;
        }
        let (small, trial) = (run.view(spec.name), run.staging.trial);
        let address = run.staging.device.allocate(spec.name, spec.bytes() * copies, trial).map_err(short)?.address;
        let stride = small.stride * if axis + 1 == spec.shape.len() { *copies } else { 1 };
        let pair = Pair { spec, lines: spec.shape[..*axis].iter().product(), small, huge: View { address, stride } };
        pair.launch(run, "SpreadCopies", *copies, *copies, View::default())?;
        run.staging.replace(spec.name, pair.huge);
        pairs.push(pair);
    }
    plan(run, problem)?;

    let mut failures = Vec::new();
    for pair in pairs.iter().filter(|pair| pair.spec.role != Role::In) {
        let region @ Region { address, before, .. } = run.staging.device.allocate("odd copy", 4, run.staging.trial)?;
        let odd = View { address, stride: 1 };
        clear(run, odd, 4)?;
        pair.launch(run, "CompareCopies", *copies, *copies, odd)?;
        pair.launch(run, "FetchCopy", *copies, 1, odd)?;
        let odd =
            run.staging.device.read_whole(region)?[before..].first_chunk().map_or(0, |&word| u32::from_le_bytes(word));
        failures.extend((odd > 0).then(|| odd_copy(pair.spec, odd as usize, *copies)));
    }
    Ok(failures)
}

/// The failure of an output whose copy `odd` differs from the first.
pub fn odd_copy(spec: &TensorSpec, odd: usize, copies: usize) -> Failure {
    let total = spec.elements() * copies;
    let message = format!(
        "equal inputs gave other results in one part of {total} elements: does an index overflow?\ncopy {odd} of {copies} differs from the first, and is the one judged"
    );
    Failure::new(FailureKind::Memory, Some(spec.name), message)
}
