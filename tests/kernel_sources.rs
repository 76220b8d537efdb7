//! The kernels that are judged are the ones in the folder, with the headers and the compiler that are there now.

mod common;

use common::{Ran, Scratch, assert_mentions};

const RUN: &str = "run --kernels kernels --case dequantize/e4m3/3x8/normal/s0/sm90/emu";
const RIGHT: &str = "static constexpr float factor = 1.0f;\n";
const WRONG: &str = "static constexpr float factor = 2.0f;\n";

/// A kernel whose output is multiplied by `factor`, which `include` must declare.
fn scaled_by_factor(include: &str) -> Scratch {
    let scratch = Scratch::new();
    let own = "#include \"common/cast.h\"";
    scratch.patch_kernel("quantize.cu", own, &format!("{own}\n{include}"));
    let scaled = format!("for (auto& value : values) value *= factor; {}", common::STORE);
    scratch.patch_kernel("quantize.cu", common::STORE, &scaled);
    scratch
}

/// `@` in `variables` stands for the scratch folder. Each test has a cache of its own.
fn run(scratch: &Scratch, variables: &str) -> Ran {
    let variables = format!("TE_CHECK_CACHE=@cache {variables}").replace('@', scratch.path("").to_str().unwrap());
    scratch.run_with(&variables, RUN)
}

/// The hash by which `--resume` and `merge` tell kernels apart.
fn recorded_kernels(scratch: &Scratch) -> String {
    let results = scratch.read("te-check-results/results.json");
    results.split_once("`kernels` ").expect("the results name the kernels").1[..8].to_owned()
}

#[track_caller]
fn expect_mismatch(ran: Ran) {
    assert_mentions(&ran.expect(1).stdout, &["elements are wrong"]);
}

#[test]
fn an_edit_to_a_header_outside_the_folder_is_seen_however_it_is_included() {
    for (include, variables) in [
        ("#include <factor.h>", "'CXX=c++ -I@inc'"),
        ("#define HEADER <factor.h>\n#  include HEADER", "CPATH=@inc"),
        ("", "'CXX=c++ -include @inc/factor.h'"),
    ] {
        let scratch = scaled_by_factor(include);
        run(scratch.write("inc/factor.h", RIGHT), variables).expect(0);
        let before = recorded_kernels(&scratch);
        expect_mismatch(run(scratch.write("inc/factor.h", WRONG), variables));
        assert_ne!(recorded_kernels(&scratch), before);
    }
}

#[test]
fn an_unchanged_kernel_is_not_compiled_again_until_another_header_comes_first() {
    let scratch = scaled_by_factor("#include <factor.h>");
    let logging = format!("#!/bin/sh\necho \"$*\" >>{}\nexec c++ \"$@\"", scratch.path("calls").display());
    scratch.write_program("cxx", logging).write("second/factor.h", RIGHT).write("first/other.h", "");
    let variables = "CXX=@cxx CPATH=@first:@second";
    run(&scratch, variables).expect(0);
    assert!(scratch.read("calls").contains("-lgcc"));
    run(scratch.write("calls", ""), variables).expect(0);
    assert!(!scratch.read("calls").contains("-lgcc"));
    expect_mismatch(run(scratch.write("first/factor.h", WRONG), variables));
}

#[test]
fn a_compiler_that_changed_under_the_same_name_and_version_compiles_anew() {
    let scratch = scaled_by_factor("");
    // The option is added to compilations alone, so only the script's own text tells the two apart.
    let wrapper = |factor| {
        format!("#!/bin/sh\ncase \"$*\" in *kernel.cu*) set -- \"$@\" -Dfactor={factor};; esac\nexec c++ \"$@\"")
    };
    run(scratch.write_program("cxx", wrapper(1)), "CXX=@cxx").expect(0);
    expect_mismatch(run(scratch.write_program("cxx", wrapper(2)), "CXX=@cxx"));
}

#[test]
fn a_header_in_the_folder_comes_before_another_copy_on_the_include_path() {
    let scratch = scaled_by_factor("# include <common/factor.hpp>");
    scratch.write("kernels/common/factor.hpp", WRONG).write("other/common/factor.hpp", RIGHT);
    expect_mismatch(run(&scratch, "CPATH=@other"));
}

#[test]
fn a_file_that_is_never_compiled_is_named_and_is_no_pass() {
    for (file, mention) in [
        ("quantize_v2.cu", "replace `quantize.cu`?"),
        ("Quantize.cu", "replace `quantize.cu`?"),
        ("quantize.hip", "replace `quantize.cu`?"),
        ("cast.h", "no kernel includes it"),
        ("old/common/cast.h", "no kernel includes it"),
        ("ceiling.cu", "built-in copy"),
    ] {
        let scratch = scaled_by_factor(RIGHT);
        let ran = run(scratch.write(&format!("kernels/{file}"), "#include \"common/cast.h\""), "").expect(2);
        assert_mentions(&ran.stderr, &[&format!("`{file}` is never compiled"), mention]);
    }
    // Notes, an editor's files and a header that the compiler finds by itself do no harm.
    let scratch = scaled_by_factor("#include <factor.h>");
    scratch.write("kernels/README.md", "").write("kernels/.#norm.cu", "").write("kernels/inc/factor.h", RIGHT);
    run(&scratch, "CPATH=@kernels/inc").expect(0);
}
