//! Backward references against f64 finite differences of the forward formulas, which are written out
//! again here. The verdict's interval is a few f32 ULPs wide, so acceptance is a sharp test.

mod common;

use common::{gradient, posed, tensors, values, verdict};
use te_check_references::{Problem, Tensors};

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
fn gates_with_a_scale_for_each_row() {
    type Gate = fn(f64, f64) -> f64;
    let gates: [(&str, Gate); 2] = [
        ("act=glu", |a, b| b / (1.0 + (-a).exp())),
        ("act=clamped_swiglu,limit=0.75,alpha=1.25", |a, b| {
            a.min(0.75) / (1.0 + (-1.25 * a.min(0.75)).exp()) * (b.clamp(-0.75, 0.75) + 1.0)
        }),
    ];
    for (settings, gate) in gates {
        let forward = |x: &[f64], scales: &[f64]| -> Vec<f64> {
            x.chunks(40)
                .zip(scales)
                .flat_map(|(row, scale)| (0..20).map(move |i| gate(row[i], row[20 + i]) * scale))
                .collect()
        };
        let id = |direction| format!("activation_{direction}/f32/3x20/{settings},row_scales=true/normal/s0");
        let (problem, inputs) = posed(&id("fwd"));
        assert_pinned(&problem, &inputs, &[("y", &forward(&values(&inputs["x"]), &values(&inputs["row_scales"])))]);
        let (problem, inputs) = posed(&id("bwd"));
        let [x, scales, dy] = ["x", "row_scales", "dy"].map(|name| values(&inputs[name]));
        let (dx, dscales) = (gradient(&x, &dy, |x| forward(x, &scales)), gradient(&scales, &dy, |it| forward(&x, it)));
        assert_pinned(&problem, &inputs, &[("dx", &dx), ("drow_scales", &dscales)]);
    }
}

#[test]
fn l2_normalisation_after_a_residual() {
    let forward = |x: &[f64]| -> Vec<f64> {
        let length = |row: &[f64]| (row.iter().map(|x| x * x).sum::<f64>() + 1e-5).sqrt();
        x.chunks(24).flat_map(|row| row.iter().map(move |x| x / length(row))).collect()
    };
    let added = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a + b).collect::<Vec<_>>();
    let (problem, inputs) = posed("rmsnorm_fwd/f32/5x24/residual=true,l2=true/uniform/s0");
    let sum = added(&values(&inputs["x"]), &values(&inputs["residual"]));
    assert_pinned(&problem, &inputs, &[("residual_out", &sum), ("y", &forward(&sum))]);
    let (problem, inputs) = posed("rmsnorm_bwd/f32/5x24/residual=true,l2=true/uniform/s0");
    let [x, dy, dresidual] = ["x", "dy", "dresidual"].map(|name| values(&inputs[name]));
    assert_pinned(&problem, &inputs, &[("dx", &added(&gradient(&x, &dy, forward), &dresidual))]);
}

