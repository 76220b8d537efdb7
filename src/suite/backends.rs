//! Backends as suites name them: who stands behind the name, and with what environment.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use te_check_references::names::UnknownName;
use te_check_references::ops;

use super::node::{Fields, Node, Read};
use super::pattern::Glob;
use crate::arch::Arch;
use crate::backend::{BackendSpec, Engine, adapter};

pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Engine(Engine),
    /// It computes no op, and only gives command tests its environment.
    CommandsOnly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// Its own name, then those of the backends that it is based on.
    pub names: Vec<String>,
    pub base: Base,
    pub env: Environment,
    /// For a variant that differs from its base in some ops alone: the suites plan it for just those.
    ops: Option<Vec<Glob>>,
}

impl Backend {
    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        let engines = Engine::ALL.iter().map(|&engine| (engine.name(), Base::Engine(engine)));
        engines.map(|(name, base)| Self { names: vec![name.to_owned()], base, ..Self::commands_only() })
    }

    fn commands_only() -> Self {
        Self { names: Vec::new(), base: Base::CommandsOnly, env: Environment::new(), ops: None }
    }

    pub(super) fn find(known: &[Arc<Self>], name: &str) -> Result<Arc<Self>, UnknownName> {
        let found = known.iter().find(|backend| backend.name() == name).cloned();
        found.ok_or_else(|| UnknownName::new("backend", name, known.iter().map(|backend| backend.name())))
    }

    /// Reads one entry of the `backends` of `file`. Its `base` must be one of the `known` backends.
    pub(super) fn read(name: &Node, definition: &Node, file: &Path, known: &[Arc<Self>]) -> Read<Self> {
        let fields = definition.fields(&["base", "adapter", "env", "ops"])?;
        let base = fields.optional("base", |base| base.read(|base| Self::find(known, base)))?;
        let mut backend = match (base, fields.optional("adapter", Node::verbatim)?) {
            (Some(_), Some(_)) => return Err(definition.error("give `base` or `adapter`, and not both")),
            (base, None) => base.map_or_else(Self::commands_only, Arc::unwrap_or_clone),
            (None, Some(path)) => Self {
                names: vec![Engine::Adapter.to_string()],
                base: Base::Engine(Engine::Adapter),
                env: [(adapter::PATH_VARIABLE.to_owned(), file.with_file_name("").join(path).display().to_string())]
                    .into(),
                ops: None,
            },
        };
        backend.env.extend(environment(fields)?);
        let is_adapter = backend.base == Base::Engine(Engine::Adapter);
        backend.ops = fields.optional("ops", |ops| ops.each(|op| op_glob(op, is_adapter)))?.or(backend.ops);
        backend.names.insert(0, name.word()?);
        Ok(backend)
    }

    pub fn is_planned_for(&self, op: &str) -> bool {
        self.ops.as_ref().is_none_or(|ops| ops.iter().any(|glob| glob.matches(op)))
    }

    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// What a worker needs, if the backend has workers.
    pub fn spec(&self) -> Option<BackendSpec> {
        let Base::Engine(engine) = self.base else { return None };
        Some(BackendSpec { name: self.name().to_owned(), engine, env: self.env.clone() })
    }

    pub fn emulates(&self) -> bool {
        self.base == Base::Engine(Engine::Emu)
    }

    /// No arch means the CPU.
    pub fn runs(&self, arch: Option<&Arch>) -> bool {
        match self.base {
            Base::Engine(engine) => arch.map_or(engine.is_adapter(), |arch| engine.runs(arch)),
            Base::CommandsOnly => true,
        }
    }
}

/// The ops that a user's adapter declares are not known yet.
fn op_glob(node: &Node, is_adapter: bool) -> Read<Glob> {
    let glob: Glob = node.parse()?;
    if !is_adapter && !ops::built_in().iter().any(|op| glob.matches(op.name())) {
        node.read(ops::find)?;
    }
    Ok(glob)
}

/// The `env` of a backend, a runner or a command test.
pub(super) fn environment(fields: Fields) -> Read<Environment> {
    let entries = fields.optional("env", Node::entries)?.unwrap_or_default();
    entries.iter().map(|(variable, value)| Ok((variable.word()?, value.verbatim()?))).collect()
}
