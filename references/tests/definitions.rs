//! Each op's tuned reference against its definition, on seeded random problems that cover every parameter.

mod common;

use std::collections::BTreeSet;

use common::verdict_under;
use rayon::prelude::*;
use te_check_references::verdict::inspect;
use te_check_references::{
    Candidate, Concession, Fill, Fp8Flavour, Op, Param, ParamKind, Precision, PrecisionRule, Problem, Role, Tensor,
    Tensors, Value, definition, ops,
};

/// Problems for each op, and how many may be drawn to find that many whose settings fit together.
const PROBLEMS: usize = 60;
const MOST_DRAWS: usize = 5000;
/// In these, no sum overflows and no input is infinite, so that one value is right and the definition gives it.
const FILLS: [Fill; 3] = [Fill::Normal, Fill::Integers, Fill::Positive];

/// A linear congruential generator, so that the problems are the same everywhere.
struct Dice(u64);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }
}

fn random_value(param: &Param, dice: &mut Dice) -> String {
    match param.kind {
        ParamKind::Sizes => dice.pick(&["3+0+5", "16+16", "32", "128+128"]).to_owned(),
        ParamKind::Flag => (param.default == Value::Flag(false)).to_string(),
        ParamKind::Integer { least, most } => dice.pick(&[0, 1, 2, 2, 3, 4, 8]).clamp(least, most).to_string(),
        ParamKind::Real { .. } => dice.pick(&["0.1", "0.3", "0.75"]).to_owned(),
        ParamKind::Choice(choices) => dice.pick(choices).to_owned(),
    }
}

/// `wanted` is changed from its default, and a few other parameters are.
fn random_problem(op: &'static dyn Op, wanted: Option<(&Param, &str)>, dice: &mut Dice) -> Option<Problem> {
    let mut problem = Problem::new(op).with_seed(dice.below(1000) as u64);
    problem.fill = dice.pick(&FILLS);
    let (sizes, common): (&[usize], _) = (&[1, 2, 3, 4, 8, 9, 16, 32, 32, 128], dice.pick(&[4, 8, 16]));
    for dim in op.dims() {
        problem.set_dim(dim, if dice.below(3) == 0 { common } else { dice.pick(sizes) }).ok()?;
    }
    for slot in op.slots() {
        if dice.below(2) == 0 {
            problem.set_dtype(Some(slot.name), dice.pick(slot.dtypes)).ok()?;
        }
    }
    for param in op.params() {
        if dice.below(4) == 0 {
            problem.set_param(param.name, &random_value(param, dice)).ok()?;
        }
    }
    if let Some((param, choice)) = wanted {
        problem
            .set_param(param.name, &if choice.is_empty() { random_value(param, dice) } else { choice.to_owned() })
            .ok()?;
        (!choice.is_empty() || problem.param(param.name) != param.default).then_some(())?;
    }
    if op.has_param("groups") {
        let divided = if op.has_param("split") { problem.choice("split") } else { op.dims()[0] };
        problem.set_dim(divided, problem.sizes("groups").iter().sum()).ok()?;
    }
    let problem = problem.pinned(Fp8Flavour::Ocp);
    (problem.tensors().is_ok() && problem.cost() < 1 << 16).then_some(problem)
}

/// Some random problems, and then three for each parameter and for each of its choices.
fn problems(op: &'static dyn Op) -> Vec<Problem> {
    let mut dice = Dice(xxhash_rust::xxh3::xxh3_64(op.name().as_bytes()));
    let settings = op.params().flat_map(|param| {
        let choices = if let ParamKind::Choice(choices) = param.kind { choices } else { &[""] };
        choices.iter().flat_map(move |&choice| [Some((param, choice)); 3])
    });
    // An op may refuse a choice that it shares with other ops, as a norm refuses the recipe nvfp4.
    let draw = |wanted| (0..MOST_DRAWS).find_map(|_| random_problem(op, wanted, &mut dice));
    let problems: Vec<_> = std::iter::repeat_n(None, PROBLEMS).chain(settings).filter_map(draw).collect();
    // A grouped GEMM takes only the default of this one.
    for param in op.params().filter(|param| (op.name(), param.name) != ("grouped_gemm", "scale_layout")) {
        assert!(problems.iter().any(|it| it.param(param.name) != param.default), "{} {}", op.name(), param.name);
    }
    problems
}

fn is_layer(op: &dyn Op) -> bool {
    op.traits().stages.is_some()
}

/// Checks every problem of every op, and shows the first few complaints of each op.
fn for_all_problems(complain: impl Fn(&Problem) -> Option<String> + Sync) {
    let of_op = |&op: &&'static dyn Op| {
        let complaints =
            problems(op).into_iter().filter_map(|problem| Some(format!("{problem}: {}", complain(&problem)?)));
        complaints.take(4).collect::<Vec<_>>()
    };
    let complaints: Vec<_> = ops::built_in().par_iter().flat_map_iter(of_op).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// The inputs, and the outputs that the definition gives. A dropout mask that the kernel would draw is left to other tests.
fn defined(problem: &Problem) -> Option<Result<(Tensors, Tensors), String>> {
    let draws_mask = problem.tensors().unwrap().iter().any(|spec| spec.name == "keep" && spec.role != Role::In);
    let inputs = problem.inputs().unwrap();
    let outputs = (!is_layer(problem.op) && !draws_mask).then(|| definition::evaluate(problem, &inputs, &[]))?;
    Some(outputs.map(|outputs| (inputs, outputs)).map_err(|why| why.0))
}

