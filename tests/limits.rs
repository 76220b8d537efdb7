//! Input beyond the stated limits gets a clear refusal, also with little memory, and runs can share what is on disk.

mod common;

use std::process::{Command, Stdio};

use common::transpose::RIGHT;
use common::{Ran, Scratch, assert_mentions, finish};
use itertools::Itertools;
use te_check_reports::Record;

/// With 2 GiB of address space.
fn capped(scratch: &Scratch, arguments: &str) -> Ran {
    let plain = scratch.command(arguments);
    let mut command = Command::new("bash");
    command.args(["-c", r#"ulimit -v 2097152 && exec "$0" "$@""#]).arg(plain.get_program()).args(plain.get_args());
    let variables = plain.get_envs().filter_map(|(name, value)| Some((name, value?)));
    // Each thread's stack and allocator arena count against the cap, and their number follows the machine's cores.
    finish(command.envs(variables).env("RAYON_NUM_THREADS", "2").current_dir(scratch.path("")))
}

#[test]
fn hostile_suites_are_refused() {
    let aliases = format!("x-a: &a [{}]\nx-b: [{}]", "1,".repeat(10_000), "*a,".repeat(10_000));
    let levels = (1..11).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let bomb = format!("x-padding: [{}]\nx-0: &a0 [1]\n{}", "1,".repeat(50_000), levels.format(""));
    let sizes = format!("[{}]", (1..1000).format(","));
    let product = |rows: &str| format!("tests: {{op: transpose, shape: {{rows: {rows}, cols: {sizes}}}}}");
    for (suite, cause) in [
        (aliases.into_bytes(), "expands to more than"),
        (bomb.into_bytes(), "expands to more than"),
        (format!("a: {}", "[".repeat(100_000)).into_bytes(), "nest more than"),
        ("{a: ".repeat(25_000).into_bytes(), "nest more than"),
        (vec![b'#'; 5 << 20], "larger than 4 MiB"),
        (b"suite: s\n# caf\xe9".to_vec(), "line 2 is not UTF-8"),
        (product(&sizes).into_bytes(), "more than 500000 problems"),
        (b"tests: {op: transpose, shape: 1000000x1000000}".to_vec(), "more than 2^36 elements"),
    ] {
        assert_mentions(
            &capped(Scratch::new().write("s.yaml", suite), "list --suite s.yaml").expect(2).stderr,
            &["s.yaml", cause],
        );
    }
    let scratch = Scratch::new();
    scratch.write("s.yaml", product(&format!("[{}]", (1..300).format(","))));
    let every_arch = "list --suite s.yaml --backend emu --arch sm80,sm89,sm90,sm100,sm120,gfx90a,gfx942,gfx950";
    assert_mentions(&capped(&scratch, every_arch).expect(2).stderr, &["more than 2000000 cases"]);
}

#[test]
fn a_case_that_needs_more_memory_than_there_is_makes_the_run_incomplete() {
    let scratch = Scratch::with_adapter(RIGHT);
    scratch.write("s.yaml", "tests: {op: transpose, dtype: f32, shape: [2x3, 16384x16384]}");
    let ran = capped(&scratch, "run -j 1 --adapter a.py --arch cpu --suite s.yaml").expect(2);
    assert_mentions(&ran.stdout, &["INCOMPLETE: 1 pass, 1 not_run"]);
    assert_mentions(&ran.stderr, &["GiB of host memory, and a run may use 1.5"]);
}

#[test]
fn two_runs_fill_one_cache_at_once() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", "tests: {op: [transpose, rmsnorm_fwd], dtype: [f32, bf16], shape: 3x40}");
    let start = |out: &str| {
        let mut command = scratch.command(&format!("run --suite s.yaml --backend emu --arch sm90 --out {out}"));
        command.env("TE_CHECK_CACHE", scratch.path("cache")).stdout(Stdio::null()).spawn().unwrap()
    };
    let codes = ["a", "b"].map(start).map(|mut run| run.wait().unwrap().code());
    let entries = scratch.path("cache").read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_file());
    assert_eq!((codes, entries.count()), ([Some(0); 2], 4));
}

#[test]
fn the_results_of_120_000_cases_merge_against_a_baseline() {
    let scratch = Scratch::with_adapter(&RIGHT.replace("x[r, c]", "x[r, c] * (x.shape[0] - 1)"));
    scratch.run_adapter("").expect(1);
    let mut results = scratch.results();
    let numbered = |(number, record): (usize, &Record)| {
        let mut record = Record { case_file: None, ..record.clone() };
        record.case.id = record.case.id.replace("/s0/", &format!("/s{number}/"));
        record
    };
    results.cases = results.cases.iter().cycle().take(120_000).enumerate().map(numbered).collect();
    scratch.write("large/results.json", serde_json::to_vec(&results).unwrap());
    let ran = capped(&scratch, "merge large --out merged --baseline large").expect(0);
    assert_mentions(&ran.stdout, &["60000 pass, 60000 known"]);
}
