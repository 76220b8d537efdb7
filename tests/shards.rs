//! `--shard` and `merge`.

mod common;

use common::{Scratch, assert_mentions};
use itertools::Itertools;
use te_check_reports::files;

const SUITE: &str = "
tests:
  - {op: transpose, shape: {rows: [1, 2, 30], cols: [3, 40, 500]}}
  - {name: wrong, command: [sh, -c, 'echo why; exit 1'], estimate: 0.01}";
const SELECTION: &str = "--suite s.yaml --runner linux-cpu";

#[test]
fn four_shards_merge_to_the_whole_run() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", SUITE).run(&format!("run {SELECTION} --out whole")).expect(1);
    for index in 1..=4 {
        scratch.run(&format!("run {SELECTION} --shard {index}/4 --out parts/{{shard}}"));
    }
    scratch.run("merge parts --out merged --expect linux-cpu").expect(1);
    let verdicts = |folder| {
        let cases = files::read(&scratch.path(folder)).unwrap().cases.into_iter();
        cases
            .map(|record| (record.case.id, record.status, record.outputs))
            .sorted_by(|a, b| a.0.cmp(&b.0))
            .collect_vec()
    };
    assert_eq!((verdicts("merged").len(), verdicts("merged")), (20, verdicts("whole")));
    assert_mentions(&scratch.read("merged/summary.md"), &["## Cases by arch", "| command/wrong | fail | fail |"]);
    let log = files::read(&scratch.path("merged")).unwrap().cases[0].log.clone().unwrap();
    assert_eq!(scratch.read(&format!("merged/{log}")), "why\n");
}

#[test]
fn shards_are_even_by_cost_whatever_the_order_of_the_suite() {
    let mut tests = [9, 1, 5, 4, 1]
        .iter()
        .enumerate()
        .map(|(n, time)| format!("{{name: t{n}, command: [x], estimate: {time}}}"))
        .collect_vec();
    for _ in 0..2 {
        let listed = |index| {
            let list = format!("list --suite s.yaml --arch sm90 --backend emu --shard {index}/2");
            let ids =
                Scratch::new().write("s.yaml", format!("tests: [{}]", tests.join(","))).run(&list).expect(0).stdout;
            ids.lines().map(|id| id.split('/').nth(1).unwrap()).sorted().join(" ")
        };
        assert_eq!([1, 2].map(listed), ["t0 t1", "t2 t3 t4"]);
        tests.reverse();
    }
}

#[test]
fn merge_fails_on_what_is_missing_or_doubled() {
    let scratch = Scratch::new();
    let run = |flags: &str| _ = scratch.run(&format!("run {SELECTION} --filter transpose {flags}")).expect(0);
    scratch.write("s.yaml", SUITE).write("broken/results.json", "{");
    ["--shard 1/2 --out a", "--shard 2/2 --out b", "--shard 2/2 --seed 1 --out c", "--out all"]
        .into_iter()
        .for_each(run);
    scratch.run("merge a b --out m").expect(0);
    scratch.run("merge m --out again --expect linux-cpu").expect(0);
    for (arguments, cause) in [
        ("a c --out m", "differ in their selection"),
        ("a b --out m --expect linux-cpu,linux-h100", "the runner linux-h100 has no results"),
        ("a b absent --out m", "absent holds no results.json"),
        ("a b broken --out m", "cannot read broken/results.json"),
        ("a all --out m", "a and all both hold transpose/"),
        ("a b --out a", "would be overwritten"),
        ("a --out m", "shard 2/2 of linux-cpu"),
    ] {
        assert_mentions(&scratch.run(&format!("merge {arguments}")).expect(2).stderr, &[cause]);
    }
    assert_mentions(&scratch.read("m/summary.md"), &["INCOMPLETE", "Missing: shard 2/2"]);
    assert_mentions(&scratch.read("m/junit.xml"), &["<error message=\"shard 2/2"]);
}

#[test]
fn slurm_tasks_find_their_shards_and_an_empty_one_still_counts() {
    let scratch = Scratch::new();
    let task = |rank| format!("SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2");
    scratch.write("s.yaml", "tests: {command: ['true']}");
    let run = "run --suite s.yaml --arch sm90 --backend emu";
    assert_mentions(&scratch.run_with(&task(0), run).expect(0).stdout, &["1 case in shard 1/2"]);
    scratch.run("merge te-check-results --out m").expect(2);
    assert_mentions(&scratch.run_with(&task(1), run).expect(2).stderr, &["more shards than"]);
    scratch.run("merge te-check-results --out m").expect(0);
    scratch.run_with(&task(1), &format!("{run} --shard 1/1")).expect(0);
    for shard in ["0/4", "5/4", "1/0", "2"] {
        assert_mentions(&scratch.run(&format!("list --shard {shard}")).expect(2).stderr, &["I from 1 to N"]);
    }
}
