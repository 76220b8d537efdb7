//! Matrix products. The library's flags are those of column-major BLAS, so its A is our `b`, and its B our `a`.

use te_check_references::ops::cast::Direction;
use te_check_references::ops::gemm::{GemmSettings, GroupProduct, Side};
use te_check_references::ops::keys::{param, tensor};
use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout};
use te_check_references::{Dtype, Problem};

use super::quantized::Scales;
use crate::arch::Vendor;
use crate::backend::Stop;
use crate::backend::parameters::Gemm;
use crate::backend::te::arguments::{Arg, Args, args};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part};

/// The streams over which release 2.4 spreads a list of products. Later ones can be asked.
const FIRST_STREAM_COUNT: i32 = 4;
const ALL_MULTIPROCESSORS: usize = 0;

/// There is no query for it. PyTorch gives 32 MiB, and this gives as much where a product could use it for the
/// partial sums of a split k.
fn workspace(run: &mut Run, settings: &GemmSettings) -> Result<Data, Stop> {
    let bytes = ((1 << 20) + 64 * size_of::<f32>() * settings.m * settings.n).min(32 << 20);
    // ROCm's builds convert NVFP4 operands to bf16 there.
    let converts = settings.recipe.is_nvfp4() && run.library.vendor == Vendor::Amd;
    let converted = if converts { Dtype::Bf16.bytes(settings.k * (settings.m + settings.n)) } else { 0 };
    run.scratch("workspace", Dtype::U8, &[bytes + converted + 1024])
}

fn operand(run: &mut Run, settings: &GemmSettings, group: &GroupProduct, side: Side) -> Result<Operand, Stop> {
    let (k_major, depth) = (settings.is_k_major(side), group.depth.clone());
    let lines = if side == Side::A { group.rows.clone() } else { 0..settings.n };
    let copy = if side == Side::A { 0 } else { group.b_copy };
    let ((rows, cols), height) =
        if k_major { ((lines.clone(), depth), settings.n) } else { ((depth, lines.clone()), settings.k) };
    let data = run.block(side.name(), copy * height + rows.start..copy * height + rows.end, cols)?;
    if settings.recipe.block().is_none() {
        let scale_inv = run.data(side.scales()).map(|all| all.element(group.index));
        return Ok(Operand::from(data).with(Part::ScaleInv, scale_inv));
    }

    // Block scales run along k, so an operand that is not k-major is a column-wise copy.
    require(
        k_major || settings.recipe == Recipe::Mxfp8,
        "the C API keeps operands of this recipe with k along their rows",
    )?;
    let recipe = if settings.recipe == Recipe::Block2d && side == Side::A { Recipe::Block1d } else { settings.recipe };
    let grid = ScaleGrid::stated(settings.problem, recipe, lines.len(), group.depth.len());
    let swizzled = recipe.scale_dtype() != Dtype::F32 && run.library.vendor == Vendor::Nvidia;
    let needed = if swizzled { ScaleLayout::Swizzled } else { ScaleLayout::Padded };
    require([ScaleLayout::Logical, needed].contains(&grid.layout), &format!("this GEMM takes only {needed} scales"))?;
    let direction = if k_major { Direction::Rowwise } else { Direction::Colwise };
    let start = settings
        .group_grid(side, group)
        .map_or(0, |(first, all)| first + all.offset_for(copy * settings.n + lines.start, 0));
    let scales = Scales { name: side.scales(), start, recipe, grid, direction }.stage(run, swizzled)?;
    let [data_part, scales_part, amax_part] = Part::of(direction);
    let operand =
        Operand { swizzled, by_row: recipe == Recipe::Nvfp4ByRow && side == Side::A, ..Operand::scaled_by(recipe) };
    Ok(operand.with(data_part, data).with(scales_part, scales).with(amax_part, run.data(side.amax())))
}

