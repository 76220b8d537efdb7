//! A kernel's `Args` struct, field by field, laid out as C does.

use crate::backend::staging::View;

#[derive(Clone, Default)]
pub struct Args(Vec<u8>);

impl Args {
    fn field<const N: usize>(mut self, bytes: [u8; N]) -> Self {
        self.0.resize(self.0.len().next_multiple_of(N), 0);
        self.0.extend(bytes);
        self
    }

    pub fn pointer(self, view: View) -> Self {
        self.field(view.address.to_le_bytes())
    }

    /// A `Matrix<T>`.
    pub fn matrix(self, view: View) -> Self {
        self.pointer(view).size(view.stride)
    }

    /// An `i64`.
    pub fn size(self, size: usize) -> Self {
        self.field((size as u64).to_le_bytes())
    }

    pub fn int(self, value: impl Into<i32>) -> Self {
        self.field(value.into().to_le_bytes())
    }

    pub fn float(self, value: f64) -> Self {
        self.field((value as f32).to_le_bytes())
    }

    /// Every `Args` holds a pointer, and so is padded to 8 bytes.
    pub fn finish(mut self) -> Vec<u8> {
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        self.0
    }
}
