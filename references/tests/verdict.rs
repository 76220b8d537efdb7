//! The four checks, each shown to pass what is right and to fail what is not.

mod common;

use common::{accepts, tensors, values, verdict};
use te_check_references::budget::{Ball, Noisy};
use te_check_references::verdict::{Comparison, Fault, Groups, Mismatch, OutputVerdict, SHARE_CAP, judge_with};
use te_check_references::{Candidate, Dtype, Fill, FloatFormat, Precision, Problem};

/// Judges `y` of this dtype and shape by any reference.
fn judged(dtype: &str, shape: &str, got: &[f64], reference: impl Fn(&Comparison)) -> OutputVerdict {
    let problem: Problem = format!("activation_fwd/f32,y={dtype}/{shape}/normal/s0").parse().unwrap();
    let outputs = tensors(&problem, &[("y", got)]);
    let candidate = Candidate { outputs: &outputs, precision: &Precision::default(), slack: Default::default() };
    judge_with(&problem, &problem.inputs().unwrap(), &[candidate], reference).unwrap().remove(0).outputs.remove(0)
}

fn one(dtype: &str, got: f64, value: f64, radius: f64) -> OutputVerdict {
    judged(dtype, "1x1", &[got], |comparison| comparison.expect("y", 1, |_| Ball { value, radius }))
}

#[test]
fn either_neighbour_passes_only_where_the_interval_spans_their_midpoint() {
    let (below, middle, above) = (1.0, 1.0 + 1.0 / 256.0, 1.0 + 1.0 / 128.0);
    let passing = |value, radius| [below, above].map(|got| one("bf16", got, value, radius).fault.is_none());
    assert_eq!(passing(middle - 2e-7, 1e-7), [true, false]);
    assert_eq!(passing(middle + 2e-7, 1e-7), [false, true]);
    assert_eq!(passing(middle + 2e-7, 3e-7), [true, true]);
}

#[test]
fn special_values_must_match_in_class() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    for (dtype, got, value, passes) in [
        ("f32", nan, 1.0, false),
        ("f32", nan, nan, true),
        ("f32", 1.0, nan, false),
        ("f32", infinity, 1.0, false),
        ("f32", infinity, infinity, true),
        ("f32", -infinity, infinity, false),
        ("f32", nan, infinity, false),
        ("f16", infinity, 1e5, true),
        ("f16", 65504.0, 1e5, false),
        ("e4m3", 448.0, 1e5, true),
        ("e4m3", nan, 1e5, false),
    ] {
        let output = one(dtype, got, value, 0.5);
        assert_eq!(output.fault.is_none(), passes, "{dtype}: {got} for {value}");
        assert!(
            output.share.is_finite() && output.rms_ulps.is_finite() && (output.share <= 1.0) == passes,
            "{output:?}"
        );
    }
    let undefined = one("f32", nan, 0.0, infinity);
    assert_eq!((undefined.fault, undefined.undefined, undefined.vacuous), (None, 1, true));
}

#[test]
fn the_share_is_the_error_beyond_rounding_over_the_reach() {
    assert!((one("f32", 1.25, 1.0, 0.5).share - 0.5).abs() < 1e-6);
    assert!((one("f32", 2.5, 1.0, 0.5).share - 3.0).abs() < 1e-6);
    let rounded = one("bf16", 1.0, 1.0 + 1.0 / 512.0, 1e-9);
    assert_eq!((rounded.share, rounded.rms_ulps), (0.0, 0.25));
    assert_eq!([one("f32", 1.5, 1.0, 0.0).share, one("f32", f64::NAN, 1.0, 0.5).share], [SHARE_CAP; 2]);
}

/// With the noise of a rounding whose step is the largest of any binade.
fn through_bf16(x: f64) -> Noisy {
    Noisy { ball: Ball::exact(x), noise: x.abs() / 128.0 / 12f64.sqrt() }
}

#[test]
fn spread_and_bias_fail_errors_that_each_interval_would_pass() {
    const LEN: usize = 4096;
    let exact = values(&Fill::Normal.tensor(1, Dtype::F32, &[LEN]));
    let output = |error: &dyn Fn(f64, f64) -> f64| {
        let got: Vec<_> = exact.iter().map(|&x| x + error(x, FloatFormat::BF16.round(x) - x)).collect();
        let expected: Vec<Noisy> = exact.iter().map(|&x| through_bf16(x)).collect();
        judged("f32", &format!("1x{LEN}"), &got, |comparison| comparison.checker(&["y"]).expect_noisy(0, &expected))
    };
    let fault = |error: &dyn Fn(f64, f64) -> f64| output(error).fault;
    // With no element outside its interval, the map shows those that are far off.
    let far =
        [1.0, 2.5].map(|factor| output(&|_, rounding| factor * rounding).error_map.map(|it| it.toward_zero.len()));
    assert!(matches!(far, [None, Some(1..)]), "{far:?}");
    assert_eq!(fault(&|_, rounding| rounding), None);
    assert!(matches!(fault(&|_, rounding| 2.5 * rounding), Some(Fault::Spread(_))));
    assert!(matches!(fault(&|x, rounding| -rounding.abs().copysign(x)), Some(Fault::Bias(bias)) if bias < 0.0));
}

