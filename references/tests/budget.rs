//! Real f32 evaluations, in several forms and orders, fall inside the budget, and the budget is tight.

mod common;

use common::{seeded, tensors, values, verdict};
use proptest::prelude::*;
use proptest::sample::select;
use te_check_references::budget::{Ball, ColumnSums, Sum, Tile, UNIT_ROUNDOFF};
use te_check_references::ops::activation::Activation;
use te_check_references::{Dtype, Fill, Problem};

fn holds(ball: Ball, result: f32) -> bool {
    let (low, high) = ((ball.value - ball.radius) as f32, (ball.value + ball.radius) as f32);
    ball.is_defined() && low <= result && result <= high
}

fn exact(x: f32) -> Ball {
    Ball::exact(x.into())
}

fn moderate() -> impl Strategy<Value = f32> {
    prop_oneof![
        (-2f32..2.0, -30..20).prop_map(|(fraction, exponent)| fraction * 2f32.powi(exponent)),
        (-9..9).prop_map(|n| n as f32)
    ]
}

fn pairwise(terms: &[f32]) -> f32 {
    if let [term] = terms { *term } else { pairwise(&terms[..terms.len() / 2]) + pairwise(&terms[terms.len() / 2..]) }
}

fn by_lanes(terms: &[f32]) -> f32 {
    (0..32).map(|lane| terms.iter().skip(lane).step_by(32).sum::<f32>()).sum()
}

const ORDINARY: &[Fill] = &[
    Fill::Normal,
    Fill::Uniform,
    Fill::Outliers,
    Fill::Wide,
    Fill::Positive,
    Fill::Equal,
    Fill::Integers,
    Fill::Spike,
    Fill::Tiny,
];

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn arithmetic_with_and_without_fused_operations(a in moderate(), b in moderate(), c in moderate(), n in 1u16..) {
        let ball = ((exact(a) * exact(b) + exact(c)) * Ball::constant(0.1) - exact(a)) / f64::from(n);
        prop_assert!(holds(ball, ((a * b + c) * 0.1 - a) / f32::from(n)));
        prop_assert!(holds(ball, a.mul_add(b, c).mul_add(0.1, -a) * f32::from(n).recip()));
    }

    #[test]
    fn an_uncertain_argument_anywhere_in_its_ball(x in -30f32..30.0, radius in 0f32..4.0, place in -1f32..1.0) {
        let tile = Tile::from_fn(1, |_| Ball { value: x.into(), radius: f64::from(radius) + 1e-5 });
        let at = x + place * radius;
        let gelu = at * (0.5 + 0.5 * (at * (0.797_884_6 + 0.035_677_41 * at * at)).tanh());
        prop_assert!(holds(Activation::Gelu.apply(&tile, false).at(0), gelu));
    }

    #[test]
    fn an_argument_that_may_have_either_sign(
        x in -1f32..1.0, radius in 0f32..2.0, place in -1f32..1.0, exponent in -3..100, fast_math: bool,
    ) {
        let [x, radius] = [x, radius].map(|part| part * 2f32.powi(exponent));
        let ball = Ball { value: x.into(), radius: f64::from(radius + 1e-6 * (radius + x.abs())) };
        let (at, tile) = (x + place * radius, Tile::from_fn(1, |_| ball));
        prop_assert!(holds(ball.sigmoid(fast_math).value, 1.0 / (1.0 + (-at).exp())));

        let gelu = Activation::Gelu.apply(&tile, fast_math).at(0);
        prop_assert!(holds(gelu, at * (0.5 + 0.5 * (at * (0.797_884_6 + 0.035_677_41 * at * at)).tanh())));
        // Only what reaches above zero can come through.
        let through = ball.radius.min(ball.value + ball.radius).max(0.0);
        prop_assert!(gelu.radius < 1.001 * through + 1e-6 * gelu.value.abs() + 0.2, "{gelu:?}");
    }

    #[test]
    fn a_flushed_subnormal(a in 1e-22f32..1e-19, b in moderate()) {
        prop_assert!(holds(exact(a) * exact(a) * exact(b), 0.0) && holds(exact(a) * exact(a) * exact(b), a * a * b));
    }

    #[test]
    fn activations_in_their_usual_forms(x in prop_oneof![-12f32..12.0, -120f32..120.0, moderate()]) {
        let tile = Tile::from_fn(1, |_| exact(x));
        let both = |act: Activation| (act.apply(&tile, false).at(0), act.slope(&tile, false).at(0));
        let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());

        let (gelu, slope) = both(Activation::Gelu);
        let u = x * (0.797_884_6 + 0.035_677_41 * x * x);
        let (t, du) = (u.tanh(), 0.797_884_6 + 0.107_032_22 * x * x);
        prop_assert!(holds(gelu, x * (0.5 + 0.5 * t)) && holds(gelu, x * sigmoid(2.0 * u)));
        prop_assert!(holds(slope, 0.5 * x * (1.0 - t * t) * du + 0.5 * (1.0 + t)));

        for (act, u) in [(Activation::Silu, x), (Activation::QuickGelu, 1.702 * x)] {
            let ((value, slope), s) = (both(act), sigmoid(u));
            prop_assert!(holds(value, x * s) && holds(value, x / (1.0 + (-u * std::f32::consts::LOG2_E).exp2())), "{act}");
            prop_assert!(holds(slope, u * s * (1.0 - s) + s) && holds(slope, s * (1.0 + u * (1.0 - s))), "{act}");
            prop_assert!(u.abs() > 200.0 || holds(slope, s + (u * s - u * s * s)), "{act}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn sums_in_any_order(fill in select(ORDINARY), dtype in select(&[Dtype::F32, Dtype::Bf16][..]), len in 1usize..5000, key: u64) {
        let terms: Vec<f32> = values(&fill.tensor(key, dtype, &[len])).into_iter().map(|term| term as f32).collect();
        let mut column = ColumnSums::new(len, 1);
        terms.iter().for_each(|&term| column.add(0, &Tile::from_fn(1, |_| exact(term))));
        for ball in [Sum::of(len, |i| exact(terms[i])).total(), column.total(0)] {
            for total in [terms.iter().sum(), terms.iter().rev().sum(), pairwise(&terms), by_lanes(&terms)] {
                prop_assert!(holds(ball, total), "{total} is outside {ball:?}");
            }
        }
    }

    #[test]
    fn layernorm_by_two_passes_and_by_welford(fill in select([ORDINARY, &[Fill::Offset]].concat()), cols in 1usize..800, seed: u64) {
        let problem: Problem = format!("layernorm_fwd/f32/3x{cols}/{fill}/s{seed}").parse().unwrap();
        let inputs = problem.inputs().unwrap();
        let [x, gamma, beta] = ["x", "gamma", "beta"].map(|name| values(&inputs[name]).iter().map(|&v| v as f32).collect::<Vec<_>>());
        let two_passes = |row: &[f32]| {
            let mean = by_lanes(row) / cols as f32;
            (mean, by_lanes(&row.iter().map(|x| (x - mean) * (x - mean)).collect::<Vec<_>>()))
        };
        let welford = |row: &[f32]| row.iter().zip(1..).fold((0f32, 0f32), |(mean, squares), (x, n)| {
            let next = mean + (x - mean) / n as f32;
            (next, squares + (x - mean) * (x - next))
        });
        for moments in [&two_passes as &dyn Fn(&[f32]) -> (f32, f32), &welford] {
            let (mut y, mut mu, mut rsigma) = (vec![], vec![], vec![]);
            for row in x.chunks(cols) {
                let (mean, squares) = moments(row);
                let scale = (squares / cols as f32 + 1e-5).sqrt().recip();
                y.extend((0..cols).map(|i| f64::from((row[i] - mean) * scale * gamma[i] + beta[i])));
                mu.push(mean.into());
                rsigma.push(scale.into());
            }
            let verdict = verdict(&problem, &inputs, &tensors(&problem, &[("y", &y), ("mu", &mu), ("rsigma", &rsigma)]));
            prop_assert!(verdict.passed(), "{verdict:?}");
        }
    }
}

