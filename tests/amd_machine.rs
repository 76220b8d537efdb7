//! A machine whose driver lists an AMD GPU, with ROCm in one place or another.

mod common;

use common::hip::{GFX942, libraries};
use common::{Ran, Scratch, assert_mentions};

fn run(scratch: &Scratch, variables: &str, command: &str) -> Ran {
    let properties = "lds_size_in_kb 64\nwave_front_size 64\ngfx_target_version 90402\ndrm_render_minor 128\n";
    scratch.write("sys/class/kfd/kfd/topology/nodes/0/properties", properties).write("dev/dri/renderD128", "");
    scratch.write("suite.yaml", "tests: {op: transpose, shape: 3x5}");
    let driver = format!("'LD_PRELOAD={}'", scratch.stand_in("kfd.cpp", "kfd.so").display());
    let machine =
        format!("{driver} LD_LIBRARY_PATH= ROCM_PATH= HIP_PATH= STAND_IN_GPUS={GFX942} HIP_VISIBLE_DEVICES=0");
    scratch.run_with(&format!("{machine} {variables}"), &format!("{command} --suite suite.yaml"))
}

/// Copies the stand-ins into `folder`, under names with a version, as packages without headers have them.
fn install(scratch: &Scratch, folder: &str) {
    for name in ["libamdhip64.so", "libhiprtc.so.6", "libamd_comgr.so.2"] {
        let versioned = if name.ends_with(".so") { format!("{name}.6") } else { name.to_owned() };
        scratch.write(&format!("{folder}/{versioned}"), std::fs::read(libraries().join(name)).unwrap());
    }
}

#[test]
fn without_rocm_it_says_so_and_does_not_emulate_in_its_place() {
    let scratch = Scratch::new();
    assert_mentions(&run(&scratch, "", "run").expect(2).stderr, &["ROCM_PATH", "--backend emu"]);
    assert_mentions(&run(&scratch, "", "list").expect(0).stdout, &["/gfx942/hip"]);
    run(&scratch, "", "run --backend emu").expect(0);
}

#[test]
fn rocm_is_found_by_its_variable_and_in_a_wheel() {
    for (folder, variables) in [("rocm/lib", "ROCM_PATH=rocm"), ("site/_rocm_sdk_core/lib", "PYTHONPATH=site")] {
        let scratch = Scratch::new();
        install(&scratch, folder);
        assert_mentions(&run(&scratch, variables, "run").expect(0).stdout, &["gfx942/hip", "PASSED: 1 pass"]);
    }
}