#[test]
fn noise_adds_up_in_squares() {
    let term = through_bf16(3.0) * Ball::exact(2.0);
    let total = Noisy::sum(&[term; 99]) + term;
    approx::assert_relative_eq!(total.noise, 10.0 * term.noise, max_relative = 1e-12);
    assert!(total.bounded().radius >= 6.0 * total.noise);
}

#[test]
fn with_an_exact_fill_one_dropped_term_in_a_million_shows() {
    for (fill, caught) in [("integers", true), ("uniform", false)] {
        let problem: Problem = format!("quantize/f32/1000000x1/dbias=true/{fill}/s0").parse().unwrap();
        let inputs = problem.inputs().unwrap();
        let x = values(&inputs["x"]);
        let passes = |terms: &[f64]| {
            verdict(&problem, &inputs, &tensors(&problem, &[("dbias", &[terms.iter().sum()])])).passed()
        };
        assert_eq!((passes(&x), !passes(&x[1..])), (true, caught), "{fill}");
    }
}

#[test]
fn a_pass_is_vacuous_if_zeros_would_pass_for_a_reference_that_is_not_zero() {
    let vacuous = |value, radius| one("f32", value, value, radius).vacuous;
    assert_eq!([vacuous(1.0, 2.0), vacuous(1.0, 0.5), vacuous(0.0, 2.0)], [true, false, false]);
    assert!(!vacuous(1e-15, 0.1), "what f64 leaves of an exact cancellation is zero");
}

fn mismatch_of(output: OutputVerdict) -> Mismatch {
    match output.fault {
        Some(Fault::Interval(mismatch)) => *mismatch,
        other => panic!("{other:?}"),
    }
}

#[test]
fn wrong_elements_are_grouped_and_sized() {
    let exact = [8.0, 1.0, 1.0, f64::NAN, 1.0 / 64.0, 1.0];
    let got = [8.0, f64::NAN, f64::INFINITY, 3.0, 2.0 / 64.0, 1.0];
    let mismatch =
        mismatch_of(judged("bf16", "1x6", &got, |comparison| comparison.expect("y", 6, |i| Ball::exact(exact[i]))));
    assert_eq!(mismatch.groups, Groups { nan: 2, unwritten: 0, lost_nan: 1, finite: 1, zeroed: false });
    assert_eq!((mismatch.ulps, mismatch.relative), (128.0, 1.0 / 512.0));

    let zeros = mismatch_of(one("bf16", 0.0, 3.0, 1e-6));
    assert_eq!((zeros.groups.zeroed, zeros.relative), (true, 1.0));
}

#[test]
fn an_update_in_place_that_changed_nothing_was_never_written() {
    let problem: Problem = "sgd/f32/1/sizes=40,lr=0.1/normal/s0".parse().unwrap();
    let inputs = problem.inputs().unwrap();
    let outputs = tensors(&problem, &[("p_out", &values(&inputs["p"]))]);
    let candidate = Candidate { outputs: &outputs, precision: &Precision::default(), slack: Default::default() };
    let output = te_check_references::judge(&problem, &inputs, &[candidate]).unwrap().remove(0).outputs.remove(0);
    assert_eq!(mismatch_of(output).groups, Groups { unwritten: 40, ..Groups::default() });
}

#[test]
fn a_nan_hides_no_bias_of_the_other_elements() {
    let mut got = [1.003; 1024];
    got[0] = f64::NAN;
    let output = judged("f32", "1x1024", &got, |comparison| {
        comparison.checker(&["y"]).expect_noisy(0, &[through_bf16(1.0); 1024])
    });
    assert!(matches!(output.further_fault, Some(Fault::Bias(_))), "{output:?}");
    assert_eq!(mismatch_of(output).groups, Groups { nan: 1, ..Groups::default() });
}

#[test]
fn a_rule_can_fail_an_output() {
    let output = judged("f32", "1x1", &[1.0], |comparison| {
        comparison.expect("y", 1, |_| Ball::exact(1.0));
        comparison.checker(&["y"]).measure(2.0, "not allowed");
    });
    assert_eq!((output.fault, output.share), (Some(Fault::Rule("not allowed".to_owned())), 2.0));
}

