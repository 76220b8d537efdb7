//! `te-check ops`.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use te_check_references::{Op, ParamKind, definition, ops};
use te_check_reports::{Outcome, terminal};

use crate::backend::Engine;

/// Print every op with its shape and its backends, or the definition of one op. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
A backend may still refuse some of an op's dtypes and parameters.

Examples:
  te-check ops
  te-check ops rmsnorm_fwd")]
pub struct Args {
    /// Print this op's parameters, its tensors with their shapes, and its formula, whose steps a `precision` rule can name
    #[arg(value_name = "OP")]
    op: Option<String>,

    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<Outcome> {
    let named = args.op.as_deref().map(ops::find).transpose()?;
    let listed = named.map_or(ops::built_in().to_vec(), |op| vec![op]);
    if args.json {
        let object = |op: &'static dyn Op| {
            let steps = definition::step_names(op, false);
            json!({"op": op.name(), "shape": op.dims(), "backends": backends(op), "steps": steps})
        };
        terminal::print_json(&format!("[\n{}\n]", listed.into_iter().map(object).format(",\n")));
    } else if let Some(op) = named {
        terminal::print(&described(op));
    } else {
        let line =
            |op: &'static dyn Op| format!("{:21} {:36} {}", op.name(), op.dims().join(" x "), backends(op).join(" "));
        terminal::print(&listed.into_iter().map(line).join("\n"));
    }
    Ok(Outcome::NothingFailed)
}

fn backends(op: &'static dyn Op) -> Vec<&'static str> {
    Engine::ALL.iter().filter(|engine| engine.has_op(op)).map(|engine| engine.name()).collect()
}

fn described(op: &'static dyn Op) -> String {
    let mut lines = vec![format!("{}: {}", op.name(), op.about()), String::new()];
    lines.push(format!("shape:    {}", op.dims().join(" x ")));
    lines.push(format!("backends: {}", backends(op).into_iter().chain(["your adapter"]).join(", ")));
    lines.extend(op.slots().iter().map(|slot| format!("dtype {}: {}", slot.name, slot.dtypes.iter().join(", "))));
    for param in op.params() {
        let choices =
            if let ParamKind::Choice(all) = param.kind { format!(" ({})", all.join(", ")) } else { String::new() };
        lines.push(format!("{} = {}: {}{choices}", param.name, param.default, param.about));
    }
    lines.extend(definition::of(op).map(|definition| format!("\n{}", definition.text())));
    lines.join("\n")
}
