//! The shortcuts of the verdict give what the plain way gives, on right and on faulty outputs.

mod common;

use approx::assert_relative_eq;
use common::{posed, seeded, tensors, values};
use proptest::prelude::*;
use proptest::sample::select;
use te_check_references::budget::{Ball, Noisy, Tile, spans};
use te_check_references::verdict::{Fault, OutputVerdict, judge_with};
use te_check_references::{
    Candidate, CoreRounding, Dtype, Fill, MatrixCore, Precision, Slack, Tensors, Verdict, judge,
};

/// The second has an exception, and so takes no shortcut. It is too small to matter.
fn both_ways<'a>(outputs: &'a Tensors, name: &'static str, precision: &'a Precision) -> [Candidate<'a>; 2] {
    [1.0, 1f64.next_up()].map(|widen| Candidate {
        outputs,
        precision,
        slack: [(name, Slack { widen, ..Slack::default() })].into(),
    })
}

/// Gives the first.
fn agreeing(verdicts: Vec<Verdict>, what: &str) -> OutputVerdict {
    let [quick, plain] = [0, 1].map(|way| verdicts[way].outputs[0].clone());
    assert_relative_eq!(quick.share, plain.share, max_relative = 1e-5);
    assert_relative_eq!(quick.rms_ulps, plain.rms_ulps, max_relative = 1e-9);
    let facts = |output: &OutputVerdict| {
        let fault = output.fault.as_ref().map(|fault| match fault {
            Fault::Interval(mismatch) => format!("{} {:?} {:?}", mismatch.wrong, mismatch.index, mismatch.place),
            other => other.to_string(),
        });
        (fault, output.undefined, output.vacuous, output.error_map.clone())
    };
    assert_eq!(facts(&quick), facts(&plain), "{what}");
    quick
}

proptest! {
    #![proptest_config(seeded(6000))]

    /// One odd element among right ones, after a first tile that sets the share which it has to beat.
    #[test]
    fn one_element_counts_the_same_in_a_quiet_tile(
        dtype in select(&["f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz"][..]),
        got in select(&[0.0, -0.0, 1e-45, 1e-7, 0.002, 1.0, -1.0, 1.75, -2.0, 240.0, 448.0, 65504.0, 3.4e38, f64::INFINITY, f64::NAN][..]),
        steps in select(&[0.0, 0.2, 0.25, 0.3, 0.5, 0.6, 1.0, 2.5, 1e3, 1e9, f64::INFINITY, f64::NAN][..]),
        side in select(&[-1.0, 1.0][..]),
        reach in select(&[0.0, 1e-30, 0.07, 0.22, 0.9, 3.0, 1e4, f64::INFINITY][..]),
        earlier in select(&[0.0, 0.4, 0.95, 3.0][..]),
        kind in 0..4,
    ) {
        let (problem, inputs) = posed(&format!("activation_fwd/f32,y={dtype}/1x300/normal/s0"));
        let format = problem.dtype("y").format().unwrap();
        let (mut returned, mut expected) = ([1.5; 300], [Ball::exact(1.5); 300]);
        let step = format.ulp(1.5);
        expected[0] = Ball { value: 1.5 + step * (0.5 + earlier / 8.0), radius: step / 8.0 };
        let (got, step) = (format.round(got), format.ulp(got));
        (returned[280], expected[280]) = (got, Ball { value: got + side * steps * step, radius: reach * step });

        let (outputs, precision) = (tensors(&problem, &[("y", &returned)]), Precision::default());
        let verdicts = judge_with(&problem, &inputs, &both_ways(&outputs, "y", &precision), |comparison| {
            let mut checker = comparison.checker(&["y"]);
            for (start, len) in spans(0..300) {
                let balls = Tile::from_fn(len, |i| expected[start + i]);
                let noisy = |ball: &Ball| Noisy { ball: Ball::exact(ball.value), noise: ball.radius / 6.0 };
                match kind {
                    0 => checker.expect(start, &balls),
                    1 => checker.expect_cast(start, &balls, true),
                    2 => checker.expect_copy(start, &balls),
                    _ => checker.expect_noisy(start, &expected[start..start + len].iter().map(noisy).collect::<Vec<_>>()),
                }
            }
        });
        agreeing(verdicts.unwrap(), dtype);
    }
}

