//! Fills and checks large buffers on the device, with the kernels in `references/kernels/`, so that their bytes need not
//! travel. Whenever a check finds anything, the host reads the buffer and has the last word.

use std::cell::{Cell, RefCell};

use te_check_references::device::{Args, Halt, Kernel, Placement, Session};
use te_check_references::{Tensor, args};

use super::image::{Body, Image};
use crate::arch::Hardware;
use crate::backend::Activity;
use crate::backend::device::{Device, Region};
use crate::backend::judge::{JudgeKernels, Lent, capacity};

/// It lasts for all trials of one job.
pub struct DeviceStaging<'a> {
    kernels: &'a RefCell<JudgeKernels>,
    hardware: &'a Hardware,
    announce: &'a dyn Fn(Activity),
    /// The host looks after smaller buffers. After a halt it looks after all.
    least_bytes: Cell<usize>,
    is_tested: Cell<bool>,
    /// The first that each output held, with its hash.
    outputs: RefCell<Vec<(String, u64, Tensor)>>,
}

/// What a region holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest {
    /// Of the rows.
    pub hash: u64,
    /// Something outside the rows is not poison.
    pub has_strays: bool,
}

impl<'a> DeviceStaging<'a> {
    pub fn new(
        kernels: &'a RefCell<JudgeKernels>,
        hardware: &'a Hardware,
        least_bytes: usize,
        announce: &'a dyn Fn(Activity),
    ) -> Self {
        let (least_bytes, is_tested) = (Cell::new(least_bytes.max(1)), Cell::new(false));
        Self { kernels, hardware, announce, least_bytes, is_tested, outputs: RefCell::default() }
    }

    /// `None` if the host has to do the work.
    fn attempt<T>(
        &self,
        device: &mut dyn Device,
        image: &Image,
        work: impl FnOnce(&mut Session) -> Result<T, Halt>,
    ) -> Option<T> {
        if image.rows * image.row_bytes < self.least_bytes.get() {
            return None;
        }
        let (kernels, capacity) = (&mut *self.kernels.borrow_mut(), capacity(device));
        let mut lent = Lent { device, kernels, hardware: self.hardware, capacity, regions: &mut Vec::new() };
        let session = &mut Session::new(&mut lent);
        let tested = if self.is_tested.replace(true) { Ok(()) } else { require_changes_found(session) };
        let give_up = |halt: &Halt| {
            self.least_bytes.set(usize::MAX);
            // A kernel under test may have broken this context, so a launch that fails says nothing about the GPU.
            if matches!(halt, Halt::Disagrees(_)) {
                (self.announce)(Activity::Doubted(halt.clone()));
            }
        };
        tested.and_then(|()| work(session)).inspect_err(give_up).ok()
    }

    /// Returns whether it has written the image.
    pub(super) fn render(&self, device: &mut dyn Device, region: Region, image: &Image) -> bool {
        let input = match &image.body {
            Body::Poison => None,
            Body::Input(input) if Session::can_draw(input) => Some(input),
            _ => return false,
        };
        let (first, &Image { row_bytes, stride_bytes, .. }) = (region.address - region.before as u64, image);
        let rendered = self.attempt(device, image, |session| {
            session.launch_over(&Kernel::new("guards.cu", "Poison"), image.len / 8, fields(first, image))?;
            let rows = Placement { address: first + image.start as u64, row_bytes, stride_bytes };
            input.map_or(Ok(()), |input| session.draw(input, rows))
        });
        rendered.is_some()
    }

    pub(super) fn digest(&self, device: &mut dyn Device, region: Region, image: &Image) -> Option<Digest> {
        self.attempt(device, image, |session| digest(session, region.address - region.before as u64, image))
    }

    /// The output of an earlier trial, if it had the same bits.
    pub(super) fn earlier_output(&self, name: &str, hash: u64) -> Option<Tensor> {
        self.outputs.borrow().iter().find(|(own, its, _)| (&**own, *its) == (name, hash)).map(|(.., it)| it.clone())
    }

    pub(super) fn remember_output(&self, name: &str, hash: u64, output: &Tensor) {
        let mut outputs = self.outputs.borrow_mut();
        if outputs.iter().all(|(own, ..)| own != name) {
            outputs.push((name.to_owned(), hash, output.clone()));
        }
    }
}

/// Those of `Region` in `guards.cu`.
fn fields(address: u64, image: &Image) -> Args {
    let poison = u64::from_le_bytes(std::array::from_fn(|at| image.poison[at % image.poison.len()]));
    args![address, image.len, image.start, image.rows, image.row_bytes, image.stride_bytes, poison]
}

fn digest(session: &mut Session, address: u64, image: &Image) -> Result<Digest, Halt> {
    let words = image.len.div_ceil(8);
    let sums = session.allocate::<[u64; 2]>(session.blocks_for(words))?;
    session.launch_over(&Kernel::new("guards.cu", "Digest"), words, args![fields(address, image), sums])?;
    let add = |all: Digest, &[hash, strays]: &[u64; 2]| Digest {
        hash: all.hash.wrapping_add(hash),
        has_strays: all.has_strays || strays > 0,
    };
    Ok(session.read(sums, u64::from_le_bytes)?.as_chunks().0.iter().fold(Digest { hash: 0, has_strays: false }, add))
}

/// A digest that never changed would hide every stray write and every race, so it is shown one of each.
fn require_changes_found(session: &mut Session) -> Result<(), Halt> {
    let image =
        Image { len: 29, start: 6, rows: 2, row_bytes: 6, stride_bytes: 10, poison: vec![1, 2], body: Body::Zeros };
    let mut bytes = image.whole();
    let intact = session.upload(&bytes)?;
    [13, 17].into_iter().for_each(|in_gap_or_row| bytes[in_gap_or_row] ^= 0x10);
    let changed = session.upload(&bytes)?;
    let (intact, changed) = (digest(session, intact.address, &image)?, digest(session, changed.address, &image)?);
    match !intact.has_strays && changed.has_strays && intact.hash != changed.hash {
        true => Ok(()),
        false => Err(Halt::Disagrees("its check of the guards misses a change that was planted".to_owned())),
    }
}
