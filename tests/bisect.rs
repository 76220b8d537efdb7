//! `bisect` names the right commit, and blames none for what is not a commit's doing.

mod common;

use std::process::Command;

use common::{Ran, Scratch, assert_mentions, finish};

const CASE: &str = "rmsnorm_fwd/f32/16x4099/normal/s0/sm90/emu";
const ON_ADAPTER: &str = "rmsnorm_fwd/f32/4x4099/normal/s0/cpu/adapter";
/// The submodules of these tests are local folders, which git refuses by default.
const GIT: &str = "GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=protocol.file.allow \
                   GIT_CONFIG_VALUE_0=always GIT_AUTHOR_NAME=t GIT_AUTHOR_EMAIL=t@example.invalid \
                   GIT_COMMITTER_NAME=t GIT_COMMITTER_EMAIL=t@example.invalid";

/// Runs a script in the scratch folder, with te-check as `$TE_CHECK`.
fn shell(scratch: &Scratch, script: &str) -> Ran {
    let (product, mut command) = (scratch.command(""), Command::new("bash"));
    for (name, value) in product.get_envs() {
        _ = if let Some(value) = value { command.env(name, value) } else { command.env_remove(name) };
    }
    command.args(["-ec", &format!("export {GIT}\n{script}")]).env("TE_CHECK", product.get_program());
    finish(command.current_dir(scratch.path("")))
}

fn hosted_history() -> Scratch {
    let scratch = Scratch::new();
    shell(&scratch, &format!("'{}/examples/regression/history.sh' repo", env!("CARGO_MANIFEST_DIR"))).expect(0);
    scratch
}

#[track_caller]
fn assert_blames(ran: Ran, subject: &str) -> String {
    let stdout = ran.expect(0).stdout;
    let line = stdout.lines().find(|line| line.starts_with("The first bad commit is")).unwrap();
    assert!(line.ends_with(subject), "{stdout}");
    stdout
}

/// Everything in a checkout that a bisection could disturb.
fn state(scratch: &Scratch) -> String {
    let script = "cd repo; git status --porcelain --branch; git diff; git worktree list; git for-each-ref; \
                  git reflog; cat .git/config; ls .git | grep -v '^worktrees$'";
    shell(scratch, script).expect(0).stdout
}

#[test]
fn hosted_kernels_are_bisected_by_each_criterion_and_the_checkout_is_left_alone() {
    let scratch = hosted_history();
    scratch.write("repo/kernels/norm.cu", "work in progress");
    let before = state(&scratch);
    let bisect = |flags: &str| scratch.run(&format!("bisect --repo repo --case {CASE} {flags}"));

    let stdout = assert_blames(bisect("--good c1 --bad main"), "Store whole runs");
    assert_mentions(&stdout, &["before: pass (emulated)", "after: fail (emulated)", "only the last 3 columns"]);
    assert!(
        stdout.lines().any(|line| line.starts_with("skip") && line.ends_with("Assert the number of rows")),
        "{stdout}"
    );
    let broken = shell(&scratch, "git -C repo rev-parse c15").stdout;
    assert_mentions(&scratch.read(&format!("te-check-bisect/{}.log", &broken[..12])), &["kNormRows"]);

    let stdout = assert_blames(bisect("--good c1 --bad main --by growth"), "Sum each row in one thread");
    assert_mentions(&stdout, &["before: pass", "after: pass", "rsigma: share"]);
    assert_blames(bisect("--good c1 --bad main --by bits"), "Fold the scale into the weights");

    for (flags, cause) in [
        ("--good c23 --bad c30", "Store whole runs is not good: mismatch in y"),
        ("--good c1 --bad c14", "which --by growth follows"),
        ("--good c1 --bad c11 --by growth", "which --by bits follows"),
        ("--good c1 --bad c14 --by growth --factor 1000", "is not bad"),
        ("--good c15 --bad c30", "cannot be tested: compile"),
        ("--good c30 --bad c1", "must come after"),
        ("--good c1 --bad nowhere", "`nowhere` is no commit"),
        ("--good c1 --bad c30 --kernels ../elsewhere", "no commit changes it"),
        ("--good c1 --bad c30 --backend cuda", "needs such a GPU"),
    ] {
        assert_mentions(&bisect(flags).expect(2).stderr, &[cause]);
    }
    assert_eq!(state(&scratch), before);
}

