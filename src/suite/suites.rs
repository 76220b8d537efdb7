//! Loads all the YAML files of a run into one [`Suites`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use te_check_references::names::UnknownName;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::backends::{Backend, Environment};
use super::node::{Fields, Node, Read};
use super::rules::Rules;
use super::selector::Vocabulary;
use super::test::{self, Test};
use super::yaml::Document;
use super::{arch_file, default_tests, files};
use crate::arch::{Arch, CPU, canonical_name};

const SUITE_KEYS: &[&str] = &["suite", "description", "tests", "backends", "precision", "tolerances", "policies"];

/// Everything that the built-in files and the user's files define.
#[derive(Default)]
pub struct Suites {
    pub archs: Vec<Arc<Arch>>,
    pub backends: Vec<Arc<Backend>>,
    pub tests: Vec<Test>,
    pub tests_are_built_in: bool,
    pub rules: Rules,
    /// A line for each rule that has expired.
    pub notes: Vec<String>,
    /// A hash of the files' text.
    pub digest: u64,
}

struct File {
    document: Arc<Document>,
    root: Node,
    built_in: bool,
}

impl File {
    fn parse_all(built_in: Vec<Document>, paths: &[PathBuf]) -> Result<Vec<Self>> {
        let named = files::named(paths)?.into_iter().map(|document| (document, false));
        let parse = |(document, built_in): (Document, bool)| {
            let root = document.parse()?;
            anyhow::ensure!(!root.items().is_empty(), "{} is empty", document.name);
            Ok(Self { root, document: Arc::new(document), built_in })
        };
        built_in.into_iter().map(|document| (document, true)).chain(named).map(parse).collect()
    }

    /// Runs `read` on the top-level keys, and points its error into this file.
    fn read<T>(&self, read: impl FnOnce(Fields) -> Read<T>) -> Result<T> {
        let arch_keys = if self.root.get("arch").is_some() { arch_file::KEYS } else { &["arch"] };
        let runner_keys: &[&str] =
            if self.root.get("backends").or(self.root.get("precision")).is_some() { &["runners"] } else { &[] };
        let fields = self.root.fields(&[SUITE_KEYS, arch_keys, runner_keys].concat());
        fields.and_then(read).map_err(|misread| self.document.error(misread))
    }

    fn tests(&self) -> &[Node] {
        self.root.get("tests").map_or(&[], Node::items)
    }
}

