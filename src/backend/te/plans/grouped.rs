//! Groups of rows that share one buffer: the library's grouped tensors, whose sizes are on the device, and its padding.

use itertools::Itertools;
use te_check_references::ops::cast::Direction;
use te_check_references::ops::gemm::{GemmSettings, Side};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::regroup::padded_sizes;
use te_check_references::ops::scaling::{Recipe, ScaleGrid, groups};
use te_check_references::{Dtype, Problem, Tensor};

use super::cast::config;
use super::gemm::transposes;
use super::quantized::{Scales, is_mxfp8};
use crate::backend::Stop;
use crate::backend::parameters::Gemm;
use crate::backend::te::arguments::{Arg, args};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part};

/// What PyTorch gives cuBLAS for a grouped product.
const WORKSPACE_BYTES: usize = 32 << 20;

/// A grouped tensor of this shape. With `by_groups` the problem's groups divide its rows, and otherwise its matrices are alike.
fn grouped(
    run: &mut Run,
    problem: &Problem,
    mut operand: Operand,
    shape: [usize; 2],
    by_groups: bool,
) -> Result<Arg, Stop> {
    let sizes = problem[param::GROUPS];
    if by_groups && !sizes.iter().all_equal() {
        let offsets =
            Tensor::from_fn(Dtype::I64, &[sizes.len() + 1], |i| (sizes[..i].iter().sum::<usize>() * shape[1]) as f64);
        operand = operand
            .with(Part::FirstDims, run.data(tensor::GROUPS))
            .with(Part::Offsets, run.constant("offsets", offsets)?);
    }
    Ok(Arg::Grouped(operand, sizes.len(), shape))
}

/// A tensor of the problem as a vector, which is how a grouped tensor takes its data.
fn flat(run: &Run, name: &str) -> Option<Data> {
    run.spec(name).and_then(|spec| run.shaped(name, &[spec.elements()]))
}

/// One copy of the quantized groups: its data and its block scales, each with one group after the other.
fn quantized_copy(run: &mut Run, problem: &Problem, direction: Direction) -> Result<[Option<Data>; 2], Stop> {
    let (rows, cols, recipe) = (problem[dim::ROWS], problem[dim::COLS], Recipe::of(problem));
    let (mut data, mut scales, mut start) = (Vec::new(), Vec::new(), 0);
    for group in groups(problem, rows) {
        // The library keeps MXFP8's column-wise copy untransposed.
        let place = |i: usize| {
            if is_mxfp8(recipe) { i % cols * rows + i / cols } else { i / group.len() * rows + i % group.len() }
        };
        data.extend((0..group.len() * cols).map(|i| group.start + place(i)));
        if recipe.block().is_some() {
            let (lines, length) = direction.oriented(group.len(), cols);
            let grid = ScaleGrid::stated(problem, recipe, lines, length);
            scales.extend(Scales { name: direction.scales(), start, recipe, grid, direction }.sources(false));
            start += grid.stored_len();
        }
    }
    let data = match direction {
        Direction::Rowwise => flat(run, tensor::Y),
        Direction::Colwise => Some(run.substitute(tensor::Y_T, &[rows * cols], move |i| Some(data[i]))?),
    };
    let blocks =
        recipe.block().map(|_| run.substitute(direction.scales(), &[scales.len()], move |i| scales[i])).transpose()?;
    Ok([data, blocks.or(run.data(tensor::SCALE_INV))])
}

