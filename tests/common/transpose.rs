//! A small adapter in plain Python, for the tests of what a run as a whole amounts to.

use super::{Ran, Scratch};

pub const RIGHT: &str = "def transpose(x, y):
    for r, c in x.indices():
        y[c, r] = x[r, c]
";
/// Two cases, which two shards split between them.
pub const TWO_SHAPES: &str = "tests: {op: transpose, dtype: f32, shape: [3x4, 2x3]}";

impl Scratch {
    /// A folder with this adapter as `a.py`, and [`TWO_SHAPES`] as `s.yaml`.
    pub fn with_adapter(source: &str) -> Self {
        let scratch = Self::new();
        scratch.write("a.py", source).write("s.yaml", TWO_SHAPES);
        scratch
    }

    pub fn run_adapter(&self, arguments: &str) -> Ran {
        self.run(&format!("run --adapter a.py --arch cpu --suite s.yaml -j 1 {arguments}"))
    }
}
