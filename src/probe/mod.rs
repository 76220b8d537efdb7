//! Measures how a GPU's matrix cores add, which is what its arch file has to say.

mod experiments;
pub mod recordings;
pub mod unknown;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use te_check_references::{Dtype, DtypeChoice, MatrixCore};
use te_check_reports::FailureKind;

use self::experiments::Experiments;
use crate::arch::{Arch, Feature, Hardware, Vendor};
use crate::backend::{Instruction, MatrixSteps, Stop};

pub struct Measured {
    pub arch: Arch,
    /// The inputs whose figures are copied, because no instruction of te-check's reaches their core.
    pub copied: Vec<&'static str>,
}

pub fn explained(stop: Stop) -> anyhow::Error {
    match stop {
        Stop::Failed(failure) => anyhow!("{}", failure.message),
        Stop::Unsupported(why) | Stop::Skipped(why) => anyhow!(why),
    }
}

/// The instruction that reaches the core of this dtype, if the arch has one.
pub fn instruction_for(dtype: Dtype, hardware: &Hardware) -> Option<Instruction> {
    let has_own_feature = match dtype.bits() {
        32 => hardware.has(Feature::Tf32),
        8 => hardware.has(Feature::Fp8),
        _ => true,
    };
    let is_reached = has_own_feature && (hardware.has(Feature::Mma) || hardware.has(Feature::Mfma));
    is_reached.then(|| Instruction { dtype, by_warpgroup: dtype.bits() == 8 && hardware.has(Feature::Wgmma) })
}

fn experiment<T>(
    steps: &mut MatrixSteps,
    hardware: &Hardware,
    instruction: Instruction,
    make: impl FnOnce(&mut Experiments) -> Result<T, Stop>,
) -> Result<T, Stop> {
    make(&mut Experiments { instruction, run: &mut |all| steps.run(hardware, instruction, all) })
}

/// Gives an arch with no features each one whose instruction compiles for it.
pub fn discover_features(steps: &mut MatrixSteps, mut arch: Arch) -> Result<Arch, Stop> {
    let fp8 = DtypeChoice::E5m2.resolve(arch.fp8);
    let candidates = match (arch.vendor, arch.hardware.warp) {
        (Vendor::Nvidia, 32) => {
            vec![(Feature::Mma, Dtype::Bf16), (Feature::Tf32, Dtype::F32), (Feature::Fp8, fp8), (Feature::Wgmma, fp8)]
        }
        (Vendor::Amd, 64) => vec![(Feature::Mfma, Dtype::Bf16), (Feature::Tf32, Dtype::F32), (Feature::Fp8, fp8)],
        _ => Vec::new(),
    };
    for (feature, dtype) in candidates {
        let hardware = arch.hardware.with(feature, true);
        let Some(instruction) = instruction_for(dtype, &hardware) else { continue };
        match experiment(steps, &hardware, instruction, |it| it.check_integers()) {
            Err(Stop::Failed(failure)) if failure.kind == FailureKind::Compile => {}
            checked => arch.hardware = checked.map(|()| hardware)?,
        }
    }
    Ok(arch)
}

/// `known` gives the features, and the figures of the cores that cannot be reached.
pub fn measure(steps: &mut MatrixSteps, known: &Arch) -> Result<Measured, Stop> {
    let (mut arch, mut cores, fp8) = (known.clone(), Vec::new(), DtypeChoice::E5m2.resolve(known.fp8));
    if instruction_for(fp8, &known.hardware).is_some() && known.hardware.has(Feature::Mma) {
        let by_warp = Instruction { dtype: fp8, by_warpgroup: false };
        let is_converted = experiment(steps, &known.hardware, by_warp, |it| it.adds_c_last())?;
        arch.hardware = known.hardware.with(Feature::Fp8AsF16, is_converted);
    }
    for (input, dtype) in [("f16", Dtype::F16), ("bf16", Dtype::Bf16), ("tf32", Dtype::F32), ("fp8", fp8)] {
        let reaches_own_core =
            |it: &Instruction| dtype != fp8 || it.by_warpgroup || !arch.hardware.has(Feature::Fp8AsF16);
        if let Some(instruction) = instruction_for(dtype, &known.hardware).filter(reaches_own_core) {
            let measure = |it: &mut Experiments| it.check_integers().and_then(|()| it.measure(input));
            cores.push(experiment(steps, &known.hardware, instruction, measure)?);
        }
    }

    let is_measured = |input: &str| cores.iter().any(|core| core.inputs.contains(&input));
    let mut copies =
        MatrixCore::INPUTS.iter().filter(|it| !is_measured(it)).filter_map(|it| known.core_of(it)).collect_vec();
    if arch.hardware.has(Feature::Fp8) && !is_measured("fp8") && known.core_of("fp8").is_none() {
        // On every GPU that converts FP8 in `mma.sync`, the FP8 core takes twice the products of the f16 core.
        let like =
            |f16: &MatrixCore| MatrixCore { inputs: vec!["fp8"], products: 2 * f16.products, assumed: true, ..*f16 };
        copies.extend(cores.first().map(like));
    }
    let copied = copies.iter().flat_map(|core| core.inputs.clone()).collect();
    arch.precision.matrix_cores = [merged(cores), merged(copies)].concat();
    Ok(Measured { arch, copied })
}

/// Neighbours with the same figures become one entry.
fn merged(cores: Vec<MatrixCore>) -> Vec<MatrixCore> {
    let join = |first: MatrixCore, second: MatrixCore| match (MatrixCore { inputs: second.inputs.clone(), ..first })
        == second
    {
        true => Ok(MatrixCore { inputs: [first.inputs, second.inputs].concat(), ..second }),
        false => Err((first, second)),
    };
    cores.into_iter().coalesce(join).collect()
}

/// Where a measurement disagrees with an arch's file, a sentence each.
pub fn disagreements(file: &Arch, measured: &Arch) -> Vec<String> {
    let figures = |arch: &Arch, input: &str| arch.core_of(input).map_or("no core".to_owned(), |core| core.figures());
    let of_cores = MatrixCore::INPUTS.iter().filter(|input| figures(file, input) != figures(measured, input));
    let of_cores = of_cores
        .map(|it| format!("for {it} it has {}, and its file says {}", figures(measured, it), figures(file, it)));
    let [stated, found] = [file, measured].map(|arch| arch.hardware.has(Feature::Fp8AsF16));
    let lacks = if found { "has" } else { "lacks" };
    of_cores
        .chain((stated != found).then(|| format!("it {lacks} the feature {}, unlike its file", Feature::Fp8AsF16)))
        .collect()
}
