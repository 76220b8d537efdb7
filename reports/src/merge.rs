//! Joins the results of shards and runners, and tells what is missing from them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{Changes, Gap, GapKind, Part, RANKS, Record, Results, Run, Selected, Status, Target, asked, code};

/// Missing shards beyond this many are only counted.
const MOST_NAMED: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("{first} and {second} both hold {id}; give each shard and runner once")]
pub struct Overlap {
    first: String,
    second: String,
    id: String,
}

/// `inputs` are named for messages. What is absent goes into `missing`, which makes the results incomplete.
pub fn merge(mut inputs: Vec<(String, Results)>, expected_runners: &[String]) -> Result<Results, Overlap> {
    // A rerun amends the others, so it comes after them.
    inputs.sort_by_key(|(_, results)| results.run.rerun.then(|| results.run.started.clone()));
    let mut run = joined(&inputs.iter().map(|(_, results)| &results.run).collect::<Vec<_>>());
    run.missing = missing_shards(&run.parts).into_iter().map(|message| Gap { kind: GapKind::Shard, message }).collect();
    let records = || inputs.iter().flat_map(|(_, results)| &results.cases);
    let active: BTreeSet<_> = records().filter(|it| it.status.is_executed()).flat_map(|it| &it.runner).collect();
    let absent = |name: &String| !active.contains(name);
    let present: BTreeSet<_> = run.parts.iter().filter_map(|part| part.runner.clone()).collect();
    run.missing.extend(expected_runners.iter().filter(|name| absent(name)).map(|name| Gap {
        kind: GapKind::Runner { runner: name.clone() },
        message: match Vec::from_iter(present.iter().map(String::as_str)) {
            _ if present.contains(name) => format!("the runner {name} executed no case"),
            others if others.is_empty() => format!("the runner {name} has no results"),
            others => format!("the runner {name} has no results; there are results of {}", others.join(", ")),
        },
    }));
    run.missing.extend(mixed_code(&inputs));

    // What an earlier merge could not read or find stays missing, unless these inputs supply it.
    let remains = |gap: &&Gap| match &gap.kind {
        // Its parts are among these, so its shards were counted again.
        GapKind::Shard => false,
        GapKind::Runner { runner } => absent(runner),
        GapKind::Folder | GapKind::Code | GapKind::Watched => true,
        // `asked` is judged again below.
        GapKind::Unjudged => false,
    };
    let inherited = inputs.iter().flat_map(|(_, results)| &results.run.missing).filter(remains);
    let inherited: BTreeSet<_> = inherited.filter(|gap| !run.missing.contains(gap)).cloned().collect();
    run.missing.extend(inherited);

    let (mut cases, mut places) = (Vec::<Record>::new(), HashMap::<_, (usize, String)>::new());
    for (name, results) in inputs {
        let key = |record: &Record| (record.case.id.clone(), record.runner.clone());
        // A rerun alone has only the failures, and lacks whatever else its run found or left out.
        let amended: HashSet<_> = places.keys().filter(|_| results.run.rerun).map(|(id, _): &(String, _)| id).collect();
        if results.run.rerun && results.cases.iter().any(|record| !amended.contains(&record.case.id)) {
            let message = format!("{name} is a rerun, and the results that it amends were not given");
            run.missing.push(Gap { kind: GapKind::Folder, message });
        }
        for record in results.cases {
            let key = key(&record);
            match places.get(&key) {
                Some(&(at, _)) if results.run.rerun => amend(&mut cases[at], record),
                Some((_, first)) => return Err(Overlap { first: first.clone(), second: name, id: key.0 }),
                None => {
                    places.insert(key, (cases.len(), name.clone()));
                    cases.push(record);
                }
            }
        }
    }
    cases.sort_by(|a, b| (a.moment(), &a.case.id, &a.runner).cmp(&(b.moment(), &b.case.id, &b.runner)));
    run.missing.extend(asked::gaps(&run.asked, &cases));
    Ok(Results::new(run, cases))
}

