//! `--baseline` and `--rerun-failed`.

mod common;

use common::{Scratch, assert_mentions};
use te_check_reports::Changes;

const OUT: &str = "te-check-results";
const SKIPS: &str = "echo \"<testsuite><testcase name=\\\"t\\\"><skipped/></testcase></testsuite>\" >{junit}";

fn suite(scripts: &[(&str, &str)]) -> String {
    let test = |(name, script): &(&str, &str)| format!("- {{name: {name}, command: [sh, -c, '{script}']}}\n");
    format!("tests:\n{}", scripts.iter().map(test).collect::<String>())
}

#[test]
fn only_what_is_new_fails_and_every_change_is_reported() {
    let scratch = Scratch::new();
    let before = suite(&[("old", "false"), ("mended", "false"), ("gone", "true"), ("lost", "true")]);
    scratch.run_suite(&before, "--out base").expect(1);
    let after = suite(&[("old", "false"), ("mended", "true"), ("lost", SKIPS)]);
    let ran = scratch.run_suite(&after, "--baseline base/results.json").expect(0);
    assert_mentions(&ran.stdout, &["fixed: 1 case", "vanished: 1 case", "from passing to unsupported: 1 case"]);
    let id = |name| vec![format!("command/{name}/sm90/emu")];
    let changes =
        Changes { fixed: id("mended"), vanished: id("gone"), now_unsupported: id("lost"), ..Changes::default() };
    assert_eq!(scratch.results().run.baseline, Some(changes));
    assert_eq!(scratch.statuses(OUT), "old=known mended=pass lost=unsupported");

    scratch.run_suite(&after, "--baseline te-check-results").expect(0);
    scratch.run_suite(&after, "--baseline base --shard 2/2").expect(0);
    assert_eq!(scratch.results().run.baseline.unwrap().vanished, id("gone"));
    scratch.run("merge base --out merged --baseline base").expect(0);
    for new in [("old", "kill -SEGV $$"), ("gone", "false"), ("added", "false")] {
        scratch.run_suite(&suite(&[new]), "--baseline base").expect(1);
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
    run("", "--baseline base").expect(1);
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
fn tests_that_a_command_no_longer_reports_have_vanished() {
    use te_check_reports::{Baseline, Case, Record, Results, Run, Status, Subtest, SubtestStatus};
    let results = |names: &[&str]| {
        let subtest = |name: &&str| Subtest {
            name: name.to_string(),
            status: SubtestStatus::Pass,
            seconds: 0.0,
            message: String::new(),
            details: String::new(),
        };
        let record = Record::new(Case { id: "c".to_owned(), ..Case::default() }, Status::Pass);
        Results::new(Run::default(), vec![Record { subtests: names.iter().map(subtest).collect(), ..record }])
    };
    let mut now = results(&["kept"]);
    Baseline::new(results(&["kept", "lost"])).apply(&mut now, |_| true);
    assert_eq!(now.run.baseline.unwrap().vanished, ["c: lost"]);
}
