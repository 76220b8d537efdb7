//! The tests that an op gets when an adapter declares it: awkward shapes, every dtype, and fills with a point.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::{Itertools, iproduct};
use te_check_references::{Fill, Layout, Mode, Op, ParamKind, Problem};

use super::backends::{Backend, Environment};
use super::scope::Scope;
use super::test::{Backends, Test};
use crate::backend::Engine;
use crate::backend::adapter::PATH_VARIABLE;
use crate::backend::adapter::declared::{self, DeclaredOp};

/// For each level, the elements that all steps of a formula may have together. Judging takes about 20 ns for each.
const MOST_WORK: [usize; 3] = [1 << 22, 1 << 24, 1 << 28];
/// Sizes that are not multiples of any vector or tile width, sizes that are, and multiples of 8 between those.
const ODD: &[usize] = &[3, 5, 7, 13, 19, 37, 71, 229, 521, 1031, 2333, 4099];
const ALIGNED: &[usize] = &[2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096];
const BETWEEN: &[usize] = &[2, 6, 8, 24, 40, 72, 136, 264, 520, 1032, 2056, 5120];
const LEVEL_2_FILLS: &[Fill] = &[
    Fill::Outliers,
    Fill::Positive,
    Fill::Negative,
    Fill::Offset,
    Fill::Wide,
    Fill::Equal,
    Fill::Integers,
    Fill::Zeros,
    Fill::Special,
];

/// The ops that the adapters of a run have declared.
#[derive(Default)]
pub(super) struct Declared {
    /// Each with the backends that have it.
    ops: Vec<(&'static DeclaredOp, Vec<String>)>,
    /// Why adapters of the suites could not be asked. They may be meant for other machines.
    failures: Vec<String>,
}

/// `given` is the adapter of the command line, which must start.
pub(super) fn declare_ops(
    backends: &[Arc<Backend>],
    given: Option<&Path>,
    of_runner: &Environment,
) -> Result<Declared> {
    let mut all = Declared::default();
    let of_suites =
        backends.iter().filter_map(|it| Some((it.name(), PathBuf::from(it.env.get(PATH_VARIABLE)?), it.env.clone())));
    let given = given.map(|path| (Engine::Adapter.name(), path.to_owned(), Environment::new()));
    for (backend, path, own) in given.into_iter().chain(of_suites) {
        let ops = match declared::declare(&path, &of_runner.clone().into_iter().chain(own).collect()) {
            Err(error) if backend != Engine::Adapter.name() => {
                all.failures.push(format!("the ops of {} are not known: {error:#}", path.display()));
                continue;
            }
            ops => ops?,
        };
        for op in ops {
            match all.ops.iter_mut().find(|(known, _)| known.name() == op.name()) {
                Some((_, backends)) => backends.push(backend.to_owned()),
                None => all.ops.push((op, vec![backend.to_owned()])),
            }
        }
    }
    Ok(all)
}

impl Declared {
    /// Adds the likely cause to an error in a suite, which may be about an op that could not be declared.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        self.failures.iter().fold(error, |error, failure| anyhow::anyhow!("{error:#}\n{failure}"))
    }

