//! `--baseline` and `--rerun-failed`.

mod common;

use common::{Ran, Scratch, assert_mentions, finish};
use te_check_reports::Changes;

const OUT: &str = "te-check-results";
const SKIP_LOST: &str = "policies: [{when: {test: lost}, skip: true, reason: later}]";

fn suite(scripts: &[(&str, &str)]) -> String {
    let test = |(name, script): &(&str, &str)| format!("- {{name: {name}, command: [sh, -c, '{script}']}}\n");
    format!("tests:\n{}", scripts.iter().map(test).collect::<String>())
}

#[test]
fn only_what_is_new_fails_and_every_change_is_reported() {
    let scratch = Scratch::new();
    let before = suite(&[("old", "false"), ("mended", "false"), ("gone", "true"), ("lost", "true")]);
    scratch.run_suite(&before, "--out base").expect(1);
    let after = suite(&[("old", "false"), ("mended", "true"), ("lost", "true")]) + SKIP_LOST;
    let ran = scratch.run_suite(&after, "--baseline base/results.json").expect(1);
    let headings = ["fixed: 1 case", "although still selected: 1 case", "from passing to skipped: 1 case"];
    assert_mentions(&ran.stdout, &headings);
    let id = |name| vec![format!("command/{name}/sm90/emu")];
    let (vanished, now_absent) = (id("gone"), id("gone"));
    let changes = Changes { fixed: id("mended"), vanished, now_absent, now_skipped: id("lost"), ..Changes::default() };
    assert_eq!(scratch.results().run.baseline, Some(changes));
    assert_eq!(scratch.statuses(OUT), "old=known mended=pass lost=skipped");

    scratch.run_suite(&after, "--baseline te-check-results").expect(0);
    scratch.run_suite(&after, "--baseline base --filter old mended").expect(0);
    scratch.run("merge base --out merged --baseline base").expect(0);
    for new in [("old", "kill -SEGV $$"), ("gone", "false"), ("added", "false")] {
        scratch.run_suite(&suite(&[new]), &format!("--baseline base --filter {}", new.0)).expect(1);
    }
    assert_mentions(&scratch.run_suite(&after, "--baseline suite.yaml").expect(2).stderr, &["bad --baseline"]);
}

#[test]
fn a_new_failure_within_a_failing_command_is_new() {
    let scratch = Scratch::new();
    let run = |failing: &str, flags| {
        let cases: String =
            failing.chars().map(|name| format!("<testcase name='{name}'><failure/></testcase>")).collect();
        scratch.write("j.xml", format!("<testsuite>{cases}</testsuite>"));
        scratch.run_suite(&suite(&[("file", "cp j.xml {junit}; false")]), flags)
    };
    run("ab", "--out base").expect(1);
    run("a", "--baseline base").expect(0);
    assert!(!scratch.read("te-check-results/junit.xml").contains("<failure"));
    run("ac", "--baseline base").expect(1);
    run("", "--baseline base").expect(2);
}

#[test]
fn a_rerun_takes_the_failures_alone_and_merges_as_a_retry() {
    let scratch = Scratch::new();
    let suite = suite(&[("good", "echo >>ran"), ("shaky", "test -e calm")]);
    scratch.run_suite(&suite, "--out first").expect(1);
    scratch.write("calm", "").run_suite(&suite, "--rerun-failed first/results.json").expect(0);
    assert_eq!([scratch.statuses(OUT), scratch.read("ran")], ["shaky=pass", "\n"]);
    scratch.run("merge te-check-results first --out merged").expect(0);
    assert_eq!(scratch.statuses("merged"), "good=pass shaky=flaky");
    assert_mentions(&scratch.run_suite(&suite, "--rerun-failed").expect(2).stderr, &["no failure to run again"]);
}

#[test]
fn a_rerun_in_place_loses_neither_results_nor_its_shard() {
    let scratch = Scratch::new();
    let suite = suite(&[("a", "test -e calm"), ("b", "test -e calm"), ("c", "true")]);
    scratch.run_suite(&suite, "").expect(1);
    scratch.write("calm", "").run_suite(&suite, "--rerun-failed --filter a").expect(0);
    scratch.run("merge te-check-results --out merged").expect(1);
    assert_eq!(scratch.statuses("merged"), "a=flaky b=fail c=pass");
    scratch.run_suite(&suite, "--rerun-failed").expect(0);
    assert_eq!(scratch.statuses(OUT), "b=pass");

    std::fs::remove_file(scratch.path("calm")).unwrap();
    scratch.run_suite(&suite, "--shard 1/2").expect(1);
    scratch.write("calm", "").run_suite(&suite, "--shard 1/2 --rerun-failed").expect(0);
    assert_mentions(&scratch.run("merge te-check-results --out merged").expect(2).stderr, &["shard 2/2"]);
}

