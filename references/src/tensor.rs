//! Logical, row-major tensors: no padding and no swizzle.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use rayon::prelude::*;

use crate::budget::{TILE, Tile};
use crate::simd::{prefetch, vectorised_into};
use crate::{Draw, Dtype, FloatFormat};

/// How far ahead of a run its tensor is fetched, in bytes. A CPU's own prefetcher stops at the end of each page.
const LOOKAHEAD: usize = 4096;

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Little-endian packed elements. E2M1 keeps element 2i in the low nibble. Cloning shares the bytes.
///
/// A *deferred* tensor has only the recipe of its values. A device can draw it from that, and the CPU works out the few
/// elements that it reads. Code that reads all of it first calls [`Self::made`].
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    /// Empty while it is deferred.
    bytes: Bytes,
    recipe: Option<Arc<Recipe>>,
}

#[derive(Debug)]
struct Recipe {
    draw: Draw,
    /// Once any clone has needed all of them.
    bytes: OnceLock<Bytes>,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape) && self.bytes() == other.bytes()
    }
}

/// The same tensors, with none deferred.
pub fn all_made(tensors: &Tensors) -> Tensors {
    tensors.iter().map(|(name, tensor)| (name.clone(), tensor.made())).collect()
}

impl Tensor {
    /// # Panics
    /// If `bytes` is not exactly the size that `dtype` and `shape` call for.
    pub fn from_bytes(dtype: Dtype, shape: &[usize], bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        assert_eq!(bytes.len(), dtype.bytes(shape.iter().product()), "bytes of a {dtype} tensor of shape {shape:?}");
        Self { dtype, shape: shape.to_vec(), bytes, recipe: None }
    }

    pub fn deferred(draw: Draw, shape: &[usize]) -> Self {
        let recipe = Some(Arc::new(Recipe { draw, bytes: OnceLock::new() }));
        Self { dtype: draw.dtype, shape: shape.to_vec(), bytes: Bytes::new(), recipe }
    }

    /// What its values were drawn from, if they are those of a fill.
    pub fn draw(&self) -> Option<Draw> {
        self.recipe.as_ref().map(|recipe| recipe.draw)
    }

    /// The same tensor with all its bytes in memory.
    pub fn made(&self) -> Self {
        Self { bytes: self.all_bytes().clone(), ..self.clone() }
    }

    #[inline(always)]
    fn pending(&self) -> Option<&Recipe> {
        if self.bytes.is_empty() { self.recipe.as_deref() } else { None }
    }

    #[inline(always)]
    fn all_bytes(&self) -> &Bytes {
        let Some(Recipe { draw, bytes }) = self.pending() else { return &self.bytes };
        // They are made with no lock held: a thread that waits for its parallel loop may take a task that reads them too.
        bytes.get().unwrap_or_else(|| {
            let made = Self::from_code_runs(self.dtype, &self.shape, &|start, codes| draw.codes(start, codes));
            bytes.get_or_init(|| made.bytes)
        })
    }

    /// The codes of up to [`TILE`] elements from `start` on. Only the low bits of each count.
    pub(crate) fn codes(&self, start: usize, codes: &mut [u64]) {
        match self.pending() {
            Some(recipe) => recipe.draw.codes(start, codes),
            None => codes.iter_mut().zip(start..).for_each(|(code, index)| *code = self.code(index)),
        }
    }

    #[cold]
    fn drawn_code(&self, index: usize) -> u64 {
        let mut code = [0];
        self.codes(index, &mut code);
        code[0] & u64::MAX >> (64 - self.dtype.bits())
    }

    #[cold]
    fn decode_drawn(&self, start: usize, values: &mut [f64]) {
        Self::from_code_runs(self.dtype, &[values.len()], &|at, codes| self.codes(start + at, codes)).decode(0, values);
    }

    /// Rounds `value(index)` to `dtype` for each flat index.
    pub fn from_fn(dtype: Dtype, shape: &[usize], value: impl Fn(usize) -> f64 + Sync) -> Self {
        Self::from_runs(dtype, shape, |start, run| {
            run.iter_mut().enumerate().for_each(|(i, slot)| *slot = value(start + i));
        })
    }

    /// Like [`Self::from_fn`], a run of up to [`TILE`] elements at a time.
    pub(crate) fn from_runs(dtype: Dtype, shape: &[usize], fill: impl Fn(usize, &mut [f64]) + Sync) -> Self {
        Self::encode_runs(dtype, shape, &fill)
    }

    fn encode_runs(dtype: Dtype, shape: &[usize], fill: &(dyn Fn(usize, &mut [f64]) + Sync)) -> Self {
        Self::from_code_runs(dtype, shape, &|start, codes| {
            let mut values = [0.0; TILE];
            let values = &mut values[..codes.len()];
            fill(start, values);
            encode_run(dtype, values, codes);
        })
    }

    /// Stores the low bits of `code(index)` for each flat index.
    pub fn from_codes(dtype: Dtype, shape: &[usize], code: impl Fn(usize) -> u64 + Sync) -> Self {
        Self::from_code_runs(dtype, shape, &|start, codes| {
            codes.iter_mut().enumerate().for_each(|(i, slot)| *slot = code(start + i));
        })
    }

