//! The code that is judged is the code that is there, and results of different code are never mixed.

mod common;

use std::process::Command;

use common::transpose::{RIGHT, TWO_SHAPES};
use common::{STORE, Scratch, assert_mentions, finish};

const EDIT: &str = "# edited\n";

fn edit(scratch: &Scratch, name: &str) {
    scratch.write(name, scratch.read(name) + EDIT);
}

/// Runs the first shard, then `between`, then the second, and merges them.
fn merge_shards(scratch: &Scratch, run: &str, between: impl FnOnce()) -> common::Ran {
    scratch.run(&format!("{run} --shard 1/2 --out parts/1")).expect(0);
    between();
    scratch.run(&format!("{run} --shard 2/2 --out parts/2")).expect(0);
    scratch.run("merge parts --out merged")
}

const RUN: &str = "run --adapter a.py --arch cpu --suite s.yaml -j 1";

/// It runs `statement` for the 3x4 case alone, which goes first and to the first shard.
fn doing(statement: &str) -> String {
    format!("import os\n{RIGHT}    if x.shape[0] == 3:\n        {statement}\n")
}

#[test]
fn an_adapter_imports_what_python_would() {
    let scratch = Scratch::new();
    let wrong = RIGHT.replace("x[r, c]", "0.0");
    scratch.write("s.yaml", TWO_SHAPES).write("installed/kernels.py", RIGHT).write("repo/kernels.py", &wrong);
    scratch.write("repo/a.py", "from kernels import transpose");
    std::os::unix::fs::symlink("repo/a.py", scratch.path("a.py")).unwrap();
    assert_mentions(&scratch.run_with("PYTHONPATH=installed", RUN).expect(1).stdout, &["mismatch in y"]);
    // te-check's own package has imported the standard module of this name.
    scratch.write("repo/a.py", "from platform import transpose").write("repo/platform.py", RIGHT).run(RUN).expect(0);
}

#[test]
fn bytecode_from_before_an_edit_is_not_run() {
    let scratch = Scratch::with_adapter("from kernels import transpose");
    scratch.write("kernels.py", RIGHT).write("wrong.py", RIGHT.replace("x[r, c]", "x[0, c]"));
    let script = "python3 -m py_compile kernels.py; touch -r kernels.py wrong.py; mv wrong.py kernels.py";
    finish(Command::new("sh").args(["-ec", script]).current_dir(scratch.path(""))).expect(0);
    assert_mentions(&scratch.run(RUN).expect(1).stdout, &["mismatch in y"]);
}

#[test]
fn merge_refuses_shards_of_different_code() {
    let ways = [
        ("pass", "a.py", "`a.py`"),
        ("from package import late", "package/late.py", "`package.late`"),
        ("__import__('package.' + 'late')", "package/late.py", "`package.late`"),
        ("open('kernel.cu').read()", "kernel.cu", "`kernel.cu`"),
    ];
    for (statement, file, name) in ways {
        let scratch = Scratch::with_adapter(&doing(statement));
        for name in ["package/__init__.py", "package/late.py", "kernel.cu", "unrelated.py"] {
            scratch.write(name, "");
        }
        merge_shards(&scratch, RUN, || edit(&scratch, "unrelated.py")).expect(0);
        let ran = merge_shards(&scratch, RUN, || edit(&scratch, file)).expect(2);
        assert_mentions(&ran.stderr, &["parts/1 and parts/2 tested different code", name]);
        assert_mentions(&scratch.run("diff merged merged").expect(2).stderr, &["tested different code"]);
        scratch.run("diff parts/1 parts/1").expect(0);
    }
}

#[test]
fn an_installed_package_and_a_compiled_library_count() {
    let scratch = Scratch::with_adapter(&format!(
        "import ctypes, sys\nsys.path.append('env/site-packages')\nimport kernels\nctypes.CDLL('./libk.so.1')\n{RIGHT}"
    ));
    scratch.write("env/site-packages/kernels/__init__.py", "").write("env/site-packages/kernels/late.py", "");
    let compile = |source: &str| {
        let mut compiler = Command::new("c++");
        compiler.args(["-shared", "-o", "libk.so.1", "k.cpp"]).current_dir(scratch.write("k.cpp", source).path(""));
        finish(&mut compiler).expect(0);
    };
    compile("int k = 1;");
    let ran = merge_shards(&scratch, RUN, || edit(&scratch, "env/site-packages/kernels/late.py"));
    assert_mentions(&ran.expect(2).stderr, &["in `kernels`"]);
    assert_mentions(&merge_shards(&scratch, RUN, || compile("int k = 2;")).expect(2).stderr, &["in `libk.so.1`"]);
}

