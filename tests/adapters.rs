//! Adapters that need only python3 or a shell. `ci/check-libraries.sh` covers the frameworks.

mod common;

use common::{Ran, Scratch, assert_mentions, eventually, is_alive};
use te_check_reports::{Execution, FailureKind, Status};

const SUITE: &str = "
tests:
  - {op: rmsnorm_fwd, dtype: [f32, f16, bf16], shape: 3x17, layout: [contiguous, padded, unaligned]}
";
const CASE: &str = "rmsnorm_fwd/f32/3x17/layout=padded/normal/s0/cpu/adapter";

/// `extra` is its last line.
fn rmsnorm(extra: &str) -> String {
    format!(
        "import os, time, te_check
def rmsnorm_fwd(x, gamma, y, rsigma, eps, call):
    for r, row in enumerate(x):
        rsigma[r] = scale = (sum(v * v for v in row) / len(row) + eps) ** -0.5
        for c, v in enumerate(row):
            y[r, c] = v * scale * gamma[c]
    {extra}
"
    )
}

fn run_function(scratch: &Scratch, source: &str, arguments: &str) -> Ran {
    scratch.write("kernel.py", source).write("suite.yaml", SUITE);
    scratch.run(&format!("run --adapter kernel.py --arch cpu {arguments}"))
}

/// A shell script that answers `open` with `greeting`, and then does `rest`.
fn run_script(scratch: &Scratch, greeting: &str, rest: &str) -> Ran {
    scratch
        .write_program("kernel", format!("#!/bin/sh\nread -r line\necho '{greeting}'\nread -r line || exit\n{rest}\n"));
    scratch.run(&format!("run --adapter kernel --case {CASE}"))
}

const READY: &str = r#"{"reply": "ready", "protocol": 1, "device": "a shell"}"#;

#[test]
fn a_right_function_passes_in_every_layout_whatever_it_prints() {
    let scratch = Scratch::new();
    let ran = run_function(&scratch, &rmsnorm("print('noise'); call.path = 'loops'"), "--suite suite.yaml").expect(0);
    assert_mentions(&ran.stdout, &["PASSED: 9 pass", "none on a GPU"]);
    let record = scratch.record(CASE);
    assert_eq!((record.case.execution, record.path.as_deref()), (Execution::Cpu, Some("loops")));
    assert_eq!((record.outputs.len(), record.warnings.len()), (2, 0));
}

#[test]
fn each_fault_of_a_function_is_named() {
    let faults = [
        ("y[2, 16] *= 1.001", FailureKind::Mismatch, "1 of 51 elements"),
        ("y[0, 17] = 1.0", FailureKind::Memory, "gap between rows"),
        ("x[1, 1] = 0.0", FailureKind::Memory, "input was overwritten"),
        ("raise KeyError('lost')", FailureKind::Crash, "raised KeyError: 'lost'\n  at "),
        ("return {'y': [1.0]}", FailureKind::Crash, "`y` came back with 1 elements"),
        ("print('last words', flush=True); os._exit(3)", FailureKind::Crash, "exit status: 3\n  last words"),
        ("os.kill(os.getpid(), 11)", FailureKind::Crash, "in rmsnorm_fwd"),
    ];
    for (fault, kind, message) in faults {
        let scratch = Scratch::new();
        run_function(&scratch, &rmsnorm(fault), &format!("--case {CASE}")).expect(1);
        let record = scratch.record(CASE);
        assert_eq!(record.kind, Some(kind), "{fault}");
        assert_mentions(&record.details(), &[message, &format!("te-check run --case {CASE} --adapter kernel.py")]);
    }
}

#[test]
fn an_exception_or_a_death_costs_one_case_and_only_a_death_costs_the_process() {
    for (fault, processes) in [("1 / 0", 1), ("os._exit(1)", 4)] {
        let scratch = Scratch::new();
        let source = rmsnorm(&format!("if x.dtype == 'f16': {fault}")) + "print(file=open('starts', 'a'))";
        let ran = run_function(&scratch, &source, "--suite suite.yaml -j 1").expect(1);
        assert_mentions(&ran.stdout, &["6 pass, 3 fail"]);
        assert_eq!(scratch.read("starts").len(), processes, "{fault}");
    }
}

