//! One tensor's place in device memory, and what its bytes afterwards say about the kernel.

use std::ops::Range;

use bytes::Bytes;
use te_check_references::{Role, Tensor, TensorSpec};

use super::{Contents, View, bulk};
use crate::backend::device::Region;

pub(super) struct Buffer {
    pub spec: TensorSpec,
    /// The output that it holds afterwards, if any. A workspace holds none, but may change.
    pub holds: Option<String>,
    /// For an input that is not one of the problem's own.
    pub contents: Option<Contents>,
    pub region: Region,
    pub rows: usize,
    pub row_bytes: usize,
    pub stride_bytes: usize,
    /// Where the first row starts in `image`.
    pub start: usize,
    /// The region as it was uploaded.
    pub image: Vec<u8>,
}

impl Buffer {
    /// Writes an input's rows into the image, or the zeros of an output that is accumulated into.
    pub fn fill(&mut self, input: Option<&Tensor>) {
        for (row, range) in self.rows().enumerate() {
            match (self.spec.role, input) {
                (Role::In, Some(input)) => {
                    self.image[range].copy_from_slice(&input.bytes()[row * self.row_bytes..][..self.row_bytes])
                }
                (Role::Zeroed, _) => self.image[range].fill(0),
                _ => break,
            }
        }
    }

    pub fn view(&self) -> View {
        let address = self.region.address + (self.start - self.region.before) as u64;
        View { address, stride: self.stride_bytes * 8 / self.spec.dtype.bits() }
    }

    fn rows(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { start, stride_bytes, row_bytes, .. } = *self;
        (0..self.rows).map(move |row| start + row * stride_bytes..start + row * stride_bytes + row_bytes)
    }

    /// The first and last byte of `range` that differ from what was uploaded.
    fn changes(&self, after: &[u8], range: Range<usize>) -> Option<(usize, usize)> {
        if bulk::equal(&self.image[range.clone()], &after[range.clone()]) {
            return None;
        }
        let mut changed = range.filter(|&at| self.image[at] != after[at]);
        changed.next().map(|first| (first, changed.next_back().unwrap_or(first)))
    }

    pub fn stray_write(&self, after: &[u8]) -> Option<String> {
        let element = self.spec.dtype.bytes(1);
        let end = self.rows().last().map_or(self.start, |row| row.end);
        let past = |from: usize, (first, last): (usize, usize)| match (
            (first - from) / element + 1,
            (last - from) / element + 1,
        ) {
            (first, last) if first == last => format!("element {first}"),
            (first, last) => format!("elements {first} to {last}"),
        };
        if let Some(changed) = self.changes(after, end..after.len()) {
            return Some(format!(
                "a stray write past the end of the buffer\nit hit {} after the last",
                past(end, changed)
            ));
        }
        if let Some((first, _)) = self.changes(after, 0..self.start) {
            let back = (self.start - first).div_ceil(element);
            return Some(format!("a stray write before the start of the buffer\nit hit element -{back}"));
        }
        self.rows().zip(self.rows().skip(1)).enumerate().find_map(|(row, (this, next))| {
            let hit = past(this.end, self.changes(after, this.end..next.start)?);
            Some(format!("a stray write into the gap between rows\nit hit {hit} after the end of row {row}"))
        })
    }

    pub fn changed_input(&self, after: &[u8]) -> Option<String> {
        if bulk::equal(&self.image, after) {
            return None;
        }
        self.rows().enumerate().find_map(|(row, range)| {
            let col = (self.changes(after, range.clone())?.0 - range.start) * 8 / self.spec.dtype.bits();
            Some(format!("this input was overwritten\nthe first change is in row {row}, column {col}"))
        })
    }

    pub fn tensor(&self, after: Vec<u8>) -> Tensor {
        let bytes = if self.stride_bytes == self.row_bytes {
            Bytes::from(after).slice(self.start..self.start + self.spec.bytes())
        } else {
            self.rows().map(|row| &after[row]).collect::<Vec<_>>().concat().into()
        };
        Tensor::from_bytes(self.spec.dtype, &self.spec.shape, bytes)
    }
}
