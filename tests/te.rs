//! The `te` backend, against a stand-in for the library on a stand-in for a GPU.

mod common;

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use common::{Ran, Scratch, assert_mentions, finish};
use te_check_reports::{FailureKind, Status};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand_ins/te");
const TRANSPOSE: &str = "--case transpose/bf16/3x5/normal/s0/sm90/te";

/// Compiles a stand-in once for all tests.
fn built(name: &str, source: &str, options: &[String]) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("te").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-shared", "-fPIC", "-o"]).arg(&path).arg(Path::new(SOURCES).join(source));
        finish(compiler.args(options)).expect(0);
        path
    };
    BUILT.lock().unwrap().entry(name.to_owned()).or_insert_with(compile).clone()
}

fn cuda() -> PathBuf {
    built("cuda.so", "cuda.cpp", &["-Wl,-soname,libcudart.so.13".to_owned()])
}

/// Release 2.`minor`. Like the real one, it needs a library that the loader does not find.
fn library(minor: u32) -> PathBuf {
    let cudnn = built("cudnn.so", "cudnn.cpp", &["-Wl,-soname,libcudnn_stand_in.so.9".to_owned()]);
    let needs = [cuda(), cudnn].map(|path| path.display().to_string());
    let options = [&[format!("-DMINOR={minor}"), "-Wl,--no-as-needed".to_owned()], &needs[..]].concat();
    built(&format!("te-{minor}.so"), "library.cpp", &options)
}

/// A machine with one GPU, and a Python whose packages are in `site/`.
struct Machine(Scratch);

impl Machine {
    fn new() -> Self {
        let machine = Self(Scratch::new());
        for name in ["libcuda.so", "libcuda.so.1", "libnvrtc.so.13"] {
            machine.link(&cuda(), &format!("driver/{name}"));
        }
        machine.0.write_program(
            "python",
            format!("#!/bin/sh\nPYTHONPATH={} exec python3 -S \"$@\"\n", machine.0.path("site").display()),
        );
        machine
    }

    fn link(&self, target: &Path, name: &str) {
        std::fs::create_dir_all(self.0.path(name).parent().unwrap()).unwrap();
        symlink(target, self.0.path(name)).unwrap();
    }

    /// The library alone, as `te.so`, with what it needs in a wheel.
    fn with_library(minor: u32) -> Self {
        let machine = Self::new();
        std::fs::copy(library(minor), machine.0.path("te.so")).unwrap();
        machine.link(&library(minor).with_file_name("cudnn.so"), "site/nvidia/cudnn/lib/libcudnn_stand_in.so.9");
        machine
    }

    fn with_wheel(minor: u32, version: &str) -> Self {
        let (machine, inside) = (Self::with_library(minor), "transformer_engine/wheel_lib/libtransformer_engine.so");
        machine.0.write(&format!("site/{inside}"), std::fs::read(library(minor)).unwrap());
        machine.0.write(&format!("site/transformer_engine_cu13-{version}.dist-info/RECORD"), format!("{inside},,\n"));
        machine
    }

    /// The same with its headers, as real wheels have them.
    fn with_headers(minor: u32, version: &str) -> Self {
        let (machine, folder) = (Self::with_wheel(minor, version), "site/transformer_engine/common/include");
        let header = format!("#define MINOR {minor}\n{}", include_str!("stand_ins/te/declarations.h"));
        machine.0.write(&format!("{folder}/transformer_engine/transformer_engine.h"), header);
        machine
    }

    fn run(&self, variables: &str, arguments: &str) -> Ran {
        let inherited = std::env::var("LD_LIBRARY_PATH").map(|path| format!(":{path}")).unwrap_or_default();
        let variables = format!("'LD_LIBRARY_PATH=driver{inherited}' TE_CHECK_PYTHON=./python {variables}");
        self.0.run_with(&variables, &format!("run {arguments}"))
    }