pub fn single(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let settings = GemmSettings::of(problem);
    let Gemm { beta, gelu, gelu_slope, sums_a, .. } = Gemm::of(problem);
    let (alpha, group) = (problem[param::ALPHA], &settings.group_products()[0]);
    require(beta == 0.0 || problem[param::ACCUMULATE], "the C API adds only what `d` itself holds")?;
    let (a, b) = (operand(run, &settings, group, Side::B)?, operand(run, &settings, group, Side::A)?);
    let scalars = [(Part::Scale, tensor::D_SCALE), (Part::Amax, tensor::AMAX), (Part::ScaleInv, tensor::D_SCALE_INV)];
    let d =
        scalars.into_iter().fold(Operand::from(run.data(tensor::D)), |d, (part, name)| d.with(part, run.data(name)));
    let (workspace, [bias, dbias, aux]) =
        (workspace(run, &settings)?, [tensor::BIAS, tensor::DBIAS, tensor::AUX].map(|name| run.data(name)));
    let operands = [args![A = a, B = b, D = d, workspace = workspace], transposes(problem)].concat();
    let split = problem[param::SPLIT_ACCUMULATOR];

    if run.library.has("nvte_cublas_gemm_v2") {
        let mut attributes = vec![
            ("kNVTEMatmulConfigWithGELUEpilogue", gelu.into()),
            ("kNVTEMatmulConfigWithDGELUEpilogue", gelu_slope.into()),
            ("kNVTEMatmulConfigUseSplitAccumulator", split.into()),
        ];
        let tensors = [
            ("kNVTEMatmulConfigBiasTensor", bias),
            ("kNVTEMatmulConfigDBiasTensor", dbias),
            ("kNVTEMatmulConfigEpilogueAuxTensor", aux),
        ];
        attributes.extend(tensors.into_iter().filter_map(|(attribute, data)| Some((attribute, data?.into()))));
        let own = args![alpha = alpha, beta = beta, C = Arg::SameAs("D"), config = Arg::Config("matmul", attributes)];
        return run.call("nvte_cublas_gemm_v2", [operands, own].concat());
    }
    let (function, factors) = match alpha == 1.0 && (beta == 0.0 || beta == 1.0) {
        true => ("nvte_cublas_gemm", args![accumulate = beta == 1.0]),
        false => ("nvte_cublas_gemm_scaled", args![alpha = alpha, beta = beta]),
    };
    let own = args![
        bias = bias.or(dbias),
        pre_gelu_out = aux,
        grad = sums_a || gelu_slope,
        use_split_accumulator = split,
        math_sm_count = ALL_MULTIPROCESSORS,
    ];
    run.call(function, [operands, factors, own].concat())
}

pub fn transposes(problem: &Problem) -> Args {
    args![transa = problem[param::TRANS_B], transb = problem[param::TRANS_A]]
}

pub fn grouped(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (settings, accumulate) = (GemmSettings::of(problem), problem[param::ACCUMULATE]);
    let Gemm { beta, sums_a, gelu_slope, .. } = Gemm::of(problem);
    let unscaled = problem[param::ALPHA] == 1.0 && beta == f64::from(accumulate);
    require(unscaled, "the C API's list of products takes no `alpha` or `beta`")?;
    let (group_products, mut lists) = (settings.group_products(), [const { Vec::new() }; 5]);
    for group in &group_products {
        let rows = group.d_row..group.d_row + group.rows.len();
        let sums = if sums_a { rows.clone() } else { group.index * settings.n..(group.index + 1) * settings.n };
        let bias = [tensor::BIAS, tensor::DBIAS].into_iter().find(|name| run.spec(name).is_some());
        let bias = bias.map(|name| run.piece(name, sums.start, &[sums.len()])).transpose()?;
        let aux = run.data(tensor::AUX).map(|_| run.block(tensor::AUX, rows.clone(), 0..settings.n)).transpose()?;
        let d = run.block(tensor::D, rows, 0..settings.n)?;
        let (a, b) = (operand(run, &settings, group, Side::B)?, operand(run, &settings, group, Side::A)?);
        lists.iter_mut().zip([a, b, d.into(), bias.into(), aux.into()]).for_each(|(list, operand)| list.push(operand));
    }
    let asks = "nvte_get_num_compute_streams";
    let streams = if run.library.has(asks) { run.ask(asks, Args::new())? } else { FIRST_STREAM_COUNT };
    let workspaces = (0..streams).map(|_| workspace(run, &settings)).collect::<Result<Vec<_>, _>>()?;
    let [a, b, d, bias, aux] = lists;
    let args = args![
        A = a,
        B = b,
        D = d,
        bias = bias,
        pre_gelu_out = aux,
        num_gemms = group_products.len(),
        grad = sums_a || gelu_slope,
        workspace = workspaces,
        accumulate = accumulate,
        use_split_accumulator = problem[param::SPLIT_ACCUMULATOR],
        math_sm_count = ALL_MULTIPROCESSORS,
    ];
    let renamed = "nvte_multi_tensor_gemm";
    let function = if run.library.has(renamed) { renamed } else { "nvte_multi_stream_cublas_gemm" };
    run.call(function, [args, transposes(problem)].concat())
}
