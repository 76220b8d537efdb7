//! What `mutate` prints.

use itertools::Itertools;

use super::{Catch, FaultOutcome, FixedRule};
use crate::suite::Fault;

pub fn line(fault: &Fault, outcome: &FaultOutcome, compared: bool) -> String {
    let name = if fault.class.is_empty() { fault.name.clone() } else { format!("{} ({})", fault.name, fault.class) };
    match outcome {
        FaultOutcome::Caught(catch) => {
            let Catch { case, level, failure, also_by } = &**catch;
            let level = level.map_or(String::new(), |level| format!(" at level {level}"));
            let output = failure.output.as_ref().map_or(String::new(), |output| format!(" in {output}"));
            let missed = FixedRule::ALL.iter().filter(|rule| compared && !also_by.contains(rule)).join(" and ");
            let missed = if missed.is_empty() { missed } else { format!("\n  missed by {missed}") };
            let message = failure.message.lines().next().unwrap_or_default();
            format!("caught{level}: {name}\n  by {case}\n  {}{output}: {message}{missed}", failure.kind.name())
        }
        FaultOutcome::Survived(cases) => format!("SURVIVED: {name}\n  through all {cases} cases that it can affect"),
        FaultOutcome::NotRun(why) => format!("not run: {name}\n  {why}"),
        FaultOutcome::NotRecreated(why) => format!("not re-created: {name}\n  {why}"),
    }
}

pub fn summary(outcomes: &[FaultOutcome], compared: bool) -> String {
    let catches = outcomes
        .iter()
        .filter_map(|outcome| if let FaultOutcome::Caught(catch) = outcome { Some(catch) } else { None })
        .collect_vec();
    let count = |is: fn(&FaultOutcome) -> bool| outcomes.iter().filter(|outcome| is(outcome)).count();
    let levels = catches.iter().filter_map(|catch| catch.level).counts().into_iter().sorted();
    let levels = levels.map(|(level, count)| format!("{count} at level {level}")).join(", ");
    let mut lines = vec![format!(
        "{} caught{}, {} survived, {} not run, {} not re-created",
        catches.len(),
        if levels.is_empty() { levels } else { format!(" ({levels})") },
        count(|outcome| matches!(outcome, FaultOutcome::Survived(_))),
        count(|outcome| matches!(outcome, FaultOutcome::NotRun(_))),
        count(|outcome| matches!(outcome, FaultOutcome::NotRecreated(_))),
    )];
    for rule in FixedRule::ALL.iter().filter(|_| compared) {
        let caught = catches.iter().filter(|catch| catch.also_by.contains(rule)).count();
        lines.push(format!("the same cases catch {caught} of those {} under {rule}", catches.len()));
    }
    lines.join("\n")
}
