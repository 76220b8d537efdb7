//! A default build, on a machine whose driver lists an AMD GPU.
#![cfg(not(feature = "hip"))]

mod common;

use common::{Scratch, assert_mentions};

#[test]
fn it_says_how_to_get_the_hip_backend_and_does_not_emulate_in_its_place() {
    let scratch = Scratch::new();
    let properties = "lds_size_in_kb 64\nwave_front_size 64\ngfx_target_version 90402\ndrm_render_minor 128\n";
    scratch.write("sys/class/kfd/kfd/topology/nodes/0/properties", properties).write("dev/dri/renderD128", "");
    scratch.write("suite.yaml", "tests: {op: transpose, shape: 3x5}");
    let machine = format!("'LD_PRELOAD={}' HIP_VISIBLE_DEVICES=0", scratch.stand_in("kfd.cpp", "kfd.so").display());
    let run = |command: &str| scratch.run_with(&machine, &format!("{command} --suite suite.yaml"));

    assert_mentions(&run("run").expect(2).stderr, &["--features hip", "--backend emu"]);
    assert_mentions(&run("list").expect(0).stdout, &["/gfx942/hip"]);
    run("run --backend emu").expect(0);
}
