//! The kernel sources, built in or from a folder, and the expansion of their includes.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use te_check_references::names;

use super::{ceiling, matrix_steps, outside};

const PRELUDE: &str = "prelude/prelude.h";
/// They measure the GPU for `bench` and `probe`, and are no part of any op.
const INSTRUMENTS: [&str; 2] = [ceiling::FILE, matrix_steps::FILE];

#[derive(rust_embed::Embed)]
#[folder = "kernels/"]
struct BuiltIn;

/// A snapshot of every source file and header, by its path from the root.
#[derive(Clone)]
pub struct Sources {
    origin: String,
    files: BTreeMap<String, String>,
}

/// Whether a file is code of the C family. Hidden files, such as an editor's, are not.
fn is_source(name: &str) -> bool {
    const ENDINGS: &[&str] =
        &["cu", "cuh", "h", "hip", "hpp", "hh", "hxx", "inc", "inl", "c", "cc", "cpp", "cxx", "ptx"];
    let ending = name.rsplit_once('.').map(|(_, ending)| ending.to_lowercase());
    ending.is_some_and(|ending| ENDINGS.contains(&ending.as_str()))
        && !name.split('/').any(|part| part.starts_with('.'))
}

/// The files that the launch plans compile.
pub(super) fn kernel_files() -> Vec<String> {
    BuiltIn::iter().filter(|name| name.ends_with(".cu") && !INSTRUMENTS.contains(&&**name)).map(String::from).collect()
}

/// The path in a line such as `#include "common/rows.h"`, and whether it is in quotes and not in angle brackets.
fn included(line: &str) -> Option<(&str, bool)> {
    let operand = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
    let between = |open: char, close: char| Some(operand.strip_prefix(open)?.split_once(close)?.0);
    between('"', '"').map(|path| (path, true)).or_else(|| Some((between('<', '>')?, false)))
}

impl Sources {
    /// Those in the folder, or with none the built-in ones.
    pub fn load(folder: Option<&Path>) -> Result<Self> {
        folder.map_or_else(|| Ok(Self::built_in()), Self::from_folder)
    }

    pub fn built_in() -> Self {
        let text = |name: &str| String::from_utf8_lossy(&BuiltIn::get(name).expect("a listed name").data).into_owned();
        let files = BuiltIn::iter().filter(|name| is_source(name)).map(|name| (name.to_string(), text(&name)));
        Self { origin: "built-in".to_owned(), files: files.collect() }
    }

    /// The built-in files, with those of the device's judge.
    pub fn of_judge() -> Self {
        let mut sources = Self::built_in();
        sources.files.extend(te_check_references::device::sources());
        sources
    }

    pub fn from_folder(root: &Path) -> Result<Self> {
        let mut sources = Self { origin: format!("`{}`", root.display()), files: BTreeMap::new() };
        let context = || format!("cannot use the kernels in {}", root.display());
        root.read_dir().with_context(context)?;
        ensure!(root.join(PRELUDE).is_file(), "{}: it has no {PRELUDE}; name a whole copy of `kernels/`", context());
        sources.add(root, "").and_then(|()| sources.require_all_compiled()).with_context(context)?;
        Ok(sources)
    }

    /// A file that no compiler ever sees would look tested, although a pass says nothing about it.
    fn require_all_compiled(&self) -> Result<()> {
        let (kernels, built_in) = (kernel_files(), Self::built_in());
        let (mut reached, mut pending) = (HashSet::new(), kernels.iter().map(String::as_str).collect_vec());
        while let Some(name) = pending.pop() {
            if let Some(text) = self.files.get(name).filter(|_| reached.insert(name)) {
                pending.extend(text.lines().flat_map(|line| self.named_by(line)));
            }
        }
        let explain = |(name, text): (&String, &String)| {
            let is_original = built_in.files.get(name).is_some_and(|original| original.lines().eq(text.lines()));
            let why = if INSTRUMENTS.contains(&name.as_str()) {
                (!is_original).then_some("`bench` and `probe` always measure with the built-in copy".to_owned())?
            } else {
                let nearest =
                    names::nearest(name, built_in.files.keys().map(String::as_str).filter(|other| other != name));
                let hint = nearest.map(|nearest| format!("; is it meant to replace `{nearest}`?")).unwrap_or_default();
                format!("no op has a kernel in it, and no kernel includes it{hint}")
            };
            Some(format!("`{}` is never compiled: {why}", name.escape_debug()))
        };
        let strays =
            self.files.iter().filter(|(name, _)| !reached.contains(name.as_str())).filter_map(explain).join("\n");
        ensure!(strays.is_empty(), "{strays}\nRename, include or remove each such file.");
        Ok(())
    }

