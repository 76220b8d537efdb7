//! Nothing is lost to SIGTERM, Ctrl-C, `kill -9` or a full disk, and no process stays behind.

mod common;

use std::process::{Child, Stdio};

use common::{Scratch, assert_mentions, eventually, is_alive};
use rustix::process::{Pid, Signal, kill_process};

const OUT: &str = "te-check-results";
const RUN: &str = "run --suite s.yaml --arch sm90 --backend emu --jobs 1";
/// Until `go` exists, the second test hangs, with a child that ignores SIGTERM and was detached with `setsid`.
const SUITE: &str = r#"
tests:
  - {name: first, estimate: 9, command: [sh, -c, 'echo >>ran; exit 1']}
  - name: second
    estimate: 8
    command: [sh, -c, 'test -e go || { trap "" TERM; setsid sleep 999 & echo $! >rank; wait; }']
  - {op: transpose, shape: 2x3}"#;

/// A run that hangs in its second test, and the ids of its worker, its supervisor and the hanging process.
fn hanging_run(scratch: &Scratch) -> (Child, Vec<String>) {
    let run = scratch.write("s.yaml", SUITE).command(RUN).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let text = |name| std::fs::read_to_string(scratch.path(name)).unwrap_or_default();
    eventually(|| text("rank").ends_with('\n') && text("te-check-results/journal.jsonl").contains("command/first"));
    let pids = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_child = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|it| it.contains(&format!("PPid:\t{}\n", run.id())))
    };
    let processes: Vec<_> = pids.filter(is_child).chain([text("rank")]).collect();
    assert_eq!(processes.len(), 3);
    (run, processes)
}

fn assert_resumes(scratch: &Scratch) {
    scratch.write("go", "").run(&format!("{RUN} --resume")).expect(1);
    assert_eq!([scratch.statuses(OUT), scratch.read("ran")], ["transpose=pass first=fail second=pass", "\n"]);
    assert!(!scratch.path("te-check-results/journal.jsonl").exists());
}

#[test]
fn a_signal_leaves_valid_reports_that_list_what_was_not_reached() {
    for signal in [Signal::TERM, Signal::INT] {
        let scratch = Scratch::new();
        let (mut run, processes) = hanging_run(&scratch);
        kill_process(Pid::from_child(&run), signal).unwrap();
        assert_eq!(run.wait().unwrap().code(), Some(2));
        assert!(!processes.iter().any(|pid| is_alive(pid)));
        assert_eq!(scratch.statuses(OUT), "transpose=not_run first=fail second=not_run");
        let xml = scratch.read("te-check-results/junit.xml");
        assert_eq!(roxmltree::Document::parse(&xml).unwrap().root_element().attribute("errors"), Some("2"));
        assert_mentions(&scratch.run(&format!("diff {OUT} {OUT}")).expect(2).stderr, &["has not finished"]);
        assert_resumes(&scratch);
    }
}

#[test]
fn a_killed_run_resumes_from_its_journal() {
    let scratch = Scratch::new();
    scratch.run("run --case transpose/bf16/1x1/normal/s0/sm90/emu").expect(0);
    let (mut run, processes) = hanging_run(&scratch);
    assert_mentions(&scratch.run(RUN).expect(2).stderr, &["another run is using it"]);
    run.kill().unwrap();
    run.wait().unwrap();
    eventually(|| !processes.iter().any(|pid| is_alive(pid)));

    for reader in [
        "merge te-check-results --out m",
        "diff te-check-results/results.json.previous te-check-results",
        "diff te-check-results/results.json te-check-results/results.json.previous",
        &format!("{RUN} --baseline te-check-results --out other"),
        &format!("{RUN} --rerun-failed"),
    ] {
        assert_mentions(&scratch.run(reader).expect(2).stderr, &["has not finished"]);
    }
    assert_mentions(
        &scratch.run(&format!("{RUN} --resume --seed 1")).expect(2).stderr,
        &["differs in the selected cases"],
    );
    let journal = "te-check-results/journal.jsonl";
    scratch.write(journal, scratch.read(journal) + "{\"id\":\"command/second/sm90/emu\",\"op");
    assert_resumes(&scratch);
}

#[test]
fn a_full_disk_is_an_error_that_spoils_neither_the_old_reports_nor_the_journal() {
    let scratch = Scratch::new();
    let preload = format!("LD_PRELOAD={}", scratch.stand_in("full_disk.cpp", "full.so").display());
    let reports =
        |ending| ["results.json", "junit.xml", "summary.md"].map(|name| scratch.read(&format!("{OUT}/{name}{ending}")));
    scratch.run("run --case transpose/bf16/1x1/normal/s0/sm90/emu").expect(0);
    let before = reports("");

    let fill = "until grep -q command/first te-check-results/journal.jsonl; do sleep 0.02; done; touch full";
    scratch.write(
        "s.yaml",
        SUITE.replace(r#"{ trap "" TERM; setsid sleep 999 & echo $! >rank; wait; }"#, &format!("{{ {fill}; }}")),
    );
    let ran = scratch.run_with(&preload, RUN).expect(2);
    assert_mentions(&ran.stderr, &["journal.jsonl: No space left", "results.json: No space left", "Detected 1 script"]);
    assert_mentions(&ran.stdout, &["2 pass, 1 fail"]);
    assert_eq!(reports(".previous"), before);
    assert!(!scratch.path("te-check-results/junit.xml").exists());
    assert_resumes(&scratch);
}

#[test]
fn a_disk_that_is_full_from_the_start_leaves_no_green_report() {
    let scratch = Scratch::new();
    let preload = format!("LD_PRELOAD={}", scratch.stand_in("full_disk.cpp", "full.so").display());
    let run = "run --case transpose/bf16/1x1/normal/s0/sm90/emu";
    scratch.run(run).expect(0);
    assert_mentions(&scratch.write("full", "").run_with(&preload, run).expect(2).stderr, &["No space left"]);
    assert!(!scratch.path("te-check-results/junit.xml").exists());
    assert_mentions(&scratch.run("merge te-check-results --out m").expect(2).stderr, &["has not finished"]);
    scratch.run(run).expect(0);
}

#[test]
fn an_interrupted_run_keeps_the_baseline_in_its_own_folder() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", SUITE).write("go", "").run(RUN).expect(1);
    std::fs::remove_file(scratch.path("go")).unwrap();
    let (mut run, _) = hanging_run(&scratch);
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    run.wait().unwrap();
    scratch.write("go", "").run(&format!("{RUN} --resume --baseline {OUT}")).expect(0);
    assert_eq!(scratch.statuses(OUT), "transpose=pass first=known second=pass");
}
