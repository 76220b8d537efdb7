//! `te-check bisect`.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use te_check_reports::{Outcome, files, growth, terminal};

use super::bisect_logs::{ensure_own_bisection_log, with_own_log};
use super::execution::{ExecutionArgs, Prepared, for_one_case};
use super::{diff, give_up};
use crate::hunt::bisect::{self, Build, By, Criterion, Mark, Repository, Revision};
use crate::runner::interrupt;
use crate::suite;

/// `git bisect run` blames a commit for any code from 1 to 127 but `SKIP`, and stops at any above.
const SKIP: u8 = 125;
pub const ABORT: u8 = 128;
/// Tells a build, and an adapter from outside the repository, where the commit is checked out.
const TREE_VARIABLE: &str = "TE_CHECK_REPO";

/// Find the commit at which a case began to fail, changed its bits or lost accuracy
#[derive(clap::Args)]
#[command(mut_args = for_bisect, after_help = "\
It works in a temporary git worktree, and does not change your checkout.
Exits 0 if it finds the first bad commit, and otherwise 2.
With --step, exits 0 for a good commit, 1 for a bad one, 125 for one that cannot be tested, and 128 for an error that
is not the commit's fault.

Examples:
  te-check bisect --case rmsnorm_fwd/f32/71x229/normal/s0/sm90/emu --good v1.2 --bad main --by growth
  te-check bisect --case ID --good v1.2 --bad main --repo ../lib --build 'make -j' --adapter build/adapter
  git bisect run te-check bisect --step --case ID")]
pub struct Args {
    /// A commit at which the case is good
    #[arg(long, value_name = "REV", required_unless_present = "step")]
    good: Option<String>,

    /// A later commit, at which the case is bad
    #[arg(long, value_name = "REV", required_unless_present = "step")]
    bad: Option<String>,

    /// What makes a commit bad
    #[arg(long, value_enum, default_value = "fail")]
    by: By,

    /// With --by growth, the factor by which the error must grow
    #[arg(long, value_name = "F", default_value_t = growth::DEFAULT_FACTOR, value_parser = diff::factor)]
    factor: f64,

    /// The git repository to bisect. The paths in --kernels, --adapter and --te-lib are relative to its top folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,

    /// A shell command that builds each commit. It runs in the top folder of the repository
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,

    /// The time limit of one build
    #[arg(long, value_name = "SECONDS", default_value = "14400", value_parser = suite::seconds)]
    build_timeout: Duration,

    /// Treat each merge as one commit, and do not test the commits of the merged branch
    #[arg(long)]
    first_parent: bool,

    /// The folder for each commit's log
    #[arg(long, value_name = "DIR", default_value = "te-check-bisect")]
    out: PathBuf,

    /// Judge only the commit that is checked out, as one step of `git bisect run`
    #[arg(long, conflicts_with_all = ["good", "bad", "first_parent"])]
    step: bool,

    /// With --step, the results of this case at a good commit, which --by bits and --by growth compare with
    #[arg(long, value_name = "RESULTS", conflicts_with_all = ["good", "bad"])]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    execution: ExecutionArgs,
}

fn for_bisect(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "case" => arg.required(true).num_args(1).help("The case to follow").help_heading(None),
        "kernels" => {
            arg.help("The hosted kernels in the repository [default: kernels, with nothing else to build or load]")
        }
        _ => for_one_case(arg),
    }
}

/// Whether `git bisect run` may be reading the exit code of a command line that does not parse.
pub fn is_step(arguments: &[OsString]) -> bool {
    let is_bisect = arguments.get(1).is_some_and(|command| command.to_string_lossy().starts_with("bisect"));
    arguments.iter().any(|argument| argument == "--step")
        || (is_bisect && Repository::around(Path::new(".")).is_ok_and(|repository| repository.is_bisecting()))
}

pub fn main(args: Args) -> ExitCode {
    if !args.step {
        return ExitCode::from(whole(args).unwrap_or_else(give_up) as u8);
    }
    // A panic's code, 101, would blame the commit.
    ExitCode::from(match catch_unwind(AssertUnwindSafe(|| step(args).map_err(give_up))) {
        Ok(Ok(Mark::Good(_))) => 0,
        Ok(Ok(Mark::Bad(_))) => 1,
        Ok(Ok(Mark::Skip(_))) => SKIP,
        Ok(Err(_)) | Err(_) => ABORT,
    })
}