    /// Like [`Self::from_codes`], a run at a time. Not generic, so that the parallel loop is compiled once.
    pub(crate) fn from_code_runs(dtype: Dtype, shape: &[usize], fill: &(dyn Fn(usize, &mut [u64]) + Sync)) -> Self {
        let len: usize = shape.iter().product();
        let mut bytes = vec![0; dtype.bytes(len)];
        bytes.par_chunks_mut(dtype.bytes(TILE)).enumerate().with_min_len(64).for_each(|(tile, bytes)| {
            let mut codes = [0; TILE];
            let start = tile * TILE;
            fill(start, &mut codes[..TILE.min(len - start)]);
            match dtype.bits() {
                4 => bytes.iter_mut().zip(codes.chunks(2)).for_each(|(b, c)| *b = (c[0] & 15 | c[1] << 4) as u8),
                8 => pack::<1>(bytes, &codes),
                16 => pack::<2>(bytes, &codes),
                32 => pack::<4>(bytes, &codes),
                _ => pack::<8>(bytes, &codes),
            }
        });
        Self::from_bytes(dtype, shape, bytes)
    }

    /// A copy with NaN at the indices that are ignored. It is an ordinary NaN: a kernel that passed the poison's bits on
    /// would seem never to have written its output.
    pub(crate) fn with_nan_where(&self, is_ignored: impl Fn(usize) -> bool + Sync) -> Self {
        let nan = self.dtype.format().map_or(self.dtype.poison(), |format| format.encode(f64::NAN).into());
        Self::from_codes(self.dtype, self.shape(), |i| if is_ignored(i) { nan } else { self.code(i) })
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        self.all_bytes()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The shape as a matrix: the last dimension is the columns, and all others are the rows.
    pub fn rows_and_cols(&self) -> (usize, usize) {
        self.shape.split_last().map_or((1, 1), |(&cols, leading)| (leading.iter().product(), cols))
    }

    /// The index along each axis of a flat index.
    pub fn position(&self, mut flat: usize) -> Vec<usize> {
        let mut position = self.shape.clone();
        for size in position.iter_mut().rev() {
            (flat, *size) = (flat / *size, flat % *size);
        }
        position
    }

    /// The same elements under a shape with as many of them.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(self.dtype.bytes(shape.iter().product()), self.dtype.bytes(self.len()), "a reshape to {shape:?}");
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    #[inline]
    pub fn code(&self, index: usize) -> u64 {
        match self.dtype.bits() {
            _ if self.pending().is_some() => self.drawn_code(index),
            4 => u64::from(self.bytes[index / 2] >> (index % 2 * 4) & 15),
            8 => self.bytes[index].into(),
            16 => u16::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            32 => u32::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[index]),
        }
    }

    #[inline]
    pub fn value(&self, index: usize) -> f64 {
        let code = self.code(index);
        match (self.dtype, self.dtype.format()) {
            (Dtype::F32, _) => f32::from_bits(code as u32).into(),
            (Dtype::Bf16, _) => f32::from_bits((code as u32) << 16).into(),
            (Dtype::I32, _) => (code as i32).into(),
            (Dtype::I8, _) => (code as i8).into(),
            (Dtype::I16, _) => (code as i16).into(),
            (Dtype::F64, _) => f64::from_bits(code),
            (_, None) => code as i64 as f64,
            (dtype, Some(format)) => decoding_table(dtype, format)[code as usize].into(),
        }
    }

    /// The exact values of up to [`TILE`] consecutive elements.
    #[inline]
    pub fn tile(&self, start: usize, len: usize) -> Tile {
        Tile::exact(len, |values| self.decode(start, values))
    }

    /// Fills `values` with the elements from `start` on.
    pub fn decode(&self, start: usize, values: &mut [f64]) {
        match (self.dtype, self.dtype.format()) {
            _ if self.pending().is_some() => self.decode_drawn(start, values),
            (Dtype::F32, _) => self.unpack(start, values, |raw| f32::from_le_bytes(raw).into()),
            (Dtype::Bf16, _) => {
                self.unpack(start, values, |raw| f32::from_bits(u32::from(u16::from_le_bytes(raw)) << 16).into());
            }
            (Dtype::I32, _) => self.unpack(start, values, |raw| i32::from_le_bytes(raw).into()),
            (Dtype::I64, _) => self.unpack(start, values, |raw| i64::from_le_bytes(raw) as f64),
            (Dtype::U8, _) => self.unpack(start, values, |[raw]| raw.into()),
            (_, None) => values.iter_mut().zip(start..).for_each(|(value, index)| *value = self.value(index)),
            (dtype, Some(format)) => {
                let table = decoding_table(dtype, format);
                match format.bits() {
                    16 => self.unpack(start, values, |raw| table[usize::from(u16::from_le_bytes(raw))].into()),
                    8 => self.unpack(start, values, |[raw]| table[usize::from(raw)].into()),
                    _ => values.iter_mut().zip(start..).for_each(|(v, i)| *v = table[self.code(i) as usize].into()),
                }
            }
        }
    }

