//! The few things that are asked of git.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use te_check_reports::text::one_line;
use tempfile::TempDir;

use crate::runner::interrupt;

/// The top of a checkout.
pub struct Repository(pub PathBuf);

/// A checkout in a temporary folder, with a bisection and submodules of its own. It is removed when dropped.
pub struct Worktree<'a> {
    pub tree: Repository,
    of: &'a Repository,
    _folder: TempDir,
}

pub enum Progress {
    Try(String),
    /// The first bad commit, or the several that skipped ones leave.
    Found(Vec<String>),
}

impl Repository {
    pub fn around(folder: &Path) -> Result<Self> {
        let top = Self(folder.to_owned()).ask(&["rev-parse", "--show-toplevel"]);
        Ok(Self(top.with_context(|| format!("{} is in no git checkout", folder.display()))?.into()))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.0).args(["-c", "core.hooksPath=/dev/null"]).args(arguments).stdin(Stdio::null());
        // A hook or an alias sets these, and they would turn every command to the user's own checkout.
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE").env("LC_ALL", "C");
        command
    }

    fn output(&self, arguments: &[&str]) -> Result<Output> {
        let output = self.command(arguments).output().context("cannot run git")?;
        ensure!(!interrupt::requested(), interrupt::REASON);
        Ok(output)
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let output = self.output(arguments)?;
        ensure!(output.status.success(), "git {}: {}", arguments[0], said(&output));
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    pub fn resolve(&self, revision: &str) -> Result<String> {
        let commit =
            self.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")]);
        commit.ok().with_context(|| format!("`{revision}` is no commit of {}", self.0.display()))
    }

    fn show(&self, format: &str, commit: &str) -> Result<String> {
        let format = format!("--format={format}");
        self.ask(&["log", "-1", "--no-show-signature", "--abbrev=10", &format, commit]).map(|text| one_line(&text))
    }

    /// A short hash and the subject.
    pub fn title(&self, commit: &str) -> String {
        self.show("%h %s", commit).unwrap_or_else(|_| commit.to_owned())
    }

    pub fn byline(&self, commit: &str) -> Result<String> {
        self.show("%H, by %an on %as", commit)
    }

    pub fn is_ancestor(&self, commit: &str, of: &str) -> Result<bool> {
        Ok(self.output(&["merge-base", "--is-ancestor", commit, of])?.status.success())
    }

    pub fn tracks(&self, path: &Path) -> bool {
        let mut listing = self.command(&["--literal-pathspecs", "ls-files", "--recurse-submodules", "--"]);
        listing.arg(path).output().is_ok_and(|output| !output.stdout.is_empty())
    }

    pub fn is_bisecting(&self) -> bool {
        self.ask(&["rev-parse", "--git-path", "BISECT_START"]).is_ok_and(|path| self.0.join(path).exists())
    }

    pub fn add_worktree(&self, commit: &str) -> Result<Worktree<'_>> {
        let folder =
            tempfile::Builder::new().prefix("te-check-bisect-").tempdir().context("cannot make a scratch folder")?;
        let worktree = Worktree { tree: Self(folder.path().canonicalize()?), of: self, _folder: folder };
        self.ask(&["worktree", "add", "--quiet", "--detach", &worktree.tree.0.to_string_lossy(), commit])?;
        Ok(worktree)
    }

    /// What a build left stays, so that the next one is incremental.
    pub fn check_out(&self, commit: &str) -> Result<()> {
        self.ask(&["checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit]).map(drop)
    }

    /// Whether that worked. `--init` would write to the configuration, which all worktrees share.
    pub fn update_submodules(&self, log: &File) -> Result<bool> {
        let mut update =
            self.command(&["-c", "submodule.active=.", "submodule", "update", "--recursive", "--checkout"]);
        let status = update.stdout(log.try_clone()?).stderr(log.try_clone()?).status().context("cannot run git")?;
        ensure!(!interrupt::requested(), interrupt::REASON);
        Ok(status.success())
    }

    pub fn start_bisection(&self, good: &str, bad: &str, first_parent: bool) -> Result<Progress> {
        let options = ["bisect", "start", "--no-checkout"].into_iter().chain(first_parent.then_some("--first-parent"));
        self.advance(&options.chain([bad, good, "--"]).collect::<Vec<_>>())
    }

    pub fn mark(&self, word: &str, commit: &str) -> Result<Progress> {
        self.advance(&["bisect", word, commit])
    }

    pub fn bisection_log(&self) -> Result<String> {
        Ok(self.ask(&["bisect", "log"])? + "\n")
    }

    fn advance(&self, arguments: &[&str]) -> Result<Progress> {
        let output = self.output(arguments)?;
        let log = self.bisection_log().unwrap_or_default();
        let verdicts = log.lines().filter(|line| line.starts_with("# first ") || line.starts_with("# possible first "));
        let suspects: Vec<_> =
            verdicts.filter_map(|line| Some(line.split_once('[')?.1.split_once(']')?.0.to_owned())).collect();
        if !suspects.is_empty() {
            return Ok(Progress::Found(suspects));
        }
        ensure!(output.status.success(), "git bisect: {}", said(&output));
        self.resolve("BISECT_HEAD").map(Progress::Try)
    }
}

fn said(output: &Output) -> String {
    one_line(&String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr }))
}

impl Drop for Worktree<'_> {
    fn drop(&mut self) {
        // If this fails, the folder still goes, and `git worktree prune` forgets it.
        let _ = self.of.command(&["worktree", "remove", "--force"]).arg(&self.tree.0).output();
    }
}