#[test]
fn a_step_keeps_to_the_exit_codes_of_git() {
    let scratch = hosted_history();
    let step = format!("\"$TE_CHECK\" bisect --step --case {CASE}");
    let at = |commit: &str, command: &str| shell(&scratch, &format!("cd repo; git checkout -qf {commit}; {command}"));
    at("c1", &format!("\"$TE_CHECK\" run --case {CASE} --kernels kernels --out ../good")).expect(0);
    for (commit, flags, code) in [
        ("c14", "", 0),
        ("c23", "", 1),
        ("c15", "", 125),
        ("c11", "--by growth --baseline ../good", 0),
        ("c14", "--by growth --baseline ../good", 1),
        ("c14", "--by growth", 128),
        ("c14", "--by growth --baseline ../good --seed 1", 128),
        ("c23", "--no-such-flag", 128),
        ("c23", "--backend cuda", 128),
        ("c23", "--emu-limit 1", 128),
    ] {
        at(commit, &format!("{step} {flags}")).expect(code);
    }
    at("c23", &format!("CXX=/nonexistent {step}")).expect(128);
    let unfit =
        at("c1", &format!("sed -i 's/float eps, divisor;/double eps, divisor;/' kernels/norm.cu; {step}")).expect(125);
    assert_mentions(&unfit.stdout, &["does not fit the launch plan"]);

    let driven = at("main", &format!("git bisect start c30 c1; git bisect run {step}; git show -s refs/bisect/bad"));
    assert!(driven.expect(0).stdout.trim_end().ends_with("Store whole runs"));
    // Even with the flag misspelt, it must not read as a bad commit.
    at("main", &step.replace("--step", "--stpe")).expect(128);
    at("main", &format!("git bisect reset; {}", step.replace("--step", "--stpe"))).expect(2);
}

const LIBRARY: &str = r#"
#include "vendor/sum.h"
extern "C" void rmsnorm(const float* x, const float* gamma, float* y, float* rsigma, int cols, float eps) {
  Sum sum = 0;
  for (int i = 0; i < cols; ++i) sum += x[i] * x[i];
  *rsigma = 1 / __builtin_sqrt(sum / cols + eps);
  for (int i = 0; i < cols /* all */; ++i) y[i] = x[i] * *rsigma * gamma[i];
}
"#;

const ADAPTER: &str = "
import os
from ctypes import CDLL, c_float, c_void_p
library = CDLL(os.path.join(os.environ.get('INSTALLED', os.path.dirname(__file__)), 'libnorm.so'))
def rmsnorm_fwd(x, gamma, y, rsigma, rows, cols, eps):
    for row in range(rows):
        at = [x.address + 4 * row * x.strides[0], gamma.address, y.address + 4 * row * y.strides[0], rsigma.address + 4 * row]
        library.rmsnorm(*map(c_void_p, at), cols, c_float(eps))
";

/// Commit 12 moves a submodule to a narrower sum, and 23 merges a branch that cannot be built and drops a column.
const HISTORY: &str = r#"
commit() { git add -A; git commit -qm "$1" --allow-empty; }
git init -qb main vendor; cd vendor
echo 'using Sum = double;' >sum.h; commit wide; echo 'using Sum = float;' >sum.h; commit narrow
cd ../repo; git init -qb main; git remote add origin "$PWD"; echo build >.gitignore
git submodule -q add ../vendor; git -C vendor checkout -q HEAD^
for n in {1..30}; do
  case $n in
    7) sed -i 's/\*rsigma \* gamma\[i\]/(*rsigma * gamma[i])/' norm.cpp ;;
    12) git -C vendor checkout -q main ;;
    15) echo 'not C++' >>norm.cpp ;;
    16) sed -i '$d' norm.cpp ;;
    23)
      git checkout -qb upstream; git rm -q build.sh; commit 'upstream 1'
      sed -i 's|/\* all \*/|- 1|' norm.cpp; commit 'upstream 2'
      git checkout -q main; git merge -q --no-ff --no-commit upstream; git checkout main -- build.sh ;;
  esac
  commit "commit $n"; git tag c$n
done
git config --remove-section submodule.vendor
"#;

