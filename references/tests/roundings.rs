//! Rules that let a step of a definition round, the grades of built-in ops, and sums that are taken serially.

mod common;

use common::{posed, values, verdict, verdict_under};
use te_check_references::verdict::{Comparison, Grade};
use te_check_references::{
    Candidate, Dtype, FloatFormat, Precision, PrecisionRule, Problem, Rounding, Tensor, Tensors, Verdict, definition,
};

fn bf16(x: f64) -> f64 {
    Dtype::Bf16.format().map(|format: FloatFormat| format.round(x)).unwrap()
}

fn under(rule: &str) -> Precision {
    let mut precision = Precision::default();
    precision.allow(&serde_json::from_str::<PrecisionRule>(rule).unwrap());
    precision
}

fn graded(problem: &Problem, inputs: &Tensors, outputs: &Tensors) -> Verdict {
    let mut verdict = verdict(problem, inputs, outputs);
    let candidate = Candidate { outputs, precision: &Precision::default(), slack: Default::default() };
    problem.op.grade(problem, inputs, &candidate, &mut verdict);
    verdict
}

/// The `y` of an RMSNorm whose mean divides by `count`, and that passes its normalised values through `store`.
fn rmsnorm(problem: &Problem, inputs: &Tensors, count: usize, store: fn(f64) -> f64) -> Tensors {
    let (x, gamma, cols) = (values(&inputs["x"]), values(&inputs["gamma"]), problem.dim("cols"));
    let rsigma = |row: &[f64]| (row.iter().map(|x| x * x).sum::<f64>() / count as f64 + 1e-5).sqrt().recip();
    let rsigmas: Vec<_> = x.chunks(cols).map(rsigma).collect();
    let y = |i: usize| store(x[i] * rsigmas[i / cols]) * gamma[i % cols];
    [("y".to_owned(), Tensor::from_fn(Dtype::Bf16, inputs["x"].shape(), y))].into()
}

