//! The `Args` of the judge's kernels, and the structs inside them. Every field takes 8 bytes, so there is no padding.

use super::Buffer;
use crate::{Draw, FloatFormat, Slack};

#[derive(Clone, Default)]
pub struct Args(pub Vec<u8>);

/// A field, or a struct of fields.
pub trait Word {
    fn append_to(&self, args: &mut Args);
}

/// The [`Args`] with these fields in this order.
#[macro_export]
macro_rules! args {
    ($($field:expr),* $(,)?) => {{
        let mut args = $crate::device::Args::default();
        $($crate::device::Word::append_to(&$field, &mut args);)*
        args
    }};
}

macro_rules! words {
    ($($type:ty: |$own:ident| $bytes:expr;)*) => {$(
        impl Word for $type {
            fn append_to(&self, args: &mut Args) {
                let $own = self;
                args.0.extend($bytes);
            }
        }
    )*};
}

words! {
    u64: |own| own.to_le_bytes();
    i64: |own| own.to_le_bytes();
    f64: |own| own.to_le_bytes();
    usize: |own| (*own as u64).to_le_bytes();
    bool: |own| u64::from(*own).to_le_bytes();
    Buffer: |own| own.address.to_le_bytes();
    // An absent buffer is a null pointer.
    Option<Buffer>: |own| own.map_or(0, |buffer| buffer.address).to_le_bytes();
    Args: |own| &own.0;
    FloatFormat: |own| args![own.fields(), own.max()].0;
    Slack: |own| args![own.widen, own.atol, own.rtol, own.ulps].0;
    Draw: |own| args![own.fill as usize, own.key, own.cols, own.range(), own.dtype.format().expect("a float")].0;
}

impl<T: Word> Word for [T] {
    fn append_to(&self, args: &mut Args) {
        self.iter().for_each(|field| field.append_to(args));
    }
}

impl<T: Word, const N: usize> Word for [T; N] {
    fn append_to(&self, args: &mut Args) {
        self[..].append_to(args);
    }
}

impl Args {
    /// With zeros up to this many fields, for an array that is not used in full.
    pub(crate) fn padded(mut self, fields: usize) -> Self {
        self.0.resize(8 * fields, 0);
        self
    }
}
