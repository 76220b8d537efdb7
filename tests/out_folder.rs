//! `--out` never shows an earlier run's reports as a later one's, and never costs the user a file.

mod common;

use common::transpose::RIGHT;
use common::{Scratch, assert_mentions};

const REPORTS: [&str; 4] = ["results.json", "junit.xml", "summary.md", "report.html"];
const MINE: &str = "{\"mine\": 1}\n";

#[test]
fn a_run_that_fails_to_start_leaves_no_earlier_report_in_its_place() {
    let scratch = Scratch::with_adapter(RIGHT);
    let flags = "--out parts/a --junit-prefix xml/";
    scratch.run_adapter("--seed 1 --out parts/b").expect(0);
    for mistake in ["--suite absent.yaml", "--level x", "--no-such-flag", "--filter zzz", "--baseline absent"] {
        scratch.run_adapter(flags).expect(0);
        assert!(scratch.path("xml/s.adapter").exists() && !scratch.path("parts/a/results.json.previous").exists());
        scratch.run("merge parts --out merged").expect(0);
        scratch.run_adapter(&format!("{mistake} {flags}")).expect(2);
        assert!(!scratch.path("xml/s.adapter").exists(), "{mistake}");
        for name in REPORTS {
            let exists = |ending| scratch.path(&format!("parts/a/{name}{ending}")).exists();
            assert_eq!([exists(""), exists(".previous")], [false, true], "{mistake}: {name}");
        }
        assert_mentions(&scratch.run("merge parts --out merged").expect(2).stderr, &["parts/a", "could not start"]);
    }
    scratch.run("merge parts/b --out merged").expect(0);
    scratch.run("merge parts/a --out merged").expect(2);
    assert!(!scratch.path("merged/junit.xml").exists());
}

#[test]
fn a_baseline_and_the_failures_to_rerun_survive_a_failed_start_in_their_folder() {
    let scratch = Scratch::with_adapter(&format!("import os\nos.stat('built')\n{RIGHT}    os.stat('calm')\n"));
    let fail_to_start = |flags: &str| {
        std::fs::remove_file(scratch.path("built")).unwrap();
        scratch.run_adapter(flags).expect(2);
        scratch.write("built", "");
    };
    scratch.write("built", "").run_adapter("--out o").expect(1);
    fail_to_start("--out o --baseline o/results.json");
    assert_mentions(&scratch.run_adapter("--out o --baseline o/results.json").expect(0).stdout, &["2 known"]);

    scratch.run_adapter("--out o").expect(1);
    fail_to_start("--out o --rerun-failed");
    scratch.write("calm", "").run_adapter("--out o --rerun-failed").expect(0);
    assert_mentions(&scratch.run_adapter("--out o --rerun-failed").expect(2).stderr, &["no failure to run again"]);
    assert_mentions(&scratch.run("merge o --out m").expect(0).stdout, &["2 flaky"]);
}

#[test]
fn a_users_file_with_a_reports_name_stops_the_run() {
    let scratch = Scratch::with_adapter(RIGHT);
    scratch.run_adapter("--out part").expect(0);
    for name in REPORTS.into_iter().chain(["journal.jsonl"]) {
        let file = format!("with-{name}/{name}");
        scratch.write(&file, MINE);
        for ran in
            [scratch.run_adapter(&format!("--out with-{name}")), scratch.run(&format!("merge part --out with-{name}"))]
        {
            assert_mentions(&ran.expect(2).stderr, &[&file, "te-check did not write it"]);
        }
        assert_eq!(scratch.read(&file), MINE);
        assert_eq!(scratch.path(&format!("with-{name}")).read_dir().unwrap().count(), 1);
    }
}

#[test]
fn a_users_files_among_the_logs_and_case_files_stay() {
    let scratch = Scratch::with_adapter(&RIGHT.replace("x[r, c]", "0.0"));
    scratch.write("s.yaml", "tests: [{op: transpose, dtype: f32, shape: 2x3}, {name: t, command: [echo, hello]}]");
    scratch.run_adapter("--out first").expect(1);
    let case_file = scratch.path("first/cases").read_dir().unwrap().next().unwrap().unwrap().file_name();
    let case_file = format!("o/cases/{}", case_file.display());
    let files = ["o/logs/t.cpu.adapter.log", &case_file, "o/before-rerun/notes.txt", "o/before-rerun/old/results.json"];
    files.iter().for_each(|file| _ = scratch.write(file, MINE));
    for flags in ["", "--rerun-failed", "", ""] {
        scratch.run_adapter(&format!("--out o {flags}")).expect(1);
    }
    assert_eq!(files.map(|file| scratch.read(file)), [MINE; 4]);
    assert_eq!(scratch.read("o/logs/t.cpu.adapter.2.log"), "hello\n");
    let count = |folder: &str| scratch.path(folder).read_dir().unwrap().count();
    assert_eq!(["o/logs", "o/cases", "o/before-rerun"].map(count), [2; 3]);
}

#[test]
fn a_folder_of_the_first_release_is_reused() {
    let scratch = Scratch::with_adapter(RIGHT);
    let sample = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/results-1.json")).unwrap();
    scratch.write("o/results.json", sample).write("o/summary.md", "# te-check\n\n**FAILED: 1 fail**\n");
    scratch.write("o/junit.xml", "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"te-check\"/>");
    scratch.run_adapter("--out o").expect(0);
    assert_eq!(scratch.path("o").read_dir().unwrap().count(), REPORTS.len());
}

#[test]
fn bisect_leaves_a_users_log_alone() {
    let scratch = Scratch::with_adapter(RIGHT);
    let history = "git init -q; git add .; for n in 1 2; do git -c user.name=a -c user.email=a@b commit -qm $n --allow-empty; done";
    common::finish(std::process::Command::new("sh").args(["-ec", history]).current_dir(scratch.path(""))).expect(0);
    let bisect = "bisect --case transpose/f32/2x3/normal/s0/cpu/adapter --adapter a.py --good HEAD~ --bad HEAD --out .";
    assert_mentions(&scratch.write("bisect.log", MINE).run(bisect).expect(2).stderr, &["te-check did not write it"]);
    assert_eq!(scratch.read("bisect.log"), MINE);
}
