//! What one op's cases have shown so far: which settings a backend refuses, and which pairs of settings have met.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use te_check_references::{Problem, Value};

/// A setting that is always refused is still tried this often, in case it was the company that it kept.
const LEAST_CHANCE: f64 = 0.01;

#[derive(Default)]
pub struct Experience {
    /// By trait, how many problems had it, and how many of those were taken.
    counts: HashMap<String, (u32, u32)>,
    pairs: HashSet<(String, String)>,
}

/// Its settings, with each number reduced to whether it is set.
fn settings(problem: &Problem) -> Vec<String> {
    let dtypes = problem.dtypes().map(|(slot, dtype)| format!("{slot}={dtype}"));
    let params = problem.params().filter(|(param, value)| param.default != *value).map(|(param, value)| match value {
        Value::Choice(choice) => format!("{}={choice}", param.name),
        _ => param.name.to_owned(),
    });
    dtypes.chain(params).chain([problem.layout.to_string(), problem.mode.to_string()]).collect()
}

/// What a backend may refuse a problem for: its settings, and the alignment and magnitude of each size.
fn traits(problem: &Problem) -> Vec<String> {
    let sizes = problem.dims().flat_map(|(name, size)| {
        [format!("{name}%{}", size.trailing_zeros().min(4)), format!("{name}~{}", size.max(1).ilog2() / 2)]
    });
    settings(problem).into_iter().chain(sizes).collect()
}

impl Experience {
    pub fn enter(&mut self, problem: &Problem, was_taken: bool) {
        for name in traits(problem) {
            let (tried, taken) = self.counts.entry(name).or_default();
            (*tried, *taken) = (*tried + 1, *taken + u32::from(was_taken));
        }
        self.pairs.extend(settings(problem).into_iter().tuple_combinations::<(_, _)>());
    }

    /// A guess at the chance that the problem is taken: the rate of its most often refused trait.
    pub fn chance_of(&self, problem: &Problem) -> f64 {
        let rate = |name: &String| {
            self.counts.get(name).map_or(1.0, |&(tried, taken)| (f64::from(taken) + 0.5) / (f64::from(tried) + 0.5))
        };
        traits(problem).iter().map(rate).fold(1.0, f64::min).powi(2).max(LEAST_CHANCE)
    }

    /// Whether two of its settings have not been tried together.
    pub fn has_new_pair(&self, problem: &Problem) -> bool {
        settings(problem).into_iter().tuple_combinations().any(|pair| !self.pairs.contains(&pair))
    }
}
