//! `te-check ops`.

use itertools::Itertools;
use serde_json::json;
use te_check_references::ops;
use te_check_reports::{Outcome, terminal};

use crate::backend::Engine;

/// Print every op with its shape, and the backends that have it. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "A backend may still refuse some of an op's dtypes and parameters.\n\nExample:\n  te-check ops")]
pub struct Args {
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Outcome {
    let backends = |op| Engine::ALL.iter().filter(|engine| engine.has_op(op)).map(|engine| engine.name()).collect_vec();
    if args.json {
        let objects =
            ops::BUILT_IN.iter().map(|&op| json!({"op": op.name(), "shape": op.dims(), "backends": backends(op)}));
        terminal::print_json(&format!("[\n{}\n]", objects.format(",\n")));
    } else {
        let lines = ops::BUILT_IN
            .iter()
            .map(|&op| format!("{:21} {:36} {}", op.name(), op.dims().join(" x "), backends(op).join(" ")));
        terminal::print(&lines.format("\n").to_string());
    }
    Outcome::NothingFailed
}
