//! Runs the binary as a user would, in a scratch folder.
#![allow(dead_code, reason = "each test file uses its own part of this")]

pub mod hip;
pub mod transpose;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use te_check_reports::{Record, Results, files};

/// The last line of `Dequantize::run` in `quantize.cu`, where most bugs are planted.
pub const STORE: &str = "store(args.y.at(row, col), values, args.cols - col);";

pub struct Scratch(tempfile::TempDir);

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn write_program(&self, name: &str, script: impl AsRef<[u8]>) -> &Self {
        std::fs::set_permissions(self.write(name, script).path(name), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces text that occurs exactly once in the copy of the kernels in `kernels/`.
    #[track_caller]
    pub fn patch_kernel(&self, file: &str, old: &str, new: &str) -> &Self {
        if !self.path("kernels").exists() {
            let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels");
            assert!(Command::new("cp").arg("-R").arg(original).arg(self.path("kernels")).status().unwrap().success());
        }
        let name = format!("kernels/{file}");
        let text = self.read(&name);
        assert_eq!(text.matches(old).count(), 1, "occurrences of `{old}` in {file}");
        self.write(&name, text.replace(old, new))
    }

    /// It sees no GPU, so that the tests mean the same on a machine that has one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_te-check"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        // The tests may themselves be run by a CI job or by Slurm.
        for (name, _) in std::env::vars_os() {
            if ["TEST_", "JUNITXML_", "GITHUB_", "SLURM_"].iter().any(|start| name.to_string_lossy().starts_with(start))
            {
                command.env_remove(name);
            }
        }
        command
            .env("HIP_VISIBLE_DEVICES", "")
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("TE_CHECK_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        finish(&mut self.command(arguments))
    }

    /// `variables` are `NAME=value` words.
    pub fn run_with(&self, variables: &str, arguments: &str) -> Ran {
        let variables = shlex::split(variables).unwrap();
        finish(self.command(arguments).envs(variables.iter().map(|variable| variable.split_once('=').unwrap())))
    }

    /// Compiles a file of `tests/stand_ins/` to a shared library.
    pub fn stand_in(&self, source: &str, library: &str) -> PathBuf {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand_ins").join(source);
        finish(Command::new("c++").args(["-shared", "-fPIC", "-o"]).arg(self.path(library)).arg(source)).expect(0);
        self.path(library)
    }

    /// `name=status` of each command test in a results folder, in the order of the results.
    pub fn statuses(&self, folder: &str) -> String {
        let cases = files::read_even_if_incomplete(&self.path(folder)).unwrap().cases;
        cases.iter().map(|record| format!("{}={}", record.case.subject(), record.status.name())).join(" ")
    }

    /// Runs `suite.yaml` on emulated sm90.
    pub fn run_suite(&self, suite: &str, arguments: &str) -> Ran {
        self.write("suite.yaml", suite).run(&format!("run --suite suite.yaml --backend emu --arch sm90 {arguments}"))
    }

    pub fn results(&self) -> Results {
        files::read_even_if_incomplete(&self.path("te-check-results/results.json")).unwrap()
    }

    /// The one record whose id holds `part`.
    #[track_caller]
    pub fn record(&self, part: &str) -> Record {
        let mut found: Vec<_> =
            self.results().cases.into_iter().filter(|record| record.case.id.contains(part)).collect();
        assert_eq!(found.len(), 1, "records with `{part}`");
        found.remove(0)
    }
}

pub fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().expect("it was not killed"), stdout, stderr }
}

/// Waits for something that another process is about to do. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let tries = std::iter::repeat_with(|| std::thread::sleep(std::time::Duration::from_millis(20)));
    assert!(tries.take(6000).any(|()| holds()), "it never happened");
}

/// A process that has ended but was not yet waited for counts as gone.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from:\n{text}");
    }
}

/// What `list --json` prints for `emu`, and for an adapter in the case of an op that has no hosted kernel.
pub fn cases_of_every_op() -> Vec<serde_json::Value> {
    let scratch = Scratch::new();
    let list = |options: &str| -> Vec<serde_json::Value> {
        serde_json::from_str(&scratch.run(&format!("list --json {options}")).expect(0).stdout).unwrap()
    };
    let mut cases = list("--backend emu --arch sm90");
    let hosted: Vec<_> = cases.iter().map(|case| case["op"].clone()).collect();
    scratch.write("none.py", "");
    cases.extend(list("--adapter none.py --arch sm90").into_iter().filter(|case| !hosted.contains(&case["op"])));
    cases
}

pub fn problem_of(case: &serde_json::Value) -> te_check_references::Problem {
    case["id"].as_str().unwrap().rsplitn(3, '/').last().unwrap().parse().unwrap()
}
