//! `te-check matrix`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use te_check_reports::{Outcome, terminal};

use super::variables;
use crate::plan::{EVERY_LEVEL, Shard};
use crate::suite::{Glob, RunnerType, Suites};

/// Print a job for each runner and shard, as one line of JSON for a GitHub Actions matrix. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo \"matrix=$(te-check matrix --level 2)\" >>\"$GITHUB_OUTPUT\"")]
pub struct Args {
    /// Leave out the runners that have no backend at this level [default: $TEST_LEVEL, or all]
    #[arg(long, value_name = "N")]
    level: Option<u32>,

    /// The runners (types of CI machine) to print jobs for, as names or globs [default: all]
    #[arg(long, value_name = "GLOB,..", value_delimiter = ',')]
    runner: Vec<Glob>,

    /// A YAML file that defines the runners, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    runners: Option<PathBuf>,

    /// YAML files or folders that define the archs and backends that your runners use
    #[arg(long, value_name = "PATH", num_args = 1..)]
    suite: Vec<PathBuf>,
}

pub fn main(args: Args) -> Result<Outcome> {
    let level = variables::level(args.level)?.unwrap_or(EVERY_LEVEL);
    let suites = Suites::load_archs(&RunnerType::with_definitions(&args.suite, args.runners.as_deref()))?;
    let runners = RunnerType::load(args.runners.as_deref(), &args.runner, &suites)?;
    let mut jobs = Vec::new();
    for runner in runners.iter().filter(|runner| !runner.backends_at(level).is_empty()) {
        jobs.extend((1..=runner.shards).map(|index| {
            let shard = Shard { index, count: runner.shards };
            json!({
                "name": if shard.count > 1 { format!("{}-{}", runner.name, shard.word()) } else { runner.name.clone() },
                "runner": runner.name,
                "labels": runner.labels,
                "arch": runner.arch,
                "backends": runner.backends_at(level),
                "level": level,
                "shard": shard.to_string(),
            })
        }));
    }
    ensure!(!jobs.is_empty(), "no runner has a backend at level {level}");
    terminal::print_json(&json!({"include": jobs}).to_string());
    Ok(Outcome::NothingFailed)
}
