//! Softmax, RoPE and cross entropy: what f32 arithmetic gives passes, and each known kind of fault does not.

mod common;

use common::{accepts, tensors, values, verdict};
use te_check_references::case_file::CaseFile;
use te_check_references::{Dtype, FloatFormat, Problem, Tensor, Tensors};

const NEG_INF: f64 = f64::NEG_INFINITY;

fn posed(id: &str) -> (Problem, Tensors) {
    let problem: Problem = format!("{id}/s0").parse().unwrap();
    let inputs = problem.inputs().unwrap();
    (problem, inputs)
}

fn bf16(value: f32) -> f32 {
    FloatFormat::BF16.round(value.into()) as f32
}

/// The problem's `y` from `softmax` on each row of `x`.
fn passes_softmax(id: &str, softmax: impl Fn(&[f32]) -> Vec<f32>) -> bool {
    let (problem, inputs) = posed(id);
    let x: Vec<_> = values(&inputs["x"]).iter().map(|&x| x as f32).collect();
    let y: Vec<_> = x.chunks(problem.dim("sk")).flat_map(softmax).map(f64::from).collect();
    verdict(&problem, &inputs, &tensors(&problem, &[("y", &y)])).passed()
}

/// With its maximum started from `floor`, and summed in eight lanes.
fn softmax(row: &[f32], scale: f32, floor: f32) -> Vec<f32> {
    let top = row.iter().map(|x| x * scale).fold(floor, f32::max);
    let terms: Vec<_> = row.iter().map(|x| (x * scale - top).exp()).collect();
    let total: f32 = (0..8).map(|lane| terms.iter().skip(lane).step_by(8).sum::<f32>()).sum();
    terms.iter().map(|term| term / total).collect()
}

#[test]
fn softmax_in_each_usual_order_passes() {
    let in_base_2 = |row: &[f32]| {
        let scaled: Vec<_> = row.iter().map(|x| x * (0.3 * std::f32::consts::LOG2_E)).collect();
        let top = scaled.iter().copied().fold(f32::MIN, f32::max);
        let terms = scaled.iter().map(|x| (x - top).exp2()).map(|term| if term.is_normal() { term } else { 0.0 });
        let reciprocal = terms.clone().map(f64::from).sum::<f64>().recip() as f32;
        terms.map(|term| term * reciprocal).collect()
    };
    for dtype in ["f32", "bf16"] {
        for fill in ["normal", "offset", "outliers", "wide", "equal", "far_negative", "minus_inf", "rising"] {
            let id = format!("softmax_fwd/{dtype}/1x1x15x3001/scale=0.3/{fill}");
            assert!(passes_softmax(&id, |row| softmax(row, 0.3, f32::MIN)), "{id}");
            assert!(passes_softmax(&id, in_base_2), "{id}");
        }
    }
}

#[test]
fn a_rounded_scale_and_a_finite_floor_fail() {
    assert!(!passes_softmax("softmax_fwd/bf16/1x1x8x136/scale=0.3/normal", |row| softmax(row, bf16(0.3), f32::MIN)));
    for floor in [0.0, -1e4, -5e4] {
        assert!(!passes_softmax("softmax_fwd/f16/1x1x3x40/far_negative", |row| softmax(row, 1.0, floor)));
    }
}

#[test]
fn a_row_that_is_hidden_in_whole_is_zeros() {
    let takes = |y: &[f64]| {
        let inputs = [("x", &[1.0, 2.0, -3e4, 9.0][..]), ("mask", &[1.0, 1.0, 0.0, 1.0])];
        accepts("softmax_fwd/f32/1x1x2x2/mask=arbitrary", &inputs, &[("y", y)])
    };
    assert!(takes(&[0.0, 0.0, 1.0, 0.0]));
    assert!(!takes(&[0.5, 0.5, 1.0, 0.0]) && !takes(&[f64::NAN, f64::NAN, 1.0, 0.0]) && !takes(&[0.0; 4]));

    let takes =
        |mask, y: &[f64]| accepts(&format!("softmax_fwd/f32/1x1x3x2/mask={mask}"), &[("x", &[0.0; 6])], &[("y", y)]);
    let (top_left, bottom_right) = ([1.0, 0.0, 0.5, 0.5, 0.5, 0.5], [0.0, 0.0, 1.0, 0.0, 0.5, 0.5]);
    assert!(takes("causal", &top_left) && takes("causal_bottom_right", &bottom_right));
    assert!(!takes("causal", &bottom_right) && !takes("causal_bottom_right", &top_left));
}

/// A kernel built with fast math reads a subnormal `y` as zero, and a large `dy` makes the loss a normal number.
#[test]
fn softmax_backward_may_flush_a_subnormal_probability_but_no_other() {
    let takes = |small: f64, dx: f64| {
        let inputs = [("y", &[1.0, small][..]), ("dy", &[0.0, 64.0])];
        accepts("softmax_bwd/bf16/1x1x1x2", &inputs, &[("dx", &[-dx, dx])])
    };
    let (subnormal, normal) = (2f64.powi(-127), 2f64.powi(-126));
    assert!(takes(subnormal, 64.0 * subnormal) && takes(subnormal, 0.0));
    assert!(takes(normal, 64.0 * normal) && !takes(normal, 0.0));
}