pub fn quantize(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (shape, recipe, sizes) =
        ([problem[dim::ROWS], problem[dim::COLS]], Recipe::of(problem), problem[param::GROUPS]);
    require(
        !recipe.is_fp4() && !problem[param::DBIAS],
        "te-check casts grouped tensors to FP8 alone, and without `dbias`",
    )?;
    require(
        problem[param::SCALE_LAYOUT] == "logical",
        "te-check reads the scales of grouped tensors in the logical layout alone",
    )?;
    // The kernel checks this on the device, where a failed check ends the process.
    let is_whole = recipe.block().is_none() || sizes.iter().all(|size| size % 128 == 0);
    require(is_whole, "with block scales, each matrix of a grouped tensor has a multiple of 128 rows")?;

    let scale = run
        .data(tensor::SCALE)
        .map(Ok)
        .or_else(|| (recipe == Recipe::Current).then(|| run.scratch("scale", Dtype::F32, &[sizes.len()])));
    let mut y =
        Operand::scaled_by(recipe).with(Part::Scale, scale.transpose()?).with(Part::Amax, run.data(tensor::AMAX));
    for &direction in Direction::of(problem) {
        y = Part::of(direction)
            .into_iter()
            .zip(quantized_copy(run, problem, direction)?)
            .fold(y, |y, (part, data)| y.with(part, data));
    }
    let x = grouped(run, problem, flat(run, tensor::X).into(), shape, true)?;
    let mut output = grouped(run, problem, y.clone(), shape, true)?;
    if recipe == Recipe::Current {
        run.call(
            "nvte_group_compute_amax_with_config",
            args![input = x.clone(), output = output.clone(), config = config(run, problem)],
        )?;
        run.call("nvte_group_compute_scale_from_amax", args![output = output, config = config(run, problem)])?;
        output = grouped(run, problem, y.with(Part::Amax, None), shape, true)?;
    }
    run.call("nvte_group_quantize", args![input = x, output = output, quant_config = config(run, problem)])
}

pub fn gemm(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (settings, count, beta) = (GemmSettings::of(problem), problem[param::GROUPS].len(), Gemm::of(problem).beta);
    let by_m = settings.split == Some(dim::M);
    require(settings.recipe.block().is_none(), "te-check multiplies grouped tensors without block scales")?;
    require(problem[param::EPILOGUE] == "none", "the product of grouped tensors has no epilogue")?;
    let divides_rows = settings.is_k_major(Side::A) == by_m && (by_m || !settings.is_k_major(Side::B));
    require(divides_rows, "the groups of a grouped tensor divide its stored rows")?;
    let mut matrix = |name: &str, scales: &str, by_groups: bool| {
        let shape = run.data(name).map_or([0; 2], |data| [data.shape[0], data.shape[1]]);
        let operand = Operand::from(flat(run, name)).with(Part::ScaleInv, run.data(scales));
        grouped(run, problem, operand, shape, by_groups)
    };
    let (a, b) = (matrix(tensor::B, tensor::B_SCALE_INV, !by_m)?, matrix(tensor::A, tensor::A_SCALE_INV, true)?);
    let c = if beta == 0.0 { Arg::SameAs("D") } else { matrix(tensor::C, "", by_m)? };
    let d = matrix(tensor::D, "", by_m)?;
    let setup = run.ask("nvte_get_grouped_gemm_setup_workspace_size", args![num_tensors = count])? as usize;
    let split = vec![("kNVTEGroupedMatmulConfigUseSplitAccumulator", problem[param::SPLIT_ACCUMULATOR].into())];
    let own = args![
        A = a,
        B = b,
        C = c,
        D = d,
        alpha = run.constant("alpha", Tensor::from_fn(Dtype::F32, &[count], |_| problem[param::ALPHA]))?,
        beta = run.constant("beta", Tensor::from_fn(Dtype::F32, &[count], |_| beta))?,
        workspace_setup = run.scratch("setup", Dtype::U8, &[setup])?,
        workspace_cublas = run.scratch("workspace", Dtype::U8, &[WORKSPACE_BYTES])?,
        config = Arg::Config("grouped_matmul", split),
    ];
    run.call("nvte_grouped_gemm", [own, transposes(problem)].concat())
}

/// `pad_groups` and `unpad_groups`.
pub fn pad(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (is_backward, mut sizes) =
        (problem.op.traits().is_backward, [problem[param::GROUPS].to_vec(), padded_sizes(problem)]);
    sizes.rotate_left(is_backward.into());
    let mut list = |name: &str, sizes: &[usize]| {
        let rows = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end));
        rows.map(|rows| run.block(name, rows, 0..problem[dim::COLS])).collect::<Result<Vec<_>, _>>()
    };
    let args = args![
        num_tensors = sizes[0].len(),
        input_list = list(tensor::X, &sizes[0])?,
        output_list = list(tensor::Y, &sizes[1])?,
        padded_num_rows_list | unpadded_num_rows_list = Arg::Ints(sizes[1].clone()),
    ];
    run.call(if is_backward { "nvte_multi_unpadding" } else { "nvte_multi_padding" }, args)
}
