//! Computes a step that is kept in the device's memory, with the kernels in `kernels/steps.cu`.

use super::Program;
use crate::args;
use crate::budget::rounding_bits;
use crate::device::{Args, Buffer, Halt, Kernel, Session, Word};
use crate::formula::Primitive;
use crate::formula::plan::Action;
use crate::formula::samples::Noise;

/// `Rows::kRun`: the consecutive terms that one thread adds.
const RUN: usize = 8;
/// Rows are cut into parts until there is a thread for each of so many, but one thread joins the parts of a row.
const ENOUGH_PARTS: usize = 1 << 19;
const MOST_PARTS_OF_A_ROW: usize = 1 << 12;

/// `Kept` in `kernels/element.h`.
#[derive(Clone, Copy)]
pub(super) struct Kept {
    pub values: Buffer,
    pub radii: Buffer,
    pub samples: Option<Buffer>,
    pub len: usize,
}

impl Word for Kept {
    fn append_to(&self, args: &mut Args) {
        args![self.values, self.radii, self.samples, self.len].append_to(args);
    }
}

impl Word for Noise {
    fn append_to(&self, args: &mut Args) {
        let (key, tables) = self.fields();
        key.append_to(args);
        args.0.extend(tables.into_iter().flatten().flat_map(|number| number.to_le_bytes()));
    }
}

impl Program<'_> {
    pub fn kernel(&self, instance: &str, generated: &str) -> Kernel {
        Kernel::new("steps.cu", instance).with(self.samples, generated)
    }

    pub fn keep(&self, session: &mut Session, index: usize) -> Result<Kept, Halt> {
        let (step, len) = (&self.plan.steps[index], self.plan.steps[index].len);
        let has_samples = self.samples > 0 && self.plan.keeps_samples(step);
        let kept = Kept {
            values: session.allocate::<f64>(len)?,
            radii: session.allocate::<f64>(len)?,
            samples: session.allocate_if::<f32>(has_samples, self.samples * len)?,
            len,
        };
        let rows = |length: usize| {
            let parts = (ENOUGH_PARTS / len).clamp(1, length.div_ceil(RUN).min(MOST_PARTS_OF_A_ROW));
            (len * parts, args![len, length, parts])
        };
        session.scoped(|session| match (&step.action, step.primitive()) {
            (Action::Compute(node), Some(&Primitive::Product { length, fp8 })) => {
                self.multiply(session, step, [node.shape[0], node.shape[1], node.shape[2], length], fp8, kept)
            }
            (_, Some(&Primitive::Sum { length })) => {
                let ((generated, words), (count, shape)) = (self.reader(step.args[0])?, rows(length));
                // Each is a `PartOfSum`: five numbers, and the samples.
                let parts = session.allocate::<f64>(count * (5 + self.samples.div_ceil(2).max(1)))?;
                let args = args![words, shape, rounding_bits(length), parts];
                session.launch_over(&self.kernel("SumParts<Reader>", &generated), count, args)?;
                session.launch_over(
                    &self.kernel("JoinSums", ""),
                    len,
                    args![*step.noise(), shape, parts, step.is_integer, kept],
                )
            }
            (_, Some(&Primitive::Largest { length })) => {
                let ((generated, words), (count, shape)) = (self.reader(step.args[0])?, rows(length));
                let args = args![words, shape, session.allocate::<[f64; 4]>(count)?, kept];
                session.launch_over(&self.kernel("LargestParts<Reader>", &generated), count, args.clone())?;
                session.launch_over(&self.kernel("JoinLargest<Reader>", &generated), len, args)
            }
            _ => {
                let (generated, words) = self.reader(index)?;
                session.launch_over(&self.kernel("Keep<Reader>", &generated), len, args![words, kept])
            }
        })?;
        Ok(kept)
    }
}
