//! Random choices that depend only on a key, and so are the same on every machine.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Dice {
    key: u64,
    thrown: u64,
}

impl Dice {
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self { key: xxh3_64_with_seed(purpose.as_bytes(), seed), thrown: 0 }
    }

    /// `count` must be at least 1.
    pub fn below(&mut self, count: usize) -> usize {
        self.thrown += 1;
        (xxh3_64_with_seed(&self.thrown.to_le_bytes(), self.key) % count as u64) as usize
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        (self.below(1 << 20) as f64) < probability * f64::from(1 << 20)
    }

    /// There must be at least one item.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}