#[test]
fn rope_keeps_its_sines_in_f32_and_copies_the_channels_that_do_not_rotate() {
    let angle = std::f32::consts::FRAC_PI_4 + 2f32.powi(-10);
    let takes = |round: fn(f32) -> f32, rest: f64| {
        let (sin, cos) = (round(angle.sin()), round(angle.cos()));
        let inputs = [("x", &[1.0, 1.0, 7.0][..]), ("freqs", &[angle.into(); 2])];
        accepts("rope_fwd/bf16/1x1x1x3/rotary=2", &inputs, &[("y", &[(cos - sin).into(), (cos + sin).into(), rest])])
    };
    assert!(takes(|value| value, 7.0));
    assert!(!takes(bf16, 7.0) && !takes(|value| value, 0.0));
}

#[test]
fn cross_entropy_divides_by_the_rows_that_count() {
    let takes = |reduction: &str, target: &[f64], share: f64| {
        let inputs = [("logits", &[0.0; 4][..]), ("target", target), ("dloss", &[3.0])];
        let outputs = [("loss", &[2f64.ln() * share][..]), ("dlogits", &[1.5 * share, -1.5 * share, 0.0, 0.0])];
        outputs.map(|output| accepts(&format!("cross_entropy/f32/2x2/reduction={reduction}"), &inputs, &[output]))
    };
    assert_eq!(takes("mean", &[1.0, -100.0], 1.0), [true; 2]);
    assert_eq!(takes("mean", &[1.0, -100.0], 0.5), [false; 2]);
    assert_eq!(takes("sum", &[1.0, -100.0], 1.0), [true; 2]);
    assert_eq!(takes("mean", &[-100.0; 2], 0.0), [true; 2]);
    assert_eq!(takes("mean", &[-100.0; 2], f64::NAN), [false; 2]);
}

#[test]
fn a_logit_of_minus_infinity_gives_no_nan() {
    let takes = |smoothing: f64, loss: f64| {
        let inputs = [("logits", &[NEG_INF, 10.0, NEG_INF][..]), ("target", &[1.0])];
        accepts(&format!("cross_entropy/f32/1x3/label_smoothing={smoothing}"), &inputs, &[("loss", &[loss])])
    };
    assert!(takes(0.0, 0.0) && !takes(0.0, f64::NAN));
    assert!(takes(0.1, f64::INFINITY) && !takes(0.1, 0.0) && !takes(0.1, f64::NAN));
}

/// A case file with the inputs of `id`, zeros for outputs, one tensor replaced, and none of the settings.
fn reread(id: &str, name: &str, tensor: Tensor) -> Result<Problem, String> {
    let (problem, mut tensors) = posed(&format!("{id}/normal"));
    for spec in problem.tensors().unwrap() {
        tensors.entry(spec.name.to_owned()).or_insert_with(|| Tensor::from_codes(spec.dtype, &spec.shape, |_| 0));
    }
    tensors.insert(name.to_owned(), tensor);
    let file = CaseFile { problem: Problem::new(problem.op), arch: None, tensors };
    CaseFile::parse(file.to_bytes(&[]).into()).map(|file| file.problem).map_err(|error| error.0)
}

#[test]
fn a_case_file_takes_its_variant_from_its_tensors_and_refuses_indices_out_of_range() {
    let filled = |dtype, shape: &[usize], value: f64| Tensor::from_fn(dtype, shape, |_| value);
    let masked = |shape| reread("softmax_fwd/f32/2x3x4x5", "mask", filled(Dtype::U8, shape, 0.0));
    assert_eq!(masked(&[2, 1, 1, 5]).unwrap().choice("mask_shape"), "b11s");
    assert_eq!(masked(&[4, 5]).unwrap().choice("mask"), "arbitrary");
    assert!(masked(&[2, 2, 4, 5]).unwrap_err().contains("`mask` has shape [2, 2, 4, 5]"));

    let started =
        |start| reread("rope_fwd/f32/4x2x1x8/rotary=4,positions=9", "start_positions", filled(Dtype::I64, &[2], start));
    let rope = started(5.0).unwrap();
    assert!(rope.flag("start_positions") && rope.number("rotary") == 4.0);
    assert!(started(6.0).unwrap_err().contains("`freqs` has 9 rows") && started(-1.0).is_err());

    assert!(reread("cross_entropy/f32/3x4", "dloss", filled(Dtype::F32, &[], 1.0)).unwrap().flag("scalar_dloss"));
    assert!(
        reread("cross_entropy/f32/3x4", "target", filled(Dtype::I32, &[3], 4.0))
            .unwrap_err()
            .contains("has 4 in row 0")
    );
    assert!(
        reread("unpermute/f32/3x4", "row_map", filled(Dtype::I32, &[2, 3], 6.0))
            .unwrap_err()
            .contains("none of the 6 rows")
    );
    assert!(
        reread("unpermute/f32/3x4", "row_map", filled(Dtype::I32, &[2, 3], 1.0)).unwrap_err().contains("named twice")
    );
}
