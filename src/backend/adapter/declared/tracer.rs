//! The Python process that runs an adapter's formulas. It never runs a kernel, so no kernel can spoil its own reference.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::backend::adapter::messages::{Reply, Request};
use crate::backend::adapter::process::Process;
use crate::backend::adapter::program::Program;

pub struct Tracer {
    adapter: PathBuf,
    environment: BTreeMap<String, String>,
    /// The program may own the files that the process runs from.
    running: Mutex<Option<(Process, Program)>>,
}

impl Tracer {
    /// The process starts with the first question.
    pub fn new(adapter: &Path, environment: &BTreeMap<String, String>) -> Self {
        Self { adapter: adapter.to_owned(), environment: environment.clone(), running: Mutex::new(None) }
    }

    /// Ends the process.
    pub fn ended(self) -> Self {
        Self { running: Mutex::new(None), ..self }
    }

    pub fn ask<T: DeserializeOwned>(&self, question: Value) -> Result<T> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        let (process, program) = match running.take().filter(|(process, _)| process.is_sound) {
            Some(sound) => running.insert(sound),
            None => {
                let mut program = Program::of_file(&self.adapter)?;
                program.command.envs(&self.environment);
                running.insert((Process::start(&mut program)?, program))
            }
        };
        process.send(&Request::Formula(question));
        match process.receive().map_err(|why| anyhow!(why))? {
            Reply::Formula { answer } => Ok(serde_json::from_value(answer)?),
            Reply::Error { message, .. } | Reply::Unsupported { reason: message } => bail!(message),
            _ => bail!("{} did not answer a question about its formulas", program.name),
        }
    }
}
