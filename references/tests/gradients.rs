//! Backward references against f64 finite differences of the forward formulas, which are written out
//! again here. The verdict's interval is a few f32 ULPs wide, so acceptance is a sharp test.

mod common;

use common::{tensors, values, verdict};
use te_check_references::{Problem, Tensors};

/// The gradient of `sum(forward(point) * dy)`, by central differences of the fourth order.
fn gradient(point: &[f64], dy: &[f64], forward: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    const STEP: f64 = 1e-4;
    let partial = |i: usize| {
        let at = |steps: f64| {
            let mut moved = point.to_vec();
            moved[i] += steps * STEP;
            forward(&moved)
        };
        let [far_left, left, right, far_right] = [-2.0, -1.0, 1.0, 2.0].map(at);
        (0..dy.len()).map(|j| dy[j] * (8.0 * (right[j] - left[j]) - (far_right[j] - far_left[j])) / (12.0 * STEP)).sum()
    };
    (0..point.len()).map(partial).collect()
}

/// Each output passes as it is, and fails once it is off by 0.01%.
#[track_caller]
fn assert_pinned(problem: &Problem, inputs: &Tensors, outputs: &[(&str, &[f64])]) {
    for &(name, list) in outputs {
        let judged = verdict(problem, inputs, &tensors(problem, &[(name, list)]));
        assert!(judged.passed(), "{problem}: {judged:?}");
        let off: Vec<_> = list.iter().map(|value| value * 1.0001).collect();
        assert!(!verdict(problem, inputs, &tensors(problem, &[(name, &off)])).passed(), "{problem}: {name}");
    }
}

fn posed(id: &str) -> (Problem, Tensors) {
    let problem: Problem = id.parse().unwrap();
    let inputs = problem.inputs().unwrap();
    (problem, inputs)
}

#[test]
fn activations() {
    type Function = fn(f64) -> f64;
    let functions: [(&str, &str, Function); 5] = [
        ("gelu", "geglu", |x| {
            0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }),
        ("qgelu", "qgeglu", |x| x / (1.0 + (-1.702 * x).exp())),
        ("silu", "swiglu", |x| x / (1.0 + (-x).exp())),
        ("relu", "reglu", |x| x.max(0.0)),
        ("srelu", "sreglu", |x| x.max(0.0).powi(2)),
    ];
    for (plain, gated, f) in functions {
        for act in [plain, gated] {
            let forward = |x: &[f64]| match act == gated {
                true => x.chunks(40).flat_map(|row| (0..20).map(|i| f(row[i]) * row[20 + i])).collect(),
                false => x.iter().copied().map(f).collect::<Vec<_>>(),
            };
            let (problem, inputs) = posed(&format!("activation_fwd/f32/3x20/act={act}/normal/s0"));
            assert_pinned(&problem, &inputs, &[("y", &forward(&values(&inputs["x"])))]);
            let (problem, inputs) = posed(&format!("activation_bwd/f32/3x20/act={act}/normal/s0"));
            assert_pinned(
                &problem,
                &inputs,
                &[("dx", &gradient(&values(&inputs["x"]), &values(&inputs["dy"]), forward))],
            );
        }
        let (problem, inputs) = posed(&format!("quantize/f32/3x20/dbias=true,dact={plain}/normal/s0"));
        let x = values(&inputs["x"]);
        let biased = |bias: &[f64]| x.iter().enumerate().map(|(i, x)| f(x + bias[i % 20])).collect();
        assert_pinned(&problem, &inputs, &[("dbias", &gradient(&[0.0; 20], &values(&inputs["dy"]), biased))]);
    }
}

#[test]
fn norms() {
    const COLS: usize = 24;
    for (norm, centred) in [("layernorm", true), ("rmsnorm", false)] {
        for zero_centered in [false, true] {
            let forward = |x: &[f64], gamma: &[f64], beta: &[f64]| {
                let mut y = Vec::new();
                for row in x.chunks(COLS) {
                    let mean = if centred { row.iter().sum::<f64>() / COLS as f64 } else { 0.0 };
                    let sigma = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / COLS as f64 + 1e-5).sqrt();
                    y.extend(
                        (0..COLS).map(|i| (row[i] - mean) / sigma * (gamma[i] + f64::from(zero_centered)) + beta[i]),
                    );
                }
                y
            };
            let id =
                |direction| format!("{norm}_{direction}/f32/5x{COLS}/zero_centered_gamma={zero_centered}/uniform/s0");
            let (problem, inputs) = posed(&id("fwd"));
            let beta = inputs.get("beta").map_or(vec![0.0; COLS], values);
            assert_pinned(
                &problem,
                &inputs,
                &[("y", &forward(&values(&inputs["x"]), &values(&inputs["gamma"]), &beta))],
            );

            let (problem, inputs) = posed(&id("bwd"));
            let [x, gamma, dy] = ["x", "gamma", "dy"].map(|name| values(&inputs[name]));
            let dx = gradient(&x, &dy, |x| forward(x, &gamma, &beta));
            let dgamma = gradient(&gamma, &dy, |gamma| forward(&x, gamma, &beta));
            let dbeta = gradient(&beta, &dy, |beta| forward(&x, &gamma, beta));
            let all = [("dx", &dx[..]), ("dgamma", &dgamma), ("dbeta", &dbeta)];
            assert_pinned(&problem, &inputs, &all[..if centred { 3 } else { 2 }]);
        }
    }
}