    pub fn tests(&self, most_level: u32) -> Result<Vec<Test>> {
        let test = |(&(op, ref backends), level): (&(&'static DeclaredOp, Vec<String>), u32)| {
            Ok(Test {
                suite: op.name().to_owned(),
                name: None,
                level,
                scope: Scope::SingleGpu,
                backends: Backends::Named(backends.clone()),
                problems: Planner { op, most_work: MOST_WORK[level as usize - 1] }.problems(level)?,
                command: None,
            })
        };
        self.ops.iter().cartesian_product(1..=most_level.min(3)).map(test).collect()
    }
}

struct Planner {
    op: &'static DeclaredOp,
    most_work: usize,
}

impl Planner {
    fn problems(&self, level: u32) -> Result<Vec<Problem>> {
        let elements = if level == 3 { 1 << 23 } else { 1 << 15 };
        let [odd, aligned, between] = [ODD, ALIGNED, BETWEEN].map(|sizes| self.balanced(sizes, elements));
        let Some(usual) = odd.as_ref().or(between.as_ref()).or(aligned.as_ref()) else {
            let why = self.op.describe(&self.shaped(&vec![8; self.op.dims().len()]), None).err();
            bail!(
                "{} fails at every shape that was tried, so give it a suite: {}",
                self.op.name(),
                why.map_or(String::new(), |why| why.0)
            );
        };
        let mut problems = Vec::new();
        let mut add = |shapes: &[&Problem], dtypes: &[&str], fills: &[Fill], layouts: &[Layout]| {
            for (&shaped, dtype, &fill, &layout) in iproduct!(shapes, dtypes, fills, layouts) {
                let mut problem = shaped.clone();
                (problem.fill, problem.layout) = (fill, layout);
                // An op whose dtypes are all fixed has one choice.
                let _ = dtype.parse().map(|dtype| problem.set_dtype(Some(self.op.slots()[0].name), dtype));
                problems.push(problem);
            }
        };
        let (every, dense, normal) = (&["bf16", "f16", "f32"], &[Layout::Contiguous], &[Fill::Normal]);
        let balanced = [&odd, &aligned, &between].into_iter().flatten().collect_vec();
        match level {
            1 => add(&balanced, &["bf16", "f32"], &[Fill::Normal, Fill::Uniform], dense),
            2 => {
                add(&balanced, every, normal, dense);
                add(&[usual], every, LEVEL_2_FILLS, dense);
                add(&balanced, &["bf16"], normal, &[Layout::Padded, Layout::Unaligned]);
                add(
                    &self.stretched(usual, &[1, 2, 127, 129, 4099]).iter().collect_vec(),
                    &["bf16", "f32"],
                    &[Fill::Uniform],
                    dense,
                );
                add(&self.other_settings(usual).iter().collect_vec(), &["bf16", "f32"], normal, dense);
            }
            _ => {
                add(&balanced, &["bf16", "f16"], normal, dense);
                add(&self.stretched(usual, &[16_411, 65_537]).iter().collect_vec(), &["bf16"], &[Fill::Uniform], dense);
            }
        }
        // A dtype or a setting for which the formula itself raises an error is not part of the op.
        Ok(problems.into_iter().unique().filter(|problem| self.fits(problem)).collect())
    }

    fn shaped(&self, sizes: &[usize]) -> Problem {
        let mut problem = Problem::new(self.op);
        self.op
            .dims()
            .iter()
            .zip(sizes)
            .for_each(|(dim, &size)| problem.set_dim(dim, size).expect("its own dimension"));
        problem
    }

    fn fits(&self, problem: &Problem) -> bool {
        self.op.describe(problem, Some(self.most_work)).is_ok()
    }

    /// The largest shape that fits, with sizes from this list that grow toward the last dimension. Where the list
    /// allows it they all differ, so that a kernel which mixes two dimensions up fails.
    fn balanced(&self, sizes: &[usize], most_elements: usize) -> Option<Problem> {
        let rank = self.op.dims().len();
        let shape = |last: usize| (0..rank).map(|axis| sizes[(last + axis + 1).saturating_sub(rank)]).collect_vec();
        // With more than two dimensions, no tensor is likely to have them all.
        let is_small = |shape: &Vec<usize>| shape.iter().rev().take(2).product::<usize>() <= most_elements;
        let shapes = (0..sizes.len()).rev().map(shape).filter(is_small);
        shapes.map(|shape| self.shaped(&shape)).find(|problem| self.fits(problem))
    }

    /// Each dimension in turn at each of these sizes. Beside a long one the others shrink until the problem fits.
    fn stretched(&self, usual: &Problem, sizes: &[usize]) -> Vec<Problem> {
        let stretch = |(axis, &size): (usize, &usize)| {
            let shape = |most: usize| {
                let others = usual.dims().map(|(_, own)| own.min(most));
                self.shaped(&others.enumerate().map(|(at, own)| if at == axis { size } else { own }).collect_vec())
            };
            let first = if size > 256 { 8 } else { 256 };
            [first, 8, 3, 2].into_iter().dedup().map(shape).find(|problem| self.fits(problem))
        };
        (0..self.op.dims().len()).cartesian_product(sizes).filter_map(stretch).collect()
    }

    /// Each flag and choice at each of its other values, and the mode that repeats a case many times.
    fn other_settings(&self, usual: &Problem) -> Vec<Problem> {
        let values = usual.op.params().flat_map(|param| {
            let values: &[&str] = match param.kind {
                ParamKind::Flag => &["true", "false"],
                ParamKind::Choice(choices) => choices,
                _ => &[],
            };
            values.iter().map(move |value| (param.name, value))
        });
        let set = |(name, value): (&str, &&str)| {
            let mut problem = usual.clone();
            problem.set_param(name, value).ok().map(|()| problem)
        };
        let mut repeated = usual.clone();
        repeated.mode = Mode::Repeat;
        values.filter_map(set).chain([repeated]).collect()
    }
}
