//! `te-check diff`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_reports::diff::{Diff, Side};
use te_check_reports::{Outcome, Record, Results, Status, files, growth, remarks, terminal};

use crate::arch::canonical_name;

const MOST_CASES_PER_CHANGE: usize = 10;

/// Compare two runs, or two archs or backends: what fails, what was fixed, and whose error grew. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if NEW has a failure that is new or worse, or no longer judges something that passed in OLD.
Exits 2 if NEW is incomplete.

Examples:
  te-check diff main-results/ te-check-results/
  te-check diff te-check-results/ --old sm90 --new gfx942")]
pub struct Args {
    /// The earlier results: a results.json, or its folder
    #[arg(value_name = "OLD")]
    old_results: PathBuf,

    /// The later results. To compare two parts of one run, leave this out, and give --old and --new
    #[arg(value_name = "NEW", required_unless_present_all = ["old", "new"])]
    new_results: Option<PathBuf>,

    /// Use only the cases of this arch, backend or arch/backend in OLD
    #[arg(long, value_name = "TARGET")]
    old: Option<String>,

    /// Use only the cases of this arch, backend or arch/backend in NEW
    #[arg(long, value_name = "TARGET")]
    new: Option<String>,

    /// The factor by which an error must grow to be reported
    #[arg(long, value_name = "F", default_value_t = growth::DEFAULT_FACTOR, value_parser = factor)]
    factor: f64,

    /// List every case, and not only the ten worst under each heading
    #[arg(long)]
    all: bool,
}

pub fn factor(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|x: &f64| x.is_finite() && *x > 1.0).ok_or_else(|| "expected a number above 1".to_owned())
}

pub fn main(args: Args) -> Result<Outcome> {
    let new_path = args.new_results.as_ref().unwrap_or(&args.old_results);
    let (old, new) = (files::read(&args.old_results)?, files::read(new_path)?);
    let sides = [side(&old, &args.old_results, args.old.as_deref())?, side(&new, new_path, args.new.as_deref())?];
    let diff = Diff::new(&sides[0], &sides[1], args.factor)
        .context("both sides need the same seed, and the same targets unless --old and --new name one each")?;
    for (word, Side { results, records }) in [("old", &sides[0]), ("new", &sides[1])] {
        let taken = records.iter().map(|it| (&it.case.arch, &it.case.backend)).unique().collect_vec();
        for target in results.run.targets.iter().filter(|it| taken.contains(&(&it.arch, &it.backend))) {
            terminal::print(&format!("{word}: {target}"));
        }
        remarks::gaps(results).iter().for_each(|gap| terminal::print(&format!("{word}: {gap}")));
    }
    terminal::print(&diff.render(if args.all { usize::MAX } else { MOST_CASES_PER_CHANGE }));
    let unreached = sides[1].records.iter().any(|record| record.status == Status::NotRun);
    ensure!(
        !unreached && remarks::gaps(&new).is_empty(),
        "{} is incomplete, and may hide a failure",
        new_path.display()
    );
    let executed = sides[1].records.iter().any(|record| record.status.is_executed());
    ensure!(executed, "{} is incomplete: none of its cases was executed", new_path.display());
    Ok(if diff.has_regression() { Outcome::Failed } else { Outcome::NothingFailed })
}

fn side<'a>(results: &'a Results, path: &Path, target: Option<&str>) -> Result<Side<'a>> {
    let Some(target) = target else { return Ok(Side::whole(results)) };
    let has = |record: &Record, part: &str| record.case.arch == canonical_name(part) || record.case.backend == part;
    let taken = results.cases.iter().filter(|record| target.split('/').all(|part| has(record, part))).collect_vec();
    let present = || results.cases.iter().map(|it| format!("{}/{}", it.case.arch, it.case.backend)).unique().join(", ");
    ensure!(!taken.is_empty(), "{} has no case on `{target}`; it has {}", path.display(), present());
    Ok(Side { results, records: taken })
}
