//! `te-check check`.

use std::path::PathBuf;

use anyhow::Result;
use te_check_reports::{Outcome, terminal};

use crate::checking;
use crate::suite::Suites;

/// Judge the outputs in case files against the derived bound. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  te-check check te-check-results/cases/*.safetensors")]
pub struct Args {
    /// Safetensors files, each with the inputs and outputs of one op or formula
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A YAML file or folder that defines an arch which the files name
    #[arg(long, value_name = "PATH")]
    suite: Vec<PathBuf>,
}

pub fn main(args: Args) -> Result<Outcome> {
    let suites = if args.suite.is_empty() { Suites::built_in_archs() } else { Suites::load_archs(&args.suite) }?;
    let check = |path: &PathBuf| {
        let (outcome, causes) = match checking::judge_file(path, &suites) {
            Ok(judged) => {
                judged.text(&path.display().to_string()).inspect(|text| terminal::print(text));
                (judged.outcome(), judged.gaps)
            }
            Err(error) => (Outcome::Incomplete, vec![format!("{error:#}")]),
        };
        causes.iter().for_each(|cause| terminal::complain(&format!("error: cannot judge {}: {cause}", path.display())));
        outcome
    };
    Ok(args.files.iter().map(check).max().unwrap_or(Outcome::Incomplete))
}
