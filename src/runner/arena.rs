//! Memory that the runner shares with one worker. A problem's tensors lie in it in their op's order.
//!
//! The two take turns. It is the worker's turn from a `Compute` message until its final reply, and otherwise the runner's.

use std::io;
use std::ops::Range;

use te_check_references::{Role, Tensor, TensorSpec, Tensors};

use crate::bulk;
use crate::shared_memory::SharedMemory;

pub struct Arena(pub SharedMemory);

fn places(specs: &[TensorSpec]) -> impl Iterator<Item = (&TensorSpec, Range<usize>)> {
    let place = |next: &mut usize, spec: &TensorSpec| {
        let start = std::mem::replace(next, *next + spec.bytes().next_multiple_of(64));
        Some(start..start + spec.bytes())
    };
    // From the last on, so that the memory grows once.
    specs.iter().zip(specs.iter().scan(0, place).collect::<Vec<_>>()).rev()
}

impl Arena {
    /// Writes those of the problem's tensors that `tensors` has.
    ///
    /// # Safety
    /// It must be this process's turn, and no tensor from [`Self::inputs`] may be alive if `tensors` has an input.
    pub unsafe fn put(&mut self, specs: &[TensorSpec], tensors: &Tensors) -> io::Result<()> {
        for (spec, range) in places(specs) {
            // SAFETY: the caller vouches that the other process waits, and that no view is written under.
            let place = unsafe { self.0.bytes(range) }?;
            tensors.get(spec.name).into_iter().for_each(|tensor| bulk::copy(tensor.bytes(), place));
        }
        Ok(())
    }

    /// The inputs, without a copy.
    ///
    /// # Safety
    /// It must be this process's turn, and the tensors and all their clones must be dropped before that turn ends.
    pub unsafe fn inputs(&mut self, specs: &[TensorSpec]) -> io::Result<Tensors> {
        let view = |(spec, range): (&TensorSpec, _)| {
            // SAFETY: the caller drops the view before the other process writes again.
            let bytes = unsafe { self.0.view(range) }?;
            Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, bytes)))
        };
        places(specs).filter(|(spec, _)| spec.role == Role::In).map(view).collect()
    }

    /// Copies of the named outputs.
    ///
    /// # Safety
    /// It must be this process's turn.
    pub unsafe fn outputs(&mut self, specs: &[TensorSpec], names: &[String]) -> io::Result<Tensors> {
        let copy = |(spec, range): (&TensorSpec, _)| {
            let mut bytes = Vec::with_capacity(spec.bytes());
            // SAFETY: the caller vouches that the other process waits, and nothing is written.
            bulk::append(unsafe { self.0.bytes(range) }?, &mut bytes);
            Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, bytes)))
        };
        places(specs).filter(|(spec, _)| names.iter().any(|name| name == spec.name)).map(copy).collect()
    }
}
