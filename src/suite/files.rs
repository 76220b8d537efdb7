//! Finds the YAML files: the built-in ones, and those that `--suite` names.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::yaml::Document;

/// How the name of a built-in file starts.
pub const BUILT_IN: &str = "built-in suites/";
/// The built-in files whose rules name the ops of formulas, which are unknown to a run.
pub const OF_FORMULAS: &str = "built-in suites/operations/";
const MOST_FILE_BYTES: u64 = 4 << 20;
/// Deep enough for any real tree, and an end to a loop of links.
const MOST_FOLDER_DEPTH: usize = 16;

#[derive(rust_embed::Embed)]
#[folder = "suites/"]
struct BuiltIn;

/// Those whose path starts with `prefix`.
pub fn built_in(prefix: &str) -> Vec<Document> {
    let mut names: Vec<_> =
        BuiltIn::iter().filter(|name| name.starts_with(prefix) && is_yaml(Path::new(&**name))).collect();
    names.sort();
    let document = |name: &str| {
        let file = BuiltIn::get(name).expect("a name from the list");
        Document::new(format!("{BUILT_IN}{name}"), &String::from_utf8_lossy(&file.data))
    };
    names.iter().map(|name| document(name)).collect()
}

/// Files in the order given, and within a folder by name.
pub fn named(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        collect(path, 0, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(files.len() > before, "the folder {} has no .yaml or .yml file", path.display());
    }
    files.iter().map(|file| read(file).with_context(|| format!("cannot read {}", file.display()))).collect()
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

fn collect(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.extend((depth == 0 || is_yaml(path)).then(|| path.to_owned()));
        return Ok(());
    }
    ensure!(depth < MOST_FOLDER_DEPTH, "its folders nest more than {MOST_FOLDER_DEPTH} deep");
    let mut entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    entries.iter().try_for_each(|entry| collect(&entry.path(), depth + 1, files))
}

pub fn read(path: &Path) -> Result<Document> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, "it is larger than {} MiB", MOST_FILE_BYTES >> 20);
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
        anyhow!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    Ok(Document::new(path.display().to_string(), text))
}