fn faults(precision: &Precision, problem: &Problem, inputs: &Tensors, outputs: &Tensors) -> Option<String> {
    let verdict = verdict_under(precision, problem, inputs, outputs);
    let faults =
        verdict.outputs.iter().filter_map(|output| Some(format!("{}: {}", output.name, output.fault.as_ref()?)));
    faults.chain(verdict.notes).next()
}

#[test]
fn the_values_of_each_definition_pass_the_tuned_reference_and_the_engine() {
    let by_definition = Precision { no_fast_paths: true, ..Precision::default() };
    for_all_problems(|problem| match defined(problem)? {
        Ok((inputs, outputs)) => faults(&Precision::default(), problem, &inputs, &outputs)
            .or_else(|| faults(&by_definition, problem, &inputs, &outputs)),
        Err(why) => Some(why),
    });
}

#[test]
fn both_fail_an_output_whose_largest_element_is_halved() {
    let by_definition = Precision { no_fast_paths: true, ..Precision::default() };
    for_all_problems(|problem| {
        let (inputs, right) = defined(problem)?.ok()?;
        let is_fp8_attention = problem.op.has_slot("q") && problem.dtype("q").bits() == 8;
        let verdict = verdict_under(&Precision::default(), problem, &inputs, &right);
        let sharp =
            verdict.outputs.iter().filter(|output| output.conclusive && output.undefined == 0 && !is_fp8_attention);
        sharp.map(|output| (output.name, &right[output.name])).find_map(|(name, tensor)| {
            let size = |&place: &usize| tensor.value(place).abs();
            let largest = (0..tensor.len()).max_by(|a, b| size(a).total_cmp(&size(b))).filter(|it| size(it) > 0.01)?;
            let halved = |place| tensor.value(place) * if place == largest { 0.5 } else { 1.0 };
            let mut wrong = right.clone();
            wrong.insert(name.to_owned(), Tensor::from_fn(tensor.dtype(), tensor.shape(), halved));
            let [tuned, engine] =
                [&Precision::default(), &by_definition].map(|it| verdict_under(it, problem, &inputs, &wrong).passed());
            // Attention's gradients may be mostly noise where their terms cancel, and then both must see that.
            let is_missed = if problem.op.name() == "attention_bwd" { tuned != engine } else { tuned || engine };
            (tensor.dtype().bits() >= 16 && !tensor.dtype().is_integer() && is_missed)
                .then(|| format!("a halved `{name}` passes: tuned {tuned}, engine {engine}"))
        })
    });
}

#[test]
fn the_definitions_declare_every_tensor_with_its_shape() {
    for_all_problems(|problem| {
        let declared = definition::declared_shapes(definition::of(problem.op).unwrap(), problem).unwrap();
        let is_quantized_layer = is_layer(problem.op) && problem.dtype("operands").bits() <= 8;
        problem.tensors().unwrap().into_iter().find_map(|spec| {
            let own: Vec<_> = declared.iter().filter(|(name, _)| *name == spec.name).map(|(_, shape)| shape).collect();
            let fits = |shape: &&Vec<Option<usize>>| {
                let agrees = |(declared, real): (&Option<usize>, &usize)| declared.is_none_or(|size| size == *real);
                shape.is_empty() || (shape.len() == spec.shape.len() && shape.iter().zip(&spec.shape).all(agrees))
            };
            let is_right = own.iter().all(fits) && (!own.is_empty() || is_quantized_layer);
            (!is_right).then(|| format!("`{}` has shape {:?}, and is declared as {own:?}", spec.name, spec.shape))
        })
    });
}

#[test]
fn every_output_has_a_step_or_belongs_to_a_quantized_one() {
    let of_recipes = [
        "y_t",
        "dx_t",
        "amax",
        "amax_t",
        "scale_inv",
        "scale_inv_t",
        "scale_layout",
        "layout_alone",
        "keep",
        "remainder_out",
    ];
    for &op in ops::built_in().iter().filter(|&&op| !is_layer(op)) {
        let text = definition::of(op).unwrap().text();
        let steps: BTreeSet<_> = text.lines().filter_map(|line| line.split([' ', '[']).next()).collect();
        for output in op.outputs().iter().filter(|output| !of_recipes.contains(output)) {
            assert!(steps.contains(output), "{} has no step `{output}`", op.name());
        }
    }
}

#[test]
fn a_concession_that_is_said_to_have_no_effect_would_narrow_nothing() {
    for_all_problems(|problem| {
        let (inputs, outputs) = defined(problem)?.ok()?;
        let reaches = |precision: &Precision| {
            let candidate = Candidate { outputs: &outputs, precision, slack: Default::default() };
            let inspections = inspect(problem, &inputs, &candidate).unwrap();
            inspections.into_iter().map(|it| (it.name, it.worst.map(|terms| terms.reach))).collect::<Vec<_>>()
        };
        // A store in f32 counts as no narrowing, although the tuned references charge it. One in 16 bits is 8,192 times that.
        let is_far_wider = |((_, with), (_, without)): (&(_, Option<f64>), &(_, Option<f64>))| {
            with.zip(*without).is_some_and(|(with, without)| with > 1000.0 * without)
        };
        Concession::ALL.iter().find_map(|&concession| {
            let rule = PrecisionRule { gives_up: vec![concession], rounds: Vec::new() };
            let mut precision = Precision::default();
            precision.allow(&rule);
            let is_idle = !definition::has_effect(&rule, problem);
            let (with, without) = is_idle.then(|| (reaches(&precision), reaches(&Precision::default())))?;
            with.iter()
                .zip(&without)
                .any(is_far_wider)
                .then(|| format!("{concession} gives {with:?} in place of {without:?}"))
        })
    });
}
