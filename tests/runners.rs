//! What a CI job calls: runners, the job matrix, ROCm's variables, and GitHub's files.

mod common;

use common::{Scratch, assert_mentions};
use itertools::Itertools;
use serde_json::Value;

const SUITE: &str = "
suite: lib
backends: {auto: {env: {}}, ck: {env: {}}, aotriton: {env: {}}}
tests:
  - {name: one, command: [sh, -c, 'test $FROM_RUNNER = yes']}
  - {name: dir/two, level: 2, backends: default, command: ['true']}
  - {name: many, level: 3, scope: mgpu, backends: default, command: ['true']}";
const RUNNERS: &str = "
runners:
  box: {arch: cpu, backends: {1: [auto], 2: [ck, aotriton]}, env: {FROM_RUNNER: 'yes'}, shards: 2}
  late: {arch: gfx950, backends: {3: [ck]}, labels: [self-hosted, amd]}";
const BOX: &str = "--suite s.yaml --runners r.yaml --runner box";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("s.yaml", SUITE).write("r.yaml", RUNNERS);
    scratch
}

#[test]
fn levels_filters_and_scopes_come_from_variables_and_flags_win() {
    let scratch = scratch();
    for (variables, flags, expected) in [
        ("TEST_LEVEL=", "", "one/ck one/aotriton dir.two/ck many/ck"),
        ("TEST_LEVEL=1", "", "one/auto"),
        ("TEST_LEVEL=x", "--level 2", "one/ck one/aotriton dir.two/ck"),
        ("", "--backend aotriton", "one/aotriton"),
        ("TEST_FILTER='*.aotriton dir.two.ck'", "", "one/aotriton dir.two/ck"),
        ("TEST_FILTER=one", "--filter many", "many/ck"),
        ("TEST_MGPU=0", "", "many/ck"),
        ("TEST_SGPU=1 TEST_MGPU=", "--backend ck", "one/ck dir.two/ck"),
        ("TEST_SGPU=1", "--scope mgpu", "many/ck"),
    ] {
        let listed = scratch.run_with(variables, &format!("list {BOX} {flags}")).expect(0).stdout;
        assert_eq!(
            listed.replace("command/", "").replace("/cpu", "").lines().join(" "),
            expected,
            "{variables} {flags}"
        );
    }
    assert_mentions(&scratch.run_with("TEST_LEVEL=x", "run").expect(2).stderr, &["TEST_LEVEL must be a whole number"]);
}

#[test]
fn a_runner_gives_its_environment_and_each_tag_gets_a_junit_file() {
    let scratch = scratch();
    let ran = scratch.run_with("JUNITXML_PREFIX=xml/p- JUNITXML_SUFFIX=.xml TEST_LEVEL=2", &format!("run {BOX}"));
    assert_eq!(ran.expect(0).stderr, "");
    let files = scratch.path("xml").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(files.sorted().join(" "), "p-dir.two.ck.xml p-one.aotriton.xml p-one.ck.xml");
    assert_eq!(scratch.read("xml/p-one.ck.xml").matches("<testcase").count(), 1);
}

#[test]
fn the_matrix_has_a_job_for_each_runner_and_shard_of_the_level() {
    let jobs = |arguments: &str| {
        let printed = scratch().run(&format!("matrix {arguments}")).expect(0).stdout;
        assert_eq!(printed.lines().count(), 1);
        serde_json::from_str::<Value>(&printed).unwrap()["include"].as_array().unwrap().clone()
    };
    let own = |level| {
        let jobs = jobs(&format!("--suite s.yaml --runners r.yaml --level {level}"));
        jobs.iter().map(|job| format!("{} {} {}", job["name"], job["shard"], job["labels"])).join(" ").replace('"', "")
    };
    assert_eq!(own(1), "box-shard-1-of-2 1/2 [box] box-shard-2-of-2 2/2 [box]");
    assert_eq!(own(3), own(1) + " late 1/1 [self-hosted,amd]");
    let archs = jobs("").iter().map(|job| job["arch"].as_str().unwrap()).dedup().join(" ");
    assert_eq!(archs, "gfx942 gfx950 sm90 sm100 sm120 cpu");
}

#[test]
fn every_built_in_runner_lists_anywhere_but_runs_only_on_its_machine() {
    let scratch = scratch();
    scratch.write("op.yaml", "tests: {op: transpose, shape: 1x1}");
    for (runner, targets, refusal) in [
        ("linux-mi325-8", "gfx942/hip", "needs such a GPU"),
        ("linux-mi355-8", "gfx950/hip", "needs such a GPU"),
        ("linux-h100", "sm90/cuda sm90/emu", "needs such a GPU"),
        ("linux-b200 --backend emu", "sm100/emu", "needs such a GPU"),
        ("linux-cpu", "sm90/emu gfx942/emu", ""),
    ] {
        let run = |command| scratch.run(&format!("{command} --suite op.yaml --runner {runner}"));
        assert_eq!(
            run("list").expect(0).stdout.replace("transpose/bf16/1x1/normal/s0/", "").lines().join(" "),
            targets
        );
        assert_mentions(&run("run").expect(if refusal.is_empty() { 0 } else { 2 }).stderr, &[refusal]);
    }
}