#[test]
fn a_rule_allows_its_rounding_and_nothing_more() {
    let rule = under(r#"{"rounds": ["normalised"]}"#);
    for seed in 0..8 {
        let (problem, inputs) = posed(&format!("rmsnorm_fwd/bf16/3x4096/normal/s{seed}"));
        let passes = |precision: &Precision, count, store| {
            verdict_under(precision, &problem, &inputs, &rmsnorm(&problem, &inputs, count, store)).passed()
        };
        assert!(!passes(&Precision::default(), 4096, bf16));
        assert!(passes(&rule, 4096, bf16) && passes(&rule, 4096, |x| x));
        assert!(!passes(&rule, 4095, bf16), "a mean over n - 1, rounded");
        assert!(!passes(&rule, 4095, |x| x), "a mean over n - 1");
        assert!(!passes(&rule, 4096, |x| f32::from_bits((x as f32).to_bits() & !0xFFFF).into()), "truncation");
        assert!(!passes(&under(r#"{"rounds": ["square"]}"#), 4096, bf16), "another step");
    }
}

#[test]
fn a_rounded_step_is_imprecise_and_passes_under_the_suggested_rule() {
    for (id, steps) in [
        ("rmsnorm_fwd/bf16/8x576", &["normalised"][..]),
        ("layernorm_fwd/f16/8x576", &["centred", "weighted"]),
        ("layernorm_bwd/bf16/16x256", &["dnormalised"]),
        ("activation_fwd/bf16/8x512/act=swiglu", &["activated"]),
        ("activation_bwd/bf16/8x512/act=geglu", &["dactivated", "activated"]),
        ("rope_bwd/bf16/16x2x2x64", &["cosine", "sine", "own", "across"]),
        ("softmax_fwd/bf16/1x2x16x128/scale=0.3", &["scaled"]),
        ("cross_entropy/bf16/16x512", &["log_probability"]),
        ("gemm/bf16/32x64x32/epilogue=bias", &["product"]),
        ("attention_fwd/bf16/1x48x48x2x32/mask=causal,scale=1", &["products"]),
        ("attention_bwd/bf16/1x48x48x2x32/scale=1", &["products"]),
        ("adam/bf16/2/sizes=1000", &["gradient", "denominator", "m_kept"]),
    ] {
        let (problem, inputs) = posed(&format!("{id}/normal/s1"));
        let roundings: Vec<_> = steps.iter().map(|step| Rounding::of(step)).collect();
        let outputs = definition::evaluate(&problem, &inputs, &roundings).unwrap();
        let verdict = graded(&problem, &inputs, &outputs);
        assert!(matches!(verdict.grade, Some(Grade::Imprecise(_))), "{id}: {:?}", verdict.grade);
        let mut precision = Precision::default();
        precision.allow(&verdict.suggestion.unwrap_or_else(|| panic!("{id} has no suggestion")));
        assert!(verdict_under(&precision, &problem, &inputs, &outputs).passed(), "{id}");
    }
}

/// In many elements the two roundings nearly cancel.
#[test]
fn a_kernel_may_make_only_one_of_the_roundings_that_a_rule_allows() {
    let (problem, inputs) = posed("cross_entropy/bf16/6x40000/ignored=some/poisoned/s0");
    let rule = under(r#"{"rounds": ["gradient", "dloss"]}"#);
    for step in ["gradient", "dloss"] {
        let outputs = definition::evaluate(&problem, &inputs, &[Rounding::of(step)]).unwrap();
        assert!(verdict_under(&rule, &problem, &inputs, &outputs).passed(), "{step}");
    }
}

#[test]
fn a_small_wrong_factor_is_wrong_and_gets_no_rule() {
    let (problem, inputs) = posed("rmsnorm_fwd/bf16/8x576/normal/s0");
    for store in [bf16, |x| x] {
        let verdict = graded(&problem, &inputs, &rmsnorm(&problem, &inputs, 575, store));
        assert!(
            matches!(verdict.grade, Some(Grade::Wrong | Grade::Mistaken(_))) && verdict.suggestion.is_none(),
            "{:?}",
            verdict.grade
        );
    }
    let verdict = graded(&problem, &inputs, &rmsnorm(&problem, &inputs, 577, |x| x));
    assert_eq!(verdict.grade, Some(Grade::Wrong));
}

#[test]
fn a_common_mistake_is_named_and_is_not_taken_for_a_rounding() {
    let (problem, inputs) = posed("rmsnorm_fwd/bf16/8x576/normal/s0");
    let verdict = graded(&problem, &inputs, &rmsnorm(&problem, &inputs, 575, |x| x));
    assert!(matches!(verdict.grade, Some(Grade::Mistaken(text)) if text.contains("cols - 1")));

    // The erf form is closer to the tanh form than the approximate tanh instruction has to be.
    let (problem, inputs) = posed("activation_fwd/bf16/1x3072/act=gelu/normal/s0");
    let gelu = |x: f64| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0;
    let y = Tensor::from_fn(Dtype::Bf16, &[1, 3072], |i| gelu(inputs["x"].value(i)));
    let verdict = graded(&problem, &inputs, &[("y".to_owned(), y)].into());
    assert!(matches!(verdict.grade, Some(Grade::Mistaken(text)) if text.contains("erf")));
}

#[test]
fn a_rounding_before_an_fp8_cast_can_be_named_too() {
    let (problem, inputs) = posed("rmsnorm_fwd/bf16,y=e4m3fn/16x1024/scale=1/normal/s0");
    let wide = rmsnorm(&problem, &inputs, 1024, bf16);
    let outputs = [("y".to_owned(), Tensor::from_fn(problem.dtype("y"), &[16, 1024], |i| wide["y"].value(i)))].into();
    assert!(!verdict(&problem, &inputs, &outputs).passed());
    assert!(verdict_under(&under(r#"{"rounds": ["normalised", "y"]}"#), &problem, &inputs, &outputs).passed());
    assert!(!verdict_under(&under(r#"{"rounds": ["square"]}"#), &problem, &inputs, &outputs).passed());
}

/// A LayerNorm in f32 whose sums deal their terms to `lanes` accumulators. The variance is multiplied by `bug`.
fn serial_layernorm(problem: &Problem, inputs: &Tensors, lanes: usize, bug: f32) -> Tensors {
    let [x, gamma, beta] =
        ["x", "gamma", "beta"].map(|name| values(&inputs[name]).iter().map(|&x| x as f32).collect::<Vec<_>>());
    let cols = problem.dim("cols");
    let mean = |terms: Vec<f32>| {
        (0..lanes).map(|lane| terms.iter().skip(lane).step_by(lanes).sum::<f32>()).sum::<f32>() / cols as f32
    };
    let mu: Vec<_> = x.chunks(cols).map(|row| mean(row.to_vec())).collect();
    let variance = |(row, mu): (&[f32], &f32)| bug * mean(row.iter().map(|x| (x - mu) * (x - mu)).collect());
    let rsigma: Vec<_> = x.chunks(cols).zip(&mu).map(|row| (variance(row) + 1e-5).sqrt().recip()).collect();
    let y = |i: usize| f64::from((x[i] - mu[i / cols]) * rsigma[i / cols] * gamma[i % cols] + beta[i % cols]);
    let per_row = |all: &[f32]| Tensor::from_fn(Dtype::F32, &[all.len()], |row| all[row].into());
    let y = Tensor::from_fn(problem.dtype("y"), inputs["x"].shape(), y);
    [("y", y), ("mu", per_row(&mu)), ("rsigma", per_row(&rsigma))].map(|(name, it)| (name.to_owned(), it)).into()
}

#[test]
fn a_serial_sum_passes_and_the_bound_of_other_kernels_stays() {
    let mut rescued = 0;
    for (id, lanes) in
        [("f32/64x541/wide", 1), ("f32/64x1031/wide", 1), ("f32/16x8192/wide", 4), ("bf16/16x16384/wide", 1)]
    {
        for seed in 0..4 {
            let (problem, inputs) = posed(&format!("layernorm_fwd/{id}/s{seed}"));
            let outputs = serial_layernorm(&problem, &inputs, lanes, 1.0);
            let candidate =
                [Candidate { outputs: &outputs, precision: &Precision::default(), slack: Default::default() }];
            let compare = |own: &Comparison| problem.op.compare(&problem, &inputs, own).unwrap();
            let first = te_check_references::verdict::judge_with(&problem, &inputs, &candidate, compare).unwrap();
            rescued += usize::from(!first[0].passed());
            assert!(verdict(&problem, &inputs, &outputs).passed(), "{problem}");
            // This error is smaller than the worst case of a serial sum.
            assert!(!verdict(&problem, &inputs, &serial_layernorm(&problem, &inputs, lanes, 1.0 + 3e-5)).passed());
        }
    }
    assert!(rescued >= 4, "only {rescued} of these kernels fail without the serial orders");
}

#[test]
fn a_product_that_loses_its_small_terms_one_by_one_passes_only_in_that_order() {
    const TERMS: usize = 20_000;
    let (problem, mut inputs) = posed(&format!("gemm/f32/2x{TERMS}x3/positive/s0"));
    // The first term of each row dwarfs the others, as the target's does in the gradient of a softmax.
    let small = values(&inputs["a"]);
    let a = Tensor::from_fn(Dtype::F32, &[2, TERMS], |i| if i % TERMS == 0 { 1.0 } else { small[i] * 1e-8 });
    let (left, right) = (values(&a), values(&inputs["b"]));
    inputs.insert("a".to_owned(), a);
    let passes = |lanes: usize, factor: f64| {
        let term =
            |sum: f32, i: usize, k: usize| (left[i / 3 * TERMS + k] as f32).mul_add(right[k * 3 + i % 3] as f32, sum);
        let lane = |i: usize, lane: usize| f64::from((lane..TERMS).step_by(lanes).fold(0.0, |sum, k| term(sum, i, k)));
        let d = Tensor::from_fn(Dtype::F32, &[2, 3], |i| factor * (0..lanes).map(|own| lane(i, own)).sum::<f64>());
        verdict(&problem, &inputs, &[("d".to_owned(), d)].into()).passed()
    };
    assert!(passes(1, 1.0) && passes(4, 1.0) && passes(TERMS, 1.0));
    assert!(!passes(TERMS, 1.0 + 5e-5), "an error of the same size in the other direction");
}

#[test]
fn a_rule_has_an_effect_beside_a_mask_that_the_kernel_draws() {
    let (problem, _) = posed("dropout_fwd/bf16/4x16/normal/s0");
    let rule = |step: &str| serde_json::from_str(&format!(r#"{{"rounds": [{{"step": "{step}"}}]}}"#)).unwrap();
    assert!(definition::has_effect(&rule("factor"), &problem) && !definition::has_effect(&rule("absent"), &problem));
}
