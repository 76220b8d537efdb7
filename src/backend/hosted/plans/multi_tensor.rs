//! Ops on lists of tensors, which are launched a batch of tensors at a time.

use std::ops::Range;

use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::multi_tensor::ranges;
use te_check_references::{Dtype, Problem, Real};

use super::{Args, Launcher, NamedKernel, Stop, View};

const FILE: &str = "multi_tensor.cu";

/// The tensors of one launch.
struct Batch {
    fields: Args,
    tensors: usize,
    blocks: usize,
}

impl Batch {
    /// `blocks` says how many a tensor gets.
    fn new(kernel: &NamedKernel, tensors: &[Range<usize>], blocks: impl Fn(usize) -> usize) -> Self {
        let (mut fields, mut block, end) = (Args::default(), 0, tensors.last().map_or(0, |last| last.end));
        for tensor in (0..=kernel.kernel.tile_rows).map(|index| tensors.get(index).cloned().unwrap_or(end..end)) {
            fields = fields.size(tensor.start).size(block);
            block += blocks(tensor.len());
        }
        Self { fields, tensors: tensors.len(), blocks: block }
    }

    fn all(kernel: &NamedKernel, problem: &Problem) -> Vec<Self> {
        let chunks = |elements: usize| elements.div_ceil(kernel.kernel.tile_cols);
        ranges(problem).chunks(kernel.kernel.tile_rows).map(|tensors| Self::new(kernel, tensors, chunks)).collect()
    }
}

/// Launches an elementwise kernel over the whole list. `rest` appends the fields that follow the batch, given the number of its first tensor.
fn launch_all(
    run: &mut Launcher,
    problem: &Problem,
    kernel: &NamedKernel,
    rest: impl Fn(Args, usize) -> Args,
) -> Result<(), Stop> {
    let mut batches = Batch::all(kernel, problem).into_iter().enumerate().filter(|(_, batch)| batch.blocks > 0);
    batches.try_for_each(|(index, batch)| {
        run.launch(kernel, batch.blocks, rest(batch.fields, index * kernel.kernel.tile_rows))
    })
}

fn pointers(args: Args, views: &[View]) -> Args {
    views.iter().copied().fold(args, Args::pointer)
}

fn numbers(args: Args, problem: &Problem, names: &[Real]) -> Args {
    names.iter().map(|&name| problem[name]).fold(args, Args::float)
}

pub fn scale(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let kernel = run.kernel(FILE, "Scale", &[&problem.dtype(tensor::X), &problem.dtype(tensor::Y)])?;
    let views = [tensor::X, tensor::Y, tensor::FOUND_INF].map(|name| run.view(name));
    launch_all(run, problem, &kernel, |args, _| pointers(args, &views).float(problem[param::SCALE]))
}

pub fn l2norm(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (squares, roots) =
        (run.kernel(FILE, "ChunkSquares", &[&problem.dtype(tensor::X)])?, run.kernel(FILE, "RootsOfSums", &[])?);
    let batches = Batch::all(&squares, problem);
    let chunks = batches.iter().map(|batch| batch.blocks).sum();
    let all_sums = run.staging.workspace("partial sums", Dtype::F32, 1, chunks)?;
    let [x, norm, mut norms, found_inf] =
        [tensor::X, tensor::NORM, tensor::NORMS, tensor::FOUND_INF].map(|name| run.view(name));
    let mut sums = all_sums;
    for Batch { fields, tensors, blocks } in batches {
        if blocks > 0 {
            run.launch(&squares, blocks, pointers(fields.clone(), &[x, sums, run.view(tensor::INV_SCALE)]))?;
        }
        if norms.is_present() {
            run.launch(&roots, tensors, pointers(fields, &[sums, norms, found_inf]))?;
        }
        (sums, norms) = (sums.advanced(Dtype::F32, blocks), norms.advanced(Dtype::F32, tensors));
    }
    let whole = Batch::new(&roots, std::slice::from_ref(&(0..chunks)), |chunks| chunks);
    run.launch(&roots, 1, pointers(whole.fields, &[all_sums, norm, found_inf]))
}

fn optimizer(run: &mut Launcher, problem: &Problem, name: &str, weights: &str) -> Result<NamedKernel, Stop> {
    run.kernel("optimizers.cu", name, &[&weights, &problem.dtype(tensor::G), &problem.dtype(tensor::M)])
}

pub fn adam(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (weights, second) = match problem[param::REMAINDER] {
        true => ("SplitParameters".to_owned(), tensor::REMAINDER),
        false => (format!("Parameters<{}>", problem.dtype(tensor::P)), tensor::MASTER),
    };
    let kernel = optimizer(run, problem, "Adam", &weights)?;
    let lists = [tensor::P, second, tensor::G, tensor::M, tensor::V].map(|name| run.view(name));
    let of_tensors = [tensor::SCALE, tensor::AMAX, tensor::SCALE_INV].map(|name| run.view(name));
    let step = if problem[param::BIAS_CORRECTION] { run.view(tensor::STEP) } else { View::default() };
    let on_device = [run.view(tensor::LR), run.view(tensor::INV_SCALE), step, run.view(tensor::NOOP)];
    let rates = |args: Args, name: Real| {
        let beta = problem[name];
        let kept = if problem[param::BIAS_CORRECTION] { 1.0 - beta.powf(problem[param::STEP] as f64) } else { 1.0 };
        args.float(beta).float(1.0 - beta).float(kept.recip())
    };
    launch_all(run, problem, &kernel, |args, first| {
        let args = pointers(pointers(args, &lists), &of_tensors.map(|view| view.advanced(Dtype::F32, first)));
        let args = rates(rates(pointers(args, &on_device), param::BETA1), param::BETA2);
        numbers(args, problem, &[param::LR, param::EPS, param::WEIGHT_DECAY]).int(problem[param::DECOUPLED])
    })
}

pub fn sgd(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let kernel = optimizer(run, problem, "Sgd", problem.dtype(tensor::P).name())?;
    let views = [tensor::P, tensor::MASTER, tensor::G, tensor::M].map(|name| run.view(name));
    launch_all(run, problem, &kernel, |args, _| {
        let args = numbers(
            pointers(args, &views),
            problem,
            &[param::LR, param::MOMENTUM, param::DAMPENING, param::WEIGHT_DECAY, param::GRAD_SCALE],
        );
        [param::NESTEROV, param::FIRST_STEP, param::DECOUPLED]
            .map(|name| problem[name])
            .into_iter()
            .fold(args, Args::int)
    })
}
