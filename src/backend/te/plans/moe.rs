//! The router, its auxiliary loss, and moving tokens to their experts and back.

use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::moe::permute::Shapes;
use te_check_references::{Dtype, Problem, Tensor};

use crate::backend::Stop;
use crate::backend::parameters::{Router, Score, aux_loss_factor, total_tokens};
use crate::backend::te::arguments::{Args, args};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::Data;

const SCORES_FORWARD: &str = "nvte_fused_score_for_moe_aux_loss_forward";

/// Whether the router keeps its scores in f32, and not in the type of the logits. No header says so, and a function takes
/// either type without a check. So this scores one token in f16, and looks at how many bytes were written.
fn has_wide_scores(run: &mut Run) -> Result<bool, Stop> {
    const EXPERTS: usize = 32;
    if let Some(&known) = run.library.has_wide_scores.get() {
        return Ok(known);
    }
    let mut zeroed = |dtype| {
        let region = run.staging.device.allocate("scores", Dtype::F32.bytes(EXPERTS), run.staging.trial)?;
        run.staging.device.write(region, &mut |_, window| window.fill(0))?;
        Ok::<_, Stop>((region, Data { address: region.address, dtype, shape: vec![1, EXPERTS] }))
    };
    let ((region, saved), logits) = (zeroed(Dtype::F32)?, zeroed(Dtype::F16)?.1);
    let args = args![
        logits = logits,
        num_tokens = 1_usize,
        num_experts = EXPERTS,
        topk = 2_usize,
        score_function = Score::Sigmoid as usize,
        scores = zeroed(Dtype::F32)?.1,
        routing_map = zeroed(Dtype::U8)?.1,
        intermediate_output = saved,
    ];
    run.call(SCORES_FORWARD, args)?;
    let bytes = run.staging.device.read_whole(region)?;
    let beyond_f16 = &bytes[region.before + Dtype::F16.bytes(EXPERTS)..];
    Ok(*run.library.has_wide_scores.get_or_init(|| beyond_f16.iter().any(|&byte| byte != 0)))
}

pub fn router(run: &mut Run, problem: &Problem, router: Router) -> Result<(), Stop> {
    let shape = [dim::TOKENS, dim::EXPERTS].map(|dim| problem[dim]);
    let backward = problem.op.traits().is_backward;
    let stem = if router.dense { "score_for_moe_aux_loss" } else { "topk_with_score_function" };
    let ending = if problem.is_on(param::INDEX_OUTPUT) { "_with_indices" } else { "" };
    let function = format!("nvte_fused_{stem}_{}{ending}", if backward { "backward" } else { "forward" });
    // A release that lacks this score takes its number without a check. The two came together.
    let has_score = problem[param::SCORE] != "sqrtsoftplus" || has_wide_scores(run)?;
    require(has_score, "this build's router has no sqrtsoftplus")?;
    let logits_dtype = problem.dtype(tensor::LOGITS);
    let inner = if logits_dtype == Dtype::F32 || has_wide_scores(run)? { Dtype::F32 } else { logits_dtype };
    let scores = run.data(tensor::SCORES).or(run.data(tensor::DSCORES));
    require(
        scores.as_ref().is_none_or(|scores| scores.dtype == inner),
        &format!("this build has {inner} scores here"),
    )?;
    let saved = match run.data(tensor::INTERMEDIATE) {
        None => run.scratch("intermediate", inner, &shape)?,
        Some(saved) if saved.dtype == inner => saved,
        Some(_) if run.staging.is_replaced(tensor::INTERMEDIATE) => {
            return Err(Stop::Unsupported(format!("this build has an {inner} `intermediate`")));
        }
        Some(_) => run.derived("intermediate", inner, &shape, move |inputs| {
            Tensor::from_fn(inner, &shape, |i| inputs[tensor::INTERMEDIATE].value(i))
        })?,
    };

    let [logits, probs, map, bias, dprobs, dlogits] =
        [tensor::LOGITS, tensor::PROBS, tensor::ROUTING_MAP, tensor::EXPERT_BIAS, tensor::DPROBS, tensor::DLOGITS]
            .map(|name| run.data(name));
    let shared = args![
        num_tokens = shape[0],
        num_experts = shape[1],
        topk = router.top_k,
        score_function = router.score as usize,
        intermediate_output = saved,
    ];
    let selection = args![
        routing_map | topk_indices = map.clone().or(run.data(tensor::INDICES)),
        use_pre_softmax = router.over_all,
        scaling_factor = router.scale
    ];
    let [groups, top_groups] =
        [router.groups, router.top_groups].map(|it| if router.groups == 1 { -1 } else { it as i64 });
    let choice = args![num_groups = groups, group_topk = top_groups, expert_bias = bias];
    let own = match (router.dense, backward) {
        (true, false) => args![logits = logits, scores = scores, routing_map = map],
        (true, true) => args![grad_scores = scores, grad_logits = dlogits],
        (false, false) => [selection, choice, args![logits = logits, probs = probs]].concat(),
        (false, true) => [selection, args![grad_probs = dprobs, grad_logits = dlogits]].concat(),
    };
    run.call(&function, [shared, own].concat())
}

