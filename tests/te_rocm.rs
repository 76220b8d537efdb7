//! The `te` backend on a stand-in with the signatures of ROCm's releases, and the stand-in HIP runtime.

mod common;

use std::process::Command;

use common::hip::{GFX942, libraries, machine};
use common::{Scratch, assert_mentions, finish};
use te_check_reports::{FailureKind, Status};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand_ins/te");

#[test]
fn a_rocm_build_runs_on_hip_with_its_own_fp8_and_names() {
    for minor in [6, 8] {
        let (scratch, runtime) = (Scratch::new(), libraries().display());
        // An old-style run path comes before LD_LIBRARY_PATH, which may hold the real runtime.
        let options = format!("-std=c++17 -shared -fPIC -DROCM -DMINOR={minor} -lamdhip64 -Wl,--disable-new-dtags");
        let mut compiler = Command::new("c++");
        compiler.arg(format!("{SOURCES}/library.cpp")).args(options.split(' ')).arg("-o").arg(scratch.path("te.so"));
        finish(compiler.args([format!("-L{runtime}"), format!("-Wl,-rpath,{runtime}")])).expect(0);
        let run = |variables: &str, arguments: &str| {
            scratch.run_with(
                &format!("{} {variables}", machine(&[GFX942])),
                &format!("run --te-lib te.so --te-version 2.{minor} {arguments}"),
            )
        };

        let ran = run("", &format!("--suite {SOURCES}/suite.yaml")).expect(0);
        assert_mentions(&ran.stdout, &["gfx942/te", &format!("transformer_engine 2.{minor}")]);
        for record in scratch.results().cases {
            assert_eq!(record.status, Status::Pass, "{}: {:?}", record.case.id, record.reason);
            assert_eq!(record.path.as_deref(), (record.case.op == "attention_fwd").then_some("CK"));
        }
        assert_eq!(scratch.record("pow2").case.dtypes["y"], "e4m3fnuz");

        let ran = run("", "--case quantize/bf16,y=e4m3fn/3x5/normal/s0/gfx942/te").expect(2);
        assert_mentions(&ran.stderr, &["the C API has no e4m3fn on this GPU"]);
        run("STAND_IN_FAULT=error", "--case transpose/bf16/3x5/normal/s0/gfx942/te").expect(1);
        assert_eq!(scratch.record("transpose").kind, Some(FailureKind::Crash));
    }
}
