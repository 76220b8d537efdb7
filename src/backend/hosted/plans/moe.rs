//! The router, its auxiliary loss, and the permutations.

use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::moe::permute::Shapes;
use te_check_references::{Dtype, Problem};

use super::{Args, Launcher, NamedKernel, Stop, clear, clear_rows};
use crate::backend::parameters::{Router, aux_loss_factor};

/// As in `RouterForward`.
const MOST_GROUPS: usize = 256;

/// The router kernel `name`, with the fields of its `Routing`.
fn routing(run: &mut Launcher, problem: &Problem, router: &Router, name: &str) -> Result<(NamedKernel, Args), Stop> {
    let logits = problem.dtype(tensor::LOGITS);
    let other = problem.op.slots().get(1).map_or(logits, |slot| problem.dtype(slot.name));
    let experts = i32::try_from(problem[dim::EXPERTS]).map_err(|_| Stop::Unsupported("too many experts".to_owned()))?;
    let args = Args::default().matrix(run.view(tensor::LOGITS)).size(problem[dim::TOKENS]);
    let args = args.int(experts).int(router.top_k as i32).int(router.score as i32).int(router.over_all);
    Ok((run.kernel("router.cu", name, &[&logits, &other])?, args.int(router.dense).float(router.scale)))
}

pub fn router_forward(run: &mut Launcher, problem: &Problem, router: Router) -> Result<(), Stop> {
    let (kernel, args) = routing(run, problem, &router, "RouterForward")?;
    let most = kernel.kernel.tile_cols;
    if problem[dim::EXPERTS] > most || router.groups > MOST_GROUPS {
        return Err(Stop::Unsupported(format!("the router takes at most {most} experts in {MOST_GROUPS} groups")));
    }
    let args = args
        .pointer(run.view(tensor::EXPERT_BIAS))
        .matrix(run.view(problem.op.outputs()[0]))
        .matrix(run.view(tensor::ROUTING_MAP))
        .matrix(run.view(tensor::INDICES));
    run.launch(
        &kernel,
        kernel.bands(problem[dim::TOKENS]),
        args.int(router.groups as i32).int(router.top_groups as i32),
    )
}

pub fn router_backward(run: &mut Launcher, problem: &Problem, router: Router) -> Result<(), Stop> {
    let (kernel, args) = routing(run, problem, &router, "RouterBackward")?;
    let args = args
        .matrix(run.view(tensor::ROUTING_MAP))
        .matrix(run.view(tensor::INDICES))
        .matrix(run.view(tensor::DPROBS).or(run.view(tensor::DSCORES)));
    run.launch(&kernel, kernel.bands(problem[dim::TOKENS]), args.matrix(run.view(tensor::DLOGITS)))
}

/// The tiled kernel `name`, with its blocks and the fields of its `ExpertLoads`.
fn expert_loads(
    run: &mut Launcher,
    problem: &Problem,
    name: &str,
    dtype: Dtype,
) -> Result<(NamedKernel, usize, Args), Stop> {
    let (kernel, tokens, experts) =
        (run.kernel("aux_loss.cu", name, &[&dtype])?, problem[dim::TOKENS], problem[dim::EXPERTS]);
    let tiles = kernel.tiles(tokens, experts);
    Ok((kernel, tiles, Args::default().pointer(run.view(tensor::TOKENS_PER_EXPERT)).size(tokens).size(experts)))
}

pub fn aux_loss_forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let dtype = problem.dtype(tensor::PROBS);
    let (kernel, tiles, args) = expert_loads(run, problem, "AuxLossTiles", dtype)?;
    let sums = run.staging.workspace("partial sums", Dtype::F32, 1, tiles)?;
    run.launch(&kernel, tiles, args.matrix(run.view(tensor::PROBS)).pointer(sums))?;
    let kernel = run.kernel("aux_loss.cu", "AuxLossTotal", &[&dtype])?;
    run.launch(
        &kernel,
        1,
        Args::default().pointer(sums).pointer(run.view(tensor::LOSS)).size(tiles).float(aux_loss_factor(problem)),
    )
}

