//! The optimizers, and the other ops on lists of tensors. Each tensor of a list is an allocation of its own.

use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::multi_tensor::ranges;
use te_check_references::{Dtype, Problem};

use crate::backend::Stop;
use crate::backend::te::arguments::{Arg, args, before};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::Data;

/// The elements that one block takes, as in the library's own optimizers.
const CHUNK: usize = 2048 * 32;
/// The most blocks of one launch. The norm keeps a partial sum for each.
const MOST_BLOCKS: usize = 320;

/// Calls the problem's function on the lists `names`. A list that the problem lacks is scratch memory of type `spare`.
///
/// # Safety
/// `names` must be the lists that the function reads, and `own` its parameters after the number of tensors.
unsafe fn call(
    run: &mut Run,
    problem: &Problem,
    names: &[&'static str],
    spare: Dtype,
    own: Vec<Arg>,
) -> Result<(), Stop> {
    let ranges = ranges(problem);
    require(!ranges.is_empty(), "the C API takes the dtype of a list from its first tensor")?;
    let mut lists = Vec::new();
    for &name in names {
        let member = |range: &std::ops::Range<usize>| match run.spec(name) {
            Some(_) => run.piece(name, range.start, &[range.len()]),
            None => run.scratch(name, spare, &[range.len()]),
        };
        lists.push(ranges.iter().map(member).collect::<Result<Vec<Data>, _>>()?);
    }
    let flag = run.data(tensor::FOUND_INF).map_or_else(|| run.zeroed("skip flag", Dtype::I32, &[1]), Ok)?;
    let (first, last) =
        (args![CHUNK, flag, lists, names.len(), ranges.len()], args![before(7, run.library.gpu), Arg::Stream]);
    // SAFETY: the caller vouches for its arguments, and multi_tensor.h declares the others for each of these functions.
    unsafe { run.call(&format!("nvte_multi_tensor_{}_cuda", problem.op.name()), [first, own, last].concat()) }
}

pub fn scale(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    // SAFETY: the arguments are those that multi_tensor.h declares.
    unsafe { call(run, problem, &[tensor::X, tensor::Y], Dtype::F32, args![problem[param::SCALE]]) }
}

pub fn l2norm(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (per_tensor, sizes) = (problem[param::PER_TENSOR], ranges(problem));
    let chunks = sizes.iter().map(|range| range.len().div_ceil(CHUNK)).max().unwrap_or(0);
    let sums = run.zeroed("partial sums", Dtype::F32, &[MOST_BLOCKS])?;
    let each = per_tensor.then(|| run.zeroed("each tensor's sums", Dtype::F32, &[sizes.len() * chunks])).transpose()?;
    // SAFETY: the arguments are those that multi_tensor.h declares.
    unsafe {
        call(
            run,
            problem,
            &[tensor::X],
            Dtype::F32,
            args![sums, each, run.data(tensor::NORM), run.data(tensor::NORMS), per_tensor, chunks],
        )
    }
}

pub fn adam(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    // Later releases check this themselves.
    let checked = run.library.release.is_from(6, "nvte_multi_tensor_adam_cuda")?;
    require(checked || problem.dtype(tensor::M) == Dtype::F32, "this release keeps Adam's moments in f32")?;
    let [lr, beta1, beta2, eps, decay] =
        [param::LR, param::BETA1, param::BETA2, param::EPS, param::WEIGHT_DECAY].map(|name| problem[name]);
    let own = args![
        lr,
        beta1,
        beta2,
        eps,
        problem[param::STEP],
        problem[param::DECOUPLED],
        problem[param::BIAS_CORRECTION],
        decay
    ];
    // SAFETY: the arguments are those that multi_tensor.h declares.
    unsafe {
        call(
            run,
            problem,
            &[tensor::G, tensor::P, tensor::M, tensor::V, tensor::MASTER][..4 + usize::from(problem[param::MASTER])],
            Dtype::F32,
            own,
        )
    }
}

pub fn sgd(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (lists, weights) = match problem[param::MASTER] {
        true => (&[tensor::G, tensor::MASTER, tensor::M, tensor::P][..], Dtype::F32),
        false => (&[tensor::G, tensor::P, tensor::M][..], problem.dtype(tensor::P)),
    };
    require(
        run.data(tensor::M).is_none_or(|m| m.dtype == weights),
        "the C API keeps SGD's momentum in the type of its weights",
    )?;
    let [decay, momentum, dampening, lr, scale] =
        [param::WEIGHT_DECAY, param::MOMENTUM, param::DAMPENING, param::LR, param::GRAD_SCALE]
            .map(|name| problem[name]);
    let [nesterov, first_step, decoupled] =
        [param::NESTEROV, param::FIRST_STEP, param::DECOUPLED].map(|name| problem[name]);
    // SAFETY: the arguments are those that multi_tensor.h declares.
    unsafe {
        call(
            run,
            problem,
            lists,
            weights,
            args![decay, momentum, dampening, lr, nesterov, first_step, decoupled, scale],
        )
    }
}
