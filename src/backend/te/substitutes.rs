//! Where the library stores an output in another order or in several buffers, this puts the problem's tensor together.
//!
//! The host only moves elements, poison included, so whatever the library leaves unwritten is still seen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use te_check_references::{Dtype, Tensor, Tensors};

/// Where a substitute's elements lie in the problem's tensor.
#[derive(Clone)]
pub enum Source {
    Bytes(Range<usize>),
    /// A byte holds eight elements of a mask, the first in its lowest bit.
    Bits,
    /// For each element, its index there. `None` is padding.
    Elements(Arc<dyn Fn(usize) -> Option<usize> + Send + Sync>),
}

impl Source {
    pub fn gather(&self, whole: &Tensor, len: usize) -> Tensor {
        match self {
            Self::Bytes(range) => Tensor::from_bytes(whole.dtype(), &[len], whole.bytes()[range.clone()].to_vec()),
            Self::Bits => Tensor::from_codes(whole.dtype(), &[len], |byte| {
                (0..8).map(|bit| u64::from(whole.code(8 * byte + bit) != 0) << bit).sum()
            }),
            Self::Elements(index) => {
                Tensor::from_codes(whole.dtype(), &[len], |own| index(own).map_or(0, |at| whole.code(at)))
            }
        }
    }

    fn scatter(&self, piece: &Tensor, whole: &mut [u8]) {
        match self {
            Self::Bytes(range) => whole[range.clone()].copy_from_slice(piece.bytes()),
            Self::Bits => {
                whole.iter_mut().enumerate().for_each(|(i, mark)| *mark = piece.bytes()[i / 8] >> (i % 8) & 1)
            }
            Self::Elements(index) => (0..piece.len())
                .filter_map(|own| Some((index(own)?, piece.code(own))))
                .for_each(|(at, code)| store(whole, piece.dtype(), at, code)),
        }
    }
}

/// How to get the problem's outputs from the buffers that took their place.
#[derive(Default)]
pub struct Substitutes {
    /// By output, the names under which its pieces come back.
    pieces: BTreeMap<&'static str, Vec<(String, Source)>>,
    reports: Vec<(&'static str, f64)>,
    left_out: Vec<&'static str>,
}

impl Substitutes {
    /// Notes that a buffer holds these elements of `output`, and returns the name under which that buffer comes back.
    pub fn add_piece(&mut self, output: &'static str, source: Source) -> String {
        let pieces = self.pieces.entry(output).or_default();
        let key = format!("piece {} of {output}", pieces.len());
        pieces.push((key.clone(), source));
        key
    }

    /// Notes an output that the library does not give.
    pub fn leave_out(&mut self, name: &'static str) {
        self.left_out.push(name);
    }

    /// Fills an output that says what the plan chose, such as `scale_layout`, if the problem has that output.
    pub fn report(&mut self, name: &'static str, value: f64) {
        self.reports.push((name, value));
    }

    /// Puts the problem's outputs together from the buffers that came back.
    pub fn restore(self, outputs: &mut Tensors) {
        for (name, pieces) in self.pieces {
            let (dtype, mut bytes) = (outputs[name].dtype(), outputs[name].bytes().to_vec());
            for (key, source) in pieces {
                source.scatter(&outputs.remove(&key).expect("every piece comes back"), &mut bytes);
            }
            outputs.insert(name.to_owned(), Tensor::from_bytes(dtype, outputs[name].shape(), bytes));
        }
        outputs.retain(|name, _| !self.left_out.contains(&name.as_str()));
        for (name, value) in self.reports {
            if let Some(report) = outputs.get_mut(name) {
                *report = Tensor::from_fn(report.dtype(), report.shape(), |_| value);
            }
        }
    }
}

fn store(bytes: &mut [u8], dtype: Dtype, index: usize, code: u64) {
    match dtype.bits() / 8 {
        0 => bytes[index / 2] = bytes[index / 2] & (0xF0 >> (index % 2 * 4)) | (code as u8) << (index % 2 * 4),
        size => bytes[index * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]),
    }
}