#[test]
fn what_a_merge_lacked_is_still_missing_when_it_is_merged_again() {
    let scratch = Scratch::new();
    scratch.run_suite(&suite(&[("a", "true")]), "").expect(0);
    scratch.run("merge te-check-results --expect linux-h100 --out once").expect(2);
    assert_mentions(&scratch.run("merge once --out twice").expect(2).stderr, &["linux-h100 has no results"]);
    // Whatever a folder is called, it is no shard.
    scratch.run("merge te-check-results 'shard 2' --out once").expect(2);
    assert_mentions(&scratch.run("merge once --out twice").expect(2).stderr, &["shard 2 holds no results.json"]);
}

#[test]
fn a_deleted_test_fails_shards_merge_and_diff_but_a_narrower_selection_does_not() {
    let scratch = Scratch::new();
    let tests = [("a", "true"), ("b", "true"), ("c", "true"), ("d", "true")];
    scratch.run_suite(&suite(&tests), "--out base").expect(0);
    for narrower in ["--filter a", "--shard 1/2", "--case command/a/sm90/emu", "--arch gfx942"] {
        scratch.run_suite(&suite(&tests), &format!("{narrower} --baseline base")).expect(0);
        scratch.run("diff base te-check-results").expect(0);
    }
    scratch.run_suite(&suite(&tests), "--filter a --out narrow").expect(0);
    scratch.run("merge narrow --baseline base --out merged").expect(0);

    scratch.run_suite(&suite(&tests[..3]), "--shard 1/2 --baseline base").expect(1);
    for shard in ["1/2", "2/2"] {
        scratch.run_suite(&suite(&tests[..3]), &format!("--shard {shard} --out parts/{{shard}}")).expect(0);
    }
    scratch.run("merge parts --baseline base --out merged").expect(1);
    scratch.run("merge parts --out merged").expect(0);
    assert_mentions(&scratch.run("diff base merged").expect(1).stdout, &["NO LONGER JUDGED", "command/d/"]);
}

/// One element is 1% off. `FAULT` adds a line of Python.
const KERNEL: &str = "import os
def rmsnorm_fwd(x, gamma, eps):
    rsigma = [(sum(v * v for v in row) / len(row) + eps) ** -0.5 for row in x]
    out = {'y': [v * scale * g for row, scale in zip(x, rsigma) for v, g in zip(row, gamma)], 'rsigma': rsigma}
    out['y'][0] *= 1.01
    exec(os.environ['FAULT'])
    return out
";
const NAN: &str = "out['y'][0] = float('nan')";

fn run_kernel(scratch: &Scratch, fault: &str, flags: &str) -> Ran {
    let arguments = format!("run --adapter kernel.py --case rmsnorm_fwd/f32/3x17/normal/s0/cpu/adapter {flags}");
    finish(scratch.write("kernel.py", KERNEL).command(&arguments).env("FAULT", fault))
}

#[test]
fn a_small_failure_excuses_nothing_worse_with_or_without_a_rule() {
    let scratch = Scratch::new();
    scratch.write("rule.yaml", "policies: [{when: {op: rmsnorm_fwd}, ignore: mismatch, reason: my word}]");
    for (rule, code) in [("", 1), ("--suite rule.yaml", 0)] {
        run_kernel(&scratch, "", &format!("{rule} --out base")).expect(code);
        let same = run_kernel(&scratch, "", &format!("{rule} --baseline base")).expect(0);
        assert_mentions(&same.stdout, &["rmsnorm_fwd y: ", "up to "]);
        for worse in [NAN, "out['y'][0] *= 2", "del out['rsigma']"] {
            run_kernel(&scratch, worse, &format!("{rule} --baseline base")).expect(1);
            run_kernel(&scratch, worse, &format!("{rule} --out plain")).expect(code);
            scratch.run("diff base plain").expect(1);
            scratch.run("merge plain --baseline base --out merged").expect(1);
        }
    }
}

#[test]
fn a_baseline_without_symptoms_excuses_its_failure_and_no_nan() {
    let scratch = Scratch::new();
    run_kernel(&scratch, "", "--out base").expect(1);
    let mut results: serde_json::Value = serde_json::from_str(&scratch.read("base/results.json")).unwrap();
    results["cases"][0]["failures"][0].as_object_mut().unwrap().remove("symptom").unwrap();
    results.as_object_mut().unwrap().remove("selected");
    scratch.write("old.json", results.to_string());
    run_kernel(&scratch, "", "--baseline old.json").expect(0);
    run_kernel(&scratch, NAN, "--baseline old.json").expect(1);
}

#[test]
fn an_output_that_a_new_tolerance_makes_vacuous_is_no_longer_judged() {
    let scratch = Scratch::new();
    run_kernel(&scratch, "", "--out base").expect(1);
    scratch.write("wide.yaml", "tolerances: [{when: {output: rsigma}, atol: 1000, reason: too wide}]");
    let ran = run_kernel(&scratch, "", "--suite wide.yaml --baseline base").expect(1);
    assert_mentions(&ran.stdout, &["`rsigma` is vacuous"]);
}

#[test]
fn a_diff_of_two_runs_that_executed_nothing_is_no_pass() {
    let scratch = Scratch::new();
    scratch.run_suite(&(suite(&[("lost", "true")]) + SKIP_LOST), "--out idle").expect(2);
    assert_mentions(&scratch.run("diff idle idle").expect(2).stderr, &["idle is incomplete"]);
}
