//! The parts of the kernels' prelude that no reference judges: its own elementary functions, and the MFMA twins.

mod common;

use std::process::Command;

use common::{Scratch, finish};
use itertools::Itertools;
use te_check_reports::Status;

/// Compiles and runs a program of tests/prelude/, and returns what it prints.
fn run(program: &str, options: &str, argument: &str) -> String {
    let (scratch, root) = (Scratch::new(), env!("CARGO_MANIFEST_DIR"));
    let mut compile = Command::new("c++");
    compile.args(["-std=c++17", "-O2", "-w", "-fno-strict-aliasing"]).args(options.split_whitespace());
    compile.arg(format!("-I{root}/kernels")).arg(format!("{root}/tests/prelude/{program}"));
    finish(compile.arg("-o").arg(scratch.path("program"))).expect(0);
    finish(Command::new(scratch.path("program")).arg(argument)).expect(0).stdout
}

#[test]
fn the_elementary_functions_are_all_but_correctly_rounded() {
    let report = run("elementary.cpp", "", "2039");
    assert_eq!(report.lines().count(), 8);
    for (name, ulps) in report.lines().filter_map(|line| line.split_once(' ')) {
        assert!((0.49..0.51).contains(&ulps.parse::<f64>().unwrap()), "{name} is off by {ulps} ULP");
    }
}

/// The twins go from an element to its register. This goes from a register to its element, as
/// `matrix_calculator.py --detail-instruction` states that direction.
#[test]
fn the_mfma_twins_have_the_layouts_of_amds_calculator() {
    let common = "-DTE_TARGET_EMU -DTE_WARP=64 -DTE_HAS_MFMA -DTE_HAS_FP8";
    for flavour in ["-DTE_HAS_FNUZ -DE4M3=e4m3fnuz -DE5M2=e5m2fnuz", "-DE4M3=e4m3fn -DE5M2=e5m2ocp"] {
        let report = run("mfma.cpp", &format!("{common} {flavour}"), "");
        assert_eq!(report.lines().count(), 8);
        for (name, numbers) in report.lines().filter_map(|line| line.split_once(' ')) {
            let mut numbers = numbers.split(' ').map(|number| number.parse::<i32>().expect(name));
            let depth = numbers.next().unwrap() as usize;
            let [a, b] = [(); 2].map(|()| {
                let (mut lines, in_lane) = (vec![vec![0; depth]; 16], depth / 4);
                for (lane, item) in (0..64).cartesian_product(0..in_lane) {
                    lines[lane % 16][in_lane * (lane / 16) + item] = numbers.next().unwrap();
                }
                lines
            });
            let expected = (0..64).cartesian_product(0..4).map(|(lane, register)| {
                let (i, j) = (4 * (lane / 16) + register, lane % 16);
                numbers.next().unwrap() + a[i].iter().zip(&b[j]).map(|(a, b)| a * b).sum::<i32>()
            });
            assert_eq!(expected.collect_vec(), numbers.collect_vec(), "{name} with {flavour}");
        }
    }
}

#[test]
fn emu_runs_the_amd_code_so_a_slip_in_that_fails_as_gfx942_alone() {
    let slips = [
        ("prelude/mfma.h", "(16x16x16bf16_1k, first, second", "(16x16x16bf16_1k, second, first", "bf16"),
        ("prelude/mfma.h", "(16x16x32_bf8_fp8,", "(16x16x32_fp8_bf8,", "{a: e4m3, b: e5m2, d: bf16}"),
        ("prelude/mma.h", "return 2 * part() + index;", "return part() + index;", "f16"),
    ];
    for (file, old, new, dtype) in slips {
        let scratch = Scratch::new();
        scratch.patch_kernel(file, old, new);
        scratch.write("suite.yaml", format!("tests: {{op: gemm, dtype: {dtype}, shape: 20x70x33}}"));
        scratch.run("run --suite suite.yaml --backend emu --arch sm90,gfx942 --kernels kernels").expect(1);
        assert_eq!(["sm90", "gfx942"].map(|arch| scratch.record(arch).status), [Status::Pass, Status::Fail], "{new}");
    }
}

#[test]
fn an_arch_with_no_matrix_instruction_multiplies_by_shuffles() {
    let scratch = Scratch::new();
    for warp in [32, 64] {
        let arch = format!("{{arch: plain{warp}, vendor: amd, warp: {warp}, shared_memory: 65536, fp8: ocp}}");
        scratch.write(&format!("suite/plain{warp}.yaml"), arch);
    }
    scratch.write("suite/tests.yaml", "tests: {op: gemm, dtype: [f16, e4m3], shape: 20x70x45}");
    scratch.run("run --suite suite --backend emu --arch plain32,plain64").expect(0);
    assert_eq!(scratch.results().counts().of(Status::Pass), 4);
}