#[test]
fn sketched_rows_give_the_figures_of_full_ones() {
    const COLS: usize = 1100;
    let softmax = |x: &[f64], _: &Tensors| {
        let top = x.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = x.iter().map(|x| (x - top).exp()).sum();
        x.iter().map(|x| (x - top).exp() / total).collect::<Vec<_>>()
    };
    let layernorm = |x: &[f64], inputs: &Tensors| {
        let mu = x.iter().sum::<f64>() / COLS as f64;
        let sigma = (x.iter().map(|x| (x - mu).powi(2)).sum::<f64>() / COLS as f64 + 1e-5).sqrt();
        (0..COLS).map(|i| (x[i] - mu) / sigma * inputs["gamma"].value(i) + inputs["beta"].value(i)).collect::<Vec<_>>()
    };
    let (mut failed, mut spent, precision) = (0, 0, Precision::default());
    for (fill, dtype) in Fill::ALL.iter().flat_map(|fill| ["bf16", "f16", "f32"].map(|dtype| (fill, dtype))) {
        for (op, shape) in [("softmax_fwd", "1x1x16"), ("layernorm_fwd", "16")] {
            let id = format!("{op}/f32,y={dtype}/{shape}x{COLS}/{fill}/s0");
            let (problem, inputs) = posed(&id);
            let row = |x: &[f64]| if op == "softmax_fwd" { softmax(x, &inputs) } else { layernorm(x, &inputs) };
            let exact: Vec<_> = values(&inputs["x"]).chunks(COLS).flat_map(row).collect();
            let errors = values(&Fill::Normal.tensor(1, Dtype::F32, &[exact.len()]));
            for (error, every) in [(0.0, 1), (5e-7, 1), (1e-5, 7), (1e-2, 5003)] {
                let off = |i: usize| exact[i] * (1.0 + if i.is_multiple_of(every) { error * errors[i] } else { 0.0 });
                let outputs = tensors(&problem, &[("y", &(0..exact.len()).map(off).collect::<Vec<_>>())]);
                // Apart, or both would take the plain way.
                let verdicts =
                    both_ways(&outputs, "y", &precision).map(|way| judge(&problem, &inputs, &[way]).unwrap().remove(0));
                let verdict = agreeing(verdicts.into(), &format!("{id} {error}"));
                failed += usize::from(verdict.fault.is_some());
                spent += usize::from(verdict.fault.is_none() && verdict.share > 0.01);
            }
        }
    }
    assert!(failed > 40 && spent > 40, "{failed} failed, and {spent} passed with a share");
}

#[test]
fn bounded_gemm_budgets_give_the_figures_of_full_ones() {
    const K: usize = 400;
    let core = |input, fraction_bits| MatrixCore {
        inputs: vec![input],
        products: 16,
        fraction_bits,
        rounding: CoreRounding::Truncate,
        flushes: false,
        assumed: false,
    };
    let precision = Precision { matrix_cores: vec![core("bf16", 25), core("fp8", 13)], ..Precision::default() };
    let fills = "normal uniform offset outliers wide positive equal integers spike special tiny zeros".split(' ');
    let (mut failed, mut spent) = (0, 0);
    for (fill, dtypes) in fills.flat_map(|fill| ["bf16", "f32", "f32,d=f16", "e4m3,d=bf16"].map(|it| (fill, it))) {
        let id = format!("gemm/{dtypes}/40x{K}x72/trans_b=true,alpha=0.5,epilogue=bias/{fill}/s0");
        let (problem, mut inputs) = posed(&id);
        inputs.retain(|name, _| !name.ends_with("scale_inv"));
        let [a, b, bias] = ["a", "b", "bias"].map(|name| values(&inputs[name]));
        let pairs = || a.chunks(K).flat_map(|a| b.chunks(K).zip(&bias).map(move |(b, bias)| (a, b, bias)));
        let errors = values(&Fill::Normal.tensor(1, Dtype::F32, &[40 * 72]));
        // From no error to many times the budget, in all elements or in a few.
        for (error, every) in [(0.0, 1), (2e-7, 1), (3e-6, 1), (3e-6, 101), (1e-4, 1), (1e-3, 997)] {
            let sum = |(i, (a, b, bias)): (usize, (&[f64], &[f64], &f64))| {
                let products = a.iter().zip(b).map(|(a, b)| a * b);
                let off =
                    if i % every == 0 { error * errors[i] * products.clone().map(f64::abs).sum::<f64>() } else { 0.0 };
                0.5 * (products.sum::<f64>() + off) + bias
            };
            let outputs = tensors(&problem, &[("d", &pairs().enumerate().map(sum).collect::<Vec<_>>())]);
            // Apart, or the first would find the products that the second needs.
            let verdicts =
                both_ways(&outputs, "d", &precision).map(|way| judge(&problem, &inputs, &[way]).unwrap().remove(0));
            let verdict = agreeing(verdicts.into(), &format!("{id} {error}"));
            failed += usize::from(verdict.fault.is_some());
            spent += usize::from(verdict.fault.is_none() && verdict.share > 0.01);
        }
    }
    assert!(failed > 40 && spent > 40, "{failed} failed, and {spent} passed with a share");
}
