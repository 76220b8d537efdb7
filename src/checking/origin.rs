//! Where a case file's outputs were computed, as far as the file says. The suites' rules are matched against this.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use te_check_references::case_file::{AnyCase, SavedCase};
use te_check_references::{PrecisionRule, Problem, definition};
use te_check_reports::{Execution, NO_BACKEND};

use super::signature;
use crate::arch::{Arch, CPU};
use crate::plan::{self, EVERY_LEVEL};
use crate::runner::judgement::CaseRules;
use crate::suite::{Setting, Suites, check_step};

/// What reports call the arch of a file that names none.
const ANY_ARCH: &str = "any";

/// What to take for files that do not say.
#[derive(Default, clap::Args)]
pub struct Assumed {
    /// The arch of the files that name none [default: whatever any arch may produce passes]
    #[arg(long, value_name = "ARCH")]
    pub arch: Option<String>,

    /// The backend of the files that name none, such as torch. Its rules and known faults then apply
    #[arg(long, value_name = "NAME")]
    pub backend: Option<String>,
}

impl Assumed {
    /// The arch and the backend of a file that could not be read.
    pub fn names(&self) -> [&str; 2] {
        [self.arch.as_deref().unwrap_or(ANY_ARCH), self.backend.as_deref().unwrap_or(NO_BACKEND)]
    }
}

pub struct Origin {
    /// For a formula, it has only the names, dtypes and shape that rules can ask about.
    pub problem: Problem,
    /// `None` if the file names no arch, or only a device that has no arch file.
    pub arch: Option<Arc<Arch>>,
    pub arch_name: String,
    /// The backend's name, then those of the backends that it is based on.
    pub backends: Vec<String>,
    pub execution: Execution,
    pub path: Option<String>,
    /// What the file itself allows.
    pub precision: Option<PrecisionRule>,
    backend_version: String,
    planned: Arc<plan::Origin>,
}

impl Origin {
    pub fn of(saved: &SavedCase, assumed: &Assumed, suites: &Suites) -> Result<Self> {
        let note = |key: &str| saved.metadata.get(key).map(String::as_str);
        let device = note("device").filter(|_| matches!(saved.case, AnyCase::Formula(_)));
        let arch = match note("arch") {
            Some(name) => Some(find_arch(suites, name)?),
            None => match device.and_then(|name| find_arch(suites, name).ok()) {
                Some(arch) => Some(arch),
                None => assumed.arch.as_deref().map(|name| find_arch(suites, name)).transpose()?,
            },
        };
        let arch_name = arch.as_ref().map(|arch| arch.name()).or(device).unwrap_or(ANY_ARCH).to_owned();

        // The id that `run` records ends in the arch and the backend.
        let id = note("id").and_then(|id| id.rsplit_once('/'));
        let id = id.and_then(|(rest, backend)| Some((rest.strip_suffix(&format!("/{arch_name}"))?, backend)));
        let name = note("backend").or(id.map(|(_, backend)| backend)).unwrap_or(assumed.names()[1]);
        let backend = suites.backend(name).ok();
        let stated: Option<Problem> = id.and_then(|(problem, _)| problem.parse().ok());
        let problem = problem_of(&saved.case, stated.as_ref());
        Ok(Self {
            precision: note("precision").map(|json| own_precision(json, &problem)).transpose()?.flatten(),
            problem,
            execution: match &backend {
                Some(backend) if backend.emulates() => Execution::Emulated,
                _ => Execution::File,
            },
            backends: backend.map_or_else(|| vec![name.to_owned()], |backend| backend.names.clone()),
            backend_version: note("backend_version").unwrap_or_default().to_owned(),
            path: note("path").map(str::to_owned),
            planned: stated.map(|problem| plan::origin_of(&problem, suites)).unwrap_or_default(),
            arch,
            arch_name,
        })
    }

    /// `problem` is [`Self::problem`] with an arch's FP8 flavour.
    pub fn rules<'a>(&'a self, problem: &'a Problem, suites: &'a Suites) -> CaseRules<'a> {
        let setting = Setting {
            arch: &self.arch_name,
            backends: &self.backends,
            backend_version: &self.backend_version,
            path: self.path.as_deref(),
            tests: &self.planned.tests,
            scope: self.planned.scope,
            run_level: EVERY_LEVEL,
            output: None,
        };
        CaseRules { rules: &suites.rules, problem: Some(problem), setting }
    }
}

/// The rule under the metadata key `precision`. Text that is no JSON object, such as "bf16", is an ordinary note.
fn own_precision(json: &str, problem: &Problem) -> Result<Option<PrecisionRule>> {
    if !json.trim_start().starts_with('{') {
        return Ok(None);
    }
    let rule: PrecisionRule = serde_json::from_str(json).context("its `precision` is malformed")?;
    let refused = rule.rounds.iter().find_map(|rounding| check_step(rounding, &[problem.op]).err());
    refused.map_or(Ok(()), |why| Err(anyhow!("in its `precision`: {why}")))?;
    let has_effect = rule == PrecisionRule::default() || definition::has_effect(&rule, problem);
    ensure!(has_effect, "its `precision` has no effect on {} with these dtypes and parameters", problem.op.name());
    Ok(Some(rule).filter(|rule| *rule != PrecisionRule::default()))
}

/// `stated` is the problem in the file's id. It knows what the tensors cannot show, such as their fill.
fn problem_of(case: &AnyCase, stated: Option<&Problem>) -> Problem {
    match case {
        AnyCase::Op(file) => {
            let mut problem = file.problem.clone();
            if let Some(stated) = stated.filter(|stated| stated.op == problem.op) {
                (problem.fill, problem.layout, problem.mode) = (stated.fill, stated.layout, stated.mode);
                problem.seed = stated.seed;
            }
            problem
        }
        AnyCase::Formula(case) => {
            stated.filter(|it| !it.op.is_built_in()).cloned().unwrap_or_else(|| signature::problem_of(case))
        }
    }
}

/// Tools report `gfx942:sramecc+:xnack-` and `sm_90a`, whose numbers are those of the plain arch unless a file says.
pub(super) fn find_arch(suites: &Suites, name: &str) -> Result<Arc<Arch>> {
    if name.eq_ignore_ascii_case(CPU) {
        return Ok(Arc::new(Arch::cpu()));
    }
    let plain = name.split(':').next().unwrap_or(name);
    let plain = if plain.to_lowercase().starts_with("sm") { plain.trim_end_matches(['a', 'f']) } else { plain };
    Ok(suites.arch(name).or_else(|_| suites.arch(plain))?)
}