/// A gap for each input that tested other code than one before it.
fn mixed_code(inputs: &[(String, Results)]) -> Vec<Gap> {
    let mut distinct = Vec::<(&String, &Run)>::new();
    let mut gaps = Vec::new();
    for (name, Results { run, .. }) in inputs {
        if distinct.iter().any(|(_, earlier)| earlier.tested == run.tested) {
            continue;
        }
        let mut differing = distinct.iter().map(|(first, it)| (first, code::differences(&it.tested, &run.tested)));
        gaps.extend(differing.find(|(_, names)| !names.is_empty()).map(|(first, names)| Gap {
            kind: GapKind::Code,
            message: format!(
                "{first} and {name} tested different code, in {}; run the older one again",
                code::listed(names)
            ),
        }));
        distinct.push((name, run));
    }
    gaps
}

/// A failure that passes on a rerun is flaky, as it is after a retry. One that the rerun did not execute stands.
fn amend(record: &mut Record, again: Record) {
    let attempts = record.attempts + again.attempts;
    match (record.status, again.status) {
        (_, Status::NotRun) | (Status::Fail, Status::Skipped | Status::Unsupported) => {}
        (Status::Fail, Status::Pass) => record.passed_later(again),
        _ => *record = again,
    }
    record.attempts = attempts;
}

fn joined(runs: &[&Run]) -> Run {
    let mut targets = Vec::<Target>::new();
    for target in runs.iter().flat_map(|run| &run.targets) {
        let alike = |known: &&mut Target| {
            (&known.arch, &known.backend, &known.versions) == (&target.arch, &target.backend, &target.versions)
        };
        match targets.iter_mut().find(alike) {
            Some(known) => {
                let devices: BTreeSet<_> = known.devices.iter().chain(&target.devices).cloned().collect();
                known.devices = devices.into_iter().collect();
            }
            None => targets.push(target.clone()),
        }
    }
    let parts = |run: &&Run| match run.parts[..] {
        [] => vec![Part { runner: run.runner.clone(), shard: run.shard.clone(), seconds: run.seconds }],
        _ => run.parts.clone(),
    };
    let mut notes: BTreeSet<_> = runs.iter().flat_map(|run| run.notes.clone()).collect();
    let twice = targets.iter().enumerate().filter(|(at, it)| {
        targets[..*at].iter().any(|earlier| (&earlier.arch, &earlier.backend) == (&it.arch, &it.backend))
    });
    notes.extend(
        twice.map(|(_, it)| format!("the runs on {}/{} differ in their kernels or versions", it.arch, it.backend)),
    );
    Run {
        tool: env!("CARGO_PKG_VERSION").to_owned(),
        started: runs.iter().map(|run| run.started.clone()).min().unwrap_or_default(),
        seconds: runs.iter().map(|run| run.seconds).sum(),
        seed: runs.first().map_or(0, |run| run.seed),
        level: runs.iter().map(|run| run.level).max_by_key(|level| level.unwrap_or(u32::MAX)).flatten(),
        targets,
        selected: Selected::joined(runs),
        baseline: Changes::joined(runs),
        tested: Vec::from_iter(runs.iter().flat_map(|run| run.tested.clone()).collect::<BTreeSet<_>>()),
        // Where a rerun executed nothing, the earlier result stands.
        asked: runs.iter().filter(|run| !run.rerun).flat_map(|run| run.asked.clone()).collect(),
        notes: notes.into_iter().collect(),
        parts: runs.iter().flat_map(parts).collect(),
        ..Run::default()
    }
}

/// Shards belong together if they split the same cases in the same way.
fn missing_shards(parts: &[Part]) -> Vec<String> {
    let mut splits = BTreeMap::<_, BTreeSet<u32>>::new();
    for (runner, shard) in parts.iter().filter_map(|part| Some((&part.runner, part.shard.as_ref()?))) {
        splits.entry((runner, shard.count, &shard.plan)).or_default().insert(shard.index);
    }
    let mut missing = Vec::new();
    for ((runner, count, plan), present) in &splits {
        let mut whose = runner.as_ref().map_or(String::new(), |runner| format!(" of {runner}"));
        if splits.keys().filter(|(other, ..)| other == runner).count() > 1 {
            whose += &format!(" (of the split {plan}: these shards differ in their selection, suites or number)");
        }
        let name = |index| match plan.as_str() {
            RANKS => format!("rank {} of {count}{whose}", index - 1),
            _ => format!("shard {index}/{count}{whose}"),
        };
        let mut absent = (1..=*count).filter(|index| !present.contains(index));
        missing.extend(absent.by_ref().take(MOST_NAMED).map(name));
        missing.extend(absent.next().map(|index| format!("further shards{whose}, from {index}/{count}")));
    }
    missing
}
