//! `te-check mutate`, and the tensors past 2^32 elements that the overflow faults need.

mod common;

use common::{Ran, Scratch, assert_mentions};

const SUITE: &str = "tests: [{op: dequantize, shape: 4x32}, {op: dequantize, level: 2, shape: 20x77, fill: wide}]";

fn mutate(patches: &[(&str, &str)], options: &str) -> Ran {
    let fault = |&(name, new): &(&str, &str)| {
        format!("- {{name: {name}, patch: {{file: quantize.cu, old: 'values[i] *= scale_inv', new: '{new}'}}}}\n")
    };
    let scratch = Scratch::new();
    scratch
        .write("s.yaml", SUITE)
        .write("f.yaml", format!("faults:\n{}", patches.iter().map(fault).collect::<String>()));
    scratch.run(&format!("mutate --suite s.yaml --faults f.yaml --backend emu --arch sm90 {options}"))
}

#[test]
fn each_fault_gets_its_first_level_and_a_survivor_fails_the_run() {
    let faults =
        [("tail", "values[i] *= args.cols % 16 ? 2 : scale_inv"), ("slight", "values[i] *= scale_inv * 1.004f")];
    let printed = mutate(&faults, "--compare").expect(0).stdout;
    let slight = "missed by Transformer Engine's tolerances and torch.testing.assert_close";
    assert_mentions(
        &printed,
        &["caught at level 2: tail", "caught at level 1: slight", slight, "catch 1 of those 2", "(emulated)"],
    );
    assert_mentions(&mutate(&faults, "--level 1").expect(1).stdout, &["SURVIVED: tail", "1 survived"]);
}

#[test]
fn a_fault_that_does_not_compile_or_apply_is_an_error_and_no_catch() {
    assert_mentions(&mutate(&[("broken", "values[i] *=")], "").expect(2).stderr, &["broken does not compile"]);
    let scratch = Scratch::new();
    scratch.patch_kernel("rope.cu", "cosf(angle)", "cosf(+angle)");
    let error = scratch.run("mutate --backend emu --level 1 --kernels kernels --fault e8m0-ends").expect(2).stderr;
    assert_mentions(&error, &["narrow-sine no longer applies", "0 times"]);
}

#[test]
fn the_built_in_catalogue_applies_and_says_what_a_selection_cannot_reach() {
    let ran = Scratch::new()
        .run("mutate --backend emu --arch sm90 --fault one-pass-variance 'index overflow' warps-of-32 grid-barrier");
    assert_mentions(
        &ran.expect(0).stdout,
        &["1 caught (1 at level 1), 0 survived, 5 not run, 1 not re-created", "too large to emulate"],
    );
}

#[test]
fn a_problem_that_cannot_be_repeated_is_refused() {
    let error = Scratch::new().run("list --case layernorm_bwd/bf16/8x8/mode=huge/normal/s0/sm90/cuda").expect(2).stderr;
    assert_mentions(&error, &["`dgamma` does not repeat with `rows`"]);
}