#[test]
fn budgets_stay_small_where_a_naive_one_would_explode() {
    for x in [-3e38f64, -1e6, -30.0, -1.0, 0.3, 4.0, 30.0, 1e6, 3e38] {
        for &act in &Activation::ALL[..3] {
            let slope = act.slope(&Tile::from_fn(1, |_| Ball::exact(x)), false).at(0);
            // `s + u * s - u * s * s` cancels, so until the sigmoid is flat the budget grows with `u`.
            let roundings = if x.abs() > 300.0 { 2.0 } else { (20.0 * x.abs()).max(400.0) };
            assert!(slope.radius < roundings * UNIT_ROUNDOFF, "{act} at {x}: {slope:?}");
        }
    }
}

#[test]
fn the_tail_of_silu_keeps_its_relative_accuracy() {
    let tail = Activation::Silu.apply(&Tile::from_fn(1, |_| Ball::exact(-40.0)), false).at(0);
    assert!(tail.radius < 1e-5 * tail.value.abs(), "{tail:?}");
}

#[test]
fn only_equal_terms_get_a_linear_bound_and_only_integers_none() {
    let relative = |fill: Fill| {
        let terms = fill.tensor(1, Dtype::F32, &[40_000]);
        let total = Sum::over(terms.len(), |start, len| terms.tile(start, len)).total();
        total.radius / total.value.abs() / UNIT_ROUNDOFF
    };
    assert_eq!(relative(Fill::Integers), 0.0);
    assert!((399.0..401.0).contains(&relative(Fill::Positive)));
    assert!((20_000.0..20_500.0).contains(&relative(Fill::Equal)));
    assert!(Sum::of(3, |_| Ball::exact(8_388_609.0)).total().radius > 0.0, "partial sums beyond 2^24 round");
}
