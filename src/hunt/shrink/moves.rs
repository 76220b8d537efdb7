//! The problems that are one step simpler than another, found from its op's declaration alone.

use std::cmp::Reverse;

use itertools::Itertools;
use te_check_references::{Fill, Problem, Value};

/// The simplest first. Any other is less simple than these.
const PLAIN_FILLS: [Fill; 4] = [Fill::Zeros, Fill::Equal, Fill::Integers, Fill::Normal];
/// A failure that needs rare values may show in a smaller tensor with another seed.
const SEEDS: u64 = 4;
/// Beyond this many entries, a list only loses halves or its ends.
const SHORT_LIST: usize = 16;

/// The kinds of step, with those that save most and cost least first.
#[derive(Clone, Copy, PartialEq)]
pub enum StepKind {
    /// A size falls to half or less.
    Long,
    Settings,
    /// A size loses a power of two.
    Short,
    Reseeded,
}

impl StepKind {
    pub const ALL: [Self; 4] = [Self::Long, Self::Settings, Self::Short, Self::Reseeded];
}

/// A dimension, a whole-number parameter or a list of sizes. The first two hold one number.
#[derive(Clone)]
struct SizeSetting {
    name: &'static str,
    is_dim: bool,
    is_list: bool,
    sizes: Vec<usize>,
}

fn size_settings(problem: &Problem) -> Vec<SizeSetting> {
    let dims = problem.dims().map(|(name, size)| SizeSetting { name, is_dim: true, is_list: false, sizes: vec![size] });
    let params = problem.params().filter_map(|(param, value)| {
        let (is_list, sizes) = match value {
            Value::Sizes(sizes) => (true, sizes.to_vec()),
            Value::Integer(integer) => (false, vec![integer.try_into().ok()?]),
            _ => return None,
        };
        Some(SizeSetting { name: param.name, is_dim: false, is_list, sizes })
    });
    dims.chain(params).collect()
}

impl SizeSetting {
    fn total(&self) -> usize {
        self.sizes.iter().sum()
    }

    fn set(&self, problem: &Problem, sizes: &[usize]) -> Option<Problem> {
        let mut changed = problem.clone();
        let text = sizes.iter().join("+");
        let done = if self.is_dim { changed.set_dim(self.name, sizes[0]) } else { changed.set_param(self.name, &text) };
        done.ok().map(|()| changed)
    }

    /// Its smaller values, the smallest first.
    fn values(&self, step_kind: StepKind) -> Vec<Vec<usize>> {
        let (sizes, len) = (&self.sizes, self.sizes.len());
        let places = || (0..len).filter(|&at| len <= SHORT_LIST || at == 0 || at == len - 1);
        let mut values = Vec::new();
        if len > 1 {
            values.extend(places().map(|at| vec![sizes[at]]));
            values.extend([sizes[..len / 2].to_vec(), sizes[len / 2..].to_vec()]);
            values.extend(places().map(|at| [&sizes[..at], &sizes[at + 1..]].concat()));
        }
        for at in places() {
            values.extend(
                below(sizes[at], step_kind).into_iter().map(|size| [&sizes[..at], &[size], &sizes[at + 1..]].concat()),
            );
        }
        values.sort_by_key(|sizes| sizes.iter().sum::<usize>());
        values
    }
}

/// Tail bugs depend on a size's remainder by a tile, so these keep the low bits of `size` where they can.
fn below(size: usize, step_kind: StepKind) -> Vec<usize> {
    let powers = (0..usize::BITS).map(|power| 1usize << power).take_while(|&power| power < size);
    let sizes = if step_kind == StepKind::Short {
        powers.map(|power| size - power).collect_vec()
    } else {
        let near = powers.flat_map(|power| [size % power, power, power + 1, power + size % power]);
        near.chain([size / 2]).filter(|&smaller| smaller <= size.div_ceil(2)).collect()
    };
    sizes.into_iter().filter(|smaller| (1..size).contains(smaller)).sorted().dedup().collect()
}