    /// The reason why each case was unsupported, once. All others must have passed.
    fn refusals(&self) -> Vec<String> {
        let others = self.0.results().cases.into_iter().filter(|record| record.status != Status::Pass);
        let mut reasons: Vec<_> = others.map(|record| record.reason.unwrap_or(record.case.id)).collect();
        reasons.sort();
        reasons.dedup();
        reasons
    }
}

#[test]
fn each_release_is_called_by_its_own_signatures() {
    for (minor, version) in [(6, "2.6.0.post1"), (11, "2.11.0"), (15, "2.15.0")] {
        let machine = Machine::with_wheel(minor, version);
        let ran = machine.run("", &format!("--backend te --suite {SOURCES}/suite.yaml")).expect(0);
        assert_mentions(&ran.stdout, &[&format!("transformer_engine {version}"), "cudnn 9.19.2"]);
        assert_eq!(machine.refusals(), [""; 0], "{version}");
    }
}

#[test]
fn a_build_is_called_as_its_own_headers_declare_whatever_its_version() {
    let rope = format!("--backend te --suite {SOURCES}/suite.yaml --filter 'rope*'");
    // Both call themselves the same version, and lie on either side of a change of the function.
    for minor in [9, 10] {
        let between = Machine::with_headers(minor, "2.10.0.dev0+1a2b3c");
        between.run("", &rope).expect(0);
        assert_eq!(between.refusals(), [""; 0]);
    }
    let future = Machine::with_headers(99, "3.1.0");
    future.run("", TRANSPOSE).expect(0);
    future.run("", &rope).expect(2);
    let refusal = "nvte_fused_rope_backward of this build takes `float novelty`, which te-check cannot supply";
    assert_eq!(future.refusals(), [refusal]);
}

#[test]
fn ops_lists_the_functions_that_no_op_calls() {
    let machine = Machine::with_headers(11, "2.11.0");
    let header = "site/transformer_engine/common/include/transformer_engine/transformer_engine.h";
    let added = "void nvte_novelty(NVTETensor x, cudaStream_t stream);\nvoid nvte_ep_combine(NVTETensor x, cudaStream_t stream);\n";
    let known = std::fs::read_to_string(machine.0.path(header)).unwrap();
    machine.0.write(header, known + added);
    let stdout = machine.0.run_with("TE_CHECK_PYTHON=./python", "ops --backend te").expect(0).stdout;
    let groups = ["on several GPUs (1):\n  nvte_ep_combine", "newer than this te-check (1):\n  nvte_novelty"];
    assert_mentions(&stdout, &[&["No op calls 2 of the 4 computing functions"], &groups[..]].concat());
    assert!(!stdout.contains("nvte_transpose"), "{stdout}");
    let bare = Machine::with_wheel(11, "2.11.0").0.run_with("TE_CHECK_PYTHON=./python", "ops --backend te").expect(2);
    assert_mentions(&bare.stderr, &["has no headers beside it"]);
}

#[test]
fn a_library_without_headers_needs_its_release() {
    let (bare, rope) = (Machine::with_library(10), format!("--suite {SOURCES}/suite.yaml --filter 'r*'"));
    let needs = ["has no headers beside it", "--te-version"];
    assert_mentions(&bare.run("", &format!("--te-lib te.so {rope}")).expect(2).stderr, &needs);
    bare.run("", &format!("--te-lib te.so --te-version 2.10 {rope}")).expect(0);
    assert_eq!(bare.refusals(), [""; 0]);
    // With the other release's signature, the library is handed the wrong arguments.
    bare.run("", &format!("--te-lib te.so --te-version 2.9 {rope}"));
    assert_ne!(bare.refusals(), [""; 0]);

    for unrecorded in ["2.10.0.dev0+1a2b3c", "2.99.0"] {
        assert_mentions(&Machine::with_wheel(10, unrecorded).run("", TRANSPOSE).expect(2).stderr, &needs);
    }
}

