//! Helpers shared by the tests of the references.
#![allow(dead_code, reason = "each test file uses its own part of this")]

use proptest::test_runner::{Config, RngSeed};
use te_check_references::{Candidate, Precision, Problem, Tensor, Tensors, Verdict, judge};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    (0..tensor.len()).map(|i| tensor.value(i)).collect()
}

/// Each list of values, rounded into the problem's tensor of that name.
pub fn tensors(problem: &Problem, lists: &[(&str, &[f64])]) -> Tensors {
    let specs = problem.tensors().unwrap();
    let tensor = |&(name, list): &(&str, &[f64])| {
        let spec = specs.iter().find(|spec| spec.name == name).unwrap();
        assert_eq!(list.len(), spec.elements(), "{name}");
        (name.to_owned(), Tensor::from_fn(spec.dtype, &spec.shape, |i| list[i]))
    };
    lists.iter().map(tensor).collect()
}

pub fn verdict(problem: &Problem, inputs: &Tensors, outputs: &Tensors) -> Verdict {
    verdict_under(&Precision::default(), problem, inputs, outputs)
}

pub fn verdict_under(precision: &Precision, problem: &Problem, inputs: &Tensors, outputs: &Tensors) -> Verdict {
    let candidate = Candidate { outputs, precision, slack: Default::default() };
    judge(problem, inputs, &[candidate]).unwrap().remove(0)
}

/// Whether the problem with this id takes these outputs for these inputs.
pub fn accepts(id: &str, inputs: &[(&str, &[f64])], outputs: &[(&str, &[f64])]) -> bool {
    let problem: Problem = format!("{id}/normal/s0").parse().unwrap();
    verdict(&problem, &tensors(&problem, inputs), &tensors(&problem, outputs)).passed()
}

/// The gradient of `sum(forward(point) * dy)`, by central differences of the fourth order.
pub fn gradient(point: &[f64], dy: &[f64], forward: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    const STEP: f64 = 1e-4;
    let partial = |i: usize| {
        let at = |steps: f64| {
            let mut moved = point.to_vec();
            moved[i] += steps * STEP;
            forward(&moved)
        };
        let [far_left, left, right, far_right] = [-2.0, -1.0, 1.0, 2.0].map(at);
        (0..dy.len()).map(|j| dy[j] * (8.0 * (right[j] - left[j]) - (far_right[j] - far_left[j])) / (12.0 * STEP)).sum()
    };
    (0..point.len()).map(partial).collect()
}

pub fn posed(id: &str) -> (Problem, Tensors) {
    let problem: Problem = id.parse().unwrap();
    let inputs = problem.inputs().unwrap();
    (problem, inputs)
}