#[test]
fn the_same_code_at_another_path_merges() {
    let scratch = Scratch::new();
    for (index, folder) in [(1, "here"), (2, "over/there")] {
        scratch.write(&format!("{folder}/a.py"), "from kernels import transpose").write("s.yaml", TWO_SHAPES);
        let run =
            format!("run --adapter {folder}/a.py --arch cpu --suite s.yaml --shard {index}/2 --out parts/{index}");
        scratch.write(&format!("{folder}/kernels.py"), RIGHT).run(&run).expect(0);
    }
    scratch.run("merge parts --out merged").expect(0);
}

#[test]
fn hosted_kernels_and_the_scripts_of_command_tests_count() {
    let scratch = Scratch::new();
    scratch.write("s.yaml", "tests: [{name: a, command: [sh, t.sh]}, {name: b, command: ['true']}]").write("t.sh", "");
    let ran = merge_shards(&scratch, "run --suite s.yaml --arch sm90 --backend emu", || edit(&scratch, "t.sh"));
    assert_mentions(&ran.expect(2).stderr, &["in `t.sh`"]);

    scratch.write("s.yaml", TWO_SHAPES).patch_kernel("quantize.cu", STORE, STORE);
    let patch = || _ = scratch.patch_kernel("quantize.cu", STORE, &format!("values[0] += 1; {STORE}"));
    let ran = merge_shards(&scratch, "run --suite s.yaml --arch sm90 --backend emu --kernels kernels", patch);
    assert_mentions(&ran.expect(2).stderr, &["in `kernels`"]);
}

#[test]
fn resume_refuses_a_module_that_was_imported_for_an_earlier_case_and_has_changed() {
    // The second case ends the run, which is the parent of the adapter's worker.
    let stop = "    elif not os.path.exists('go'):
        os.kill(int(open(f'/proc/{os.getppid()}/stat').read().split()[3]), 15)
        __import__('time').sleep(600)\n";
    let scratch = Scratch::with_adapter(&(doing("__import__('late')") + stop));
    scratch.write("late.py", "").run(RUN).expect(2);
    edit(scratch.write("go", ""), "late.py");
    assert_mentions(&scratch.run(&format!("{RUN} --resume")).expect(2).stderr, &["differs in the code of `late`"]);
    let ran = scratch.write("late.py", "").run(&format!("{RUN} --resume")).expect(0);
    assert_mentions(&ran.stdout, &["the journal has 1"]);
    assert!(scratch.results().run.tested[0].code.iter().any(|code| code.name == "late"));
}

#[test]
fn a_rerun_refuses_other_code_and_cannot_be_merged_alone() {
    let scratch = Scratch::with_adapter("from kernels import transpose");
    scratch.write("kernels.py", doing("os.stat('calm')")).run(RUN).expect(1);
    edit(scratch.write("calm", ""), "kernels.py");
    assert_mentions(&scratch.run(&format!("{RUN} --rerun-failed")).expect(2).stderr, &["has changed", "`kernels`"]);
    scratch.write("kernels.py", doing("os.stat('calm')"));
    scratch.run(&format!("{RUN} --rerun-failed te-check-results/results.json.previous --out again")).expect(0);
    assert_mentions(&scratch.run("merge again --out m").expect(2).stderr, &["again is a rerun"]);
}

#[test]
fn code_that_changes_during_a_run_makes_it_incomplete() {
    let scratch = Scratch::with_adapter(&doing("print('# edited', file=open('a.py', 'a'), flush=True); os._exit(1)"));
    assert_mentions(&scratch.run(RUN).expect(2).stderr, &["`a.py`", "changed during the run"]);
}