#[test]
fn a_library_is_bisected_through_its_build_and_an_adapter() {
    let scratch = Scratch::new();
    let build =
        "echo compiling; mkdir -p build && c++ -shared -fPIC norm.cpp -o build/libnorm.so && cp adapter.py build/";
    scratch.write("repo/norm.cpp", LIBRARY).write("repo/adapter.py", ADAPTER).write("repo/build.sh", build);
    shell(&scratch, HISTORY).expect(0);
    let before = state(&scratch);
    let with = |variables: &str, build: &str, flags: &str| {
        let range = format!("bisect --repo repo --case {ON_ADAPTER} --good c1 --bad c30");
        scratch.run_with(&format!("{GIT} {variables}"), &format!("{range} --build '{build}' {flags}"))
    };
    let bisect = |flags: &str| with("", "sh build.sh", &format!("--adapter build/adapter.py {flags}"));

    let stdout = assert_blames(bisect("--first-parent"), "commit 23");
    assert_mentions(&stdout, &["commit 15\n       the build exited with code 1", "only the last column"]);
    let broken = shell(&scratch, "git -C repo rev-parse c15").stdout;
    assert_mentions(&scratch.read(&format!("te-check-bisect/{}.log", &broken[..12])), &["compiling", "norm.cpp"]);
    assert_blames(bisect("--first-parent --by growth"), "commit 12");
    assert_blames(bisect("--first-parent --by bits"), "commit 7");
    assert_mentions(&bisect("").expect(2).stderr, &["It is one of", "upstream 1", "upstream 2", "commit 23"]);

    // None of these would run the commit's own code.
    shell(&scratch, "cd repo; c++ -shared -fPIC norm.cpp -o ../libnorm.so; cp adapter.py ..").expect(0);
    let outside = scratch.path("").display().to_string();
    let (installed, link) =
        (format!("INSTALLED={outside}"), format!("mkdir -p build; ln -sf {outside}/adapter.py build/"));
    for (variables, build, cause) in [
        ("", "test -e built || sh build.sh; touch built", "the build did not make build/adapter.py"),
        (&installed[..], "sh build.sh", "and not the build/libnorm.so that was just built"),
        ("", &link, "leads out of the checkout"),
    ] {
        assert_mentions(&with(variables, build, "--adapter build/adapter.py").expect(2).stderr, &[cause]);
    }
    let from_outside = format!("--adapter {outside}/adapter.py --first-parent");
    assert_blames(with("", &format!("sh build.sh && cp build/libnorm.so {outside}"), &from_outside), "commit 23");
    assert_eq!(state(&scratch), before);
}

#[test]
fn growth_finds_the_commit_at_which_an_old_failure_became_nan() {
    let scratch = Scratch::new();
    let source = "def transpose(x, y):
    for r, row in enumerate(x):
        for c, v in enumerate(row):
            y[c, r] = v
    y[0, 0] *= 1.01
";
    scratch.write("repo/kernel.py", source);
    let history = "cd repo; git init -q; git add .; git commit -qm first; git tag first
        step() { echo \"$2\" >>kernel.py; git commit -qam \"$1\"; }
        step before '# a'; step poison '    y[1, 1] = float(\"nan\")'; step after '# b'";
    shell(&scratch, history).expect(0);
    let bisect = "bisect --repo repo --adapter kernel.py --case transpose/f32/3x4/normal/s0/cpu/adapter \
                  --good first --bad HEAD";
    assert_mentions(&scratch.run(bisect).expect(2).stderr, &["is not good", "--by growth"]);
    assert_blames(scratch.run(&format!("{bisect} --by growth")), "poison");
}

#[test]
fn the_commit_that_fixed_a_fault_is_found() {
    let scratch = Scratch::new();
    let adapter = "def transpose(x, y):
    for r, row in enumerate(x):
        for c, value in enumerate(row):
            y[c, r] = value + OFFSET
";
    scratch.write("adapter.py", adapter);
    let history = "git init -qb main repo; cd repo; for n in 1 2 3 4 5 6; do
        { cat ../adapter.py; echo \"OFFSET = $((n < 4)) # $n\"; } >adapter.py
        git add -A; git commit -qm \"commit $n\"; git tag c$n; done";
    shell(&scratch, history).expect(0);
    let fixed = "bisect --repo repo --adapter adapter.py --case transpose/f32/3x5/normal/s0/cpu/adapter --by fix";
    let bisect = |range: &str| scratch.run(&format!("{fixed} {range}"));
    let stdout = bisect("--good c1 --bad c6").expect(0).stdout;
    let named = stdout.lines().find(|line| line.starts_with("The commit that fixed it is")).unwrap();
    assert!(named.ends_with("commit 4"), "{stdout}");
    assert_mentions(&stdout, &["before: fail", "after: pass"]);
    assert_mentions(&bisect("--good c4 --bad c6").expect(2).stderr, &["with --by fix it must fail"]);
    assert_mentions(&bisect("--good c1 --bad c3").expect(2).stderr, &["with --by fix it must pass there"]);
}
