//! The kernel sources, built in or from a folder, and the expansion of their includes.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const PRELUDE: &str = "prelude/prelude.h";

#[derive(rust_embed::Embed)]
#[folder = "kernels/"]
struct BuiltIn;

/// A snapshot of every `.cu`, `.cuh` and `.h` file, by its path from the root.
#[derive(Clone)]
pub struct Sources {
    origin: String,
    files: BTreeMap<String, String>,
}

fn is_source(name: &str) -> bool {
    [".cu", ".cuh", ".h"].iter().any(|ending| name.ends_with(ending))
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

    pub fn from_folder(root: &Path) -> Result<Self> {
        let mut sources = Self { origin: format!("`{}`", root.display()), files: BTreeMap::new() };
        let context = || format!("cannot use the kernels in {}", root.display());
        root.read_dir().with_context(context)?;
        ensure!(root.join(PRELUDE).is_file(), "{}: it has no {PRELUDE}; name a whole copy of `kernels/`", context());
        sources.add(root, "").with_context(context)?;
        Ok(sources)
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

    /// Where they came from, and a hash of their text.
    pub fn label(&self) -> String {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.files.iter().flat_map(|(name, text)| [name, text]).for_each(|text| hasher.update(text.as_bytes()));
        format!("{} {:08x}", self.origin, hasher.digest() >> 32)
    }

    /// One file with each `#include "path"` replaced, once, by that file. Every compiler then needs no
    /// include path, and the text alone is the cache key. `#line` keeps messages pointing at the files.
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
            match line.trim().strip_prefix("#include \"").and_then(|rest| rest.split_once('"')) {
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
