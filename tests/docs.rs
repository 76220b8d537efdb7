//! The docs agree with the product.

mod common;

use std::fmt::Write;

use common::Scratch;
use itertools::Itertools;
use te_check_references::{Fill, Op, ParamKind, Problem, Role, ops};

fn doc_path(name: &str) -> String {
    format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn code<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).join(", ")
}

fn section(op: &'static Op, problems: &[Problem]) -> String {
    let own =
        problems.iter().filter(|problem| problem.op == op).map(|problem| problem.tensors().unwrap()).collect_vec();
    let tensors = |inputs: bool| {
        let names =
            own.iter().flatten().filter(|spec| (spec.role == Role::In) == inputs).map(|spec| spec.name).unique();
        let always = |name| own.iter().all(|specs| specs.iter().any(|spec| spec.name == name));
        names.map(|name| if always(name) { format!("`{name}`") } else { format!("[`{name}`]") }).join(", ")
    };
    let mut text = format!("\n## `{}`\n\n{}.\n\n", op.name, op.about);
    writeln!(text, "- Shape: {}\n- Inputs: {}\n- Outputs: {}\n", code(op.dims), tensors(true), tensors(false)).unwrap();
    text += "| Key | Default | Values |\n|---|---|---|\n";
    for slot in op.slots {
        let default = slot.default.map_or(format!("as `{}`", op.slots[0].name), |dtype| format!("`{dtype}`"));
        writeln!(text, "| dtype `{}` | {default} | {} |", slot.name, code(slot.dtypes)).unwrap();
    }
    for param in op.params() {
        let choices =
            if let ParamKind::Choice(choices) = param.kind { format!(": {}", code(choices)) } else { String::new() };
        writeln!(text, "| `{}` | `{}` | {}{choices} |", param.name, param.default, param.about).unwrap();
    }
    text
}

#[test]
fn the_page_of_ops_is_current() {
    let ids = Scratch::new().run("list --backend emu --arch sm90").expect(0).stdout;
    let problems = ids.lines().map(|id| id.strip_suffix("/sm90/emu").unwrap().parse().unwrap()).collect_vec();
    let head = "# Ops\n\n<!-- Generated from the code: UPDATE_DOCS=1 cargo test --release --test docs -->\n\n\
                Every op runs on `cuda` and `emu`, and `check` judges it. Tensors in brackets depend on the parameters.\n";
    let page = head.to_owned() + &ops::ALL.iter().map(|op| section(op, &problems)).join("");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(doc_path("ops.md"), &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(doc_path("ops.md")).unwrap() == page,
        "docs/ops.md is stale; its first comment says what to do"
    );
}

#[test]
fn the_examples_of_the_suite_format_load_and_every_fill_is_described() {
    let page = std::fs::read_to_string(doc_path("suites.md")).unwrap();
    let examples = page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect_vec();
    assert!(!examples.is_empty());
    for example in examples {
        Scratch::new().write("example.yaml", example).run("list --suite example.yaml --backend emu").expect(0);
    }
    for fill in Fill::ALL {
        assert!(page.contains(&format!("`{fill}`")), "{fill}");
    }
}
