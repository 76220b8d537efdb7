//! The CI machine types, from `ci/runners.yaml` or from a user's own file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_references::names::UnknownName;

use super::backends::{Environment, environment};
use super::node::{Node, Read};
use super::pattern::Glob;
use super::suites::Suites;
use super::yaml::Document;
use super::{command, files};
use crate::arch::{CPU, canonical_name};

const BUILT_IN: &str = include_str!("../../ci/runners.yaml");
const KEYS: &[&str] = &["description", "arch", "gpus", "emulates", "backends", "env", "labels", "shards", "probe"];
/// The keys of a suite that a file of runners may have too.
const DEFINITIONS: &[&str] = &["backends", "precision"];
/// A GitHub matrix has at most this many jobs.
const MOST_SHARDS: u32 = 256;

pub struct RunnerType {
    pub name: String,
    /// What the machine must have, or `cpu`.
    pub arch: String,
    /// The least number of such GPUs.
    pub gpus: usize,
    /// The archs of its emulating backends, if not its own.
    pub emulates: Vec<String>,
    /// Each list holds from its level up to the next that has one.
    backends: BTreeMap<u32, Vec<String>>,
    pub env: Environment,
    /// For `runs-on`.
    pub labels: Vec<String>,
    pub shards: u32,
    /// Exits 0 if the GPU that it is given works.
    pub probe: Option<Vec<String>>,
}

impl RunnerType {
    /// A file that cannot be read defines none, and [`Self::load`] says why.
    pub fn defines_backends(path: &Path) -> bool {
        let root = files::read(path).and_then(|document| document.parse());
        root.is_ok_and(|root| DEFINITIONS.iter().any(|key| root.get(key).is_some()))
    }

    /// The suites, and then the file of runners if it is to be read as one too.
    pub fn with_definitions(suites: &[PathBuf], runners: Option<&Path>) -> Vec<PathBuf> {
        suites.iter().cloned().chain(runners.filter(|file| Self::defines_backends(file)).map(Path::to_owned)).collect()
    }

    /// Those that match one of `wanted`, or all. Only their archs and backends have to be defined in `suites`.
    pub fn load(path: Option<&Path>, wanted: &[Glob], suites: &Suites) -> Result<Vec<Self>> {
        let document = match path {
            Some(path) => files::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => Document::new("built-in ci/runners.yaml".to_owned(), BUILT_IN),
        };
        let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|glob| glob.matches(name));
        let read_all = |root: &Node| -> Read<Vec<Self>> {
            let entries =
                root.fields(&[&["description", "runners"], DEFINITIONS].concat())?.required("runners")?.entries()?;
            entries.iter().map(|(key, node)| Self::read(key, node, is_wanted(key.text()?).then_some(suites))).collect()
        };
        let mut runners = read_all(&document.parse()?).map_err(|misread| document.error(misread))?;
        ensure!(!runners.is_empty(), "{} defines no runner", document.name);
        if let Some(unknown) = wanted.iter().find(|glob| !runners.iter().any(|runner| glob.matches(&runner.name))) {
            return Err(UnknownName::new("runner", unknown.as_str(), runners.iter().map(|runner| &runner.name)).into());
        }
        runners.retain(|runner| is_wanted(&runner.name));
        Ok(runners)
    }

    fn read(key: &Node, node: &Node, suites: Option<&Suites>) -> Read<Self> {
        let (name, fields) = (key.word()?, node.fields(KEYS)?);
        let arch = |node: &Node| {
            let name = canonical_name(&node.word()?);
            suites.filter(|_| name != CPU).map(|suites| node.read(|name| suites.arch(name))).transpose()?;
            Ok(name)
        };
        let backend = |node: &Node| {
            suites.map(|suites| node.read(|name| suites.backend(name))).transpose()?;
            node.word()
        };
        let level = |(level, names): &(Node, Node)| {
            Ok((level.level()?, names.items().iter().map(backend).collect::<Read<_>>()?))
        };
        let backends = fields.required("backends")?;
        let labels = fields.optional("labels", |labels| labels.each(|label| label.text().map(str::to_owned)))?;
        let shards = |node: &Node| node.value("1 to 256", |shards| (1..=MOST_SHARDS).contains(shards));
        Ok(Self {
            arch: arch(fields.required("arch")?)?,
            gpus: fields.optional("gpus", |gpus| gpus.value("a number from 1", |&gpus| gpus > 0))?.unwrap_or(1),
            emulates: fields.list("emulates").iter().map(arch).try_collect()?,
            backends: if backends.is_map() {
                backends.entries()?.iter().map(level).collect::<Read<_>>()?
            } else {
                [(1, backends.each(backend)?)].into()
            },
            env: environment(fields)?,
            labels: labels.unwrap_or_else(|| vec![name.clone()]),
            shards: fields.optional("shards", shards)?.unwrap_or(1),
            probe: fields.optional("probe", command::arguments)?,
            name,
        })
    }

    /// The default comes first. A runner with none has no job at that level.
    pub fn backends_at(&self, level: u32) -> &[String] {
        self.backends.range(..=level).next_back().map_or(&[], |(_, names)| names)
    }
}
