//! Memory that the runner shares with one worker. A problem's tensors lie in it in their op's order.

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
    pub fn put(&mut self, specs: &[TensorSpec], tensors: &Tensors) -> io::Result<()> {
        for (spec, range) in places(specs) {
            let place = self.0.bytes(range)?;
            tensors.get(spec.name).into_iter().for_each(|tensor| bulk::copy(tensor.bytes(), place));
        }
        Ok(())
    }

    /// For the worker, which must drop them before it asks for the next problem.
    pub fn inputs(&mut self, specs: &[TensorSpec]) -> io::Result<Tensors> {
        let view = |(spec, range): (&TensorSpec, _)| {
            Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, self.0.view(range)?)))
        };
        places(specs).filter(|(spec, _)| spec.role == Role::In).map(view).collect()
    }

    /// Copies of the named outputs.
    pub fn outputs(&mut self, specs: &[TensorSpec], names: &[String]) -> io::Result<Tensors> {
        let copy = |(spec, range): (&TensorSpec, _)| {
            let mut bytes = Vec::with_capacity(spec.bytes());
            bulk::append(self.0.bytes(range)?, &mut bytes);
            Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, bytes)))
        };
        places(specs).filter(|(spec, _)| names.iter().any(|name| name == spec.name)).map(copy).collect()
    }
}
