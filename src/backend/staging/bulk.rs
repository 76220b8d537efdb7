//! Passes over whole buffers. Few workers share a GPU, so each spreads a large pass over all cores.

use rayon::prelude::*;

/// Below this, threads cost more than they save.
const LEAST_SHARED: usize = 4 << 20;
const PIECE: usize = 4096;

pub fn equal(a: &[u8], b: &[u8]) -> bool {
    if a.len() < LEAST_SHARED || a.len() != b.len() {
        return a == b;
    }
    a.par_chunks(LEAST_SHARED / 4).zip(b.par_chunks(LEAST_SHARED / 4)).all(|(a, b)| a == b)
}

/// `len` bytes of one element's `pattern`, except that `body` lies at `start`. Each byte is written once.
pub fn surrounded(pattern: &[u8], len: usize, start: usize, body: &[u8]) -> Vec<u8> {
    let blank: [u8; PIECE] = pattern.repeat(PIECE / pattern.len()).try_into().expect("an element divides a piece");
    let piece = |index: usize| {
        let (mut piece, first) = (blank, index * PIECE);
        let (from, to) = (first.max(start), (first + PIECE).min(start + body.len()));
        if from < to {
            piece[from - first..to - first].copy_from_slice(&body[from - start..to - start]);
        }
        piece
    };
    let pieces = 0..len.div_ceil(PIECE);
    let pieces: Vec<_> =
        if len < LEAST_SHARED { pieces.map(piece).collect() } else { pieces.into_par_iter().map(piece).collect() };
    let mut bytes = pieces.into_flattened();
    bytes.truncate(len);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_change_nothing() {
        for len in [10_002, LEAST_SHARED + 10] {
            let body: Vec<_> = (0..len - 4200).map(|i| (i % 251) as u8).collect();
            let mut plain = [1, 2].repeat(len / 2);
            plain[4100..len - 100].copy_from_slice(&body);
            let made = surrounded(&[1, 2], len, 4100, &body);
            assert!(made == plain && equal(&made, &plain));
            plain[len - 1] ^= 1;
            assert!(!equal(&made, &plain));
        }
    }
}
