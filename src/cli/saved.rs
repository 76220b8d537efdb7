//! `explain` and `shrink` of a case file. They judge what the file holds, and run no kernel.

use std::path::Path;

use anyhow::{Context, Result};
use te_check_references::Tensor;
use te_check_references::case_file::SavedCase;
use te_check_reports::ownership::free_name;
use te_check_reports::text::plural;
use te_check_reports::{Outcome, files, terminal};

use super::selection::SelectionArgs;
use crate::checking::{self, Assumed, Origin};
use crate::hunt::explain::explain_outputs;
use crate::suite::Suites;

/// Whether an argument names a case file, and not a case id. No id ends in this way.
pub fn is_file(argument: &str) -> bool {
    argument.ends_with(".safetensors") || Path::new(argument).is_file()
}

fn open(path: &str, selection: &SelectionArgs, no_fast_paths: bool) -> Result<(SavedCase, Assumed, Suites)> {
    let (sources, _) = checking::find_sources(&[path.into()]);
    let source =
        sources.first().filter(|_| !Path::new(path).is_dir()).with_context(|| format!("{path} is not a file"))?;
    let assumed = Assumed { arch: selection.arch.first().cloned(), backend: selection.backend.first().cloned() };
    let mut suites = checking::suites_for(&sources, &selection.suite, selection.adapter.as_deref(), &assumed)?;
    suites.rules.no_fast_paths = no_fast_paths;
    let saved =
        source.read().and_then(|file| Ok(SavedCase::parse(file)?)).with_context(|| format!("cannot judge {path}"))?;
    Ok((saved, assumed, suites))
}

pub fn explain(path: &str, selection: &SelectionArgs, no_fast_paths: bool) -> Result<Outcome> {
    let (saved, assumed, suites) = open(path, selection, no_fast_paths)?;
    let origin = Origin::of(&saved, &assumed, &suites)?;
    let (mut judged, trial) =
        (checking::judge(&saved, &origin, &suites, None)?, checking::best_trial(&saved, &origin, &suites, None)?);
    let candidate = trial.allowance.candidate(saved.tensors());
    let (inspections, rules) = (saved.inspect(&trial.problem, &candidate)?, origin.rules(&trial.problem, &suites));
    judged.record.case.id = format!("{path}: {}", judged.problem);
    terminal::print(&explain_outputs(&judged.record, &inspections, &candidate.slack, &trial.arch, &rules));
    judged.gaps.iter().for_each(|gap| terminal::complain(&format!("error: cannot judge {path}: {gap}")));
    Ok(judged.outcome())
}

pub fn shrink(path: &str, selection: &SelectionArgs, no_fast_paths: bool, out: &Path) -> Result<Outcome> {
    let (saved, assumed, suites) = open(path, selection, no_fast_paths)?;
    files::prepare(out)?;
    let stepped = |part: &SavedCase| {
        let title = Origin::of(part, &assumed, &suites).map(|origin| part.title(&origin.problem)).unwrap_or_default();
        terminal::print(&format!("{:>19}: {title}", plural(part.tensors().values().map(Tensor::len).sum(), "element")));
    };
    let shrunk = checking::shrink(saved, &assumed, &suites, stepped)?;
    let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
    let target = out.join(free_name(out, &format!("{}/shrunk-{stem}.safetensors", files::CASES), |_| false));
    files::write_atomically(&target, &shrunk.to_bytes())?;
    let judged = checking::judge(&shrunk, &Origin::of(&shrunk, &assumed, &suites)?, &suites, None)?;
    let (label, ending) = (target.display().to_string(), "No smaller part of the recorded outputs fails by itself");
    terminal::print(&format!("\n{}\n\n{ending}:\n{label}", judged.text(&label).unwrap_or_default()));
    Ok(Outcome::NothingFailed)
}