impl Suites {
    /// The tests of the files in `paths`, if they have any, replace the built-in ones. All else is added.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        Self::load_with(paths, None, &Environment::new(), 0)
    }

    /// Also registers the ops that `adapter` and the files' own adapters declare, so that tests and rules can name them.
    /// Each such op gets default tests up to `level`, which count as built in. Planning them runs its formula, so no more
    /// are planned than are needed. `environment` is that of the run's runner.
    pub fn load_with(paths: &[PathBuf], adapter: Option<&Path>, environment: &Environment, level: u32) -> Result<Self> {
        Self::load_all(paths, adapter, environment, level, false)
    }

    /// A formula in a case file brings its own name and tensors. So `with_formulas`, a rule may name any op or output.
    pub fn load_for_case_files(paths: &[PathBuf], adapter: Option<&Path>, with_formulas: bool) -> Result<Self> {
        Self::load_all(paths, adapter, &Environment::new(), 0, with_formulas)
    }

    fn load_all(
        paths: &[PathBuf],
        adapter: Option<&Path>,
        environment: &Environment,
        level: u32,
        any_op: bool,
    ) -> Result<Self> {
        let built_in = files::built_in("").into_iter().filter(|it| any_op || !it.name.starts_with(files::OF_FORMULAS));
        let files = File::parse_all(built_in.collect(), paths)?;
        // Definitions come first, so that any file may use a name from any other.
        let mut suites = Self::defined_by(&files)?;
        let declared = default_tests::declare_ops(&suites.backends, adapter, environment)?;
        let test_names = files.iter().flat_map(File::tests).filter_map(|test| test.get("name")?.text().ok());
        let names = Vocabulary { any_op, ..suites.vocabulary(test_names.map(str::to_owned)) };

        let replaced = files.iter().any(|file| !file.built_in && !file.tests().is_empty());
        suites.tests_are_built_in = !replaced;
        for file in &files {
            file.read(|fields| {
                if !(file.built_in && replaced) {
                    suites.add_tests(fields, &file.document.name, &names)?;
                }
                let arch = fields.optional("arch", |name| name.text().map(canonical_name))?;
                suites.rules.read(fields, &file.document, arch.as_deref(), &names)
            })
            .map_err(|error| declared.explain(error))?;
        }
        if !replaced {
            suites.tests.extend(declared.tests(level)?);
        }
        suites.digest = files.iter().fold(0, |hash, file| xxh3_64_with_seed(file.document.text().as_bytes(), hash));
        suites.notes = suites.rules.retire(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date());
        Ok(suites)
    }

    /// The archs and backends alone, which is quicker.
    pub fn load_archs(paths: &[PathBuf]) -> Result<Self> {
        Self::defined_by(&File::parse_all(
            ["arch/", "libraries/"].into_iter().flat_map(files::built_in).collect(),
            paths,
        )?)
    }

    /// With no library's backends, whose policies are most of what [`Self::load_archs`] reads.
    pub fn built_in_archs() -> Result<Self> {
        Self::defined_by(&File::parse_all(files::built_in("arch/"), &[])?)
    }

    pub(super) fn vocabulary(&self, tests: impl Iterator<Item = String>) -> Vocabulary {
        Vocabulary {
            archs: self.archs.iter().map(|arch| arch.name().to_owned()).chain([CPU.to_owned()]).collect(),
            backends: self.backends.iter().map(|backend| backend.name().to_owned()).collect(),
            tests: tests.collect(),
            any_op: false,
        }
    }

    fn defined_by(files: &[File]) -> Result<Self> {
        let backends = Backend::built_in().map(Arc::new).collect();
        let mut suites = Self { backends, ..Self::default() };
        files.iter().try_for_each(|file| file.read(|fields| suites.define(fields, &file.document.name)))?;
        suites.archs.sort_by_cached_key(|arch| (arch.vendor, arch.name().len(), arch.name().to_owned()));
        Ok(suites)
    }

    /// A later definition replaces an earlier one of the same name.
    fn define(&mut self, fields: Fields, file_name: &str) -> Read<()> {
        if let Some(arch) = fields.optional("arch", |_| arch_file::read(fields))? {
            self.archs.retain(|known| known.name() != arch.name());
            self.archs.push(Arc::new(arch));
        }
        for (name, definition) in fields.optional("backends", Node::entries)?.unwrap_or_default() {
            let backend = Backend::read(name, definition, Path::new(file_name), &self.backends)?;
            self.backends.retain(|known| known.name() != backend.name());
            self.backends.push(Arc::new(backend));
        }
        Ok(())
    }

    fn add_tests(&mut self, fields: Fields, file_name: &str, names: &Vocabulary) -> Read<()> {
        let stem = Path::new(file_name).file_stem().unwrap_or_default().to_string_lossy();
        let suite = fields.optional("suite", Node::text)?.unwrap_or(&stem);
        let mut room = test::MOST_PROBLEMS - self.tests.iter().map(|test| test.problems.len()).sum::<usize>();
        for node in fields.list("tests") {
            let test = Test::read(node, suite, Path::new(file_name), names, room)?;
            let mut taken = self.tests.iter().filter_map(|other| other.command.as_ref());
            if let Some(command) = test.command.as_ref().filter(|own| taken.any(|other| other.name == own.name)) {
                return Err(node
                    .error(format_args!("two command tests are called `{}`; give each its own `name`", command.name)));
            }
            room -= test.problems.len();
            self.tests.push(test);
        }
        Ok(())
    }

    pub fn arch(&self, name: &str) -> Result<Arc<Arch>, UnknownName> {
        let found = self.archs.iter().find(|arch| arch.name() == canonical_name(name));
        found.cloned().ok_or_else(|| UnknownName::new("arch", name, self.archs.iter().map(|arch| arch.name())))
    }

    pub fn backend(&self, name: &str) -> Result<Arc<Backend>, UnknownName> {
        Backend::find(&self.backends, name)
    }
}