/// Sets one size, and with it those that seem tied to it: by its total, its length or a multiple.
fn with_followers(problem: &Problem, all: &[SizeSetting], setting: &SizeSetting, sizes: &[usize]) -> Vec<Problem> {
    let (old, new) = (setting.total(), sizes.iter().sum::<usize>());
    let follow = |other: &SizeSetting| {
        Some(match other.sizes[..] {
            [size] if size == old => vec![new],
            [size] if setting.is_list && size == setting.sizes.len() => vec![sizes.len()],
            [size] if old > 0 && size > old && size % old == 0 => vec![size / old * new],
            [_] => return None,
            _ if other.total() == old => cut_to(&other.sizes, new),
            _ if other.sizes.len() == old && !setting.is_list => other.sizes[..new].to_vec(),
            _ if setting.is_list && other.sizes.len() == setting.sizes.len() => {
                alike(&setting.sizes, sizes, &other.sizes)?
            }
            _ => return None,
        })
    };
    let Some(alone) = setting.set(problem, sizes) else { return Vec::new() };
    let others = all.iter().filter(|other| (other.name, other.is_dim) != (setting.name, setting.is_dim));
    let ties = others.filter_map(|other| Some((other, follow(other)?))).collect_vec();
    // Equal sizes that the op does not tie may still be what the bug needs.
    let is_free = alone.tensors().is_ok();
    let ties = ties.into_iter().filter(|(other, _)| !is_free || other.is_list || other.total() == old).collect_vec();
    let together = ties.iter().try_fold(alone.clone(), |problem, (other, sizes)| other.set(&problem, sizes));
    let singly = ties.iter().filter_map(|(other, sizes)| other.set(&alone, sizes)).collect_vec();
    together.into_iter().chain(singly).chain([alone]).unique().collect()
}

/// The start of a list, up to this total.
fn cut_to(sizes: &[usize], mut total: usize) -> Vec<usize> {
    let mut kept = Vec::new();
    for &size in sizes {
        kept.push(size.min(total));
        total -= size.min(total);
    }
    kept
}

/// The entries of `other` in the places that `sizes` has kept of `whole`.
fn alike(whole: &[usize], sizes: &[usize], other: &[usize]) -> Option<Vec<usize>> {
    let mut pairs = whole.iter().zip(other);
    sizes.iter().map(|size| pairs.find(|(own, _)| *own == size).map(|(_, &theirs)| theirs)).collect()
}

/// For a problem whose sizes do not fit: for each size that can make them, its least change that does.
fn repaired(problem: &Problem, changed: &SizeSetting) -> Vec<Problem> {
    let all = size_settings(problem);
    let repair = |setting: &SizeSetting| {
        let values = [StepKind::Long, StepKind::Short].into_iter().flat_map(|step_kind| setting.values(step_kind));
        let values = values.sorted_by_key(|sizes| Reverse(sizes.iter().sum::<usize>()));
        values.filter_map(|sizes| setting.set(problem, &sizes)).find(|it| it.tensors().is_ok())
    };
    all.iter()
        .filter(|setting| (setting.name, setting.is_dim) != (changed.name, changed.is_dim))
        .filter_map(repair)
        .collect()
}

fn resized(problem: &Problem, step_kind: StepKind) -> Vec<Problem> {
    let all = size_settings(problem);
    let mut found = Vec::new();
    for setting in &all {
        for sizes in setting.values(step_kind) {
            let (fitting, unfit): (Vec<_>, Vec<_>) =
                with_followers(problem, &all, setting, &sizes).into_iter().partition(|it| it.tensors().is_ok());
            found.extend(if fitting.is_empty() {
                unfit.iter().flat_map(|it| repaired(it, setting)).collect()
            } else {
                fitting
            });
        }
    }
    // A small case is quick to try, and saves most.
    found.sort_by_cached_key(Problem::cost);
    found
}

/// An id states dtypes, parameters, layout and mode alike as `name=value`, and what it leaves out is at its default.
fn stated(id: &str) -> Vec<&str> {
    id.split(['/', ',']).filter(|entry| entry.contains('=')).collect()
}

fn without(id: &str, dropped: &[&str]) -> Option<Problem> {
    let part = |part: &str| part.split(',').filter(|entry| !dropped.contains(entry)).join(",");
    id.split('/').map(part).filter(|part| !part.is_empty()).join("/").parse().ok()
}