    /// Announces a [`Self::decode`] that does not follow on from the last. The elements need not exist.
    #[inline]
    pub(crate) fn prefetch(&self, start: usize, len: usize) {
        prefetch(self.bytes.as_ptr().wrapping_add(self.dtype.bytes(start)), self.dtype.bytes(len.min(TILE)));
    }

    /// A run of elements of `N` bytes each, for a caller that will go on to those after it.
    #[inline(always)]
    pub(crate) fn raw<const N: usize>(&self, start: usize, len: usize) -> &[[u8; N]] {
        let elements = &self.bytes().as_chunks().0[start..start + len];
        prefetch(elements.as_ptr().wrapping_byte_add(LOOKAHEAD), size_of_val(elements).min(LOOKAHEAD));
        elements
    }

    #[inline(always)]
    fn unpack<const N: usize>(&self, start: usize, values: &mut [f64], decode: impl Fn([u8; N]) -> f64) {
        let elements = self.raw::<N>(start, values.len());
        vectorised_into(
            values,
            #[inline(always)]
            move |values| {
                for (value, &raw) in values.iter_mut().zip(elements) {
                    *value = decode(raw);
                }
            },
        );
    }

    /// The transpose of the matrix that [`Self::rows_and_cols`] describes.
    pub fn transposed(&self) -> Self {
        let (rows, cols) = self.rows_and_cols();
        let bytes = match self.dtype.bits() {
            4 => return Self::from_codes(self.dtype, &[cols, rows], |i| self.code(i % rows * cols + i / rows)),
            8 => transpose::<1>(self.bytes(), rows, cols),
            16 => transpose::<2>(self.bytes(), rows, cols),
            32 => transpose::<4>(self.bytes(), rows, cols),
            _ => transpose::<8>(self.bytes(), rows, cols),
        };
        Self::from_bytes(self.dtype, &[cols, rows], bytes)
    }

    /// A fingerprint of the bytes, equal on every host.
    pub fn hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.bytes())
    }
}

/// Rounds each value to `dtype`, and writes its code.
pub(crate) fn encode_run(dtype: Dtype, values: &[f64], codes: &mut [u64]) {
    // The CPU's own conversion is the quickest way to the bits of an f32.
    let of_f32 = |value: f64| if value.is_nan() { u32::MAX >> 1 } else { (value as f32).to_bits() };
    match (dtype, dtype.format()) {
        (Dtype::F32, _) => encode(codes, values, |value| of_f32(value).into()),
        (Dtype::Bf16, _) => encode(codes, values, |value| (of_f32(FloatFormat::BF16.round(value)) >> 16).into()),
        (_, Some(format)) => encode(codes, values, move |value| format.encode(value).into()),
        (Dtype::F64, _) => encode(codes, values, f64::to_bits),
        (_, None) => encode(codes, values, |value| value as i64 as u64),
    }
}

#[inline(always)]
fn encode(codes: &mut [u64], values: &[f64], code: impl Fn(f64) -> u64) {
    vectorised_into(
        codes,
        #[inline(always)]
        move |codes| {
            for (slot, &value) in codes.iter_mut().zip(values) {
                *slot = code(value);
            }
        },
    );
}

fn pack<const N: usize>(bytes: &mut [u8], codes: &[u64]) {
    vectorised_into(
        bytes,
        #[inline(always)]
        |bytes| {
            for (element, code) in bytes.as_chunks_mut::<N>().0.iter_mut().zip(codes) {
                element.copy_from_slice(&code.to_le_bytes()[..N]);
            }
        },
    );
}

fn decoding_table(dtype: Dtype, format: FloatFormat) -> &'static [f32] {
    static TABLES: [OnceLock<Vec<f32>>; Dtype::ALL.len()] = [const { OnceLock::new() }; Dtype::ALL.len()];
    TABLES[dtype as usize].get_or_init(|| (0..1 << format.bits()).map(|code| format.decode(code) as f32).collect())
}

fn transpose<const N: usize>(bytes: &[u8], rows: usize, cols: usize) -> Vec<u8> {
    const BLOCK: usize = 64;
    let source = bytes.as_chunks::<N>().0;
    let mut target = vec![[0; N]; source.len()];
    target.par_chunks_mut((BLOCK * rows).max(1)).enumerate().for_each(|(band, lines)| {
        // Rows that lie a power of two apart would push each other out of the cache, so each is read in one go.
        let (mut block, width) = ([[[0; N]; BLOCK]; BLOCK], BLOCK.min(cols - band * BLOCK));
        for first in (0..rows).step_by(BLOCK) {
            for (part, row) in block.iter_mut().zip(first..rows) {
                part[..width].copy_from_slice(&source[row * cols + band * BLOCK..][..width]);
            }
            for (line, col) in lines.chunks_mut(rows).zip(0..BLOCK) {
                line[first..].iter_mut().zip(&block).for_each(|(element, part)| *element = part[col]);
            }
        }
    });
    target.into_flattened()
}
