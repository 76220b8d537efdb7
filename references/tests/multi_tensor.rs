//! Optimizer steps written out in f32 pass in each usual order, and fail with any term changed.

mod common;

use common::{accepts, tensors, values, verdict};
use te_check_references::Problem;

/// Whether `step`, from each element's `g`, `p` and moments to its new `p` and moments, passes.
fn passes<const N: usize>(id: &str, names: [&str; N], step: impl Fn(f32, [f32; N]) -> [f32; N]) -> bool {
    let problem: Problem = format!("{id}/s0").parse().unwrap();
    let inputs = problem.inputs().unwrap();
    let (g, lists) = (values(&inputs["g"]), names.map(|name| values(&inputs[name])));
    let stepped: Vec<_> =
        (0..g.len()).map(|i| step(g[i] as f32, lists.each_ref().map(|list| list[i] as f32))).collect();
    (0..N).all(|list| {
        let output: Vec<_> = stepped.iter().map(|element| f64::from(element[list])).collect();
        verdict(&problem, &inputs, &tensors(&problem, &[(&format!("{}_out", names[list]), &output)])).passed()
    })
}

#[test]
fn adam_passes_in_either_order_and_knows_its_two_decays_apart() {
    let fused = |decoupled: bool, step: i32| {
        move |g: f32, [p, m, v]: [f32; 3]| {
            let (early, late) = if decoupled { (0.0, 0.1 * p) } else { (0.1 * p, 0.0) };
            let g = g + early;
            let (m, v) = (0.9 * m + (1.0 - 0.9) * g, 0.999 * v + (1.0 - 0.999) * g * g);
            let update = m / (1.0 - 0.9f32.powi(step)) / ((v / (1.0 - 0.999f32.powi(step))).sqrt() + 1e-8);
            [p - 1e-3 * (update + late), m, v]
        }
    };
    let interpolated = |g: f32, [p, m, v]: [f32; 3]| {
        let (m, v) = (m + 0.1 * (g - m), v * 0.999 + 0.001 * (g * g));
        let (rate, root) = (1e-3 / (1.0 - 0.9f64.powi(7)), (1.0 - 0.999f64.powi(7)).sqrt());
        [p * (1.0 - 1e-4) - rate as f32 * (m / (v.sqrt() / root as f32 + 1e-8)), m, v]
    };
    for fill in ["normal", "wide"] {
        let id = |decoupled| format!("adam/f32/1/sizes=5000,step=7,weight_decay=0.1,decoupled={decoupled}/{fill}");
        let names = ["p", "m", "v"];
        assert!(passes(&id(true), names, interpolated), "{fill}");
        for decoupled in [false, true] {
            assert!(passes(&id(decoupled), names, fused(decoupled, 7)), "{fill}");
            assert!(!passes(&id(decoupled), names, fused(!decoupled, 7)), "{fill}");
            assert!(!passes(&id(decoupled), names, fused(decoupled, 8)), "{fill}");
        }
    }
}

#[test]
fn each_setting_of_sgd_changes_its_step() {
    type Step = fn(f32, [f32; 2]) -> [f32; 2];
    let settings: [(&str, Step); 6] = [
        ("dampening=0.25", |g, [p, m]| [p - 0.5 * (0.9 * m + 0.75 * g), 0.9 * m + 0.75 * g]),
        ("nesterov=true", |g, [p, m]| [p - 0.5 * (g + 0.9 * (0.9 * m + g)), 0.9 * m + g]),
        ("first_step=true", |g, [p, _]| [p - 0.5 * g, g]),
        ("weight_decay=0.1", |g, [p, m]| [p - 0.5 * (0.9 * m + (g + 0.1 * p)), 0.9 * m + (g + 0.1 * p)]),
        ("weight_decay=0.1,decoupled=true", |g, [p, m]| [p - 0.5 * (0.9 * m + g + 0.1 * p), 0.9 * m + g]),
        ("grad_scale=0.3", |g, [p, m]| [p - 0.5 * (0.9 * m + 0.3 * g), 0.9 * m + 0.3 * g]),
    ];
    for (stated, _) in settings {
        for (applied, step) in settings {
            let id = format!("sgd/f32/1/sizes=2000,lr=0.5,momentum=0.9,{stated}/normal");
            assert_eq!(passes(&id, ["p", "m"], step), stated == applied, "{applied} for {stated}");
        }
    }
}

#[test]
fn found_inf_tells_of_the_inputs() {
    for op in ["scale", "l2norm"] {
        for (value, found) in [(1.0, 0.0), (f64::NAN, 1.0), (f64::NEG_INFINITY, 1.0)] {
            let takes = |flag: f64| accepts(&format!("{op}/f32/2"), &[("x", &[2.0, value])], &[("found_inf", &[flag])]);
            assert!(takes(found) && !takes(1.0 - found), "{op} of {value}");
        }
    }
}

#[test]
fn each_tensor_has_a_norm_of_its_own() {
    let takes = |output| accepts("l2norm/f32/4/sizes=0+2+1+0,per_tensor=true", &[("x", &[3.0, -4.0, 12.0])], &[output]);
    assert!(takes(("norms", &[0.0, 5.0, 12.0, 0.0])) && takes(("norm", &[13.0])));
    assert!(!takes(("norms", &[5.0, 12.0, 0.0, 0.0])) && !takes(("norm", &[17.0])) && !takes(("norm", &[13.0001])));
}