#[test]
fn small_cases_that_differ_only_in_their_fill_go_to_one_process() {
    let scratch = Scratch::new();
    scratch.write("fills.yaml", "tests: {op: rmsnorm_fwd, shape: 3x17, fill: [normal, uniform, positive, negative]}");
    let source = rmsnorm("time.sleep(0.3)") + "print(file=open('starts', 'a'))";
    assert_mentions(&run_function(&scratch, &source, "--suite fills.yaml -j 4").expect(0).stdout, &["4 pass"]);
    assert_eq!(scratch.read("starts").len(), 1);
}

#[test]
fn a_hang_is_a_timeout_and_ends_the_adapter() {
    let scratch = Scratch::new();
    let hang = rmsnorm("print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(600)");
    run_function(&scratch, &hang, &format!("--case {CASE} --timeout 2")).expect(1);
    assert_eq!(scratch.record(CASE).kind, Some(FailureKind::Timeout));
    eventually(|| !is_alive(&scratch.read("pid")));
}

#[test]
fn what_a_function_does_not_name_is_unsupported_or_reported_as_not_judged() {
    let scratch = Scratch::new();
    let source = "def rmsnorm_fwd(x, gamma):
    return [[v * g * (sum(v * v for v in row) / len(row) + 1e-5) ** -0.5 for v, g in zip(row, gamma)] for row in x]";
    let tests =
        "x-a: &a {op: rmsnorm_fwd, shape: 3x17}\ntests: [*a, {<<: *a, params: {eps: 0.5}}, {<<: *a, mode: graph}]";
    let ran = run_function(scratch.write("more.yaml", tests), source, "--suite more.yaml").expect(0);
    let remarks = ["not judged: `rsigma` of rmsnorm_fwd", "takes no `eps`", "graphs only", "1 pass, 2 unsupported"];
    assert_mentions(&ran.stdout, &remarks);
}

#[test]
fn an_adapter_that_cannot_start_says_why() {
    let scratch = Scratch::new();
    let case = format!("--case {CASE}");
    let sources = [
        ("import no_such_package", "has no module `no_such_package`"),
        ("def rmsnorm(x): pass", "no function named after an op"),
        ("def (", "SyntaxError"),
    ];
    for (source, message) in sources {
        assert_mentions(&run_function(&scratch, source, &case).expect(2).stderr, &[message]);
    }
    scratch.write("text", "not a program");
    let commands = [
        ("TE_CHECK_PYTHON=/no/python", "--backend torch", "cannot run `/no/python`"),
        ("TE_CHECK_PYTHON=false", "--backend jax", "the jax adapter ended without an answer"),
        ("", "--backend adapter", "give --adapter PATH"),
        ("", "--adapter absent.py", "cannot read the adapter absent.py"),
        ("", "--adapter text", "must be an executable"),
    ];
    for (variables, flags, message) in commands {
        assert_mentions(&scratch.run_with(variables, &format!("run {case} {flags}")).expect(2).stderr, &[message]);
    }
}

