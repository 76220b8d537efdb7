//! What a diff reports, in which order, and what it takes for noise.

use te_check_reports::diff::{Change, Diff, Side};
use te_check_reports::{Case, Errors, Failure, FailureKind, OutputFigures, Record, Results, Run, Status, growth};

fn record(name: &str, status: Status, (dtype, elements): (&str, usize), (share, rms_ulps): (f64, f64)) -> Record {
    let (id, arch, backend) = (format!("{name}/sm90/emu"), "sm90".to_owned(), "emu".to_owned());
    let mut record = Record::new(Case { id, op: "op".to_owned(), arch, backend, ..Case::default() }, status);
    let (name, dtype, hash) = ("y".to_owned(), dtype.to_owned(), format!("{share} {rms_ulps}"));
    let figures = OutputFigures {
        name,
        dtype,
        elements,
        share,
        rms_ulps,
        hash,
        wrong: 0,
        undefined: 0,
        worst: None,
        errors: None,
    };
    match status {
        Status::Pass => {}
        Status::Unsupported => return Record { reason: Some("no such kernel".to_owned()), ..record },
        _ => record.failures.push(Failure::new(FailureKind::Mismatch, Some("y"), "wrong\nin detail")),
    }
    Record { outputs: vec![figures], ..record }
}

#[test]
fn every_kind_of_change_is_listed_with_the_worst_first() {
    use Status::*;
    let side = |cases: &[(&str, Status, f64)]| {
        cases
            .iter()
            .map(|&(name, status, share)| record(name, status, ("f32", 4096), (share, share)))
            .collect::<Vec<_>>()
    };
    let passing = ["same", "broke", "broke-badly", "hidden", "grew", "grew-more", "bits", "shrank", "refused", "gone"];
    let failing = ["fixed", "still", "further"];
    let old = side(&[&passing.map(|name| (name, Pass, 0.1))[..], &failing.map(|name| (name, Fail, 2.0))].concat());
    let mut new = side(&[
        ("further", Fail, 2.0),
        ("same", Pass, 0.1),
        ("broke", Fail, 3.0),
        ("broke-badly", Fail, 900.0),
        ("hidden", Ignored, 1.5),
        ("grew", Pass, 0.3),
        ("grew-more", Pass, 0.9),
        ("bits", Pass, 0.12),
        ("shrank", Pass, 0.02),
        ("refused", Unsupported, 0.0),
        ("fixed", Pass, 0.1),
        ("still", Fail, 2.0),
        ("added", Pass, 0.1),
        ("added-broken", Fail, 1.5),
    ]);
    new[4].failures[0].excuse = Some("a rule".to_owned());
    new[0].failures.push(Failure::new(FailureKind::Memory, Some("y"), "a stray write"));
    let results = |records: &[Record]| Results::new(Run::default(), records.to_vec());
    let sides = [results(&old), results(&new)];
    let diff = Diff::new(&Side::whole(&sides[0]), &Side::whole(&sides[1]), 2.0).unwrap();
    assert!(diff.has_regression());
    insta::assert_snapshot!(diff.render(10));

    // A failure that a baseline made `known` is still new beside results that lack it.
    let known = Record { status: Known, reason: Some("it fails in the baseline too".to_owned()), ..new[2].clone() };
    let first_change = |old: &[Record], new: Record| {
        let sides = [results(old), results(&[new])];
        Diff::new(&Side::whole(&sides[0]), &Side::whole(&sides[1]), 2.0).map(|diff| diff.entries[0].change).ok()
    };
    assert_eq!(first_change(&old[1..2], known), Some(Change::NewlyFailing));
    assert_eq!(first_change(&old[..1], new[2].clone()), None);
}

#[test]
fn growth_follows_the_figure_that_is_steady_for_the_output() {
    for (output, old, new, grew, why) in [
        (("f32", 4096), (0.05, 1.0), (0.2, 3.0), true, "a share"),
        (("f32", 4096), (0.01, 1.0), (0.06, 6.0), true, "a small share, many times over"),
        (("f32", 4096), (0.04, 1.0), (0.09, 1.1), false, "the luck of a maximum"),
        (("f32", 4096), (0.001, 0.3), (0.015, 0.4), false, "a share below the floor"),
        (("f32", 4096), (0.1, 30.0), (0.1, 900.0), false, "one element near a cancellation"),
        (("f32", 1), (0.02, 0.1), (0.2, 1.5), false, "one element's luck"),
        (("f32", 1), (0.02, 0.1), (0.9, 4.0), true, "one element, most of the way"),
        (("bf16", 4096), (0.0, 0.289), (0.2, 0.289), false, "one element next to a tie"),
        (("e4m3fn", 4096), (1.0, 0.291), (1.0, 0.293), false, "a fused cast, reordered"),
        (("e4m3fn", 4096), (1.0, 0.291), (1.0, 0.4), true, "a fused cast that drifts"),
        (("bf16", 300), (0.3, 0.29), (0.3, 0.36), false, "the sampling error of a small tensor"),
    ] {
        let [old, new] = [old, new].map(|figures| record("a", Status::Pass, output, figures));
        assert_eq!(growth::between(&old, &new, growth::DEFAULT_FACTOR).is_some(), grew, "{why}");
    }
}

#[test]
fn a_map_keeps_one_wrong_element_and_shortens_its_runs() {
    assert_eq!(Errors::map_of(&[0.0, 0.0, 1e-9, 0.05, 0.5, 0.9, 1.0, 1.0, 1.0]), "2abcde3f");
}