#[test]
fn attention_with_a_soft_cap_and_a_sink() {
    const D: usize = 4;
    let forward = |q: &[f64], k: &[f64], v: &[f64], sink: &[f64]| -> Vec<f64> {
        let row = |query: &[f64]| {
            let score = |key: &[f64]| 1.5 * (query.iter().zip(key).map(|(q, k)| q * k).sum::<f64>() / 1.5).tanh();
            let weights = softmax(&k.chunks(D).map(score).chain([sink[0]]).collect::<Vec<_>>());
            (0..D).map(move |channel| {
                v.chunks(D).zip(&weights).map(|(value, weight)| value[channel] * weight).sum::<f64>()
            })
        };
        q.chunks(D).flat_map(row).collect()
    };
    let id = |direction| format!("attention_{direction}/f32/1x3x5x1x{D}/scale=1,softcap=1.5,sink=learnable/normal/s0");
    let (problem, inputs) = posed(&id("fwd"));
    let [q, k, v, sink] = ["q", "k", "v", "sinks"].map(|name| values(&inputs[name]));
    assert_pinned(&problem, &inputs, &[("o", &forward(&q, &k, &v, &sink))]);
    let (problem, inputs) = posed(&id("bwd"));
    let [q, k, v, sink, upstream] = ["q", "k", "v", "sinks", "do"].map(|name| values(&inputs[name]));
    let dq = gradient(&q, &upstream, |q| forward(q, &k, &v, &sink));
    let dk = gradient(&k, &upstream, |k| forward(&q, k, &v, &sink));
    let dsinks = gradient(&sink, &upstream, |sink| forward(&q, &k, &v, sink));
    assert_pinned(&problem, &inputs, &[("dq", &dq), ("dk", &dk), ("dsinks", &dsinks)]);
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

fn softmax(logits: &[f64]) -> Vec<f64> {
    let total: f64 = logits.iter().map(|logit| logit.exp()).sum();
    logits.iter().map(|logit| logit.exp() / total).collect()
}

#[test]
fn scaled_softmax() {
    let forward =
        |x: &[f64]| x.chunks(12).flat_map(|row| softmax(&row.iter().map(|x| 0.3 * x).collect::<Vec<_>>())).collect();
    let (problem, inputs) = posed("softmax_fwd/f32/1x1x3x12/scale=0.3/normal/s0");
    let x = values(&inputs["x"]);
    let y: Vec<_> = forward(&x);
    assert_pinned(&problem, &inputs, &[("y", &y)]);
    let (problem, mut inputs) = posed("softmax_bwd/f32/1x1x3x12/scale=0.3/normal/s0");
    inputs.extend(tensors(&problem, &[("y", &y)]));
    assert_pinned(&problem, &inputs, &[("dx", &gradient(&x, &values(&inputs["dy"]), forward))]);
}

#[test]
fn rope() {
    for (interleaved, pairs) in [(false, [(0, 3), (1, 4), (2, 5)]), (true, [(0, 1), (2, 3), (4, 5)])] {
        for (direction, source) in [("fwd", "x"), ("bwd", "dy")] {
            let settings = format!("interleaved={interleaved},rotary=6,start_positions=true,angles=random");
            let (problem, inputs) = posed(&format!("rope_{direction}/f32/3x2x1x8/{settings}/normal/s0"));
            let [given, freqs, starts] = [source, "freqs", "start_positions"].map(|name| values(&inputs[name]));
            let forward = |x: &[f64]| {
                let mut y = x.to_vec();
                for (token, (x, y)) in x.chunks(8).zip(y.chunks_mut(8)).enumerate() {
                    let angles = &freqs[(token / 2 + starts[token % 2] as usize) * 6..];
                    for (a, b) in pairs {
                        y[a] = x[a] * angles[a].cos() - x[b] * angles[a].sin();
                        y[b] = x[b] * angles[b].cos() + x[a] * angles[b].sin();
                    }
                }
                y
            };
            let result = if source == "x" { forward(&given) } else { gradient(&[0.0; 48], &given, forward) };
            assert_pinned(&problem, &inputs, &[(problem.op.outputs()[0], &result)]);
        }
    }
}

#[test]
fn cross_entropy() {
    for (reduction, count) in [("none", 1.0), ("sum", 1.0), ("mean", 3.0)] {
        let (problem, inputs) =
            posed(&format!("cross_entropy/f32/5x7/reduction={reduction},label_smoothing=0.1,ignored=some/normal/s0"));
        let [logits, target, dloss] = ["logits", "target", "dloss"].map(|name| values(&inputs[name]));
        let forward = |logits: &[f64]| {
            let losses = logits.chunks(7).zip(&target).map(|(row, &target)| {
                let weight = |class: usize| 0.1 / 7.0 + if class as f64 == target { 0.9 } else { 0.0 };
                let loss: f64 = softmax(row).iter().enumerate().map(|(class, p)| -weight(class) * p.ln()).sum();
                if target == -100.0 { 0.0 } else { loss / count }
            });
            if reduction == "none" { losses.collect() } else { vec![losses.sum()] }
        };
        assert_pinned(
            &problem,
            &inputs,
            &[("loss", &forward(&logits)), ("dlogits", &gradient(&logits, &dloss, forward))],
        );
    }
}

#[test]
fn routers() {
    type Weights = fn(&[f64], &[f64]) -> Vec<f64>;
    fn sigmoids(logits: &[f64], chosen: &[f64]) -> Vec<f64> {
        logits.iter().zip(chosen).map(|(logit, chosen)| chosen / (1.0 + (-logit).exp())).collect()
    }
    fn shares(scores: Vec<f64>) -> Vec<f64> {
        scores.iter().map(|score| score / scores.iter().sum::<f64>()).collect()
    }
    fn kept(scores: Vec<f64>, chosen: &[f64]) -> Vec<f64> {
        scores.iter().zip(chosen).map(|(score, chosen)| score * chosen).collect()
    }
    let routers: [(&str, &str, f64, Weights); 7] = [
        ("router", "top_k=3,scale=0.3", 0.3, |logits, chosen| {
            shares(kept(logits.iter().map(|logit| logit.exp()).collect(), chosen))
        }),
        ("router", "pre_softmax=true", 1.0, |logits, chosen| kept(softmax(logits), chosen)),
        ("router", "top_k=3,score=sigmoid,scale=2.5", 2.5, |logits, chosen| shares(sigmoids(logits, chosen))),
        ("router", "top_k=3,score=sqrtsoftplus", 1.0, |logits, chosen| {
            shares(kept(logits.iter().map(|logit| logit.exp().ln_1p().sqrt()).collect(), chosen))
        }),
        ("router", "top_k=1,score=sigmoid", 1.0, sigmoids),
        ("router_scores", "top_k=1", 1.0, |logits, _| softmax(logits)),
        ("router_scores", "top_k=1,score=sigmoid", 1.0, |logits, _| shares(sigmoids(logits, &[1.0; 6]))),
    ];
    for (op, settings, scale, weights) in routers {
        let (problem, inputs) = posed(&format!("{op}_bwd/f32/4x6/{settings}/normal/s0"));
        let (logits, map) = (values(&inputs["logits"]), inputs.get("routing_map").map_or(vec![1.0; 24], values));
        let forward = |logits: &[f64]| -> Vec<f64> {
            logits
                .chunks(6)
                .zip(map.chunks(6))
                .flat_map(|(row, chosen)| weights(row, chosen))
                .map(|weight| weight * scale)
                .collect()
        };
        let upstream = values(inputs.get("dprobs").unwrap_or_else(|| &inputs["dscores"]));
        assert_pinned(&problem, &inputs, &[("dlogits", &gradient(&logits, &upstream, forward))]);
        let (problem, _) = posed(&format!("{op}_fwd/f32/4x6/{settings}/normal/s0"));
        assert_pinned(&problem, &inputs, &[(problem.op.outputs()[0], &forward(&logits))]);
    }
}

#[test]
fn aux_loss() {
    let id = |direction| format!("router_aux_loss_{direction}/f32/5x6/top_k=3,coeff=0.3,total_tokens=20/positive/s0");
    let forward = |probs: &[f64], counts: &[f64]| {
        vec![
            6.0 * 0.3 / (3.0 * 400.0)
                * probs.iter().zip(counts.iter().cycle()).map(|(p, count)| p * count).sum::<f64>(),
        ]
    };
    let (problem, inputs) = posed(&id("fwd"));
    assert_pinned(
        &problem,
        &inputs,
        &[("loss", &forward(&values(&inputs["probs"]), &values(&inputs["tokens_per_expert"])))],
    );
    let (problem, inputs) = posed(&id("bwd"));
    let [counts, dloss] = ["tokens_per_expert", "dloss"].map(|name| values(&inputs[name]));
    assert_pinned(&problem, &inputs, &[("dprobs", &gradient(&[0.0; 30], &dloss, |probs| forward(probs, &counts)))]);
}

/// With 4 tokens of 5 columns, 3 slots each, and 9 rows.
#[test]
fn permutations() {
    let routes = |inputs: &Tensors| -> Vec<(usize, usize, usize)> {
        let map = values(&inputs["row_map"]).into_iter().enumerate();
        map.filter(|&(_, row)| row >= 0.0).map(|(i, row)| (i % 4, i / 4, row as usize)).collect()
    };
    let (problem, inputs) = posed("permute_bwd/f32/4x5/top_k=3,dropped=3/normal/s0");
    let permute = |x: &[f64]| {
        let mut y = vec![0.0; 45];
        routes(&inputs).iter().for_each(|(token, _, row)| y[row * 5..][..5].copy_from_slice(&x[token * 5..][..5]));
        y
    };
    assert_pinned(&problem, &inputs, &[("dx", &gradient(&[0.0; 20], &values(&inputs["dy"]), permute))]);

    let (problem, inputs) = posed("unpermute_bwd/f32/4x5/top_k=3,dropped=3,probs=true/normal/s0");
    let [x, probs, dy] = ["x", "probs", "dy"].map(|name| values(&inputs[name]));
    let unpermute = |x: &[f64], probs: &[f64]| {
        let mut y = vec![0.0; 20];
        for (token, slot, row) in routes(&inputs) {
            (0..5).for_each(|col| y[token * 5 + col] += probs[token * 3 + slot] * x[row * 5 + col]);
        }
        y
    };
    let (dx, dprobs) =
        (gradient(&x, &dy, |x| unpermute(x, &probs)), gradient(&probs, &dy, |probs| unpermute(&x, probs)));
    assert_pinned(&problem, &inputs, &[("dx", &dx), ("dprobs", &dprobs)]);
    let (problem, _) = posed("unpermute/f32/4x5/top_k=3,dropped=3,probs=true/normal/s0");
    assert_pinned(&problem, &inputs, &[("y", &unpermute(&x, &probs))]);
}
