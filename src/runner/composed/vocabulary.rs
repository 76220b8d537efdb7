//! Vocabulary-parallel cross entropy. Each rank sums up its own classes, and finishes with the statistics of all.

use itertools::Itertools;
use te_check_references::ops::keys::{dim, tensor};
use te_check_references::ops::ranks::{parts, ranks};
use te_check_references::ops::vocabulary::{FINISH, SUMMARY, step};
use te_check_references::{Op, Problem, Tensor, Tensors};

use super::pieces::{cut, join};
use super::split::agreed;
use super::{Halt, Series};

pub(super) fn cross_entropy(series: &mut Series, problem: &Problem, inputs: &Tensors) -> Result<Tensors, Halt> {
    let mut run_ranks = |op: &'static dyn Op, inputs: &Tensors| {
        let run = |(rank, classes): (usize, std::ops::Range<usize>)| {
            let mut own = inputs.clone();
            own.insert(tensor::LOGITS.to_owned(), cut(&inputs[tensor::LOGITS], 1, classes.clone()));
            series.run(Some(rank), &step(op, problem, classes)?, &own)
        };
        parts(problem[dim::VOCAB], ranks(problem)).enumerate().map(run).collect::<Result<Vec<_>, _>>()
    };
    let gathered = |given: &[Tensors], name: &str| -> Vec<Tensor> {
        given.iter().map(|outputs| outputs[name].clone()).collect_vec()
    };

    let mut with_statistics = inputs.clone();
    with_statistics
        .insert(tensor::STATISTICS.to_owned(), join(&gathered(&run_ranks(&SUMMARY, inputs)?, tensor::STATISTICS), 0));
    let given = run_ranks(&FINISH, &with_statistics)?;
    let loss = agreed(series, tensor::LOSS, gathered(&given, tensor::LOSS));
    Ok([(tensor::LOSS.to_owned(), loss), (tensor::DLOGITS.to_owned(), join(&gathered(&given, tensor::DLOGITS), 1))]
        .into())
}
