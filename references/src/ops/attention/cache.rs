//! A paged cache of keys or values: its shape, its page table, and where a token's vector lies.

use crate::ops::keys::{dim, param, tensor};
use crate::ops::{required, shuffled};
use crate::{Dtype, Invalid, Param, Problem, Role, Tensor, TensorSpec, Tensors};

pub(super) const SIZES: &[Param] = &[
    param::PAGES.declare(0, 0, i32::MAX as i64, "The pages of the cache; 0 takes enough, and one to spare"),
    param::PAGES_PER_SEQUENCE.declare(
        0,
        0,
        i32::MAX as i64,
        "The columns of `page_table`; 0 takes enough for `sk` tokens",
    ),
];

#[derive(Clone, Copy)]
pub struct Cache {
    pub pages: usize,
    pub page_size: usize,
    pub pages_per_sequence: usize,
    pub heads: usize,
    /// A page is `[heads, page_size, width]`, and not `[page_size, heads, width]`.
    pub heads_first: bool,
    batch: usize,
}

impl Cache {
    /// For a problem whose `page_size` is not 0.
    pub fn of(problem: &Problem) -> Self {
        let stated = |key| problem.get(key).map(|size: i64| size as usize).filter(|&size| size > 0);
        let (page_size, batch) = (problem[param::PAGE_SIZE] as usize, problem[dim::BATCH]);
        let pages_per_sequence = stated(param::PAGES_PER_SEQUENCE).unwrap_or(problem[dim::SK].div_ceil(page_size));
        Self {
            pages: stated(param::PAGES).unwrap_or(batch.saturating_mul(pages_per_sequence).saturating_add(1)),
            page_size,
            pages_per_sequence,
            heads: stated(param::KV_HEADS).unwrap_or(problem[dim::HEADS]),
            heads_first: problem[param::FORMAT] == "bhsd",
            batch,
        }
    }

    pub(super) fn check(self) -> Result<(), Invalid> {
        crate::ops::refuse_any([(self.pages > i32::MAX as usize, "a cache may have at most 2^31 - 1 pages")])
    }

    /// The most tokens that a sequence can have.
    pub(super) fn capacity(self) -> usize {
        self.pages_per_sequence * self.page_size
    }

    pub(super) fn spec(self, name: &'static str, role: Role, dtype: Dtype, width: usize) -> TensorSpec {
        let Self { pages, page_size, heads, .. } = self;
        match self.heads_first {
            true => TensorSpec::shaped(
                name,
                role,
                dtype,
                &[pages, heads, page_size, width],
                &["page", "head", "slot", "channel"],
            ),
            false => TensorSpec::shaped(
                name,
                role,
                dtype,
                &[pages, page_size, heads, width],
                &["page", "slot", "head", "channel"],
            ),
        }
    }

    pub(super) fn table_spec(self) -> TensorSpec {
        TensorSpec::shaped(
            tensor::PAGE_TABLE,
            Role::In,
            Dtype::I32,
            &[self.batch, self.pages_per_sequence],
            &["sequence", "page"],
        )
    }

    /// The row of the cache that holds a head's vector for the token at this position of a sequence.
    pub(super) fn row(self, table: &Tensor, sequence: usize, position: usize, head: usize) -> usize {
        let page = table.value(sequence * self.pages_per_sequence + position / self.page_size) as usize;
        match (position % self.page_size, self.heads_first) {
            (slot, true) => (page * self.heads + head) * self.page_size + slot,
            (slot, false) => (page * self.page_size + slot) * self.heads + head,
        }
    }

    /// Hands out the pages in a random order to sequences of these lengths. An entry beyond a sequence's end names the page that
    /// would be handed out last. If a problem states too few pages, sequences share them.
    pub(super) fn drawn_table(self, problem: &Problem, lengths: &[usize]) -> Tensor {
        let order = shuffled(problem.key(tensor::PAGE_TABLE), self.pages);
        let (mut free, mut table) = (order.iter().cycle(), Vec::<&usize>::new());
        for length in lengths {
            let own = free.by_ref().take(length.div_ceil(self.page_size));
            table.extend(own.chain(std::iter::repeat(&order[self.pages - 1])).take(self.pages_per_sequence));
        }
        Tensor::from_codes(Dtype::I32, &self.table_spec().shape, |i| *table[i] as u64)
    }

    /// Sets the cache's parameters from a case file, and returns its heads and width. `name` is one of the caches.
    pub(super) fn infer(problem: &mut Problem, tensors: &Tensors, name: &str) -> Result<[usize; 2], Invalid> {
        let (pages, page_size, heads, width) = match *required(tensors, name)?.shape() {
            [pages, heads, page_size, width] if problem[param::FORMAT] == "bhsd" => (pages, page_size, heads, width),
            [pages, page_size, heads, width] => (pages, page_size, heads, width),
            ref shape => return Err(Invalid(format!("`{name}` has shape {shape:?}, where a paged cache has 4 axes"))),
        };
        let (batch, columns) = required(tensors, tensor::PAGE_TABLE)?.rows_and_cols();
        crate::ops::refuse_any([(pages == 0 || page_size == 0, "a paged cache needs a page, with room for a token")])?;
        problem.set(dim::BATCH, batch)?;
        problem.set(param::PAGE_SIZE, page_size as i64)?;
        // Where the defaults give the same shapes, they stay, and so does the id of a saved case.
        if Self::of(problem).pages_per_sequence != columns {
            problem.set(param::PAGES_PER_SEQUENCE, columns as i64)?;
        }
        if Self::of(problem).pages != pages {
            problem.set(param::PAGES, pages as i64)?;
        }
        Ok([heads, width])
    }

    /// Refuses a table that does not give each sequence enough pages of the cache. Entries beyond a sequence's end may be anything.
    pub(super) fn check_table(self, table: &Tensor, lengths: impl Iterator<Item = usize>) -> Result<(), Invalid> {
        for (sequence, length) in lengths.enumerate().take(self.batch) {
            if length > self.capacity() {
                return Err(Invalid(format!(
                    "sequence {sequence} has {length} tokens, but `page_table` has room for {}",
                    self.capacity()
                )));
            }
            let mut pages =
                (0..length.div_ceil(self.page_size)).map(|i| table.value(sequence * self.pages_per_sequence + i));
            if let Some(page) = pages.find(|page| !(0.0..self.pages as f64).contains(page)) {
                return Err(Invalid(format!(
                    "`page_table` gives sequence {sequence} page {page}, but there are {} pages",
                    self.pages
                )));
            }
        }
        Ok(())
    }
}
