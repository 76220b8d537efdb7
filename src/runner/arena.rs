//! Memory that the runner shares with one worker. A problem's tensors lie in it in their op's order.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};
use te_check_references::{Role, Tensor, TensorSpec, Tensors};

pub struct Arena(File);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Inputs,
    Outputs,
}

/// The tensors of one side, each with its offset.
fn places(specs: &[TensorSpec], side: Side) -> impl Iterator<Item = (&TensorSpec, u64)> {
    let offsets = specs
        .iter()
        .scan(0, |next, spec| Some(std::mem::replace(next, *next + spec.bytes().next_multiple_of(64) as u64)));
    specs.iter().zip(offsets).filter(move |(spec, _)| (spec.role == Role::In) == (side == Side::Inputs))
}

impl Arena {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create("te-check", MemfdFlags::CLOEXEC)?.into()))
    }

    /// The name under which another process can [open](Self::open) it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn put(&self, specs: &[TensorSpec], side: Side, tensors: &Tensors) -> io::Result<()> {
        let mut held = places(specs, side).filter_map(|(spec, offset)| Some((tensors.get(spec.name)?, offset)));
        held.try_for_each(|(tensor, offset)| self.0.write_all_at(tensor.bytes(), offset))
    }

    pub fn take(&self, specs: &[TensorSpec], side: Side, was_put: impl Fn(&str) -> bool) -> io::Result<Tensors> {
        let read = |(spec, offset): (&TensorSpec, u64)| {
            let mut bytes = vec![0; spec.bytes()];
            self.0.read_exact_at(&mut bytes, offset)?;
            Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, bytes)))
        };
        places(specs, side).filter(|(spec, _)| was_put(spec.name)).map(read).collect()
    }
}
