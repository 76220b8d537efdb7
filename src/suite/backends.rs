//! Backends as suites name them: who stands behind the name, and with what environment.

use std::collections::BTreeMap;

use te_check_reports::Execution;

use super::node::{Fields, Node, Read};
use crate::arch::{Arch, Vendor};
use crate::backend::{BackendSpec, Engine};

/// Backends that runners and lists may name, although this build cannot run them.
const ABSENT: &[(&str, Vendor)] = &[("hip", Vendor::Amd)];

pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Engine(Engine),
    Absent(Vendor),
    /// It computes no op, and only gives command tests its environment.
    CommandsOnly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// Its own name, then those of the backends that it is based on.
    pub names: Vec<String>,
    pub base: Base,
    pub env: Environment,
}

impl Backend {
    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        let engines = Engine::ALL.iter().map(|&engine| (engine.name(), Base::Engine(engine)));
        let absent = ABSENT.iter().map(|&(name, vendor)| (name, Base::Absent(vendor)));
        engines.chain(absent).map(|(name, base)| Self { names: vec![name.to_owned()], base, env: Environment::new() })
    }

    pub(super) fn commands_only() -> Self {
        Self { names: Vec::new(), base: Base::CommandsOnly, env: Environment::new() }
    }

    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// What a worker needs, if the backend has workers.
    pub fn spec(&self) -> Option<BackendSpec> {
        let Base::Engine(engine) = self.base else { return None };
        Some(BackendSpec { names: self.names.clone(), engine, env: self.env.clone() })
    }

    pub fn emulates(&self) -> bool {
        matches!(self.base, Base::Engine(engine) if engine.execution() == Execution::Emulated)
    }

    /// No arch means the CPU.
    pub fn runs(&self, arch: Option<&Arch>) -> bool {
        match self.base {
            Base::Engine(engine) => arch.is_some_and(|arch| engine.runs(arch)),
            Base::Absent(vendor) => arch.is_some_and(|arch| arch.vendor == vendor),
            Base::CommandsOnly => true,
        }
    }
}

/// The `env` of a backend, a runner or a command test.
pub(super) fn environment(fields: Fields) -> Read<Environment> {
    let entries = fields.optional("env", Node::entries)?.unwrap_or_default();
    entries.iter().map(|(variable, value)| Ok((variable.word()?, value.verbatim()?))).collect()
}