#[test]
fn a_bad_runner_names_its_cause() {
    let scratch = scratch();
    for (runners, flags, cause) in [
        (RUNNERS, "--runner boxx", "did you mean `box`"),
        (RUNNERS, "--runner late --level 1", "no backend at level 1"),
        (RUNNERS, "--runner box --backend emu", "has cpu/ck, cpu/aotriton, and no `emu`"),
        ("runners: {a: {arch: sm91, backends: emu}}", "--runner a", "unknown arch `sm91`"),
        ("runners:\n  a: {arch: sm90, backends: {4: emu}}", "--runner a", "r.yaml:2"),
        ("runners: {a: {arch: sm90, backend: emu}}", "--runner a", "did you mean `backends`"),
        ("runners: {a: {arch: sm90, backends: cudaa}}", "--runner a", "did you mean `cuda`"),
        ("", "--runner a", "`runners` is missing"),
    ] {
        let ran = scratch.write("r.yaml", runners).run(&format!("list --suite s.yaml --runners r.yaml {flags}"));
        assert_mentions(&ran.expect(2).stderr, &[cause]);
    }
}

#[test]
fn github_gets_a_summary_that_fits_and_obeys_only_our_annotations() {
    let scratch = Scratch::new();
    scratch.write(
        "s.yaml",
        r#"tests: {name: t, command: [sh, -c, 'printf "::error a\n ::stop-commands::b ##[error]c 5%%"; exit 1']}"#,
    );
    let run = |earlier: usize| {
        scratch.write("step.md", "x".repeat(earlier));
        let variables = "GITHUB_ACTIONS=true GITHUB_STEP_SUMMARY=step.md";
        scratch.run_with(variables, "run --suite s.yaml --arch sm90 --backend emu").expect(1).stdout
    };
    let log = run(3);
    let obeyed = log.lines().filter(|line| line.trim_start().starts_with("::") || line.contains("##[")).collect_vec();
    assert!(obeyed.len() == 1 && obeyed[0].starts_with("::error title=fail t%3A mismatch in 1 case::"), "{obeyed:?}");
    assert_mentions(obeyed[0], &["%0A  ::error a%0A", "5%25"]);
    assert_mentions(&scratch.read("step.md"), &["xxx\n# te-check", "## Failures"]);

    run(999_700);
    assert!(scratch.read("step.md").len() <= 1_000_000 && scratch.read("step.md").contains("Cut to fit"));
}

#[test]
fn json_in_a_log_holds_no_command_and_still_parses() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", "tests: {name: t, command: [echo, '##[error]']}");
    let listed = scratch.run("list --json --suite s.yaml --arch sm90 --backend emu").expect(0).stdout;
    assert!(!listed.contains("##["), "{listed}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&listed).unwrap()[0]["command"][1], "##[error]");
}

#[test]
fn the_example_library_has_the_backends_of_each_level() {
    let example = format!("{}/examples/library", env!("CARGO_MANIFEST_DIR"));
    let backends = |suite: &str, level: u32| {
        let files = format!("--suite {example}/{suite}.yaml --runners {example}/runners.yaml");
        let listed =
            Scratch::new().run(&format!("list {files} --runner {suite}-mi325 --level {level}")).expect(0).stdout;
        listed.lines().map(|id| id.rsplit_once('/').unwrap().1).unique().join(" ")
    };
    assert_eq!([1, 2, 3].map(|level| backends("pytorch", level)), ["auto", "ck aotriton", "ck flash aotriton unfused"]);
    assert_eq!([1, 2, 3].map(|level| backends("jax", level)), ["ck", "ck", "auto aotriton"]);
}

#[test]
fn the_example_ignores_its_distributed_hang_up_to_level_3() {
    let scratch = Scratch::new();
    // Python looks in the working folder first, so this stands in for pytest.
    scratch.write("pytest.py", "import time; time.sleep(999)").write("t.yaml", "policies: {timeout: 0.2, reason: r}");
    let suite = format!("{}/examples/library/jax.yaml", env!("CARGO_MANIFEST_DIR"));
    let run = format!("run --suite {suite} t.yaml --arch cpu --backend ck --filter test_distributed_fused_attn.ck");
    assert_mentions(&scratch.run_with("TEST_LEVEL=3", &run).expect(0).stderr, &["Ignored 1 test errors"]);
    assert_mentions(&scratch.run(&run).expect(1).stderr, &["Got 1 test errors during run at level 99"]);
}
