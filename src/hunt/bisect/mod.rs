//! The first commit at which a case went wrong.

mod criterion;
mod git;
mod revision;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_reports::text::one_line;
use te_check_reports::{Execution, Record, causes, files, terminal};

pub use self::criterion::{By, Criterion, Mark};
use self::git::Progress;
pub use self::git::Repository;
pub use self::revision::{Build, Revision, Trial};

/// The commits that were tried.
struct Trials<'a, F> {
    tree: &'a Repository,
    out: &'a Path,
    attempt: F,
    done: HashMap<String, Trial>,
}

impl<F: Fn(&Path) -> Result<Trial>> Trials<'_, F> {
    fn of(&mut self, commit: &str) -> Result<Trial> {
        if !self.done.contains_key(commit) {
            self.tree.check_out(commit)?;
            let trial = (self.attempt)(&log_of(self.out, commit));
            let trial = trial.with_context(|| format!("at {}", self.tree.title(commit)))?;
            self.done.insert(commit.to_owned(), trial);
        }
        Ok(self.done[commit].clone())
    }

    /// An end of the range, which cannot be skipped.
    fn of_end(&mut self, flag: &str, commit: &str) -> Result<Record> {
        match self.of(commit)? {
            Trial::Ran(record) => Ok(*record),
            Trial::Untestable(why) => {
                let (title, log) = (self.tree.title(commit), log_of(self.out, commit));
                bail!("{flag} {title} cannot be tested: {why}\nIts log is {}", log.display())
            }
        }
    }
}

pub fn log_of(out: &Path, commit: &str) -> std::path::PathBuf {
    out.join(format!("{}.log", &commit[..commit.len().min(12)]))
}

/// The line that tells how a commit did.
pub fn report(repository: &Repository, commit: &str, mark: &Mark) {
    terminal::print(&format!("{:4} {}\n       {}", mark.word(), repository.title(commit), one_line(mark.why())));
}

/// Bisects between two commits in `tree`. `attempt` tries what is checked out, and gets the path of its log.
pub fn search(
    tree: &Repository,
    [good, bad]: [&str; 2],
    first_parent: bool,
    criterion: &Criterion,
    out: &Path,
    attempt: impl Fn(&Path) -> Result<Trial>,
) -> Result<()> {
    let mut trials = Trials { tree, out, attempt, done: HashMap::new() };
    let before = trials.of_end("--good", good)?;
    criterion.accept_as_good(&before).with_context(|| format!("--good {} is not good", tree.title(good)))?;
    report(tree, good, &criterion.mark(Some(&before), &trials.of(good)?));
    let after = trials.of_end("--bad", bad)?;
    match criterion.mark(Some(&before), &trials.of(bad)?) {
        mark @ Mark::Bad(_) => report(tree, bad, &mark),
        mark => bail!("--bad {} is not bad: {}{}", tree.title(bad), mark.why(), criterion.hint(&before, &after)),
    }

    let mut progress = tree.start_bisection(good, bad, first_parent)?;
    let suspects = loop {
        files::write_atomically(&out.join("bisect.log"), tree.bisection_log()?.as_bytes())?;
        match progress {
            Progress::Try(commit) => {
                let mark = criterion.mark(Some(&before), &trials.of(&commit)?);
                report(tree, &commit, &mark);
                progress = tree.mark(mark.word(), &commit)?;
            }
            Progress::Found(suspects) => break suspects,
        }
    };
    let titles = suspects.iter().map(|commit| tree.title(commit)).join("\n  ");
    ensure!(suspects.len() == 1, "skipped commits hide the first bad one. It is one of:\n  {titles}");

    let culprit = &suspects[0];
    let found = if criterion.by == By::Fix { "The commit that fixed it" } else { "The first bad commit" };
    let mut lines = vec![format!("\n{found} is {titles}"), format!("  {}", tree.byline(culprit)?)];
    // A merge's parent may not have been tried yet, and a root has none.
    let parent = tree.resolve(&format!("{culprit}^")).ok();
    for (word, commit) in parent.iter().map(|parent| ("before", parent)).chain([("after", culprit)]) {
        lines.push(match trials.of(commit)? {
            Trial::Ran(record) => format!("{word}: {}", figures(&record)),
            Trial::Untestable(why) => format!("{word}: {}", one_line(&why)),
        });
    }
    let way = |record: &Record| causes::worst(record).map(|it| (it.kind, it.output.clone(), it.symptom.class()));
    if criterion.by == By::Fail && matches!(trials.of(culprit)?, Trial::Ran(record) if way(&record) != way(&after)) {
        lines
            .push("note: it fails otherwise than --bad does, so a later commit may have a fault of its own".to_owned());
    }
    terminal::print(&lines.join("\n"));
    Ok(())
}

fn figures(record: &Record) -> String {
    let place = if record.case.execution == Execution::Emulated { " (emulated)" } else { "" };
    let outputs = record
        .outputs
        .iter()
        .map(|it| format!("{}: share {:.3}, RMS {:.3} ULP, bits {}", it.name, it.share, it.rms_ulps, it.hash));
    let failures = record.failures.iter().map(|failure| failure.to_string().replace('\n', "\n    "));
    [format!("{}{place}", record.status.name())].into_iter().chain(outputs).chain(failures).join("\n  ")
}