    /// The files that a preprocessor line may include. The compiler can also find one through a macro, or by the end of
    /// its path if `CXX` has a `-I` for its folder.
    fn named_by(&self, line: &str) -> Vec<&str> {
        let Some(path) = outside::path_in(line) else { return Vec::new() };
        match self.files.get_key_value(path) {
            Some((name, _)) => vec![name],
            None => {
                let is_meant = |name: &&str| Path::new(name).ends_with(path) || Path::new(path).ends_with(name);
                self.files.keys().map(String::as_str).filter(is_meant).collect()
            }
        }
    }

    fn add(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                self.add(&entry.path(), &format!("{name}/"))?;
            } else if is_source(&name) {
                let bytes = std::fs::read(entry.path()).with_context(|| name.clone())?;
                self.files.insert(name, String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(())
    }

    /// `old` must occur exactly once in the file.
    pub fn replace(&mut self, file: &str, old: &str, new: &str) -> Result<()> {
        let text = self.files.get_mut(file).with_context(|| format!("the kernels have no file {file}"))?;
        let count = text.matches(old).count();
        ensure!(count == 1, "`{old}` occurs {count} times in {file}, and not once");
        *text = text.replace(old, new);
        Ok(())
    }

    pub fn save(&self, root: &Path) -> Result<()> {
        for (name, text) in &self.files {
            let path = root.join(name);
            let written =
                std::fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| std::fs::write(&path, text));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Where they came from, and a hash of their text and of the headers elsewhere that they include.
    pub fn label(&self) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.files.iter().flat_map(|(name, text)| [name, text]).for_each(|text| hasher.update(text.as_bytes()));
        let paths = self.files.values().flat_map(|text| text.lines()).filter_map(outside::path_in);
        let elsewhere = outside::headers(paths.filter(|path| !self.files.contains_key(*path)));
        elsewhere.iter().for_each(|text| hasher.update(text.as_bytes()));
        format!("{} {:08x}", self.origin, hasher.digest() >> 32)
    }

    /// One file with each include of another of these files replaced, once, by that file. No compiler then needs an
    /// include path, or can take another copy. Any other `#include <path>` is left to the compiler. `#line` keeps
    /// messages pointing at the files.
    pub fn expand(&self, file: &str) -> Result<String, String> {
        let mut text = String::new();
        self.append(file, &mut HashSet::new(), &mut text).map(|()| text)
    }

    fn append<'a>(&'a self, file: &str, seen: &mut HashSet<&'a str>, out: &mut String) -> Result<(), String> {
        let (file, text) =
            self.files.get_key_value(file).ok_or_else(|| format!("{} has no file {file}", self.origin))?;
        if !seen.insert(file) {
            return Ok(());
        }
        let _ = writeln!(out, "#line 1 \"{file}\"");
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            match included(line).filter(|&(path, quoted)| quoted || self.files.contains_key(path)) {
                Some((included, _)) => {
                    self.append(included, seen, out)
                        .map_err(|error| format!("{error}, included at {file}:{number}"))?;
                    let _ = writeln!(out, "#line {} \"{file}\"", number + 1);
                }
                None if line.trim() == "#pragma once" => out.push('\n'),
                None => out.extend([line, "\n"]),
            }
        }
        Ok(())
    }
}
