//! `te-check schema`.

use te_check_reports::{Outcome, terminal};

/// Print the JSON Schema of suites and arch files, for completion in an editor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  te-check schema > suite.schema.json")]
pub struct Args {}

pub fn main(_: &Args) -> Outcome {
    terminal::print(&crate::suite::schema().to_string());
    Outcome::NothingFailed
}