pub fn aux_loss_backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (kernel, tiles, args) = expert_loads(run, problem, "AuxLossGradient", problem.dtype(tensor::DPROBS))?;
    run.launch(
        &kernel,
        tiles,
        args.pointer(run.view(tensor::DLOSS)).matrix(run.view(tensor::DPROBS)).float(aux_loss_factor(problem)),
    )
}

/// The fields of `Routes`, and then these matrices.
fn routes(run: &Launcher, shapes: Shapes, matrices: &[&str]) -> Args {
    let args = Args::default().matrix(run.view(tensor::ROW_MAP)).matrix(run.view(tensor::PROBS));
    let args = args.size(shapes.tokens).size(shapes.top_k).size(shapes.cols);
    matrices.iter().fold(args, |args, name| args.matrix(run.view(name)))
}

/// Only the device knows which rows are padding, so all rows are zeroed before the others are written.
fn clear_padding(run: &mut Launcher, shapes: Shapes, name: &str) -> Result<(), Stop> {
    if shapes.align == 1 { Ok(()) } else { clear_rows(run, run.view(name), shapes.dtype, shapes.rows, shapes.cols) }
}

pub fn permute(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (shapes, experts) = (Shapes::of(problem), problem[param::EXPERTS] as usize);
    let kernel = run.kernel("permute.cu", "CountSlots", &[])?;
    let chunks = kernel.bands(shapes.tokens * shapes.top_k);
    let table = run.staging.workspace("slot counts", Dtype::I32, experts, chunks)?;
    let slots = Args::default()
        .matrix(run.view(tensor::INDICES))
        .pointer(table)
        .size(shapes.tokens)
        .size(shapes.top_k)
        .size(experts)
        .size(chunks);
    run.launch(&kernel, chunks, slots.clone())?;
    let kernel = run.kernel("permute.cu", "FirstRows", &[])?;
    run.launch(&kernel, 1, slots.clone().size(shapes.align))?;
    clear_padding(run, shapes, tensor::Y)?;
    let probs = run.view(tensor::PERMUTED_PROBS);
    if shapes.align > 1 && probs.is_present() {
        clear(run, probs, Dtype::F32.bytes(shapes.rows))?;
    }
    let kernel = run.kernel("permute.cu", "MapRows", &[])?;
    run.launch(
        &kernel,
        chunks,
        slots.matrix(run.view(tensor::ROW_MAP)).matrix(run.view(tensor::PROBS)).pointer(probs).size(shapes.rows),
    )?;
    let kernel = run.kernel("permute.cu", "CopyToRows", &[&format!("u{}", shapes.dtype.bits())])?;
    run.launch(&kernel, kernel.tiles(shapes.tokens, shapes.cols), routes(run, shapes, &[tensor::X, tensor::Y]))
}

/// `unpermute`, and the gradient of `permute`.
pub fn sum_rows(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let shapes = Shapes::of(problem);
    if run.view(tensor::DPROBS).is_present() {
        let kernel = run.kernel("permute.cu", "ProbabilityGradients", &[])?;
        let args = routes(run, shapes, &[tensor::DPROBS]).pointer(run.view(tensor::DPERMUTED_PROBS));
        run.launch(&kernel, kernel.bands(shapes.tokens * shapes.top_k), args)?;
    }
    let kernel = run.kernel("permute.cu", "SumRows", &[&shapes.dtype])?;
    let args = routes(run, shapes, &[problem.op.slots()[0].name, problem.op.outputs()[0]]);
    run.launch(&kernel, kernel.tiles(shapes.tokens, shapes.cols), args)
}

pub fn unpermute_backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let shapes = Shapes::of(problem);
    clear_padding(run, shapes, tensor::DX)?;
    let kernel = run.kernel("permute.cu", "UnpermuteGradients", &[&shapes.dtype])?;
    run.launch(
        &kernel,
        kernel.bands(shapes.tokens * shapes.top_k),
        routes(run, shapes, &[tensor::DY, tensor::X, tensor::DX, tensor::DPROBS]),
    )
}
