//! The GEMM budget against a bit-level model of matrix cores, and the epilogues against their formulas.

mod common;

use common::{accepts, seeded, tensors, values, verdict_under};
use proptest::prelude::*;
use proptest::sample::select;
use te_check_references::{CoreRounding, Fill, MatrixCore, Precision, Problem};

fn core(input: &'static str, products: usize, fraction_bits: u32) -> MatrixCore {
    MatrixCore {
        inputs: vec![input],
        products,
        fraction_bits,
        rounding: CoreRounding::Truncate,
        flushes: false,
        assumed: false,
    }
}

/// Cuts `x` to `bits` fraction bits of the binade of `largest`.
fn cut(x: f64, largest: f64, bits: u32) -> f64 {
    let unit = 2f64.powi(largest.log2().floor() as i32 - bits as i32);
    if largest == 0.0 { 0.0 } else { (x / unit).trunc() * unit }
}

/// Aligns each step's products and the running sum to their largest, and truncates.
fn on_core(core: &MatrixCore, products: &[f64], run: usize) -> f64 {
    let step = |sum: f64, products: &[f64]| {
        let terms = products.iter().copied().chain([sum]);
        let largest = terms.clone().map(f64::abs).fold(0.0, f64::max);
        let sum: f64 = terms.map(|term| cut(term, largest, core.fraction_bits)).sum();
        cut(sum, sum.abs(), core.fraction_bits.min(23))
    };
    products.chunks(run).map(|run| run.chunks(core.products).fold(0.0, step) as f32).sum::<f32>().into()
}

/// Whether `sum` over each element's products passes, on an arch with these cores.
fn passes(id: &str, cores: &[MatrixCore], sum: impl Fn(Vec<(f64, f64)>) -> f64) -> bool {
    let problem: Problem = id.parse().unwrap();
    let (mut inputs, k) = (problem.inputs().unwrap(), problem.dim("k"));
    inputs.retain(|name, _| !name.ends_with("scale_inv"));
    let (a, b) = (values(&inputs["a"]), values(&inputs["b"]));
    let pairs = a.chunks(k).flat_map(|a| b.chunks(k).map(move |b| a.iter().copied().zip(b.iter().copied()).collect()));
    let outputs = tensors(&problem, &[("d", &pairs.map(sum).collect::<Vec<_>>())]);
    verdict_under(&Precision { matrix_cores: cores.to_vec(), ..Precision::default() }, &problem, &inputs, &outputs)
        .passed()
}

fn products(pairs: Vec<(f64, f64)>) -> Vec<f64> {
    pairs.into_iter().map(|(a, b)| a * b).collect()
}

const FILLS: &[Fill] = &[
    Fill::Normal,
    Fill::Uniform,
    Fill::Offset,
    Fill::Outliers,
    Fill::Wide,
    Fill::Positive,
    Fill::Equal,
    Fill::Integers,
    Fill::Spike,
];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn truncating_cores_fall_inside(fill in select(FILLS), k in 1usize..5000, seed: u64, which in 0usize..5, split: bool) {
        let (dtype, core) = [
            ("f16", core("f16", 8, 24)),
            ("bf16", core("bf16", 16, 25)),
            ("e4m3", core("fp8", 16, 13)),
            ("e4m3", core("fp8", 32, 13)),
            ("e5m2", core("fp8", 32, 25)),
        ][which].clone();
        let id = format!("gemm/{dtype},d=f32/4x{k}x4/trans_b=true,split_accumulator={split}/{fill}/s{seed}");
        let run = if split && core.inputs == ["fp8"] { 128 } else { k };
        prop_assert!(passes(&id, std::slice::from_ref(&core), |pairs| on_core(&core, &products(pairs), run)), "{id}");
    }

    #[test]
    fn a_serial_f32_sum_falls_inside(fill in select(FILLS), k in 1usize..5000, seed: u64) {
        let id = format!("gemm/f32/4x{k}x4/trans_b=true/{fill}/s{seed}");
        prop_assert!(passes(&id, &[], |pairs| pairs.iter().map(|&(a, b)| a as f32 * b as f32).sum::<f32>().into()), "{id}");
    }
}

#[test]
fn a_producer_may_lose_only_what_its_arch_and_its_parameters_allow() {
    let (hopper, blackwell) = (core("fp8", 32, 13), core("fp8", 32, 25));
    let unsplit = |pairs| on_core(&hopper, &products(pairs), 8192);
    for fill in ["normal", "positive"] {
        let id = |split| format!("gemm/e4m3,d=f32/16x8192x16/trans_b=true,split_accumulator={split}/{fill}/s0");
        assert!(passes(&id(false), std::slice::from_ref(&hopper), unsplit));
        assert!(!passes(&id(true), std::slice::from_ref(&hopper), unsplit));
        assert!(!passes(&id(false), std::slice::from_ref(&blackwell), unsplit));
    }
}

#[test]
fn tf32_allows_truncated_operands_at_any_magnitude_and_no_fewer_bits() {
    for fill in ["normal", "positive", "equal"] {
        let id = |tf32| format!("gemm/f32/48x256x48/trans_b=true,tf32={tf32}/{fill}/s0");
        let with = |bits| {
            move |pairs: Vec<(f64, f64)>| {
                pairs.iter().map(|&(a, b)| cut(a, a.abs(), bits) * cut(b, b.abs(), bits)).sum()
            }
        };
        let judged = [(true, 10), (false, 10), (true, 6)].map(|(tf32, bits)| passes(&id(tf32), &[], with(bits)));
        assert_eq!(judged, [true, false, false], "{fill}");
    }
    let tiny = |d| accepts("gemm/f32/1x1x1/tf32=true", &[("a", &[1.1e-12]), ("b", &[1.1e-12])], &[("d", &[d])]);
    assert_eq!([tiny(1.21e-24), tiny(1.25e-24)], [true, false]);
}

