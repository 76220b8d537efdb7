//! The router, its auxiliary loss, and moving tokens to their experts and back.

use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::moe::permute::Shapes;
use te_check_references::{Dtype, Problem, Tensor};

use crate::backend::Stop;
use crate::backend::parameters::{Router, aux_loss_factor, total_tokens};
use crate::backend::te::arguments::{Arg, args};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::Data;

/// The release from which the router keeps its scores in f32, and not in the type of the logits.
const WIDE_SCORES: u32 = 13;

pub fn router(run: &mut Run, problem: &Problem, router: Router) -> Result<(), Stop> {
    let shape = [dim::TOKENS, dim::EXPERTS].map(|dim| problem[dim]);
    let backward = problem.op.traits().is_backward;
    let stem = if router.dense { "score_for_moe_aux_loss" } else { "topk_with_score_function" };
    let function = format!("nvte_fused_{stem}_{}", if backward { "backward" } else { "forward" });
    let inner =
        if run.library.release.is_from(WIDE_SCORES, &function)? { Dtype::F32 } else { problem.dtype(tensor::LOGITS) };
    let scores = run.data(tensor::SCORES).or(run.data(tensor::DSCORES));
    require(
        scores.as_ref().is_none_or(|scores| scores.dtype == inner),
        &format!("this release has {inner} scores here"),
    )?;
    let saved = match run.data(tensor::INTERMEDIATE) {
        None => run.scratch("intermediate", inner, &shape)?,
        Some(saved) if saved.dtype == inner => saved,
        Some(_) => run.derived("intermediate", inner, &shape, move |inputs| {
            Tensor::from_fn(inner, &shape, |i| inputs[tensor::INTERMEDIATE].value(i))
        })?,
    };

    let [logits, probs, map, bias, dprobs, dlogits] =
        [tensor::LOGITS, tensor::PROBS, tensor::ROUTING_MAP, tensor::EXPERT_BIAS, tensor::DPROBS, tensor::DLOGITS]
            .map(|name| run.data(name));
    let score = usize::from(!router.sigmoid);
    let sizes = args![shape[0], shape[1], router.top_k];
    let groups = if router.groups == 1 { args![-1i64, -1i64] } else { args![router.groups, router.top_groups] };
    let args = match (router.dense, backward) {
        (true, false) => vec![args![logits], sizes, args![score, scores, map, saved]],
        (true, true) => vec![args![saved, scores], sizes, args![score, dlogits]],
        (false, false) => {
            vec![
                args![logits],
                sizes,
                args![router.over_all],
                groups,
                args![router.scale, score, bias, probs, map, saved],
            ]
        }
        (false, true) => vec![args![map, saved, dprobs], sizes, args![router.over_all, router.scale, score, dlogits]],
    };
    // SAFETY: the arguments are those that fused_router.h declares.
    unsafe { run.call(&function, [args.concat(), args![Arg::Stream]].concat()) }
}

/// The forward function leaves the loss's factor in a buffer, and from 2.16 also sums in its second element.
const CONSTANTS: [usize; 1] = [2];

pub fn aux_loss(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [probs, counts, loss] = [tensor::PROBS, tensor::TOKENS_PER_EXPERT, tensor::LOSS].map(|name| run.data(name));
    let (tokens, experts, top_k) = (problem[dim::TOKENS], problem[dim::EXPERTS], problem[param::TOP_K] as usize);
    let (coeff, constants) = (problem[param::COEFF], run.scratch("constants", Dtype::F32, &CONSTANTS)?);
    let args = args![
        probs,
        counts,
        total_tokens(problem),
        experts,
        tokens,
        experts,
        top_k,
        coeff,
        loss,
        constants,
        Arg::Stream
    ];
    // SAFETY: the arguments are those that fused_router.h declares.
    unsafe { run.call("nvte_fused_moe_aux_loss_forward", args) }
}

pub fn aux_loss_backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [counts, dloss, dprobs] = [tensor::TOKENS_PER_EXPERT, tensor::DLOSS, tensor::DPROBS].map(|name| run.data(name));
    let constants = run.constant("constants", Tensor::from_fn(Dtype::F32, &CONSTANTS, |_| aux_loss_factor(problem)))?;
    let args = args![constants, counts, problem[dim::TOKENS], problem[dim::EXPERTS], dloss, dprobs, Arg::Stream];
    // SAFETY: the arguments are those that fused_router.h declares.
    unsafe { run.call("nvte_fused_moe_aux_loss_backward", args) }
}

/// `tensors` are its input, output, order of slots and map, and then those of the backward pass.
fn call_permute(run: &mut Run, shapes: Shapes, tensors: [Option<Data>; 7]) -> Result<(), Stop> {
    let sizes = args![shapes.tokens, shapes.top_k, shapes.cols, shapes.rows, Arg::Stream];
    // SAFETY: the arguments are those that permutation.h declares.
    unsafe { run.call("nvte_permute", tensors.into_iter().map(Arg::from).chain(sizes).collect()) }
}

/// The function takes the slots already sorted by expert.
pub fn permute(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let shapes = Shapes::of(problem);
    let order = run.derived("sorted slots", Dtype::I32, &[shapes.tokens * shapes.top_k], |inputs| {
        let experts = &inputs[tensor::INDICES];
        let mut slots: Vec<_> = (0..experts.len()).collect();
        // The sort is stable, and puts the dropped slots, whose expert is negative, last.
        slots.sort_by_cached_key(|&slot| (experts.value(slot) < 0.0, experts.value(slot) as i64));
        Tensor::from_codes(Dtype::I32, &[slots.len()], |row| slots[row] as u64)
    })?;
    call_permute(
        run,
        shapes,
        [run.data(tensor::X), run.data(tensor::Y), Some(order), run.data(tensor::ROW_MAP), None, None, None],
    )
}

/// Also `permute_bwd`.
pub fn unpermute(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let Shapes { tokens, top_k, cols, .. } = Shapes::of(problem);
    let [rows, sums, map, probs] =
        [problem.op.slots()[0].name, problem.op.outputs()[0], tensor::ROW_MAP, tensor::PROBS]
            .map(|name| run.data(name));
    // SAFETY: the arguments are those that permutation.h declares.
    unsafe { run.call("nvte_unpermute", args![rows, sums, map, probs, tokens, top_k, cols, Arg::Stream]) }
}

/// A forward input is what selects this direction, even where no weights make it needed.
pub fn unpermute_backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let shapes = Shapes::of(problem);
    let x = run.data(tensor::X).map_or_else(|| run.scratch("x", shapes.dtype, &[shapes.rows, shapes.cols]), Ok)?;
    let [dy, dx, map, probs, dprobs] =
        [tensor::DY, tensor::DX, tensor::ROW_MAP, tensor::PROBS, tensor::DPROBS].map(|name| run.data(name));
    call_permute(run, shapes, [dy, dx, None, map, probs, dprobs, Some(x)])
}