fn plainer(problem: &Problem) -> Vec<Problem> {
    let id = problem.to_string();
    let entries = stated(&id);
    let stuck = |entry: &&str| without(&id, &[entry]).is_none();
    let pairs = entries.iter().copied().combinations(2).filter(|pair| pair.iter().any(stuck));
    let drops = [entries.clone()].into_iter().chain(entries.iter().map(|&entry| vec![entry])).chain(pairs);
    let fills = PLAIN_FILLS.map(|fill| {
        let mut filled = problem.clone();
        filled.fill = fill;
        filled
    });
    drops.filter_map(|dropped| without(&id, &dropped)).chain(fills).chain([problem.with_seed(0)]).collect()
}

/// Every step lowers this, so the search ends. A parameter may go back to a default that is larger, and stays there.
fn complexity(problem: &Problem) -> impl Ord + use<> {
    let all = size_settings(problem);
    let size = |is_size: bool| {
        let own = all.iter().filter(|setting| (setting.is_dim || setting.is_list) == is_size);
        own.map(|setting| setting.total() + setting.sizes.len()).sum::<usize>()
    };
    let fill = PLAIN_FILLS.iter().position(|&fill| fill == problem.fill).unwrap_or(PLAIN_FILLS.len());
    let id = problem.to_string();
    let settings = stated(&id).into_iter().filter(|entry| without(&id, &[entry]).as_ref() != Some(problem)).count();
    (size(true), settings, size(false), fill, problem.seed)
}

/// Valid problems that are simpler by a step of this kind, in the order to try them.
pub fn simpler(problem: &Problem, step_kind: StepKind) -> Vec<Problem> {
    let mut found = match step_kind {
        StepKind::Long | StepKind::Short => resized(problem, step_kind),
        StepKind::Settings => plainer(problem),
        StepKind::Reseeded if [Fill::Zeros, Fill::Equal].contains(&problem.fill) => Vec::new(),
        StepKind::Reseeded => {
            resized(problem, StepKind::Long).iter().flat_map(|it| (0..SEEDS).map(|seed| it.with_seed(seed))).collect()
        }
    };
    let own = complexity(problem);
    found.retain(|it| it.tensors().is_ok() && complexity(it) < own);
    found
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::suite::Suites;

    fn minimal(mut problem: Problem, fails: impl Fn(&Problem) -> bool) -> Problem {
        while let Some(next) = StepKind::ALL.into_iter().flat_map(|step_kind| simpler(&problem, step_kind)).find(&fails)
        {
            problem = next;
        }
        problem
    }

    fn shrunk(id: &str, fails: impl Fn(&Problem) -> bool) -> String {
        minimal(id.parse().unwrap(), fails).to_string()
    }

    #[test]
    fn sizes_that_constrain_each_other_shrink_together() {
        let after_an_empty_group = |it: &Problem| it.sizes("groups").windows(2).any(|pair| pair[0] == 0 && pair[1] > 4);
        assert_eq!(
            shrunk("grouped_quantize/bf16/1205x96/groups=128+40+0+1000+37,layout=padded/wide/s9", after_an_empty_group),
            "grouped_quantize/bf16,y=e4m3/5x1/groups=0+5/zeros/s0"
        );
        let square_with_a_tail = |it: &Problem| it.dim("rows") == it.dim("cols") && it.dim("rows") % 64 == 37;
        assert_eq!(shrunk("transpose/f32/4133x4133/normal/s0", square_with_a_tail), "transpose/f32/37x37/zeros/s0");
        let past_a_threshold = |it: &Problem| it.dim("cols") > 1000 && it.flag("dbias") && it.fill == Fill::Wide;
        assert_eq!(
            shrunk("quantize/bf16,y=e5m2/90x7777/direction=both,dbias=true,mode=graph/wide/s3", past_a_threshold),
            "quantize/bf16,y=e4m3/1x1001/dbias=true/wide/s0"
        );
    }

    #[test]
    fn the_largest_problem_of_every_test_shrinks_to_a_small_one_that_its_id_names() {
        let suites = Suites::load(&[]).unwrap();
        let largest = suites.tests.iter().filter_map(|test| test.problems.iter().max_by_key(|it| it.cost()));
        for problem in largest.collect::<HashSet<_>>() {
            let small = minimal(problem.clone(), |_| true);
            assert!(super::super::elements(&small) < 1000, "{problem} stays {small}");
            assert_eq!(small.to_string().parse(), Ok(small));
        }
    }
}