#[test]
fn the_exact_fill_uses_every_k_and_gives_results_that_bf16_holds() {
    let problem: Problem = "gemm/bf16/64x16384x8/trans_b=true/integers/s0".parse().unwrap();
    let inputs = problem.inputs().unwrap();
    let (a, b) = (values(&inputs["a"]), values(&inputs["b"]));
    assert!((0..16384).all(|k| (0..64).any(|row| a[row * 16384 + k] != 0.0)) && !b.contains(&0.0));
    for (a, b) in a.chunks(16384).flat_map(|a| b.chunks(16384).map(move |b| (a, b))) {
        let terms = a.iter().zip(b).map(|(a, b)| a * b);
        assert!(terms.clone().sum::<f64>().abs() <= 256.0 && terms.map(f64::abs).sum::<f64>() < 16384.0);
    }
}

#[test]
fn layouts_and_epilogues_by_hand() {
    let (a, b, product) = ([1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [19.0, 22.0, 43.0, 50.0]);
    let (c, aux) = ([1.0, 0.0, 0.0, -1.0], [0.0, 30.0, -30.0, 0.0]);
    type Named<'a> = &'a [(&'a str, &'a [f64])];
    let cases: [(&str, Named, Named); 8] = [
        ("alpha=1", &[], &[("d", &product)]),
        ("trans_a=true", &[], &[("d", &[26.0, 30.0, 38.0, 44.0])]),
        ("trans_b=true", &[], &[("d", &[17.0, 23.0, 39.0, 53.0])]),
        ("alpha=2,beta=3", &[("c", &c)], &[("d", &[41.0, 44.0, 86.0, 97.0])]),
        ("accumulate=true", &[("c", &c)], &[("d", &[20.0, 22.0, 43.0, 49.0])]),
        (
            "epilogue=bias_gelu",
            &[("bias", &[-43.0, 1.0])],
            &[("aux", &[-24.0, 23.0, 0.0, 51.0]), ("d", &[0.0, 23.0, 0.0, 51.0])],
        ),
        ("epilogue=dbias", &[], &[("d", &product), ("dbias", &[3.0, 7.0])]),
        ("epilogue=dgelu_dbias", &[("aux", &aux)], &[("d", &[9.5, 22.0, 0.0, 25.0]), ("dbias", &[9.5, 47.0])]),
    ];
    for (params, more, outputs) in cases {
        let (id, inputs) = (format!("gemm/f32/2x2x2/{params}"), [&[("a", &a[..]), ("b", &b)], more].concat());
        assert!(accepts(&id, &inputs, outputs), "{params}");
        for &(name, list) in outputs {
            assert!(
                !accepts(&id, &inputs, &[(name, &list.iter().rev().copied().collect::<Vec<_>>())]),
                "{params}: {name}"
            );
        }
    }
}

#[test]
fn groups_by_hand() {
    let (groups, a) = (("groups", &[1.0, 0.0, 1.0][..]), ("a", &[2.0, 3.0][..]));
    let by_m =
        |d: &[f64]| accepts("grouped_gemm/f32/2x1x1/groups=1+0+1", &[groups, a, ("b", &[5.0, 6.0, 7.0])], &[("d", d)]);
    assert_eq!([by_m(&[10.0, 21.0]), by_m(&[10.0, 18.0])], [true, false]);
    let by_k = |d: &[f64]| {
        accepts("grouped_gemm/f32/1x2x1/groups=1+0+1,split=k", &[groups, a, ("b", &[5.0, 7.0])], &[("d", d)])
    };
    assert_eq!([by_k(&[10.0, 0.0, 21.0]), by_k(&[10.0, f64::NAN, 21.0])], [true, false]);
}

#[test]
fn a_core_that_flushes_may_lose_the_subnormal_operands_and_no_more() {
    let flushing = MatrixCore { rounding: CoreRounding::Nearest, flushes: true, ..core("f16", 4, 23) };
    let precision = Precision { matrix_cores: vec![flushing], ..Precision::default() };
    let problem: Problem = "gemm/f16,d=f32/1x2x1/normal/s0".parse().unwrap();
    let (small, normal) = (2f64.powi(-16), 2f64.powi(-10));
    let inputs = tensors(&problem, &[("a", &[small, normal]), ("b", &[1.0, 64.0])]);
    let passes = |d: f64| verdict_under(&precision, &problem, &inputs, &tensors(&problem, &[("d", &[d])])).passed();
    assert_eq!([small, 0.0, -small].map(|rest| passes(64.0 * normal + rest)), [true, true, false]);
}

#[test]
fn a_core_that_flushes_keeps_the_half_of_e2m1() {
    let flushing = MatrixCore { rounding: CoreRounding::Nearest, flushes: true, ..core("bf16", 4, 23) };
    let precision = Precision { matrix_cores: vec![flushing], ..Precision::default() };
    let problem: Problem = "gemm/e2m1,d=f32/1x32x1/trans_b=true,recipe=mxfp4/normal/s0".parse().unwrap();
    let (halves, ones) = ([0.5; 32], [1.0; 32]);
    let inputs = tensors(&problem, &[("a", &halves), ("b", &ones), ("a_scale_inv", &[1.0]), ("b_scale_inv", &[1.0])]);
    let passes = |d: f64| verdict_under(&precision, &problem, &inputs, &tensors(&problem, &[("d", &[d])])).passed();
    assert_eq!([16.0, 0.0].map(passes), [true, false]);
}