#[test]
fn mismatches_say_where_and_how() {
    let exact = values(&Fill::Positive.tensor(1, Dtype::F32, &[40, 100]));
    type Damage = fn(usize, usize, f64) -> Option<f64>;
    let damages: [Damage; 8] = [
        |_, col, x| (col >= 87).then_some(2.0 * x),
        |row, _, x| (row == 3).then_some(-x),
        |row, col, _| (row < 8 && col % 8 == 7).then_some(0.0),
        |_, col, _| (col % 32 >= 16).then_some(f64::NAN),
        |row, col, x| (row == 39 && col == 99).then_some(x + 0.3),
        |_, _, x| Some(f64::from(f32::from_bits((x as f32).to_bits() & 0xFFFF_0000))),
        |_, _, x| Some(x * 0.9),
        |row, _, x| (10..20).contains(&row).then_some(x + 1.0),
    ];
    let messages = damages.map(|damage| {
        let got: Vec<_> = exact.iter().enumerate().map(|(i, &x)| damage(i / 100, i % 100, x).unwrap_or(x)).collect();
        let reference =
            |comparison: &Comparison| comparison.expect("y", 4000, |i| Ball::exact(exact[i]).within_ulps(1.0));
        judged("bf16", "40x100", &got, reference).fault.unwrap().to_string()
    });
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn no_factor_is_named_for_a_reference_of_next_to_nothing() {
    let message = |value| one("f32", 8.0, value, 0.25).fault.unwrap().to_string();
    assert!(message(4.0).contains("2.0 times the reference"), "{}", message(4.0));
    for value in [0.0, 1e-290] {
        assert!(!message(value).contains("times"), "{}", message(value));
    }
}

#[test]
fn quantize_keeps_the_sign_of_zero_and_nan_out_of_amax() {
    let inputs = [("x", &[-0.0, f64::NAN, -3.0][..]), ("scale", &[1.0])];
    let with = |zero, amax| accepts("quantize/f32/1x3", &inputs, &[("y", &[zero, f64::NAN, -3.0]), ("amax", &[amax])]);
    assert_eq!([with(-0.0, 3.0), with(0.0, 3.0), with(-0.0, f64::NAN)], [true, false, false]);
}

#[test]
fn current_scaling_follows_its_rules() {
    for (settings, x, scale) in [
        ("f32/1x1/", 7.0, 64.0),
        ("f32,y=e4m3fnuz/1x1/", 7.5, 32.0),
        ("f32/1x1/", 0.0, 1.0),
        ("f32/1x1/", f64::INFINITY, 1.0),
        ("f32/1x1/", 1e-38, f32::MAX.into()),
        ("f32/1x1/pow2=true,", 3.6, 64.0),
        ("f32/1x1/amax_epsilon=14,", 7.0, 32.0),
    ] {
        let id = format!("quantize/{settings}recipe=current");
        let with = |scale: f64| accepts(&id, &[("x", &[x])], &[("y", &[x * scale]), ("scale_inv", &[1.0 / scale])]);
        assert_eq!([with(scale), with(scale * 1.001)], [true, false], "{id} of {x}");
    }
}

#[test]
fn the_amax_history_rolls_and_an_unusable_amax_keeps_the_scale() {
    let inputs = [("history", &[4.0, 0.0, 7.0, 0.0, 2.0, 0.0, 3.0, 0.0][..]), ("scale", &[5.0, 5.0])];
    let rolled = [0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0];
    assert!(accepts("amax_update/e4m3/4x2", &inputs, &[("history_out", &rolled), ("scale_out", &[64.0, 5.0])]));
    assert!(accepts("amax_update/e4m3/4x2/algorithm=most_recent,margin=2", &inputs, &[("scale_out", &[28.0, 5.0])]));
    assert!(!accepts("amax_update/e4m3/4x2", &inputs, &[("scale_out", &[112.0, 5.0])]));
}

#[test]
fn a_failure_is_mapped_and_its_errors_are_counted_by_size_and_direction() {
    // In bf16, a step at 1 is 2^-7.
    let damage = |row, col| match (row, col) {
        (_, 99) => 1.0 + 3.0 / 128.0,
        (0, 0) => 0.5,
        (39, 0) => f64::NAN,
        _ => 1.0,
    };
    let got: Vec<_> = (0..4000).map(|i| damage(i / 100, i % 100)).collect();
    let error_map = judged("bf16", "40x100", &got, |comparison| comparison.expect("y", 4000, |_| Ball::exact(1.0)))
        .error_map
        .unwrap();
    assert_eq!((error_map.extent, error_map.grid), ([40, 100], [16, 32]));
    let touched: Vec<_> = (0..512).filter(|&cell| error_map.density[cell] > 0.0).collect();
    assert_eq!(touched.iter().filter(|&cell| cell % 32 != 31).collect::<Vec<_>>(), [&0, &480]);
    assert_eq!((touched.len(), error_map.density[0], error_map.density[31]), (18, 1.0 / 12.0, 1.0 / 3.0));
    assert_eq!((error_map.toward_zero, error_map.away_from_zero), ([(6, 1)].into(), [(2, 40)].into()));
    assert_eq!(error_map.not_finite, 1);
}
