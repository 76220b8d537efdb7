//! The optimizers, and the other ops on lists of tensors. Each tensor of a list is an allocation of its own.

use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::multi_tensor::ranges;
use te_check_references::{Dtype, DtypeChoice, Problem};

use crate::backend::Stop;
use crate::backend::te::arguments::{Arg, Args, args, if_any, usual};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::Data;

/// The elements that one block takes, as in the library's own optimizers.
const CHUNK: usize = 2048 * 32;
/// The most blocks of one launch. The norm keeps a partial sum for each.
const MOST_BLOCKS: usize = 320;

/// Calls `nvte_multi_tensor_{function}_cuda` on the lists `names`. A list that the problem lacks is scratch memory of type `spare`.
fn call(
    run: &mut Run,
    problem: &Problem,
    function: &str,
    names: &[&'static str],
    spare: Dtype,
    own: Args,
) -> Result<(), Stop> {
    let ranges = ranges(problem);
    require(!ranges.is_empty(), "the C API takes the dtype of a list from its first tensor")?;
    let mut lists = Vec::new();
    for &name in names {
        let member = |(index, range): (usize, &std::ops::Range<usize>)| match run.spec(name) {
            Some(spec) if spec.axes == ["tensor"] => run.piece(name, index, &[1]),
            Some(_) => run.piece(name, range.start, &[range.len()]),
            None => run.scratch(name, spare, &[range.len()]),
        };
        lists.push(ranges.iter().enumerate().map(member).collect::<Result<Vec<Data>, _>>()?);
    }
    let flag = run
        .data(tensor::FOUND_INF)
        .or(run.data(tensor::NOOP))
        .map_or_else(|| run.zeroed("skip flag", Dtype::I32, &[1]), Ok)?;
    let shared = args![
        chunk_size = CHUNK,
        noop_flag | is_infinite = usual(flag),
        tensor_lists = lists,
        num_tensor_lists = names.len(),
        num_tensors_per_list = ranges.len(),
        device_id = usual(run.library.gpu),
    ];
    run.call(&format!("nvte_multi_tensor_{function}_cuda"), [shared, own].concat())
}

pub fn scale(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    call(run, problem, "scale", &[tensor::X, tensor::Y], Dtype::F32, args![scale = problem[param::SCALE]])
}

pub fn l2norm(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (per_tensor, sizes) = (problem[param::PER_TENSOR], ranges(problem));
    let chunks = sizes.iter().map(|range| range.len().div_ceil(CHUNK)).max().unwrap_or(0);
    let sums = run.zeroed("partial sums", Dtype::F32, &[MOST_BLOCKS])?;
    let each = per_tensor.then(|| run.zeroed("each tensor's sums", Dtype::F32, &[sizes.len() * chunks])).transpose()?;
    let own = args![
        output = sums,
        output_per_tensor = each,
        ret = run.data(tensor::NORM),
        ret_per_tensor = run.data(tensor::NORMS),
        per_tensor = per_tensor,
        max_chunks_per_tensor = chunks,
        inv_scale = if_any(run.data(tensor::INV_SCALE)),
    ];
    call(
        run,
        problem,
        if problem[param::INV_SCALE] == 0.0 { "l2norm" } else { "unscale_l2norm" },
        &[tensor::X],
        Dtype::F32,
        own,
    )
}

pub fn adam(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let own = args![
        lr = run.data(tensor::LR).map_or(problem[param::LR].into(), Arg::from),
        beta1 = problem[param::BETA1],
        beta2 = problem[param::BETA2],
        epsilon = problem[param::EPS],
        step = run.data(tensor::STEP).map_or(problem[param::STEP].into(), Arg::from),
        inv_scale = if_any(run.data(tensor::INV_SCALE)),
        fp8_dtype = usual(problem.dtype(tensor::P)),
        mode = problem[param::DECOUPLED],
        bias_correction = problem[param::BIAS_CORRECTION],
        weight_decay = problem[param::WEIGHT_DECAY],
    ];
    let (function, further): (_, &[_]) = match [param::CAPTURABLE, param::MASTER].map(|flag| problem[flag]) {
        _ if problem[param::REMAINDER] => ("adam_param_remainder", &[tensor::REMAINDER]),
        _ if problem.dtype(tensor::P).bits() == 8 => {
            ("adam_fp8", &[tensor::MASTER, tensor::SCALE, tensor::AMAX, tensor::SCALE_INV])
        }
        [true, true] => ("adam_capturable_master", &[tensor::MASTER]),
        [true, false] => ("adam_capturable", &[]),
        [false, true] => ("adam", &[tensor::MASTER]),
        [false, false] => ("adam", &[]),
    };
    call(run, problem, function, &[&[tensor::G, tensor::P, tensor::M, tensor::V], further].concat(), Dtype::F32, own)
}

pub fn scales_from_amax(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (amax, fp8) = (problem.dtype(tensor::AMAX), problem.dtype(tensor::FP8));
    if problem[param::RECIPE] == "mxfp8" {
        require(
            fp8 == DtypeChoice::E4m3.resolve(run.library.fp8),
            "the library's E8M0 scales from a list are for e4m3",
        )?;
        return call(run, problem, "compute_scale_inv_e8m0", &[tensor::AMAX, tensor::SCALE_INV], amax, Args::new());
    }
    require(amax == Dtype::F32, "the library reads each amax as an f32")?;
    let own = args![
        max_fp8 = fp8.max_value(),
        force_pow_2_scales = problem[param::POW2],
        epsilon = problem[param::AMAX_EPSILON]
    ];
    call(run, problem, "compute_scale_and_scale_inv", &[tensor::AMAX, tensor::SCALE, tensor::SCALE_INV], amax, own)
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
    let own = args![
        wd = problem[param::WEIGHT_DECAY],
        momentum = problem[param::MOMENTUM],
        dampening = problem[param::DAMPENING],
        lr = problem[param::LR],
        nesterov = problem[param::NESTEROV],
        first_run = problem[param::FIRST_STEP],
        wd_after_momentum = problem[param::DECOUPLED],
        scale = problem[param::GRAD_SCALE],
    ];
    call(run, problem, "sgd", lists, weights, own)
}
