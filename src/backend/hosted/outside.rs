//! The headers outside the kernels' folder that the kernels name, so that results can record all the code that they tested.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

const PATH_VARIABLES: [&str; 2] = ["CPATH", "CPLUS_INCLUDE_PATH"];
const FOLDER_OPTIONS: [&str; 4] = ["-I", "-isystem", "-iquote", "-idirafter"];
const HEADER_OPTIONS: [&str; 2] = ["-include", "-imacros"];

/// The path in a preprocessor line such as `#include <a.h>` or `#define HEADER "a.h"`.
pub fn path_in(line: &str) -> Option<&str> {
    let directive = line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('#')?;
    directive.split(['"', '<', '>']).nth(1).filter(|path| !path.is_empty())
}

/// The text of each header that `paths` may lead to on the include path of the environment, and of those that it includes.
pub fn headers<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<String> {
    let compiler = std::env::var("CXX").unwrap_or_default();
    let listed = PATH_VARIABLES.into_iter().filter_map(std::env::var_os);
    let mut folders = listed.flat_map(|list| std::env::split_paths(&list).collect_vec()).collect_vec();
    // Joined to the root, an absolute path stays as it is.
    folders.extend(operands(&compiler, &FOLDER_OPTIONS).into_iter().chain(["/"]).map(PathBuf::from));
    let places = |path: &str| folders.iter().map(|folder| folder.join(path)).collect_vec();

    let mut pending = paths.flat_map(places).collect_vec();
    pending.extend(operands(&compiler, &HEADER_OPTIONS).into_iter().flat_map(places));
    let (mut seen, mut texts) = (HashSet::new(), Vec::new());
    while let Some(file) = pending.pop() {
        let is_new = file.is_file() && file.canonicalize().is_ok_and(|real| seen.insert(real));
        let Some(Ok(bytes)) = is_new.then(|| std::fs::read(&file)) else { continue };
        let (text, beside) = (String::from_utf8_lossy(&bytes).into_owned(), file.parent().unwrap_or(Path::new("/")));
        pending.extend(
            text.lines().filter_map(path_in).flat_map(|path| places(path).into_iter().chain([beside.join(path)])),
        );
        texts.push(text);
    }
    texts
}

/// What follows these options in a command, as in `-Ifolder` or `-I folder`.
fn operands<'a>(command: &'a str, options: &[&str]) -> Vec<&'a str> {
    let operand = |(word, next): (&'a str, &'a str)| {
        let attached = options.iter().find_map(|option| word.strip_prefix(*option))?;
        Some(if attached.is_empty() { next } else { attached })
    };
    command.split_whitespace().chain([""]).tuple_windows().filter_map(operand).collect()
}
