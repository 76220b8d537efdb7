//! `te-check check` passes a file only if all that the file asks about was judged.

mod common;

use std::fs::File;
use std::io::Write;
use std::process::Command;

use common::{Ran, Scratch, assert_mentions};
use serde_json::{Value, json};

/// A name, a shape and the values, which repeat to fill the shape.
type Stated<'a> = (&'a str, &'a [usize], &'a [f32]);

const NAN: f32 = f32::NAN;
/// A LayerNorm of this row has mean 0 and, with no `eps`, deviation 1.
const ROW: &[f32] = &[1.0, -1.0];
const NORM_INPUTS: [Stated; 3] = [("x", &[2, 4], ROW), ("gamma", &[4], &[1.0]), ("beta", &[4], &[0.0])];
const Y: Stated = ("y", &[2, 4], ROW);
const MU: Stated = ("mu", &[2], &[0.0]);
const RSIGMA: Stated = ("rsigma", &[2], &[1.0]);
const PRODUCT: [Stated; 3] = [("a", &[2, 2], &[1.0]), ("b", &[2, 2], &[1.0]), ("d", &[2, 2], &[2.0])];

fn header(entries: &Value) -> Vec<u8> {
    let text = entries.to_string();
    [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat()
}

/// A name may start with a dtype other than f32, as in `F64 bias`.
fn check(metadata: Value, tensors: &[Stated]) -> Ran {
    let (mut entries, mut data) = (json!({"__metadata__": metadata}), Vec::new());
    for &(name, shape, values) in tensors {
        let ((dtype, name), start) = (name.split_once(' ').unwrap_or(("F32", name)), data.len());
        for &value in values.iter().cycle().take(shape.iter().product()) {
            match dtype {
                "F64" => data.extend(f64::from(value).to_le_bytes()),
                "I64" => data.extend((value as i64).to_le_bytes()),
                "F8_E4M3" => data.push(value as u8),
                _ => data.extend(value.to_le_bytes()),
            }
        }
        entries[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]});
    }
    Scratch::new().write("case", [header(&entries), data].concat()).run("check case")
}

fn op(name: &str, params: Value) -> Value {
    json!({"op": name, "params": params.to_string()})
}

fn layernorm(outputs: &[Stated]) -> Ran {
    check(op("layernorm_fwd", json!({"eps": 0})), &[&NORM_INPUTS, outputs].concat())
}

#[track_caller]
fn assert_unjudged(ran: Ran, parts: &[&str]) {
    let ran = ran.expect(2);
    assert!(!ran.stdout.contains("PASS"), "{}", ran.stdout);
    assert_mentions(&ran.stderr, parts);
}

#[test]
fn a_side_output_may_be_left_out_and_a_main_output_may_not() {
    layernorm(&[Y, MU, RSIGMA]).expect(0);
    layernorm(&[Y]).expect(0);
    assert_unjudged(layernorm(&[MU, RSIGMA]), &["the output `y` of layernorm_fwd is missing"]);

    // 0x7E is 448, the largest e4m3 value.
    let cast = [("x", &[1, 4][..], &[448.0][..]), ("F8_E4M3 y", &[1, 4], &[126.0])];
    check(op("quantize", json!({})), &cast).expect(0);
    assert_unjudged(
        check(op("quantize", json!({"recipe": "current"})), &cast),
        &["`scale_inv` of quantize is missing"],
    );

    let norm = [("x", &[4][..], &[1.0][..]), ("norm", &[1], &[2.0])];
    check(op("l2norm", json!({})), &norm).expect(0);
    assert_unjudged(check(op("l2norm", json!({"per_tensor": true})), &norm), &["`norms` of l2norm is missing"]);
}

#[test]
fn cross_entropy_needs_its_gradient_only_with_dloss() {
    let forward = [("logits", &[1, 2][..], &[0.0][..]), ("I64 target", &[1], &[0.0]), ("loss", &[1], &[2f32.ln()])];
    check(op("cross_entropy", json!({})), &forward).expect(0);
    let with_dloss = [&forward[..], &[("dloss", &[1], &[1.0])]].concat();
    assert_unjudged(check(op("cross_entropy", json!({})), &with_dloss), &["`dlogits` of cross_entropy is missing"]);
}

