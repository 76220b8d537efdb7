//! The casts, and the steps around them.

use te_check_references::ops::cast::{Direction, Y};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::multi_cast_transpose::shapes;
use te_check_references::ops::scaling::{Recipe, ScaleGrid, groups};
use te_check_references::{Dtype, Problem};

use super::quantized::{Scales, Target, require_lines_of_blocks, require_swizzling, untransposed};
use crate::backend::Stop;
use crate::backend::te::arguments::{Arg, Args, args};
use crate::backend::te::call::SWIZZLED_FLAG;
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part};

/// The rows of the Hadamard matrix that the NVFP4 recipe negates.
const HADAMARD_SIGNS: usize = 0xD7E8;

/// The attributes that later releases added are set only where they are wanted.
pub fn config(run: &Run, problem: &Problem) -> Arg {
    let mut attributes = vec![
        ("kNVTEQuantizationConfigForcePow2Scales", problem[param::POW2].into()),
        ("kNVTEQuantizationConfigAmaxEpsilon", problem[param::AMAX_EPSILON].into()),
    ];
    if Recipe::of(problem) == Recipe::Nvfp4Tiles {
        attributes.push(("kNVTEQuantizationConfigNVFP42DQuantization", true.into()));
    }
    if Recipe::of(problem) == Recipe::Mxfp8Tiles {
        attributes.push(("kNVTEQuantizationConfigMXFP82DQuantization", true.into()));
    }
    attributes.extend(run.data(tensor::NOOP).map(|flag| ("kNVTEQuantizationConfigNoopTensor", flag.into())));
    if problem[param::STOCHASTIC] {
        attributes.push(("kNVTEQuantizationConfigRNGState", run.data(tensor::RNG_STATE).into()));
        attributes.push(("kNVTEQuantizationConfigStochasticRounding", true.into()));
    }
    Arg::Config("quantization", attributes)
}

/// Does what the recipe needs before the cast itself, and gives the input and output of each cast that is left.
fn prepare(run: &mut Run, problem: &Problem, x: Data, y: &Operand) -> Result<Vec<(Data, Operand)>, Stop> {
    let recipe = Recipe::of(problem);
    if problem[param::HADAMARD] {
        require(run.data(tensor::NOOP).is_none(), "the Hadamard transform takes no `noop`")?;
        let into = |output: Operand| {
            args![input = x.clone(), output = output, random_sign_mask = 0_usize, random_sign_mask_t = HADAMARD_SIGNS]
        };
        run.call("nvte_hadamard_transform_amax", into(y.clone()))?;
        let turned = run.scratch("transformed x", x.dtype, &[x.shape[1], x.shape[0]])?;
        run.call("nvte_hadamard_transform", into(turned.clone().into()))?;
        let cast = |&copy: &Direction| ([&x, &turned][copy as usize].clone(), y.copy(copy, Direction::Rowwise));
        return Ok(Direction::of(problem).iter().map(cast).collect());
    }
    // The cast itself finds the amax of each row.
    if recipe == Recipe::Current || (recipe.is_nvfp4() && recipe != Recipe::Nvfp4ByRow) {
        let scale = (recipe == Recipe::Current).then(|| run.scratch("scale", Dtype::F32, &[1])).transpose()?;
        let y = y.clone().with(Part::Scale, scale);
        let ends = args![input = x.clone(), output = y.clone()];
        match run.data(tensor::NOOP) {
            Some(_) => run.call("nvte_compute_amax_with_config", [ends, args![config = config(run, problem)]].concat()),
            None => run.call("nvte_compute_amax", ends),
        }?;
        if recipe == Recipe::Current {
            run.call("nvte_compute_scale_from_amax", args![output = y.clone(), config = config(run, problem)])?;
            return Ok(vec![(x, y.with(Part::Amax, None))]);
        }
    }
    Ok(vec![(x, y.clone())])
}

/// The functions that fuse something into the cast take no config.
fn require_no_options(problem: &Problem) -> Result<(), Stop> {
    let options = [param::POW2, param::STOCHASTIC, param::HADAMARD].iter().any(|&key| problem[key]);
    let plain = !options && problem[param::AMAX_EPSILON] == 0.0;
    require(plain || Recipe::of(problem) == Recipe::Current, "the fused casts of the C API take no options")?;
    require_lines_of_blocks(problem)
}

