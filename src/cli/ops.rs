//! `te-check ops`.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use te_check_references::{Op, ParamKind, definition, ops};
use te_check_reports::{Outcome, terminal};

use crate::backend::Engine;
use crate::backend::te::{self, Uncalled};

/// Print every op with its shape and its backends, or the definition of one op. Needs no GPU
#[derive(clap::Args)]
#[command(after_help = "\
A backend may still refuse some of an op's dtypes and parameters.

Examples:
  te-check ops
  te-check ops rmsnorm_fwd
  te-check ops --backend te --te-lib build/libtransformer_engine.so")]
pub struct Args {
    /// Print this op's parameters, its tensors with their shapes, and its formula, whose steps a `precision` rule can name
    #[arg(value_name = "OP")]
    op: Option<String>,

    /// List only the ops that this backend has. For `te`, also list the library's computing functions that no op calls
    #[arg(long, value_name = "BACKEND", conflicts_with = "op")]
    backend: Option<Engine>,

    /// Transformer Engine's library, as for `run`
    #[arg(long, value_name = "FILE", requires = "backend")]
    te_lib: Option<PathBuf>,

    /// Print an array of objects. A function that no op calls has the keys `uncalled` and `reason`
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<Outcome> {
    let named = args.op.as_deref().map(ops::find).transpose()?;
    let mut listed = named.map_or(ops::built_in().to_vec(), |op| vec![op]);
    listed.retain(|&op| args.backend.is_none_or(|engine| engine.has_op(op)));
    let uncalled = (args.backend == Some(Engine::Te)).then(|| te::uncalled(args.te_lib.as_deref())).transpose()?;
    if args.json {
        let object = |op: &'static dyn Op| {
            let steps = definition::step_names(op, false);
            json!({"op": op.name(), "shape": op.dims(), "backends": backends(op), "steps": steps})
        };
        let groups = uncalled.iter().flat_map(|uncalled| &uncalled.groups);
        let functions = groups
            .flat_map(|(reason, names)| names.iter().map(move |name| json!({"uncalled": name, "reason": reason})));
        terminal::print_json(&format!("[\n{}\n]", listed.into_iter().map(object).chain(functions).format(",\n")));
    } else if let Some(op) = named {
        terminal::print(&described(op));
    } else {
        let line =
            |op: &'static dyn Op| format!("{:21} {:36} {}", op.name(), op.dims().join(" x "), backends(op).join(" "));
        terminal::print(&listed.into_iter().map(line).chain(uncalled.as_ref().map(describe_uncalled)).join("\n"));
    }
    Ok(Outcome::NothingFailed)
}

fn describe_uncalled(Uncalled { release, total, groups }: &Uncalled) -> String {
    let count: usize = groups.iter().map(|(_, names)| names.len()).sum();
    let group =
        |(reason, names): &(&str, Vec<String>)| format!("\n\n{reason} ({}):\n  {}", names.len(), names.join("\n  "));
    let lead = format!("No op calls {count} of the {total} computing functions of Transformer Engine {release}");
    format!("\n{lead}, so no run judges them.{}", groups.iter().map(group).join(""))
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
