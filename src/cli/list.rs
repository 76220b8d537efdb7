//! `te-check list`.

use anyhow::Result;
use itertools::Itertools;
use te_check_reports::{Outcome, terminal};

use super::selection::SelectionArgs;
use crate::plan::Presence;

/// Print the ids of the cases that `run` would select. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  te-check list --level 1 --arch gfx942 --filter 'layernorm*'")]
pub struct Args {
    /// Print JSON, with an object for each case as in results.json
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn main(args: Args) -> Result<Outcome> {
    // SAFETY: the command has started no thread yet.
    let (suites, selection) = unsafe { args.selection.load() }?;
    let cases = selection.plan(&suites, Presence::Optional)?.cases;
    if args.json {
        let objects: Vec<_> = cases.iter().map(|case| serde_json::to_string(&case.describe())).try_collect()?;
        terminal::print_json(&format!("[\n{}\n]", objects.join(",\n")));
    } else if !cases.is_empty() {
        terminal::print(&cases.iter().map(|case| &case.id).join("\n"));
    }
    Ok(Outcome::NothingFailed)
}