#[test]
fn a_layer_needs_its_results() {
    let inputs = [("x", &[2, 2][..], &[1.0][..]), ("weight", &[2, 2], &[1.0]), ("dy", &[2, 2], &[1.0])];
    let gradients = [("dx", &[2, 2][..], &[2.0][..]), ("dweight", &[2, 2], &[2.0]), ("dbias", &[2], &[2.0])];
    let with = |count: usize| check(op("linear_bwd", json!({})), &[&inputs, &gradients[..count]].concat());
    with(3).expect(0);
    assert_mentions(&with(2).expect(0).stdout, &["it has no `dbias`, so it is judged as a layer with no `bias`"]);
    assert_unjudged(with(1), &["`dweight` of linear_bwd is missing"]);
}

#[test]
fn an_unknown_tensor_is_harmless_only_beside_every_output() {
    let step: Stated = ("F64 step", &[], &[7.0]);
    assert_mentions(&layernorm(&[Y, MU, RSIGMA, step]).expect(0).stdout, &["not used by layernorm_fwd", "`step`"]);
    assert_unjudged(layernorm(&[("out", &[2, 4], &[0.0]), MU, RSIGMA]), &["no tensor `out`", "did you mean `y`?"]);
    assert_unjudged(layernorm(&[("out", &[2, 4], &[0.0])]), &["no tensor `out`", "did you mean `y`?"]);
    assert_unjudged(layernorm(&[Y, MU, ("rstd", &[2], &[9.0])]), &["no tensor `rstd`", "did you mean `rsigma`?"]);
    assert_unjudged(layernorm(&[Y, MU, ("F64 rstd", &[2], &[9.0])]), &["no tensor `rstd`"]);
    assert_unjudged(layernorm(&[Y, MU, RSIGMA, ("scale_inv", &[1], &[9.0])]), &["`scale_inv` is not judged"]);
}

#[test]
fn a_kernel_that_ignores_an_input_does_not_pass_because_the_input_is_misspelt() {
    let with = |name, shape| check(op("gemm", json!({})), &[&PRODUCT[..], &[(name, shape, &[5.0])]].concat());
    with("bias", &[2]).expect(1);
    with("debug", &[2]).expect(0);
    assert_unjudged(with("bais", &[2]), &["did you mean `bias`?"]);
    assert_unjudged(with("fc1.bias", &[2]), &["did you mean `bias`?"]);
    assert_unjudged(with("scale_a", &[1]), &["did you mean `a_scale_inv`?"]);
    with("F64 bias", &[2]).expect(1);
}

#[test]
fn a_setting_in_the_wrong_place_does_not_take_its_default() {
    let with = |key: &str, value: Value| check(json!({"op": "gemm", key: value}), &PRODUCT);
    with("params", json!("{\"alpha\": 3}")).expect(1);
    with("params", json!({"alpha": 3})).expect(1);
    with("format", json!("pt")).expect(0);
    assert_unjudged(with("params", json!("{\"alhpa\": 3}")), &["did you mean `alpha`?"]);
    assert_unjudged(with("parameters", json!("{\"alpha\": 3}")), &["did you mean `params`?"]);
    assert_unjudged(with("alpha", json!("3")), &["only inside `params`"]);
    assert_unjudged(with("Arch", json!("cpu")), &["did you mean `arch`?"]);
    for arch in [json!(""), json!("sm9"), json!(90)] {
        assert_unjudged(with("arch", arch), &["unknown arch"]);
    }
}

#[test]
fn a_wrong_output_is_shown_even_where_another_is_missing() {
    let wrong: Stated = ("mu", &[2], &[5.0]);
    layernorm(&[Y, wrong]).expect(1);
    let ran = layernorm(&[wrong]).expect(2);
    assert_mentions(&ran.stdout, &["FAIL case", "2 of 2 elements"]);
}

