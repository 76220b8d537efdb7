//! `probe` recovers the figures that an arch file gives the emulated matrix cores, whatever they are.

mod common;

use common::{Scratch, assert_mentions};
use serde_yaml::Value;

fn cores(file: &str) -> Value {
    serde_yaml::from_str::<Value>(file).unwrap()["matrix_cores"].clone()
}

#[test]
fn every_built_in_arch_agrees_with_its_file() {
    let scratch = Scratch::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/suites/arch")).unwrap() {
        let arch = file.unwrap().path().file_stem().unwrap().display().to_string();
        let ran = scratch.run(&format!("probe --backend emu --arch {arch}")).expect(0);
        assert_mentions(&ran.stdout, &[&format!("arch: {arch}"), "emulated", "matrix_cores"]);
        assert_eq!(ran.stderr, "", "{arch}");
    }
}

#[test]
fn figures_that_no_built_in_arch_has_are_measured_and_the_file_loads() {
    let scratch = Scratch::new();
    for step in ["products: 4, fraction_bits: 23", "products: 8, fraction_bits: 27"] {
        let file = format!(
            "{{arch: sm77, vendor: nvidia, warp: 32, shared_memory: 65536, fp8: ocp, features: [mma],
              matrix_cores: [{{inputs: [f16, bf16], {step}}}]}}"
        );
        let measured = scratch.write("mine.yaml", &file).run("probe --backend emu --arch sm77 --suite mine.yaml");
        let measured = measured.expect(0).stdout;
        assert_eq!(cores(&measured), cores(&file));
        scratch.write("measured.yaml", measured).run("list --suite measured.yaml --arch sm77 --backend emu").expect(0);
    }
}

#[test]
fn a_recorded_step_is_held_to_its_bits() {
    // 1 + 1.5 * 2^-24. A core that truncates gives 1, and the nearest f32 is the next one up.
    let step = |d: &str| format!("3f800000 3fc00000 | 3f800000 33800000 | 00000000 | {d}\n");
    let scratch = Scratch::new();
    let replay =
        |text: &str| scratch.write("steps.txt", text).run("probe --backend emu --arch sm90 --replay bf16=steps.txt");
    assert_mentions(&replay(&step("3f800000")).expect(0).stdout, &["1 of 1 steps"]);
    assert_mentions(&replay(&step("3f800001")).expect(1).stdout, &["line 1 gives 3f800000, and not 3f800001"]);
    assert_mentions(&replay("3f800000 | nonsense").expect(2).stderr, &["steps.txt", "1"]);
    replay("").expect(2);
}
