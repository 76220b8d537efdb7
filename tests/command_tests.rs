//! Entries with a `command`: their verdicts, their JUnit, and the GPUs that they are given.

mod common;

use std::collections::HashSet;

use common::{Ran, Scratch, assert_mentions, is_alive};
use te_check_reports::{Execution, FailureKind, Status};

const OUT: &str = "te-check-results";
const JUNIT: &str = "<testsuites><testsuite><testsuite>
  <testcase classname='m' name='good' time='0.5'/><testcase classname='m' name='good' time='NaN'/>
  <testcase classname='m' name='bad'><failure message='1 != 2'>\u{1b}[31mtrace</failure></testcase>
</testsuite></testsuite></testsuites>";

#[test]
fn the_way_a_command_ends_gives_its_kind_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    let suite = "
tests:
  - {name: ok, command: [sh, -c, 'setsid sleep 999 & echo $! >left']}
  - {name: wrong, command: [sh, -c, 'echo the cause; exit 3']}
  - {name: killed, command: [sh, -c, 'kill -SEGV $$']}
  - {name: hangs, command: [sleep, 999], timeout: 0.1}";
    let ran = scratch.run_suite(suite, "").expect(1);
    assert_mentions(&ran.stdout, &["exited with code 3", "the cause", "SIGSEGV", "within 0.1 s"]);
    use FailureKind::*;
    let kinds: Vec<_> = scratch.results().cases.iter().map(|record| record.kind).collect();
    assert_eq!(kinds, [None, Some(Mismatch), Some(Crash), Some(Timeout)]);
    assert!(!is_alive(&scratch.read("left")));

    let wrong = scratch.record("wrong");
    assert_eq!(scratch.read(&format!("{OUT}/{}", wrong.log.unwrap())), "the cause\n");
    scratch.run(wrong.repeat.unwrap().strip_prefix("te-check ").unwrap()).expect(1);
    assert_eq!(scratch.statuses(OUT), "wrong=fail");
}