fn whole(mut args: Args) -> Result<Outcome> {
    let repository = Repository::around(&args.repo)?;
    let [good, bad] = [&args.good, &args.bad].map(|end| repository.resolve(end.as_deref().unwrap_or_default()));
    let (good, bad) = (good?, bad?);
    ensure!(!repository.is_ancestor(&bad, &good)?, "--bad must come after --good, and it is the same or an ancestor");

    interrupt::catch()?;
    let worktree = repository.add_worktree(&good)?;
    // SAFETY: the command has started no thread yet.
    let (revision, prepared, criterion) = unsafe { args.enter(&repository, &worktree.tree) }?;
    let open = || args.execution.examiner(&prepared, &args.out);
    let attempt = |log: &Path| with_own_log(log, || revision.attempt(&prepared.plan.cases[0], open, log));
    ensure_own_bisection_log(&args.out)?;
    terminal::print(&format!("te-check: bisecting {}, with logs in {}", prepared.plan.cases[0].id, args.out.display()));
    bisect::search(&worktree.tree, [&good, &bad], args.first_parent, &criterion, &args.out, attempt)?;
    Ok(Outcome::NothingFailed)
}

fn step(mut args: Args) -> Result<Mark> {
    let repository = Repository::around(&args.repo)?;
    let commit = repository.resolve("HEAD")?;
    interrupt::catch()?;
    // SAFETY: the command has started no thread yet.
    let (revision, prepared, criterion) = unsafe { args.enter(&repository, &repository) }?;
    let case = &prepared.plan.cases[0];
    let mut good = None;
    if criterion.compares() {
        let path = args.baseline.as_deref().context("with --step, --by bits and --by growth need a --baseline")?;
        let record = files::read(path)?.cases.into_iter().find(|record| record.case.id == case.id);
        let record = record.with_context(|| format!("{} has no {}", path.display(), case.id))?;
        criterion.accept_as_good(&record).context("the case is not good in the --baseline")?;
        good = Some(record);
    }
    let open = || args.execution.examiner(&prepared, &args.out);
    let log = bisect::log_of(&args.out, &commit);
    let mark = criterion.mark(good.as_ref(), &with_own_log(&log, || revision.attempt(case, open, &log))?);
    bisect::report(&repository, &commit, &mark);
    Ok(mark)
}

impl Args {
    /// Points the paths of kernels, adapters and libraries into `tree`, a checkout of `repository`, and plans the case.
    ///
    /// # Safety
    /// This sets environment variables, so the process must have no other thread yet.
    unsafe fn enter<'a>(
        &mut self,
        repository: &Repository,
        tree: &'a Repository,
    ) -> Result<(Revision<'a>, Prepared, Criterion)> {
        let execution = &mut self.execution;
        let relocate = |path: &mut PathBuf| {
            *path = tree.0.join(path.strip_prefix(&repository.0).unwrap_or(path));
            path.clone()
        };
        let loads: Vec<_> = execution.selection.loads().map(relocate).collect();
        if loads.is_empty() && self.build.is_none() {
            execution.kernels.get_or_insert("kernels".into());
        }
        let kernels = execution.kernels.as_mut().map(relocate);
        let is_own =
            |path: &PathBuf| path.starts_with(&tree.0) && !path.components().any(|part| part.as_os_str() == "..");
        ensure!(
            self.build.is_some() || !loads.is_empty() || kernels.iter().all(is_own),
            "--kernels lies outside {}, so no commit changes it; name its repository with --repo",
            repository.0.display()
        );
        // SAFETY: the caller vouches that there is no other thread.
        let prepared = unsafe {
            std::env::set_var(TREE_VARIABLE, &tree.0);
            execution.prepare_one()
        }?;
        let problem =
            prepared.plan.cases[0].pinned().context("a command test is bisected by `git bisect run` itself")?;
        let unsteady = problem.tensors()?.iter().filter(|spec| spec.atomic).map(|spec| spec.name).collect();
        files::prepare(&self.out)?;
        let build = self.build.clone().map(|command| Build { command, limit: self.build_timeout });
        Ok((
            Revision { tree, build, kernels, loads },
            prepared,
            Criterion { by: self.by, factor: self.factor, unsteady },
        ))
    }
}
