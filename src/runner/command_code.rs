//! The code that a command test runs, as far as te-check can see it from outside.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use te_check_reports::code::Code;
use xxhash_rust::xxh3::xxh3_64;

use super::Runner;
use crate::backend::code;
use crate::plan::{Plan, Work};
use crate::suite::CommandTest;

impl Runner<'_> {
    /// Records the scripts and programs that the command tests of all shards name, and the checkouts they run in.
    pub fn note_commands(&self, plan: &Plan) {
        let mut checkouts = HashMap::new();
        for case in plan.cases.iter().chain(&plan.elsewhere) {
            let Work::Command(test) = &case.work else { continue };
            let folder = filled(test, test.cwd.as_deref().unwrap_or("."));
            let scripts = test.arguments.iter().filter_map(|argument| {
                // pytest names one test of a file as `file.py::test`.
                let name = argument.split("::").next()?;
                let path = std::path::absolute(folder.join(filled(test, name))).ok()?;
                code::is_script(&path).then(|| code::at(name, &path))?
            });
            let checkout = checkouts.entry(folder.clone()).or_insert_with(|| checkout(&folder).unwrap_or_default());
            self.pool.note_loaded(case.target.arch_name(), case.target.backend.name(), scripts.chain(checkout.clone()));
        }
    }
}

fn filled(test: &CommandTest, text: &str) -> PathBuf {
    text.replace("{suite_dir}", &test.folder.to_string_lossy()).into()
}

/// The commit of the git checkout around `folder`, and the changes to its tracked files.
fn checkout(folder: &Path) -> Option<Vec<Code>> {
    let git = |arguments: &[&str]| {
        let output =
            Command::new("git").arg("--no-optional-locks").args(arguments).current_dir(folder).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let place = git(&["rev-parse", "--show-toplevel", "HEAD^{tree}"])?;
    let (top, tree) = place.trim_end().rsplit_once('\n')?;
    let (name, changes) =
        (Path::new(top).file_name()?.display(), git(&["diff-index", "--patch", "--full-index", "HEAD"])?);
    Some(vec![
        Code { name: format!("the commit of {name}"), hash: tree.to_owned(), path: None, built: false },
        // A build may patch tracked files for its own type of machine.
        Code {
            name: format!("the uncommitted changes in {name}"),
            hash: format!("{:016x}", xxh3_64(changes.as_bytes())),
            path: None,
            built: true,
        },
    ])
}
