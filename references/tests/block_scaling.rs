//! The block recipes against values worked out by hand.

mod common;

use common::accepts;
use te_check_references::ops::scaling::{Recipe, ScaleGrid, ScaleLayout};

fn line<const N: usize>(start: &[f64]) -> [f64; N] {
    std::array::from_fn(|i| start.get(i).copied().unwrap_or(0.0))
}

#[test]
fn the_swizzle_is_transformer_engines() {
    let grid = ScaleGrid::new(Recipe::Mxfp8, ScaleLayout::Swizzled, 256, 256);
    let places = [(1, 0), (32, 0), (127, 3), (0, 4), (128, 0)];
    assert_eq!(places.map(|(line, block)| grid.offset(line, block)), [16, 4, 511, 512, 1024]);
    let mut all: Vec<_> = grid.offsets().collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..2048));
}

#[test]
fn the_column_wise_copy_has_blocks_of_its_own_unless_they_are_square() {
    let x = [("x", &[7.0, 14.0, 28.0, 3.5][..])];
    let both = |recipe: &str, y: &[f64], scales: &[f64], y_t: &[f64], scales_t: &[f64]| {
        let outputs = [("y", y), ("scale_inv", scales), ("y_t", y_t), ("scale_inv_t", scales_t)];
        accepts(&format!("quantize/f32/2x2/recipe={recipe},direction=both"), &x, &outputs)
    };
    let (y, fine, coarse) = ([224.0, 448.0, 448.0, 56.0], 1.0 / 32.0, 1.0 / 16.0);
    assert!(both("block_1x128", &y, &[fine, coarse], &[112.0, 448.0, 448.0, 112.0], &[coarse, fine]));
    assert!(!both("block_1x128", &y, &[fine, coarse], &[224.0, 448.0, 448.0, 56.0], &[coarse, fine]));
    assert!(both("block_128x128", &[112.0, 224.0, 448.0, 56.0], &[coarse], &[112.0, 448.0, 224.0, 56.0], &[coarse]));
}

#[test]
fn a_fused_scale_may_be_either_of_two_and_the_data_must_fit_the_one_returned() {
    // rsigma is within a few ULPs of 1, so the amax is on both sides of 448.
    let inputs = [("x", &[1.0][..]), ("gamma", &[448.0])];
    let with = |scale: f64, y: f64| {
        accepts("rmsnorm_fwd/f32,y=e4m3/1x1/eps=0,recipe=mxfp8", &inputs, &[("scale_inv", &[scale]), ("y", &[y])])
    };
    assert_eq!([with(1.0, 448.0), with(2.0, 224.0), with(2.0, 448.0), with(4.0, 112.0)], [true, true, false, false]);
}

#[test]
fn each_rounding_of_an_mxfp4_scale() {
    let with = |rounding: &str, amax: f64, scale: f64, y: f64| {
        let (x, y) = (line::<32>(&[amax]), line::<32>(&[y]));
        let id = format!("quantize/f32,y=e2m1/1x32/recipe=mxfp4,scale_rounding={rounding}");
        accepts(&id, &[("x", &x)], &[("y", &y), ("scale_inv", &[scale])])
    };
    // 2.75 / 6 lies between 0.25 and 0.5. Rounding that down would clip the amax to 1.5.
    assert!(with("usual", 2.75, 0.5, 6.0) && !with("usual", 2.75, 0.25, 6.0));
    // The OCP's rule clips 6.5 and 7.5 to 6. `even` first rounds 7.5 up to 8, and `ceil` never clips.
    assert!(with("floor", 6.5, 1.0, 6.0) && with("even", 6.5, 1.0, 6.0) && with("ceil", 6.5, 2.0, 3.0));
    assert!(with("floor", 7.5, 1.0, 6.0) && with("even", 7.5, 2.0, 4.0) && !with("floor", 7.5, 2.0, 4.0));
}

#[test]
fn a_scale_for_each_row_serves_the_whole_row() {
    let x = [line::<200>(&[7.0]).into_iter().rev().collect(), line::<200>(&[14.0, 3.5]).to_vec()].concat();
    let y = [line::<200>(&[448.0]).into_iter().rev().collect(), line::<200>(&[448.0, 112.0]).to_vec()].concat();
    let with = |scales: &[f64]| {
        accepts("quantize/f32/2x200/recipe=per_row", &[("x", &x)], &[("y", &y), ("scale_inv", scales)])
    };
    assert!(with(&[1.0 / 64.0, 1.0 / 32.0]) && !with(&[1.0 / 32.0; 2]));
}

#[test]
fn nvfp4_has_two_levels_of_scales() {
    let x = [line::<16>(&[42.0, -18.0, 2.0, 34.0]), line(&[21.0, 7.0])].concat();
    let with = |y: &[f64], scales: &[f64]| {
        let y = [line::<16>(y), line(&[6.0, 2.0])].concat();
        accepts(
            "quantize/f32,y=e2m1/2x16/recipe=nvfp4",
            &[("x", &x)],
            &[("y", &y), ("scale_inv", scales), ("amax", &[42.0])],
        )
    };
    // The global scale is 64, so a step of the first block is 7, and one of the second 3.5.
    assert!(with(&[6.0, -3.0, 0.5, 4.0], &[448.0, 224.0]));
    assert!(!with(&[6.0, -3.0, 0.5, 4.0], &[448.0, 448.0]) && !with(&[6.0, -2.0, 0.5, 4.0], &[448.0, 224.0]));
}

#[test]
fn the_hadamard_transform_has_its_fixed_signs() {
    // Element 3 is negated, and spreads over row 3 of the matrix, whose signs repeat as + - - +.
    let x = line::<16>(&[0.0, 0.0, 0.0, 8.0]);
    let with = |sign: f64| {
        let y_t = [sign * 6.0, -sign * 6.0, -sign * 6.0, sign * 6.0].repeat(4);
        let id = "quantize/bf16,y=e2m1/16x1/recipe=nvfp4,direction=colwise,hadamard=true";
        accepts(id, &[("x", &x)], &[("y_t", &y_t), ("amax_t", &[2.0]), ("scale_inv_t", &[448.0])])
    };
    assert_eq!([with(-1.0), with(1.0)], [true, false]);
}

#[test]
fn the_end_codes_of_e8m0_are_a_tiny_scale_and_nan() {
    let with = |scale: f64, y: f64| {
        accepts("dequantize/e4m3,y=f32/1x1/recipe=mxfp8", &[("x", &[1.0]), ("scale_inv", &[scale])], &[("y", &[y])])
    };
    let least = 2f64.powi(-127);
    assert_eq!(
        [with(least, least), with(least, 0.0), with(f64::NAN, f64::NAN), with(f64::NAN, f64::INFINITY)],
        [true, false, true, false]
    );
}
