//! Short runs of balls, and the ways to walk a matrix in them.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;

use super::Ball;
use crate::simd::vectorised_into;

/// The most elements in a [`Tile`]. A formula's handful of tiles stays in the first-level cache.
pub const TILE: usize = 256;

/// The most stores of each kind that a thread keeps for later tiles.
const MOST_SPARE: usize = 768;

/// Consecutive elements of one row, laid out so that a formula over them vectorises.
///
/// Making and moving one costs next to nothing, because it takes over the store of an earlier one.
pub struct Tile(ManuallyDrop<Box<Store>>);

/// Zeros lie beyond `len`.
#[repr(C, align(64))]
struct Store {
    value: [f64; TILE],
    radius: [f64; TILE],
    len: usize,
    /// All radii are known to be zero.
    exact: bool,
}

thread_local! {
    /// By whether they are exact.
    static SPARE: RefCell<[Vec<Box<Store>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

impl Store {
    #[inline(always)]
    fn at(&self, i: usize) -> Ball {
        Ball { value: self.value[i], radius: self.radius[i] }
    }
}

impl Tile {
    /// Its values are an earlier tile's, and must all be written. So must its radii, unless it is `exact`.
    fn stale(len: usize, exact: bool) -> Self {
        assert!(len <= TILE);
        let new = || Box::new(Store { value: [0.0; TILE], radius: [0.0; TILE], len: 0, exact });
        let mut store = SPARE.with_borrow_mut(|spare| spare[usize::from(exact)].pop()).unwrap_or_else(new);
        if len < store.len {
            store.value[len..store.len].fill(0.0);
            store.radius[len..store.len].fill(0.0);
        }
        store.len = len;
        Self(ManuallyDrop::new(store))
    }

    /// Evaluates `formula` at each position. Mark the closure `#[inline(always)]` if it is long, and `move` if it
    /// reads a captured number under a condition: such a read through a reference keeps the loop from vectorising.
    #[inline(always)]
    pub fn from_fn(len: usize, formula: impl Fn(usize) -> Ball) -> Self {
        let mut tile = Self::stale(len, false);
        vectorised_into(
            &mut **tile.0,
            #[inline(always)]
            move |store| {
                // The `min` lets the compiler drop the bounds checks of `at`.
                for i in 0..len.min(TILE) {
                    Ball { value: store.value[i], radius: store.radius[i] } = formula(i);
                }
            },
        );
        tile
    }

    /// [`Self::from_fn`] for exact values.
    #[inline(always)]
    pub fn of_values(len: usize, formula: impl Fn(usize) -> f64) -> Self {
        let mut tile = Self::stale(len, true);
        vectorised_into(
            &mut tile.0.value,
            #[inline(always)]
            move |values| {
                for (i, value) in values[..len.min(TILE)].iter_mut().enumerate() {
                    *value = formula(i);
                }
            },
        );
        tile
    }

    pub fn zeros(len: usize) -> Self {
        Self::of_values(len, |_| 0.0)
    }

    /// Exact values. `fill` must write them all.
    #[inline(always)]
    pub(crate) fn exact(len: usize, fill: impl FnOnce(&mut [f64])) -> Self {
        let mut tile = Self::stale(len, true);
        fill(&mut tile.0.value[..len]);
        tile
    }

    #[inline(always)]
    pub fn map(&self, formula: impl Fn(Ball) -> Ball) -> Self {
        let own: &Store = &self.0;
        Self::from_fn(
            own.len,
            #[inline(always)]
            move |i| formula(own.at(i)),
        )
    }

    #[inline(always)]
    pub fn zip(&self, other: &Self, formula: impl Fn(Ball, Ball) -> Ball) -> Self {
        let (own, other): (&Store, &Store) = (&self.0, &other.0);
        Self::from_fn(
            own.len,
            #[inline(always)]
            move |i| formula(own.at(i), other.at(i)),
        )
    }

    #[inline(always)]
    pub fn at(&self, i: usize) -> Ball {
        self.0.at(i)
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        &self.0.value[..self.0.len]
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f64] {
        let len = self.0.len;
        &mut self.0.value[..len]
    }

    #[inline(always)]
    pub fn radii(&self) -> &[f64] {
        &self.0.radius[..self.0.len]
    }

    /// The values and the radii with the zeros after them, which a loop reads with no bounds checks.
    #[inline(always)]
    pub(crate) fn padded(&self) -> (&[f64; TILE], &[f64; TILE]) {
        (&self.0.value, &self.0.radius)
    }
}

impl Clone for Tile {
    fn clone(&self) -> Self {
        self.map(|ball| ball)
    }
}

impl Drop for Tile {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let store = unsafe { ManuallyDrop::take(&mut self.0) };
        SPARE.with_borrow_mut(|spare| {
            let spare = &mut spare[usize::from(store.exact)];
            if spare.len() < MOST_SPARE {
                spare.push(store);
            }
        });
    }
}

/// The values of a tile, made without the cost of their radii.
pub struct Sketch {
    /// Each with no more than its true radius.
    pub balls: Tile,
    /// A value above this in magnitude is larger than its true radius.
    pub floor: f64,
}

/// Cuts `range` into pieces that fit a tile, each as its start and length.
pub fn spans(range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let end = range.end;
    range.step_by(TILE).map(move |start| (start, TILE.min(end - start)))
}

/// Runs `work` on bands of rows in parallel.
pub fn for_bands(rows: usize, cols: usize, work: impl Fn(Range<usize>) + Sync) {
    reduce_bands(0..rows, cols, &work, &|(), ()| ());
}

/// Runs `work` on bands of rows in parallel and merges the results in order.
///
/// The bands depend on the shape alone, so the result is the same on any number of threads.
pub fn reduce_bands<T: Send>(
    rows: Range<usize>,
    cols: usize,
    work: &(dyn Fn(Range<usize>) -> T + Sync),
    merge: &(dyn Fn(T, T) -> T + Sync),
) -> T {
    const BAND_ELEMENTS: usize = 1 << 16;
    const BAND_ROWS: usize = 8;
    if rows.len() <= BAND_ROWS || rows.len() * cols <= BAND_ELEMENTS {
        return work(rows);
    }
    let middle = rows.start + rows.len() / 2;
    let (first, second) = rayon::join(
        || reduce_bands(rows.start..middle, cols, work, merge),
        || reduce_bands(middle..rows.end, cols, work, merge),
    );
    merge(first, second)
}
