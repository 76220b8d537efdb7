//! Passes over whole buffers. Few workers share a GPU, so each spreads a large pass over all cores.

use rayon::prelude::*;

/// The bytes that one thread takes. For fewer, threads cost more than they save.
pub const CHUNK_BYTES: usize = 2 << 20;

pub fn equal(a: &[u8], b: &[u8]) -> bool {
    if std::ptr::eq(a, b) {
        return true;
    }
    if a.len() <= CHUNK_BYTES || a.len() != b.len() {
        return a == b;
    }
    a.par_chunks(CHUNK_BYTES).zip(b.par_chunks(CHUNK_BYTES)).all(|(a, b)| a == b)
}

pub fn copy(from: &[u8], to: &mut [u8]) {
    if from.len() <= CHUNK_BYTES || from.len() != to.len() {
        return to.copy_from_slice(from);
    }
    from.par_chunks(CHUNK_BYTES).zip(to.par_chunks_mut(CHUNK_BYTES)).for_each(|(from, to)| to.copy_from_slice(from));
}

/// Each byte is written once, where growing by zeros and copying would write it twice.
pub fn append(from: &[u8], to: &mut Vec<u8>) {
    if from.len() <= CHUNK_BYTES {
        return to.extend_from_slice(from);
    }
    to.reserve(from.len());
    let chunks = from.par_chunks(CHUNK_BYTES).zip(to.spare_capacity_mut()[..from.len()].par_chunks_mut(CHUNK_BYTES));
    chunks.for_each(|(from, to)| _ = to.write_copy_of_slice(from));
    // SAFETY: that many more bytes have just been written.
    unsafe { to.set_len(to.len() + from.len()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_change_nothing() {
        for len in [10_002, 2 * CHUNK_BYTES + 10] {
            let (plain, mut copied): (Vec<_>, _) = ((0..len).map(|i| (i % 251) as u8).collect(), vec![0; len]);
            copy(&plain, &mut copied);
            let mut appended = vec![7];
            append(&plain, &mut appended);
            assert!(copied == plain && appended[1..] == plain && equal(&copied, &plain));
            copied[len - 1] ^= 1;
            assert!(!equal(&copied, &plain));
        }
    }
}
