//! Every code and every midpoint of every format.

use te_check_references::{Dtype, FloatFormat, Tensor};

const NARROW: [Dtype; 8] = [
    Dtype::F16,
    Dtype::Bf16,
    Dtype::E4m3Ocp,
    Dtype::E5m2Ocp,
    Dtype::E4m3Fnuz,
    Dtype::E5m2Fnuz,
    Dtype::E8m0,
    Dtype::E2m1,
];

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

fn codes(format: FloatFormat) -> std::ops::Range<u32> {
    0..1 << format.bits()
}

#[test]
fn the_landmarks_are_those_of_the_specifications() {
    let two = |exponent| 2f64.powi(exponent);
    for (format, top, max, least, nans, infinities) in [
        (FloatFormat::E4M3_OCP, 0x7E, 448.0, two(-9), &[0x7F, 0xFF][..], &[][..]),
        (FloatFormat::E5M2_OCP, 0x7B, 57344.0, two(-16), &[0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], &[0x7C, 0xFC]),
        (FloatFormat::E4M3_FNUZ, 0x7F, 240.0, two(-10), &[0x80], &[]),
        (FloatFormat::E5M2_FNUZ, 0x7F, 57344.0, two(-17), &[0x80], &[]),
        (FloatFormat::E8M0, 0xFE, two(127), two(-126), &[0xFF], &[]),
        (FloatFormat::E2M1, 7, 6.0, 0.5, &[], &[]),
    ] {
        let those = |test: fn(f64) -> bool| codes(format).filter(|&code| test(format.decode(code))).collect::<Vec<_>>();
        assert_eq!((format.decode(top), format.max(), format.decode(1)), (max, max, least), "{format:?}");
        assert_eq!((&those(f64::is_nan)[..], &those(f64::is_infinite)[..]), (nans, infinities), "{format:?}");
    }
    assert_eq!(
        [0, 1, 2, 3, 4, 5, 6, 15].map(|code| FloatFormat::E2M1.decode(code)),
        [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, -6.0]
    );
    assert_eq!(FloatFormat::E8M0.decode(0), two(-127));
}

#[test]
fn sixteen_bit_codes_agree_with_the_half_crate() {
    for code in 0..=u16::MAX {
        assert!(same(FloatFormat::F16.decode(code.into()), half::f16::from_bits(code).to_f64()), "{code:#x}");
        assert!(same(FloatFormat::BF16.decode(code.into()), half::bf16::from_bits(code).to_f64()), "{code:#x}");
    }
}

#[test]
fn every_code_survives_a_round_trip_and_a_tensor() {
    for dtype in NARROW {
        let format = dtype.format().unwrap();
        let tensor = Tensor::from_codes(dtype, &[codes(format).len()], |i| i as u64);
        for code in codes(format) {
            let value = format.decode(code);
            assert!(same(tensor.value(code as usize), value), "{dtype} {code:#x}");
            if value.is_nan() {
                assert!(format.decode(format.encode(value)).is_nan(), "{dtype} {code:#x}");
            } else if value.is_finite() || dtype.bits() > 8 {
                assert_eq!(format.encode(value), code, "{dtype} {value}");
            }
        }
        assert!(dtype == Dtype::E2m1 || format.decode(dtype.poison() as u32).is_nan(), "the poison of {dtype}");
    }
}

#[test]
fn every_midpoint_goes_to_the_even_code_and_its_neighbours_to_the_nearest() {
    for dtype in NARROW {
        let format = dtype.format().unwrap();
        for code in codes(format).take_while(|&code| format.decode(code) < format.max()) {
            let middle = (format.decode(code) + format.decode(code + 1)) / 2.0;
            let tie = if dtype == Dtype::E8m0 { code + 1 } else { code + code % 2 };
            // One f64 step from a midpoint is where rounding through f32 would go wrong.
            for (x, expected) in [(middle.next_down(), code), (middle, tie), (middle.next_up(), code + 1)] {
                assert_eq!((format.encode(x), format.round(x)), (expected, format.decode(expected)), "{dtype} {x:e}");
                assert!(
                    dtype == Dtype::E8m0 || format.decode(format.encode(-x)) == -format.decode(expected),
                    "{dtype} {x:e}"
                );
            }
        }
    }
}

#[test]
fn f32_agrees_with_the_hardware_in_every_binade() {
    let format = FloatFormat::F32;
    for code in (0..0x7F80_0000u32).step_by(4099).chain([0x007F_FFFF, 0x7F7F_FFFF]) {
        let value = f64::from(f32::from_bits(code));
        assert!(same(format.decode(code), value));
        let middle = value + format.ulp(value) / 2.0;
        for x in [value, middle.next_down(), middle, middle.next_up(), -middle] {
            assert_eq!(format.encode(x), (x as f32).to_bits(), "{x:e}");
        }
    }
}

#[test]
fn narrow_formats_saturate_and_wide_ones_overflow() {
    for dtype in NARROW.into_iter().filter(|&dtype| dtype != Dtype::E8m0) {
        let format = dtype.format().unwrap();
        let beyond = if dtype.bits() > 8 { f64::INFINITY } else { format.max() };
        let edge = format.max() + format.ulp(format.max()) / 2.0;
        assert_eq!(format.round(edge.next_down()), format.max(), "{dtype}");
        for x in [edge, 1e300, f64::INFINITY] {
            assert_eq!(
                (format.decode(format.encode(x)), format.decode(format.encode(-x))),
                (beyond, -beyond),
                "{dtype} {x}"
            );
        }
    }
    assert_eq!([FloatFormat::E4M3_OCP.encode(-1e-9), FloatFormat::E4M3_FNUZ.encode(-1e-9)], [0x80, 0]);
    assert_eq!(
        [FloatFormat::E8M0.encode(0.0), FloatFormat::E8M0.encode(1e300), FloatFormat::E2M1.encode(f64::NAN)],
        [0, 0xFE, 7]
    );
}

#[test]
fn tensors_hold_the_codes_that_their_formats_give() {
    for dtype in [Dtype::F32, Dtype::Bf16] {
        let format = dtype.format().unwrap();
        // Each of these codes, the midpoint above it, and the neighbours of both.
        let spaced = (0..=u32::from(u16::MAX)).map(|code| code << (format.bits() - 16));
        let pairs = spaced.chain([0x7F7F_FFFF >> (32 - format.bits())]).map(|code| format.decode(code));
        let marks = pairs.flat_map(|x| [x, x + format.ulp(x).copysign(x) / 2.0]);
        let values: Vec<_> = marks.flat_map(|x| [x.next_down(), x, x.next_up()]).chain([-f64::NAN, 1e300]).collect();
        let tensor = Tensor::from_fn(dtype, &[values.len()], |i| values[i]);
        assert!(tensor == Tensor::from_codes(dtype, &[values.len()], |i| format.encode(values[i]).into()), "{dtype}");
    }
}
