//! What a region holds before a launch: rows, with poison around and between them. It is made a window at a time.

use std::ops::Range;

use rayon::prelude::*;
use te_check_references::Tensor;

use crate::bulk::{self, CHUNK_BYTES};

/// A run of poison is written and compared in pieces of this size.
const PIECE: usize = 1024;
/// No element is wider.
const PERIOD: usize = 8;

pub(super) enum Body {
    Poison,
    Zeros,
    Input(Tensor),
}

pub(super) struct Image {
    pub len: usize,
    /// Of the first row.
    pub start: usize,
    pub rows: usize,
    pub row_bytes: usize,
    pub stride_bytes: usize,
    /// One element.
    pub poison: Vec<u8>,
    pub body: Body,
}

/// Bytes that are all in one row, or all outside the rows.
struct Run {
    /// In the window.
    place: Range<usize>,
    /// Where it starts in the tensor.
    source: Option<usize>,
}

impl Image {
    pub fn row_places(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { start, stride_bytes, row_bytes, .. } = *self;
        (0..self.rows).map(move |row| start + row * stride_bytes..start + row * stride_bytes + row_bytes)
    }

    /// How many of the tensor's bytes lie before this offset.
    fn held_before(&self, offset: usize) -> usize {
        let (past, stride) = (offset.saturating_sub(self.start), self.stride_bytes.max(1));
        (past / stride * self.row_bytes + (past % stride).min(self.row_bytes)).min(self.rows * self.row_bytes)
    }

    /// The runs of the window of `len` bytes at `offset`. Rows with no gaps between them are one run.
    fn runs(&self, offset: usize, len: usize) -> impl Iterator<Item = Run> {
        let total = self.rows * self.row_bytes;
        let (width, stride) =
            if self.stride_bytes == self.row_bytes { (total, total) } else { (self.row_bytes, self.stride_bytes) };
        let (mut at, end) = (offset, offset + len);
        std::iter::from_fn(move || {
            let held = self.held_before(at);
            let row = if held < total { self.start + held / width * stride } else { end };
            let (stop, source) = if at < row { (row, None) } else { (row + width, Some(held)) };
            let from = std::mem::replace(&mut at, stop.min(end));
            (from < end).then(|| Run { place: from - offset..at - offset, source })
        })
    }

    /// Works out a deferred input, before several threads read it.
    pub fn make_input(&self) {
        if let Body::Input(input) = &self.body {
            input.bytes();
        }
    }

    /// Enough poison for a piece at any offset.
    fn blank(&self) -> Vec<u8> {
        self.poison.repeat((PIECE + PERIOD) / self.poison.len())
    }

    pub fn render(&self, offset: usize, window: &mut [u8]) {
        if window.len() > CHUNK_BYTES {
            let chunks = window.par_chunks_mut(CHUNK_BYTES).enumerate();
            return chunks.for_each(|(index, chunk)| self.render(offset + index * CHUNK_BYTES, chunk));
        }
        let blank = self.blank();
        for Run { place, source } in self.runs(offset, window.len()) {
            let (poison, bytes) = (&blank[(offset + place.start) % PERIOD..], &mut window[place]);
            match (source, &self.body) {
                (Some(from), Body::Input(input)) => bytes.copy_from_slice(&input.bytes()[from..][..bytes.len()]),
                (Some(_), Body::Zeros) => bytes.fill(0),
                _ => bytes.chunks_mut(PIECE).for_each(|piece| piece.copy_from_slice(&poison[..piece.len()])),
            }
        }
    }

    pub fn whole(&self) -> Vec<u8> {
        self.make_input();
        let mut bytes = vec![0; self.len];
        self.render(0, &mut bytes);
        bytes
    }

    /// Whether the poison outside the rows is as it was rendered, and with `read_only` an input's rows too.
    pub fn is_intact(&self, offset: usize, window: &[u8], read_only: bool) -> bool {
        if window.len() > CHUNK_BYTES && (read_only || self.stride_bytes != self.row_bytes) {
            let chunks = window.par_chunks(CHUNK_BYTES).enumerate();
            return chunks.all(|(index, chunk)| self.is_intact(offset + index * CHUNK_BYTES, chunk, read_only));
        }
        let blank = self.blank();
        self.runs(offset, window.len()).all(|Run { place, source }| {
            let (poison, bytes) = (&blank[(offset + place.start) % PERIOD..], &window[place]);
            match (source, &self.body) {
                (Some(_), _) if !read_only => true,
                (Some(from), Body::Input(input)) => *bytes == input.bytes()[from..][..bytes.len()],
                (Some(_), Body::Zeros) => bytes.iter().all(|&byte| byte == 0),
                _ => bytes.chunks(PIECE).all(|piece| *piece == poison[..piece.len()]),
            }
        })
    }

    /// Appends the window's part of the rows. The windows must come in order.
    pub fn gather(&self, offset: usize, window: &[u8], rows: &mut Vec<u8>) {
        let held = self.runs(offset, window.len()).filter(|run| run.source.is_some());
        held.for_each(|run| bulk::append(&window[run.place], rows));
    }
}

#[cfg(test)]
mod tests {
    use te_check_references::Dtype;

    use super::*;

    /// With its bytes, laid out row by row.
    fn sample(rows: usize, row_bytes: usize, gap: usize) -> (Image, Vec<u8>, Tensor) {
        let (start, stride_bytes) = (1026, row_bytes + gap);
        let input = Tensor::from_codes(Dtype::Bf16, &[rows, row_bytes / 2], |i| i as u64 % 251 + 0x300);
        let (len, body) = (start + rows * stride_bytes + 2050, Body::Input(input.clone()));
        let image = Image { len, start, rows, row_bytes, stride_bytes, poison: vec![1, 2], body };
        let mut plain = [1, 2].repeat(len / 2);
        for (row, place) in image.row_places().enumerate() {
            plain[place].copy_from_slice(&input.bytes()[row * row_bytes..][..row_bytes]);
        }
        (image, plain, input)
    }

    #[test]
    fn windows_change_nothing() {
        for (rows, row_bytes, gap) in [(5, 6, 0), (5, 6, 4), (0, 6, 4), (3, 0, 16), (3, 0, 0), (3, CHUNK_BYTES - 2, 18)]
        {
            let (image, plain, input) = sample(rows, row_bytes, gap);
            assert!(image.whole() == plain && image.is_intact(0, &plain, true));
            for size in if row_bytes < PIECE { [1, 7, PIECE] } else { [4099, CHUNK_BYTES + 1, 2 * CHUNK_BYTES] } {
                let (mut made, mut gathered) = (vec![0; image.len], Vec::new());
                for (index, window) in made.chunks_mut(size).enumerate() {
                    image.render(index * size, window);
                    assert!(image.is_intact(index * size, window, true));
                    image.gather(index * size, window, &mut gathered);
                }
                assert!(made == plain && gathered == input.bytes());
            }
        }
    }

    #[test]
    fn every_changed_byte_shows_but_for_those_of_an_output() {
        for gap in [0, 4] {
            let (image, mut bytes, _) = sample(5, 6, gap);
            for at in 0..image.len {
                bytes[at] ^= 0x10;
                assert!(!image.is_intact(0, &bytes, true));
                assert_eq!(image.is_intact(0, &bytes, false), image.row_places().any(|row| row.contains(&at)));
                bytes[at] ^= 0x10;
            }
        }
        let (image, mut bytes, _) = sample(3, CHUNK_BYTES, 0);
        bytes[2 * CHUNK_BYTES + 5] ^= 1;
        assert!(!image.is_intact(0, &bytes, true));
    }
}
