//! Dropout. The library keeps its mask as bits.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::te::arguments::{args, if_any};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::substitutes::Source;

pub fn dropout(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let elements = problem[dim::ROWS] * problem[dim::COLS];
    require(elements.is_multiple_of(16), "the library's dropout takes a multiple of 16 elements")?;
    let args = args![
        input | grad_output = run.data(problem.op.slots()[0].name),
        output | grad_input = run.data(problem.op.outputs()[0]),
        mask = run.stand_in(tensor::KEEP, &[elements / 8], Source::Bits)?,
        rng_state = if_any(run.data(tensor::RNG_STATE)),
        dropout_probability = problem[param::DROPOUT],
    ];
    run.call(if problem.op.traits().is_backward { "nvte_dropout_bwd" } else { "nvte_dropout_fwd" }, args)
}