pub fn quantize(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols, dact) = (problem[dim::ROWS], problem[dim::COLS], problem[param::DACT]);
    let (x, dbias) = (run.block(tensor::X, 0..rows, 0..cols)?, run.data(tensor::DBIAS));
    if dbias.is_some() || dact != "none" {
        require_no_options(problem)?;
    }
    let summing = |args: Args| [args, args![dbias = dbias.clone(), workspace | workplace = Arg::Workspace]].concat();
    if dact != "none" {
        let target = Target::fused(run, problem, Y, cols, true)?;
        let (dy, y) = (run.data(tensor::DY), target.operand.clone());
        if dbias.is_some() {
            run.call(&format!("nvte_quantize_dbias_d{dact}"), summing(args![input = dy, act_input = x, output = y]))?;
        } else {
            run.call(&format!("nvte_d{dact}"), args![grad = dy, input = x, output = y])?;
        }
        return target.finish(run);
    }
    let target = Target::for_groups(run, problem, Y, cols, true)?.remove(0);
    for (x, y) in prepare(run, problem, x, &target.operand)? {
        if dbias.is_some() {
            run.call("nvte_quantize_dbias", summing(args![input = x, output = y]))?;
        } else {
            run.call("nvte_quantize_v2", args![input = x, output = y, quant_config = config(run, problem)])?;
        }
    }
    target.finish(run)
}

pub fn grouped(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (cols, mut casts) = (problem[dim::COLS], Vec::new());
    let targets = Target::for_groups(run, problem, Y, cols, true)?;
    for (rows, target) in groups(problem, problem[dim::ROWS]).into_iter().zip(&targets) {
        let x = run.block(tensor::X, rows, 0..cols)?;
        casts.extend(prepare(run, problem, x, &target.operand)?);
    }
    if problem[param::DBIAS] {
        // As `GroupedLinear` does it, a group at a time.
        require_no_options(problem)?;
        for (group, (x, y)) in casts.into_iter().enumerate() {
            let dbias = run.piece(tensor::DBIAS, group * cols, &[cols])?;
            run.call(
                "nvte_quantize_dbias",
                args![input = x, output = y, dbias = dbias, workspace | workplace = Arg::Workspace],
            )?;
        }
    } else {
        let (count, (inputs, outputs)) = (casts.len(), casts.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
        let args = args![inputs = inputs, outputs = outputs, quant_config = config(run, problem), num_tensors = count];
        run.call("nvte_multi_tensor_quantize", args)?;
    }
    targets.into_iter().try_for_each(|target| target.finish(run))
}

pub fn multi_cast_transpose(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (mut inputs, mut outputs, mut start) = (Vec::new(), Vec::new(), 0);
    for (index, (rows, cols)) in shapes(problem).into_iter().enumerate() {
        inputs.push(run.piece(tensor::X, start, &[rows, cols])?);
        let y = Operand::from(run.piece(tensor::Y, start, &[rows, cols])?);
        let y = y.with(Part::ColumnData, run.piece(tensor::Y_T, start, &[cols, rows])?);
        let scalars = [
            (Part::Scale, tensor::SCALE),
            (Part::Amax, tensor::AMAX),
            (Part::ScaleInv, tensor::SCALE_INV),
            (Part::ColumnScaleInv, tensor::SCALE_INV),
        ];
        outputs.push(
            scalars.into_iter().fold(y, |y, (part, name)| y.with(part, run.data(name).map(|all| all.element(index)))),
        );
        start += rows * cols;
    }
    run.call("nvte_multi_cast_transpose", args![num_tensors = inputs.len(), input_list = inputs, output_list = outputs])
}

pub fn dequantize(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (rows, cols, recipe) = (problem[dim::ROWS], problem[dim::COLS], Recipe::of(problem));
    let (direction, swizzled) = (Direction::of(problem)[0], problem[param::SCALE_LAYOUT] == "swizzled");
    require(
        direction == Direction::Rowwise || recipe == Recipe::Mxfp8,
        "only MXFP8 is dequantized from its column-wise copy",
    )?;
    if swizzled {
        require_swizzling(run)?;
        run.library.api().enumerator(SWIZZLED_FLAG)?;
    }
    let data = if direction == Direction::Rowwise {
        run.data(tensor::X)
    } else {
        Some(untransposed(run, tensor::X, 0..cols)?)
    };
    let grid = recipe.block().map(|_| ScaleGrid::stated(problem, recipe, rows, cols));
    let scales =
        grid.map(|grid| Scales { name: tensor::SCALE_INV, start: 0, recipe, grid, direction }.stage(run, swizzled));
    let parts = Part::of(direction).into_iter().zip([
        data,
        scales.transpose()?.or(run.data(tensor::SCALE_INV)),
        run.data(tensor::AMAX),
    ]);
    let x = parts.fold(Operand { swizzled, ..Operand::scaled_by(recipe) }, |x, (part, data)| x.with(part, data));
    run.call("nvte_dequantize", args![input = x, output = run.data(tensor::Y)])
}

pub fn amax_update(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let args = args![
        amax_history = run.data(tensor::HISTORY),
        scale = run.data(tensor::SCALE),
        updated_amax_history = run.data(tensor::HISTORY_OUT),
        updated_scale = run.data(tensor::SCALE_OUT),
        amax_compute_algo = Arg::Text(if problem[param::ALGORITHM] == "max" { c"max" } else { c"most_recent" }),
        fp8_dtype = problem.dtype(tensor::FP8),
        margin = problem[param::MARGIN] as f64,
    ];
    run.call("nvte_delayed_scaling_recipe_amax_and_scale_update", args)
}
