//! Which row of `freqs` each token takes.

use crate::fill::Random;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::{prefix_sums, refuse_any, required};
use crate::{Dtype, Invalid, Problem, Role, Tensor, TensorSpec, Tensors};

#[derive(Clone, Copy)]
pub struct Positions<'a> {
    problem: &'a Problem,
    seq: usize,
    batch: usize,
    /// The ranks that share each sequence.
    ranks: usize,
    is_thd: bool,
    /// The rows of `freqs`.
    pub rows: usize,
}

impl<'a> Positions<'a> {
    pub fn of(problem: &'a Problem) -> Self {
        let (seq, ranks) = (problem[dim::SEQ], problem[param::CP_RANKS] as usize);
        let rows = match problem[param::POSITIONS] as usize {
            0 if problem[param::START_POSITIONS] => 2 * seq * ranks + 37,
            0 => seq * ranks,
            rows => rows,
        };
        Self { problem, seq, batch: problem[dim::BATCH], ranks, is_thd: problem[param::FORMAT] == "thd", rows }
    }

    /// A rank has two equal chunks of each sequence, so its share is a multiple of this.
    fn unit(self) -> usize {
        if self.ranks > 1 { 2 } else { 1 }
    }

    pub fn check(self) -> Result<(), Invalid> {
        refuse_any([
            (self.problem[param::CP_RANK] as usize >= self.ranks, "`cp_rank` must be below `cp_ranks`"),
            (!self.seq.is_multiple_of(self.unit()), "with `cp_ranks`, `seq` must be even"),
            (self.is_thd && !(1..=1 << 24).contains(&self.batch), "`thd` needs from 1 to 2^24 sequences"),
        ])?;
        match self.longest() {
            longest if longest > self.rows => {
                Err(Invalid(format!("`freqs` has {} positions, too few for a sequence of {longest}", self.rows)))
            }
            _ => Ok(()),
        }
    }

    pub fn specs(self) -> impl Iterator<Item = TensorSpec> {
        let list = |name, len| TensorSpec::flat(name, Role::In, Dtype::I32, len);
        let starts = self.problem[param::START_POSITIONS].then(|| list(tensor::START_POSITIONS, self.batch));
        starts.into_iter().chain(self.is_thd.then(|| list(tensor::CU_SEQLENS, self.batch + 1)))
    }

    /// The lengths of the packed sequences, over all ranks. They are random where `freqs` has room for any, and otherwise even.
    fn drawn_lengths(self) -> Vec<usize> {
        let (random, units) = (Random(self.problem.key(tensor::CU_SEQLENS)), self.seq / self.unit());
        let end = |index: usize| match index {
            _ if index == 0 || index == self.batch || self.rows < self.seq * self.ranks => index * units / self.batch,
            _ => random.below(index, units + 1),
        };
        let mut ends: Vec<_> = (0..=self.batch).map(end).collect();
        ends.sort_unstable();
        ends.windows(2).map(|pair| (pair[1] - pair[0]) * self.unit() * self.ranks).collect()
    }

    fn longest(self) -> usize {
        if self.is_thd { self.drawn_lengths().into_iter().max().unwrap_or(0) } else { self.seq * self.ranks }
    }

    pub fn drawn_sums(self) -> Tensor {
        prefix_sums(&self.drawn_lengths())
    }

    /// With the first start, the longest sequence would reach the last row of `freqs`.
    pub fn drawn_starts(self, spec: &TensorSpec) -> Tensor {
        let (random, room) = (Random(self.problem.key(spec.name)), self.rows - self.longest());
        Tensor::from_codes(spec.dtype, &spec.shape, |i| if i == 0 { room } else { random.below(i, room) } as u64)
    }

    /// The length of a sequence, over all ranks.
    fn length(self, inputs: &Tensors, sequence: usize) -> f64 {
        let sums = inputs.get(tensor::CU_SEQLENS).filter(|_| self.is_thd);
        sums.map_or((self.seq * self.ranks) as f64, |sums| sums.value(sequence + 1) - sums.value(sequence))
    }

    /// Refuses a case file whose sequences do not fit its tensors or its table.
    pub fn check_given(self, tensors: &Tensors) -> Result<(), Invalid> {
        if self.is_thd {
            let (sums, multiple) = (required(tensors, tensor::CU_SEQLENS)?, (self.unit() * self.ranks) as f64);
            let is_whole =
                |sequence| self.length(tensors, sequence) >= 0.0 && self.length(tensors, sequence) % multiple == 0.0;
            let (total, fits) = (self.seq * self.ranks, sums.len() == self.batch + 1 && (0..self.batch).all(is_whole));
            if !fits || sums.value(0) != 0.0 || sums.value(self.batch) != total as f64 {
                return Err(Invalid(format!("`cu_seqlens` must rise from 0 to {total}, in multiples of {multiple}")));
            }
        }
        let starts = tensors.get(tensor::START_POSITIONS);
        for sequence in
            0..starts.map_or(if self.is_thd { self.batch } else { 0 }, |starts| starts.len().min(self.batch))
        {
            let (start, length, rows) =
                (starts.map_or(0.0, |it| it.value(sequence)), self.length(tensors, sequence), self.rows);
            if start < 0.0 || start + length > rows as f64 {
                let lead =
                    if starts.is_some() { format!("`start_positions` has {start}, but ") } else { String::new() };
                return Err(Invalid(format!("{lead}`freqs` has {rows} rows for a sequence of {length}")));
            }
        }
        Ok(())
    }

    /// The position of each token, in the order in which the tokens are stored.
    pub fn of_tokens(self, inputs: &Tensors) -> Vec<usize> {
        let rank = self.problem[param::CP_RANK] as usize;
        let share = |sequence| self.length(inputs, sequence) as usize / self.ranks;
        let position = |sequence: usize, step: usize| {
            let (chunk, start) =
                (share(sequence) / 2, inputs.get(tensor::START_POSITIONS).map_or(0.0, |it| it.value(sequence)));
            // The chunks that lie between the start of the sequence and this token, and that other ranks hold.
            let skipped = if step < chunk { rank } else { 2 * self.ranks - 2 - rank };
            start as usize + step + skipped * chunk
        };
        if self.problem[param::FORMAT] == "sbhd" {
            return (0..self.seq * self.batch).map(|token| position(token % self.batch, token / self.batch)).collect();
        }
        (0..self.batch).flat_map(|sequence| (0..share(sequence)).map(move |step| position(sequence, step))).collect()
    }
}
