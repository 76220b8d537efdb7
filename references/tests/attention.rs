//! Attention's verdict against a plain implementation that is written out again here, with faults that can be switched on.

mod common;

use common::{posed, tensors, values, verdict};
use te_check_references::verdict::Fault;
use te_check_references::{FloatFormat, Problem, Tensor};

/// How the plain implementation rounds and what it sees.
#[derive(Clone, Copy, Default)]
struct Manner {
    /// Of the probabilities, after they are normalised.
    narrow: Option<FloatFormat>,
    /// The output is rounded to that type too after this many keys.
    accumulates_narrow: Option<usize>,
    rounds_scores: bool,
    /// How far the causal mask is off.
    late: usize,
}

/// `o` of a bshd problem with no padding.
fn attend(problem: &Problem, [q, k, v]: [&[f64]; 3], bias: &[f64], keep: &[f64], manner: Manner) -> Vec<f64> {
    let [batch, sq, sk, heads, d] = ["batch", "sq", "sk", "heads", "d"].map(|dim| problem.dim(dim));
    let kv_heads = k.len() / (batch * sk * d);
    let narrow = |value: f64| manner.narrow.map_or(value, |format| format.round(value));
    let mut o = vec![0.0; q.len()];
    for (row, o) in o.chunks_mut(d).enumerate() {
        let (b, i, h) = (row / heads / sq, row / heads % sq, row % heads);
        let start = |j: usize| ((b * sk + j) * kv_heads + h / (heads / kv_heads)) * d;
        let seen = if problem.choice("mask") == "causal" { sk.min(i + 1 + manner.late) } else { sk };
        let score = |j: usize| {
            let product = (0..d).map(|c| q[row * d + c] * k[start(j) + c]).sum::<f64>() / (d as f64).sqrt();
            bias.get((h * sq + i) * sk + j).unwrap_or(&0.0)
                + if manner.rounds_scores { narrow(product) } else { product }
        };
        let weights: Vec<_> = (0..seen).map(|j| score(j).exp()).collect();
        let total = weights.iter().sum::<f64>() * (1.0 - problem.number("dropout"));
        for (j, weight) in weights.iter().enumerate() {
            let p = narrow(weight / total) * keep.get(((b * heads + h) * sq + i) * sk + j).unwrap_or(&1.0);
            let stores = manner.accumulates_narrow.is_some_and(|keys| (j + 1) % keys == 0);
            o.iter_mut()
                .zip(&v[start(j)..])
                .for_each(|(o, v)| *o = if stores { narrow(*o + p * v) } else { *o + p * v });
        }
    }
    o
}

fn fault_of(id: &str, manner: Manner) -> Option<Fault> {
    let (problem, inputs) = posed(id);
    let [q, k, v] = ["q", "k", "v"].map(|name| values(&inputs[name]));
    let manner = Manner { narrow: problem.dtype("q").format(), ..manner };
    let o = attend(&problem, [&q, &k, &v], &[], &[], manner);
    let output = verdict(&problem, &inputs, &tensors(&problem, &[("o", &o)])).outputs.remove(0);
    assert!(!output.vacuous, "{id}");
    output.fault
}

#[test]
fn rounded_probabilities_pass_with_any_fill_and_number_of_draws() {
    for (dtype, shape) in
        [("bf16", "1x48x48x2x32"), ("f16", "1x4x3000x1x64"), ("bf16", "1x4x3000x1x64"), ("bf16", "1x1x2x1x256")]
    {
        for fill in ["normal", "uniform", "offset", "outliers", "positive", "equal", "integers", "zeros", "wide"] {
            for seed in 0..4 {
                let id = format!("attention_fwd/{dtype}/{shape}/{fill}/s{seed}");
                assert_eq!(fault_of(&id, Manner::default()), None, "{id}");
            }
        }
    }
}

#[test]
fn a_narrow_accumulator_over_short_rows_shows_in_the_spread_alone() {
    let manner = Manner { accumulates_narrow: Some(8), ..Manner::default() };
    let fault =
        fault_of("attention_fwd/bf16/2x48x48x4x32/normal/s0", Manner { accumulates_narrow: Some(16), ..manner });
    assert!(matches!(fault, Some(Fault::Spread(_))), "{fault:?}");
    assert!(fault_of("attention_fwd/f16/1x16x640x1x64/normal/s0", manner).is_some());
}

#[test]
fn nearly_flat_rows_pass_although_all_their_weights_lie_at_the_bottom_of_a_binade() {
    let (problem, mut inputs) = posed("attention_fwd/f16/1x256x500x1x32/normal/s0");
    let [q, k, v] = ["q", "k", "v"].map(|name| values(&inputs[name]));
    inputs.extend(tensors(&problem, &[("q", &q.iter().map(|q| q / 128.0).collect::<Vec<_>>())]));
    let manner = Manner { narrow: Some(FloatFormat::F16), ..Manner::default() };
    let o = attend(&problem, [&values(&inputs["q"]), &k, &v], &[], &[], manner);
    assert_eq!(verdict(&problem, &inputs, &tensors(&problem, &[("o", &o)])).outputs[0].fault, None);
}