#[test]
fn what_the_library_throws_or_breaks_has_its_kind() {
    let (machine, named) = (Machine::with_library(11), format!("{TRANSPOSE} --te-lib te.so --te-version 2.11"));
    let ran = machine.run("STAND_IN_FAULT=refusal", &named).expect(2);
    assert_mentions(&ran.stderr, &["nvte_transpose: Assertion failed: fault != \"refusal\"."]);
    assert_eq!(machine.0.record("transpose").status, Status::Unsupported);
    for (fault, kind, words) in [
        ("error", FailureKind::Crash, "nvte_transpose threw: CUDA Error: invalid configuration argument"),
        ("compiler", FailureKind::Compile, "NVRTC_ERROR_COMPILATION"),
        ("integer", FailureKind::Crash, "an exception that is no std::exception"),
        ("abort", FailureKind::Crash, "SIGABRT"),
        ("unchecked", FailureKind::Crash, "nvte_transpose left an error behind: invalid resource handle"),
        ("kernel", FailureKind::Crash, "nvte_transpose failed with CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("overrun", FailureKind::Memory, "a stray write past the end"),
    ] {
        let ran = machine.run(&format!("STAND_IN_FAULT={fault}"), &named).expect(1);
        assert_eq!(machine.0.record("transpose").failures[0].kind, kind, "{fault}");
        assert_mentions(&ran.stdout, &[words, &format!("te-check run {named}")]);
    }
}

#[test]
fn unwritten_rows_fail_and_what_cannot_be_stated_is_unsupported() {
    let machine = Machine::with_library(11);
    machine.0.write(
        "suite.yaml",
        "tests:
          - {op: softmax_bwd, shape: 1x1x6x256}
          - {op: transpose, shape: 3x5, layout: padded}
          - {op: quantize, shape: 3x5, dtype: e4m3fnuz}
          - {op: activation_fwd, shape: 3x5}
          - {op: cross_entropy, shape: 3x5}
policies: [{require: pass, when: {op: softmax_bwd}, reason: the built-in policies expect it}]",
    );
    let ran = machine.run("", "--te-lib te.so --te-version 2.11 --suite suite.yaml").expect(2);
    assert_mentions(&ran.stdout, &["only the last 2 rows; never written"]);
    for (op, reason) in [
        ("transpose", "the C API takes only contiguous, aligned tensors"),
        ("quantize", "the C API has no e4m3fnuz on this GPU"),
        ("activation", "this build has no nvte_gelu"),
        ("cross_entropy", "the C API has no entry point for cross_entropy"),
    ] {
        assert_eq!(machine.0.record(op).reason.as_deref(), Some(reason));
    }
}

#[test]
fn a_library_that_cannot_be_used_is_named_with_the_cause() {
    let machine = Machine::with_library(11);
    let refused = |variables, options: &str| machine.run(variables, &format!("{TRANSPOSE} {options}")).expect(2).stderr;
    assert_mentions(&refused("", ""), &["Transformer Engine is not installed for ./python", "--te-lib"]);
    assert_mentions(&refused("TE_CHECK_PYTHON=absent", ""), &["cannot ask absent where Transformer Engine is"]);
    assert_mentions(&refused("", "--te-lib absent.so"), &["cannot read absent.so: No such file"]);
    assert_mentions(&refused("", "--te-lib python"), &["cannot read python: it is not a shared library"]);
    assert_mentions(&refused("", "--te-lib driver"), &["there is no libtransformer_engine.so in driver"]);
    assert_mentions(&refused("", "--te-lib driver/libcuda.so"), &["is not a Transformer Engine library"]);
    assert_mentions(&refused("", "--te-lib te.so --te-version 2.2"), &["a release from 2.4 to 2.21"]);
    assert_mentions(&refused("", "--te-lib te.so --te-version 2.7"), &["is taken for release 2.7, but it has nvte_"]);
    std::fs::remove_dir_all(machine.0.path("site")).unwrap();
    assert_mentions(
        &refused("", "--te-lib te.so --te-version 2.11"),
        &["te.so needs libcudnn_stand_in.so.9, which cannot be loaded"],
    );
}