/// The forward function leaves the loss's factor in a buffer, and from 2.16 also sums in its second element.
const CONSTANTS: [usize; 1] = [2];

pub fn aux_loss(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let [probs, counts, loss] = [tensor::PROBS, tensor::TOKENS_PER_EXPERT, tensor::LOSS].map(|name| run.data(name));
    let (tokens, experts, top_k) = (problem[dim::TOKENS], problem[dim::EXPERTS], problem[param::TOP_K] as usize);
    let (coeff, constants) = (problem[param::COEFF], run.scratch("constants", Dtype::F32, &CONSTANTS)?);
    let args = args![
        probs = probs,
        tokens_per_expert = counts,
        total_num_tokens = total_tokens(problem),
        num_experts = experts,
        num_rows = tokens,
        num_cols = experts,
        topk = top_k,
        coeff = coeff,
        aux_loss = loss,
        Const_buf = constants,
    ];
    run.call("nvte_fused_moe_aux_loss_forward", args)
}

pub fn aux_loss_backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let constants = run.constant("constants", Tensor::from_fn(Dtype::F32, &CONSTANTS, |_| aux_loss_factor(problem)))?;
    let args = args![
        Const_buf = constants,
        tokens_per_expert = run.data(tensor::TOKENS_PER_EXPERT),
        num_rows = problem[dim::TOKENS],
        num_cols = problem[dim::EXPERTS],
        grad_aux_loss = run.data(tensor::DLOSS),
        grad_probs = run.data(tensor::DPROBS),
    ];
    run.call("nvte_fused_moe_aux_loss_backward", args)
}

/// With `moves_probs`, the op's flag `probs` means that the probabilities are permuted too.
fn require_plain_rows(problem: &Problem, moves_probs: bool) -> Result<(), Stop> {
    let is_plain = problem[param::ALIGN] == 1 && !(moves_probs && problem[param::PROBS]);
    require(is_plain, "only the Triton permutation, in the backend te-torch, pads and moves probabilities")
}

/// What `nvte_permute` and `nvte_unpermute` both take.
fn routing(run: &Run, shapes: Shapes, [input, output]: [&str; 2]) -> Args {
    args![
        input = run.data(input),
        output = run.data(output),
        row_id_map = run.data(tensor::ROW_MAP),
        prob = run.data(tensor::PROBS),
        num_rows = shapes.tokens,
        topK = shapes.top_k,
        num_cols = shapes.cols,
    ]
}

/// The forward pass has an `order`, and the backward pass of `unpermute` has the input `x` of that op.
fn call_permute(
    run: &mut Run,
    shapes: Shapes,
    ends: [&str; 2],
    order: Option<Data>,
    x: Option<Data>,
) -> Result<(), Stop> {
    let dprobs = run.data(tensor::DPROBS);
    let own = args![sorted_row_id = order, prob_grad = dprobs, input_fwd = x, num_out_tokens = shapes.rows];
    run.call("nvte_permute", [routing(run, shapes, ends), own].concat())
}

/// The function takes the slots already sorted by expert.
pub fn permute(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    require_plain_rows(problem, true)?;
    let shapes = Shapes::of(problem);
    let order = run.derived("sorted slots", Dtype::I32, &[shapes.tokens * shapes.top_k], |inputs| {
        let experts = &inputs[tensor::INDICES];
        let mut slots: Vec<_> = (0..experts.len()).collect();
        // The sort is stable, and puts the dropped slots, whose expert is negative, last.
        slots.sort_by_cached_key(|&slot| (experts.value(slot) < 0.0, experts.value(slot) as i64));
        Tensor::from_codes(Dtype::I32, &[slots.len()], |row| slots[row] as u64)
    })?;
    call_permute(run, shapes, [tensor::X, tensor::Y], Some(order), None)
}

/// Also `permute_bwd`.
pub fn unpermute(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    require_plain_rows(problem, problem.op.traits().is_backward)?;
    let ends = [problem.op.slots()[0].name, problem.op.outputs()[0]];
    run.call("nvte_unpermute", routing(run, Shapes::of(problem), ends))
}

/// A forward input is what selects this direction, even where no weights make it needed.
pub fn unpermute_backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    require_plain_rows(problem, false)?;
    let shapes = Shapes::of(problem);
    let x = run.data(tensor::X).map_or_else(|| run.scratch("x", shapes.dtype, &[shapes.rows, shapes.cols]), Ok)?;
    call_permute(run, shapes, [tensor::DY, tensor::DX], None, Some(x))
}