#[test]
fn in_flat_causal_rows_all_keys_share_the_roundings_of_dv() {
    for (dtype, shape, seed) in (0..16).flat_map(|seed| [("f16", "40x40x2", seed), ("bf16", "72x200x1", seed)]) {
        let id = format!("attention_bwd/{dtype}/1x{shape}x64/mask=causal/equal/s{seed}");
        let (problem, inputs) = posed(&id);
        let (format, upstream) = (problem.dtype("q").format().unwrap(), inputs["do"].value(0));
        let weights = |key: usize| (key..problem.dim("sq")).map(|query| format.round(1.0 / (query + 1) as f64));
        let passes = |factor: f64| {
            let dv = |at: usize| factor * upstream * weights(at / 64 / problem.dim("heads")).sum::<f64>();
            let dv: Vec<_> = (0..inputs["v"].len()).map(dv).collect();
            verdict(&problem, &inputs, &tensors(&problem, &[("dv", &dv)])).passed()
        };
        assert!(passes(1.0) && !passes(1.0 + 2.0 * format.ulp(1.0)), "{id}");
    }
}

#[test]
fn narrow_scores_and_a_late_mask_fail() {
    let id = "attention_fwd/f16/1x80x80x2x64/mask=causal/uniform/s0";
    assert!(fault_of(id, Manner { rounds_scores: true, ..Manner::default() }).is_some());
    assert!(matches!(fault_of(id, Manner { late: 1, ..Manner::default() }), Some(Fault::Interval(_))));
}

#[test]
fn the_gradients_are_those_of_finite_differences() {
    let (problem, inputs) =
        posed("attention_bwd/f32/2x5x6x4x4/kv_heads=2,mask=causal,bias_type=post_scale,dropout=0.25/normal/s0");
    let (point, [upstream, keep]) =
        (["q", "k", "v", "bias"].map(|name| values(&inputs[name])), ["do", "keep"].map(|name| values(&inputs[name])));
    for (which, name) in ["dq", "dk", "dv", "dbias"].into_iter().enumerate() {
        let gradient = common::gradient(&point[which], &upstream, |moved| {
            let [q, k, v, bias] = std::array::from_fn(|i| if i == which { moved } else { &point[i] });
            attend(&problem, [q, k, v], bias, &keep, Manner::default())
        });
        let passes = |factor: f64| {
            let scaled: Vec<_> = gradient.iter().map(|value| value * factor).collect();
            verdict(&problem, &inputs, &tensors(&problem, &[(name, &scaled)])).passed()
        };
        assert_eq!((passes(1.0), passes(1.0002)), (true, false), "{name}");
    }
}

#[test]
fn a_serial_sum_may_lose_the_weights_behind_one_that_dwarfs_them() {
    const KEYS: usize = 20_000;
    let problem: Problem = format!("attention_fwd/f32/1x1x{KEYS}x1x1/normal/s0").parse().unwrap();
    let k: Vec<_> = (0..KEYS).map(|j| if j == 0 { 0.0 } else { -17.0 - j as f64 / KEYS as f64 }).collect();
    let inputs = tensors(&problem, &[("q", &[1.0]), ("k", &k), ("v", &k)]);
    let serial = k.iter().map(|&score| (score as f32).exp()).sum::<f32>().ln();
    let passes = |lse: f64| verdict(&problem, &inputs, &tensors(&problem, &[("lse", &[lse])])).passed();
    assert_eq!((serial, passes(serial.into()), passes(-1e-4)), (0.0, true, false));
}

#[test]
fn a_query_that_sees_nothing_must_give_zeros() {
    let (problem, inputs) = posed("attention_fwd/bf16/1x3x1x1x8/mask=causal_bottom_right/normal/s0");
    let passes = |blind: f64| {
        let o = [vec![blind; 16], values(&inputs["v"])].concat();
        verdict(&problem, &inputs, &tensors(&problem, &[("o", &o)])).passed()
    };
    assert_eq!([0.0, f64::NAN, 1e-30].map(passes), [true, false, false]);
}

#[test]
fn a_returned_dropout_mask_must_have_its_rate_and_no_pattern() {
    let (problem, inputs) = posed("attention_fwd/bf16/1x64x64x2x8/dropout=0.25,dropout_mask=returned/normal/s0");
    let fair = posed("attention_fwd/bf16/1x64x64x2x8/dropout=0.25/normal/s0").1.remove("keep").unwrap();
    let complaint = |code: &(dyn Fn(usize) -> u64 + Sync)| {
        let keep = Tensor::from_codes(fair.dtype(), fair.shape(), code);
        verdict(&problem, &inputs, &[("keep".to_owned(), keep)].into())
            .outputs
            .remove(0)
            .fault
            .map(|fault| fault.to_string())
    };
    assert_eq!(complaint(&|i| fair.code(i)), None);
    assert!(complaint(&|i| fair.code(i % (64 * 64))).unwrap().contains("from one head to the next"));
    assert!(complaint(&|i| fair.code(i) | fair.code((i + 7) % fair.len())).is_some());
}