#[test]
fn a_file_in_which_no_finite_number_of_a_main_output_is_judged_does_not_pass() {
    let rmsnorm = |shape: &[usize], x: &[f32], gamma: f32, y: &[f32], more: &[Stated]| {
        let tensors = [("x", shape, x), ("gamma", &shape[1..], &[gamma]), ("y", shape, y)];
        check(op("rmsnorm_fwd", json!({"eps": 0})), &[&tensors, more].concat())
    };
    assert_unjudged(rmsnorm(&[2, 4], &[NAN], 1.0, &[NAN], &[]), &["nothing in `y`", "NaN or infinite"]);
    assert_unjudged(rmsnorm(&[2, 4], ROW, NAN, &[NAN], &[RSIGMA]), &["nothing in `y`", "NaN or infinite"]);
    assert_unjudged(rmsnorm(&[2, 4], &[1e20], 1.0, &[77.0], &[]), &["nothing in `y`", "any value would pass"]);
    assert_unjudged(rmsnorm(&[2, 1], &[NAN, 1e20], 1.0, &[NAN, 77.0], &[]), &["nothing in `y`"]);
    assert_unjudged(rmsnorm(&[0, 4], ROW, 1.0, ROW, &[]), &["nothing in `y`", "no elements"]);
    // A lost NaN is still wrong, one finite row is enough, and so is a reference of exactly zero.
    rmsnorm(&[2, 4], &[NAN], 1.0, &[0.0], &[]).expect(1);
    rmsnorm(&[2, 1], &[NAN, 1.0], 1.0, &[NAN, 1.0], &[]).expect(0);
    rmsnorm(&[2, 4], ROW, 0.0, &[0.0], &[]).expect(0);

    let far_from_zero = [
        ("x", &[2, 4096][..], &[10000.125, 9999.875][..]),
        ("gamma", &[4096], &[1.0]),
        ("beta", &[4096], &[0.0]),
        ("y", &[2, 4096], &[0.0]),
    ];
    assert_unjudged(check(op("layernorm_fwd", json!({})), &far_from_zero), &["nothing in `y`"]);
}

#[test]
fn a_sum_over_one_nan_may_be_nan_while_a_larger_output_is_judged() {
    let tensors = [
        ("logits", &[2, 2][..], &[NAN, NAN, 0.0, 0.0][..]),
        ("I64 target", &[2], &[0.0]),
        ("dloss", &[1], &[1.0]),
        ("loss", &[1], &[NAN]),
        ("dlogits", &[2, 2], &[NAN, NAN, -0.5, 0.5]),
    ];
    check(op("cross_entropy", json!({"reduction": "sum"})), &tensors).expect(0);
}

/// The file is sparse, and most of it is a tensor that the op does not use, so that the test is quick. The address
/// space that it needs is that of any file of this size.
#[test]
fn a_file_of_1_gib_is_judged_within_2_gib_of_address_space() {
    const SIZE: usize = 1 << 30;
    let scratch = Scratch::new();
    let part = |shape: usize, start: usize| json!({"dtype": "F32", "shape": [shape], "data_offsets": [start, start + 4 * shape]});
    let entries = json!({
        "__metadata__": op("activation_fwd", json!({"act": "relu"})),
        "x": part(1, 0), "y": part(1, 4), "other": part(SIZE / 4, 8),
    });
    for (y, code) in [(3f32, 0), (4.0, 1)] {
        let start = [&header(&entries)[..], &3f32.to_le_bytes(), &y.to_le_bytes()].concat();
        let mut file = File::create(scratch.path("big")).unwrap();
        file.write_all(&start).and_then(|()| file.set_len((start.len() + SIZE) as u64)).unwrap();
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -v 2097152 && exec \"$0\" check big", env!("CARGO_BIN_EXE_te-check")]);
        common::finish(limited.current_dir(scratch.path("")).env("RAYON_NUM_THREADS", "64")).expect(code);
    }
}