#[test]
fn a_program_is_held_to_the_protocol() {
    let scratch = Scratch::new();
    for (greeting, message) in [
        ("hello", "no message of the adapter protocol"),
        (&READY.replace('1', "2"), "speaks protocol 2, and this te-check speaks 1"),
        (&READY.replace('}', r#", "gpu": true}"#), "computes on a GPU"),
    ] {
        assert_mentions(&run_script(&scratch, greeting, "").expect(2).stderr, &[message]);
    }
    let always = |reply: &str| format!("while echo '{reply}'; do read -r line || exit; done");
    for (rest, message) in [
        ("echo rubbish", "the line is \"rubbish\""),
        ("yes | tr -d '\\n'", "the line is \"yyy"),
        ("sleep 600 & exit 4", "exit status: 4"),
        (&always(r#"{"reply": "done"}"#), "never written"),
        (&always(r#"{"reply": "done", "omitted": ["x"]}"#), "omitted `x`"),
    ] {
        assert_mentions(&run_script(&scratch, READY, rest).expect(1).stdout, &[message]);
    }
    let nothing = always(r#"{"reply": "done", "omitted": ["y", "rsigma"]}"#);
    assert_mentions(&run_script(&scratch, READY, &nothing).expect(2).stderr, &["a main output is missing: `y`"]);
}

#[test]
fn each_adapter_sees_its_own_gpu_or_none_and_never_takes_the_others_cases() {
    let scratch = Scratch::new();
    scratch.stand_in("libcuda.cpp", "libcuda.so");
    let answer = r#"#!/bin/sh
read -r line
gpu=$(test -n "$CUDA_VISIBLE_DEVICES" && echo true || echo false)
echo '{"reply": "ready", "protocol": 1, "gpu": '$gpu', "device": "['$CUDA_VISIBLE_DEVICES']"}'
while read -r line; do echo '{"reply": "done"}'; done"#;
    scratch.write_program("kernel", answer).write("kernel.py", rmsnorm(""));
    let variables = format!("LD_LIBRARY_PATH={} CUDA_VISIBLE_DEVICES=5,6,7", scratch.path("").display());
    let run = |adapter| scratch.run_with(&variables, &format!("run --adapter {adapter} --arch sm90,cpu --case {CASE}"));
    run("kernel").expect(1);
    assert_eq!(["/sm90/", "/cpu/"].map(|arch| scratch.record(arch).device.unwrap()), ["[5]", "[]"]);
    assert_mentions(&run("kernel.py").expect(2).stderr, &["computes on the CPU, and not on sm90; give --arch cpu"]);
}

#[test]
fn a_refusal_that_leaves_the_device_broken_is_that_cases_crash() {
    let scratch = Scratch::new();
    let breaking = "te_check.frameworks.Framework.is_sound = lambda _: False
    raise te_check.Unsupported('no') from RuntimeError('the library said no')";
    run_function(&scratch, &rmsnorm(breaking), &format!("--case {CASE}")).expect(1);
    assert_mentions(&scratch.record(CASE).details(), &["crash: the adapter raised RuntimeError: the library said no"]);
}

#[test]
fn a_suite_names_adapters_and_their_variants() {
    let scratch = Scratch::new();
    let backends = "  - {op: transpose, shape: 2x2}
backends:
  mine: {adapter: kernel.py, ops: 'rms*'}
  broken: {base: mine, env: {BREAK: 1}}";
    scratch.write("folder/kernel.py", rmsnorm("if 'BREAK' in os.environ: rsigma[0] = 0.0"));
    scratch.write("folder/suite.yaml", format!("{SUITE}{backends}"));
    scratch.run("run --suite folder/suite.yaml --arch cpu --backend mine,broken").expect(1);
    let cases = scratch.results().cases;
    assert_eq!(cases.len(), 18);
    assert!(cases.iter().all(|record| (record.status == Status::Pass) == (record.case.backend == "mine")));
}

#[test]
fn the_ops_listed_for_a_built_in_library_are_those_that_its_package_exports() {
    // The packages are parsed and not imported, since their frameworks may be missing.
    let print_exports = "import ast, sys
for node in ast.parse(open(sys.argv[1]).read()).body:
    if isinstance(node, ast.Assign) and node.targets[0].id == '__all__':
        print(*ast.literal_eval(node.value))";
    let listed: Vec<serde_json::Value> =
        serde_json::from_str(&Scratch::new().run("ops --json").expect(0).stdout).unwrap();
    for (backend, package) in [("torch", "torch"), ("te-torch", "te_torch"), ("te-jax", "te_jax"), ("jax", "jax")] {
        let path = format!("{}/adapters/te_check/libraries/{package}/__init__.py", env!("CARGO_MANIFEST_DIR"));
        let printed = std::process::Command::new("python3").args(["-c", print_exports, &path]).output().unwrap().stdout;
        let exports: Vec<_> = str::from_utf8(&printed).unwrap().split_whitespace().collect();
        for entry in &listed {
            let op = te_check_references::ops::find(entry["op"].as_str().unwrap()).unwrap();
            let is_listed = entry["backends"].as_array().unwrap().contains(&backend.into());
            assert!(op.traits().stages.is_some() || is_listed == exports.contains(&op.name()), "{op:?} of {backend}");
        }
    }
}