#[test]
fn settings_that_do_not_fit_are_named() {
    for (settings, cause) in [
        ("1x8x8x4x8/kv_heads=3", "must divide"),
        ("1x8x9x4x8/packing=3hd", "packed `qkv`"),
        ("1x10x10x1x8/ranks=2", "multiple of twice"),
        ("1x8x8x1x8/dropout=1", "below 1"),
    ] {
        let error = format!("attention_fwd/bf16/{settings}/normal/s0").parse::<Problem>().unwrap_err();
        assert!(error.0.contains(cause), "{error}");
    }
}

#[test]
fn an_empty_problem_costs_nothing_however_wide_its_heads() {
    let (problem, inputs) = posed("attention_fwd/bf16/0x3x3x1x8/d_v=2147483647/normal/s0");
    assert!(verdict(&problem, &inputs, &tensors(&problem, &[("o", &[])])).passed());
}

/// How a backward kernel gets from its exact intermediates to `dq`.
#[derive(Clone, Copy)]
struct Backward {
    p: fn(FloatFormat, f64) -> f64,
    dp: fn(FloatFormat, f64) -> f64,
    ds: fn(FloatFormat, f64) -> f64,
    /// Applied to the running `dq` after half of the keys.
    running: fn(FloatFormat, f64) -> f64,
}

fn passes_dq(dtype: &str, kernel: Backward) -> bool {
    const TOKENS: usize = 128;
    const D: usize = 64;
    let (problem, inputs) = posed(&format!("attention_bwd/{dtype}/1x{TOKENS}x{TOKENS}x1x{D}/normal/s0"));
    let format = problem.dtype("q").format().unwrap();
    let [q, k, v, upstream, o] = ["q", "k", "v", "do", "o"].map(|name| values(&inputs[name]));
    let dot = |a: &[f64], i: usize, b: &[f64], j: usize| (0..D).map(|c| a[i * D + c] * b[j * D + c]).sum::<f64>();
    let mut dq = vec![0.0; q.len()];
    for (i, dq) in dq.chunks_mut(D).enumerate() {
        let weights: Vec<_> = (0..TOKENS).map(|j| (dot(&q, i, &k, j) / 8.0).exp()).collect();
        let (total, delta) = (weights.iter().sum::<f64>(), dot(&o, i, &upstream, i));
        for (j, weight) in weights.iter().enumerate() {
            let dp = (kernel.dp)(format, dot(&upstream, i, &v, j));
            let ds = (kernel.ds)(format, (kernel.p)(format, weight / total) * (dp - delta));
            let store = |sum: f64| if j == TOKENS / 2 { (kernel.running)(format, sum) } else { sum };
            dq.iter_mut().zip(&k[j * D..]).for_each(|(sum, k)| *sum = store(*sum) + ds * k / 8.0);
        }
    }
    verdict(&problem, &inputs, &tensors(&problem, &[("dq", &dq)])).passed()
}

#[test]
fn one_further_rounding_or_truncation_in_the_backward_pass_fails() {
    let kept = |_, x| x;
    let rounded = |format: FloatFormat, x| format.round(x);
    let truncated = |format: FloatFormat, x: f64| (x / format.ulp(x)).trunc() * format.ulp(x);
    let flash = Backward { p: kept, dp: kept, ds: rounded, running: kept };
    for right in [flash, Backward { p: rounded, ..flash }] {
        assert!(passes_dq("bf16", right) && passes_dq("f16", right));
        assert!(!passes_dq("bf16", Backward { dp: rounded, ..right }), "dp rounded");
        assert!(!passes_dq("bf16", Backward { ds: truncated, ..right }), "ds truncated");
        assert!(!passes_dq("bf16", Backward { running: truncated, ..right }), "a running dq truncated once");
    }
    assert!(!passes_dq("bf16", Backward { running: rounded, ..flash }), "a running dq rounded once");
    assert!(!passes_dq("bf16", Backward { p: truncated, ..flash }), "p truncated");
}

#[test]
fn a_nan_in_a_key_that_no_query_sees_must_not_reach_the_output() {
    let (problem, inputs) = posed("attention_fwd/bf16/1x4x9x1x16/mask=causal/normal/s0");
    let [q, k, v] = ["q", "k", "v"].map(|name| values(&inputs[name]));
    let right = attend(&problem, [&q, &k, &v], &[], &[], Manner::default());
    let judged = |stale_key: usize, o: &[f64]| {
        let stale: Vec<_> =
            v.iter().enumerate().map(|(i, &v)| if i / 16 == stale_key { f64::NAN } else { v }).collect();
        let inputs = tensors(&problem, &[("q", &q), ("k", &k), ("v", &stale)]);
        let output = verdict(&problem, &inputs, &tensors(&problem, &[("o", o)])).outputs.remove(0);
        (output.fault.is_none(), output.undefined)
    };
    assert_eq!([judged(4, &right), judged(4, &[f64::NAN; 64])], [(true, 0), (false, 0)]);
    assert_eq!(judged(3, &[f64::NAN; 64]), (true, 64));
}