#[test]
fn a_program_that_is_absent_is_a_script_error_that_no_policy_hides() {
    let suite = "{tests: [{command: [no-such-program]}, {command: ['true']}], policies: {ignore: [crash], reason: r}}";
    let ran = Scratch::new().run_suite(suite, "").expect(2);
    assert_mentions(&ran.stdout, &["`no-such-program` cannot start"]);
    assert!(
        ran.stderr.ends_with("(os error 2)\nDetected 1 script errors during tests run at level 99\n"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_backend_may_be_an_environment_alone_and_no_shell_sees_the_arguments() {
    let scratch = Scratch::new();
    let suite = "
backends: {ck: {env: {A: ck, B: ck}}, flash: {env: {A: flash}}}
tests:
  - {name: env, command: [sh, -c, 'echo $A $B $TE_CHECK_LEVEL \"$0\" >$TE_CHECK_BACKEND', ' $A; * {arch}'], env: {B: own}}
  - {name: once, command: [test, -e, s.yaml], cwd: '{suite_dir}', backends: default}
  - {op: transpose, shape: 1x1}";
    scratch.write("in/s.yaml", suite).run("run --suite in --arch cpu --backend ck,flash --level 2").expect(0);
    assert_eq!(scratch.statuses(OUT), "env=pass env=pass once=pass");
    assert_eq!([scratch.read("ck"), scratch.read("flash")], ["ck own 2  $A; * cpu\n", "flash own 2  $A; * cpu\n"]);
    assert_eq!(scratch.record("command/once/cpu/ck").case.execution, Execution::Cpu);
    assert_mentions(&scratch.run("run --suite in --arch sm90 --backend ck").expect(2).stderr, &["needs such a GPU"]);
}

#[test]
fn a_program_gets_flags_and_numbers_as_they_are_spelled() {
    let scratch = Scratch::new();
    let suite = "tests: {command: [sh, say, True, 2.10], env: {A: FALSE}, exclusive: True}";
    scratch.write("say", "echo $@ $A >said").run_suite(suite, "").expect(0);
    assert_eq!([scratch.read("said"), scratch.statuses(OUT)], ["True 2.10 FALSE\n", "sh-say-true-2.10=pass"]);
}

#[test]
fn its_junit_is_merged_in_and_outranks_its_exit_code() {
    let scratch = Scratch::new();
    scratch.write("some.xml", JUNIT).write("own.xml", JUNIT);
    scratch.write("good.xml", "<testsuite><testcase name='t'/><testcase name='u'><skipped/></testcase></testsuite>");
    let suite = "
tests:
  - {name: told, command: [cp, some.xml, '{junit}']}
  - {name: fixed, command: [sh, -c, 'sleep 0.1; cp good.xml own.xml'], junit: own.xml}";
    assert_mentions(&scratch.run_suite(suite, "").expect(1).stdout, &["1 of its 3 tests", "m::bad: 1 != 2"]);
    assert_eq!(scratch.statuses(OUT), "told=fail fixed=pass");

    let xml = scratch.read("te-check-results/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let names: HashSet<_> = cases.map(|case| case.attribute("name").unwrap()).collect();
    assert!(names.len() == 7 && names.contains("command/told/sm90/emu::m::bad"), "{names:?}");
}

#[test]
fn a_command_that_owed_tests_and_reported_none_is_incomplete_whatever_the_policies_say() {
    let copy = "command: [cp, report.xml, '{junit}']";
    let silent = [
        ("command: ['true', '{junit}']", "", "it wrote no JUnit"),
        ("command: [sh, -c, 'exit 4', '{junit}']", "", "exited with code 4 and reported no test"),
        ("command: [sh, -c, 'true $TE_CHECK_JUNIT']", "", "it wrote no JUnit"),
        ("command: ['true'], junit: report.xml", "<testsuite><testcase name='t'/></testsuite>", "from an earlier run"),
        (copy, "", "its JUnit cannot be read"),
        (copy, "<testsuite><testcase name='t'/>", "its JUnit cannot be read"),
        (copy, "<testsuites><testsuite tests='0'/></testsuites>", "its JUnit has no test"),
        (copy, "<testsuite><testcase time='0.000'/></testsuite>", "its JUnit has no test"),
        (copy, "<testsuite><testcase name='t'><skipped message='no FP8'/></testcase></testsuite>", "t: no FP8"),
        (copy, "<testsuite><testcase name='DISABLED_t' status='notrun'/></testsuite>", "skipped all of its tests"),
    ];
    for (entry, xml, cause) in silent {
        let scratch = Scratch::new();
        let suite = format!(
            "tests: [{{name: silent, {entry}}}, {{command: ['true']}}]\n\
             policies: {{ignore: [crash, mismatch], retries: 1, reason: r}}"
        );
        assert_mentions(&scratch.write("report.xml", xml).run_suite(&suite, "").expect(2).stdout, &[cause]);
        assert_eq!(scratch.statuses(OUT), "silent=not_run true=pass");
        assert!(scratch.record("silent").log.is_some());
    }
}

#[test]
fn a_failure_anywhere_in_its_junit_fails_a_command_that_exits_0() {
    for xml in [
        "<testsuite name='s'><error message='set-up failed'/><testcase name='t'/></testsuite>",
        "<testsuites failures='1'><testsuite><testcase name='t'/></testsuite></testsuites>",
        "<testsuite><testcase name='t' status='fail'/></testsuite>",
    ] {
        Scratch::new()
            .write("report.xml", xml)
            .run_suite("tests: {command: [cp, report.xml, '{junit}']}", "")
            .expect(1);
    }
}

#[test]
fn a_command_is_not_judged_by_the_junit_of_another_that_has_the_same_file() {
    let scratch = Scratch::new();
    scratch.write("good.xml", "<testsuite><testcase name='t'/></testsuite>");
    let suite = "
tests:
  - {name: silent, command: [sleep, 1], junit: shared.xml}
  - {name: writes, command: [sh, -c, 'sleep 0.2; cp good.xml shared.xml'], junit: ./shared.xml}";
    scratch.run_suite(suite, "--jobs 2").expect(2);
    assert_eq!(scratch.statuses(OUT), "silent=not_run writes=pass");
}

#[test]
fn policies_apply_and_an_ignored_hang_hides_no_failed_test() {
    let scratch = Scratch::new();
    let suite = "
tests:
  - {name: hangs, scope: mgpu, command: [sleep, 999], timeout: 0.1}
  - {name: both, command: [sh, -c, 'cp some.xml {junit}; kill -ABRT $$']}
  - {name: shaky, command: [mv, absent, present]}
  - {name: second, command: [sh, -c, 'test -e tried || ! touch tried']}
policies:
  - {when: {op: command, run_level: '<=3'}, ignore: [timeout, crash], reason: hangs under load}
  - {when: {test: shaky}, skip: true, reason: r}
  - {when: {test: second}, retries: 1, reason: r}
  - {when: {dtype: bf16}, skip: true, reason: for ops alone}";
    let ran = scratch.write("some.xml", JUNIT).run_suite(suite, "--level 3").expect(1);
    assert_eq!(scratch.statuses(OUT), "hangs=ignored both=fail shaky=skipped second=flaky");
    assert_eq!(ran.stderr, "Got 1 test errors during run at level 3\nIgnored 1 test errors during run at level 3\n");
    scratch.run_suite(suite, "--filter hangs").expect(1);
}

#[test]
fn the_longest_goes_first_and_exclusive_ones_go_last() {
    let scratch = Scratch::new();
    let test = |name, rest| format!("- {{name: {name}, command: [sh, -c, 'printf {name} >>order'], {rest}}}\n");
    let tests = [test("a", "estimate: 1"), test("b", "estimate: 99, exclusive: true"), test("c", "estimate: 9")];
    scratch.run_suite(&format!("tests:\n{}", tests.concat()), "--jobs 1").expect(0);
    assert_eq!(scratch.read("order"), "cab");
}

/// On three stand-in GPUs, named 5, 6 and 7 by the inherited mask. A GPU is broken while `dead-N` exists.
fn run_on_three_gpus(scratch: &Scratch, tests: &str, runner: &str) -> Ran {
    let runners = "
x-box: &box {arch: sm90, backends: [plain], probe: [sh, -c, 'test ! -e dead-$CUDA_VISIBLE_DEVICES']}
runners: {three: {<<: *box, gpus: 3}, eight: {<<: *box, gpus: 8}, other: {<<: *box, arch: sm100}}";
    scratch.write("runners.yaml", runners).stand_in("libcuda.cpp", "libcuda.so");
    scratch.write("s.yaml", format!("backends: {{plain: }}\ntests:\n{tests}")).run_with(
        &format!("LD_LIBRARY_PATH={} CUDA_VISIBLE_DEVICES=5,6,7", scratch.path("").display()),
        &format!("run --suite s.yaml --runners runners.yaml --runner {runner} --jobs 6"),
    )
}

fn shell_tests(names: &str, script: &str, rest: &str) -> String {
    names.chars().map(|name| format!("- {{name: {name}, command: [sh, -c, '{script}'], {rest}}}\n")).collect()
}

#[test]
fn each_gpu_takes_one_command_at_a_time_and_mgpu_gets_them_all() {
    let scratch = Scratch::new();
    // Each holds its GPU until all three have been in use, which they can be only at once.
    let hold = "G=$CUDA_VISIBLE_DEVICES; mkdir busy-$G || exit 1; touch used-$G; \
                until test -e used-5 -a -e used-6 -a -e used-7; do sleep 0.02; done; sleep 0.05; rmdir busy-$G";
    let alone = "! ls -d busy-* && echo $CUDA_VISIBLE_DEVICES {gpus} >seen";
    let tests = shell_tests("m", alone, "scope: mgpu") + &shell_tests("abcdefg", hold, "timeout: 60");
    run_on_three_gpus(&scratch, &tests, "three").expect(0);
    assert_eq!(scratch.read("seen"), "5,6,7 3\n");
}

#[test]
fn a_gpu_that_fails_its_probe_gets_no_more_work() {
    let scratch = Scratch::new();
    let (wreck, note) = ("touch dead-$CUDA_VISIBLE_DEVICES; kill -ABRT $$", "echo $CUDA_VISIBLE_DEVICES >>seen");
    let tests = shell_tests("a", "kill -ABRT $$", "exclusive: true")
        + &shell_tests("b", wreck, "exclusive: true")
        + &shell_tests("c", note, "exclusive: true")
        + &shell_tests("d", note, "scope: mgpu");
    let ran = run_on_three_gpus(&scratch, &tests, "three").expect(1);
    assert_mentions(&ran.stdout, &["GPU 0 left the pool, as it failed the probe after command/b/"]);
    assert_eq!(scratch.read("seen"), "6\n6,7\n");

    let ran = run_on_three_gpus(&scratch, &shell_tests("abcd", wreck, ""), "three").expect(2);
    assert_mentions(&ran.stdout, &["every GPU that can run it has left the pool"]);
    assert_eq!([Status::Fail, Status::NotRun].map(|status| scratch.results().counts().of(status)), [3, 1]);
}

#[test]
fn a_machine_must_be_what_its_runner_says() {
    for (runner, cause) in [("eight", "needs 8 sm90 GPUs, but this machine has 3"), ("other", "this machine has sm90")]
    {
        let ran = run_on_three_gpus(&Scratch::new(), &shell_tests("a", "true", ""), runner).expect(2);
        assert_mentions(&ran.stderr, &[runner, cause]);
    }
}
