//! The docs agree with the product.

mod common;

use std::fmt::Write;

use common::Scratch;
use itertools::Itertools;
use te_check_references::{Fill, Op, ParamKind, Problem, Role, definition, ops};

fn doc_path(name: &str) -> String {
    format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn code<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).join(", ")
}

/// Its inputs or its outputs.
fn tensors(op: &'static dyn Op, problems: &[Problem], inputs: bool) -> String {
    let own =
        problems.iter().filter(|problem| problem.op == op).map(|problem| problem.tensors().unwrap()).collect_vec();
    let names = own.iter().flatten().filter(|spec| (spec.role == Role::In) == inputs).map(|spec| spec.name).unique();
    let always = |name| own.iter().all(|specs| specs.iter().any(|spec| spec.name == name));
    let mark = |name| match own
        .iter()
        .flatten()
        .filter(|spec| spec.name == name && spec.role != Role::In)
        .map(|spec| spec.side)
        .all_equal_value()
    {
        Ok(false) => "",
        Ok(true) => "†",
        Err(_) => "‡",
    };
    let shown = |name| format!("`{name}`{}", if inputs { "" } else { mark(name) });
    names.map(|name| if always(name) { shown(name) } else { format!("[{}]", shown(name)) }).join(", ")
}

fn table(problems: &[Problem]) -> String {
    let listed: Vec<serde_json::Value> =
        serde_json::from_str(&Scratch::new().run("ops --json").expect(0).stdout).unwrap();
    let row = |(&op, listed): (&&'static dyn Op, &serde_json::Value)| {
        let backends = listed["backends"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect_vec();
        let [inputs, outputs] = [true, false].map(|inputs| tensors(op, problems, inputs));
        let (params, backends) =
            (code(op.params().map(|param| param.name)), backends.join(", ").replace("cuda, hip, emu", "hosted"));
        format!(
            "| [`{0}`](#{0}) | {1} | {params} | {inputs} | {outputs} | {backends} |\n",
            op.name(),
            op.dims().join(" x ")
        )
    };
    "| Op | Shape | Parameters | Inputs | Outputs | Backends |\n|---|---|---|---|---|---|\n".to_owned()
        + &ops::built_in().iter().zip_eq(&listed).map(row).join("")
}

fn section(op: &'static dyn Op) -> String {
    let mut text = format!("\n## `{}`\n\n{}.\n\n", op.name(), op.about());
    text += "| Key | Default | Values |\n|---|---|---|\n";
    for slot in op.slots() {
        let default = slot.default.map_or(format!("as `{}`", op.slots()[0].name), |dtype| format!("`{dtype}`"));
        writeln!(text, "| dtype `{}` | {default} | {} |", slot.name, code(slot.dtypes)).unwrap();
    }
    for param in op.params() {
        let choices =
            if let ParamKind::Choice(choices) = param.kind { format!(": {}", code(choices)) } else { String::new() };
        writeln!(text, "| `{}` | `{}` | {}{choices} |", param.name, param.default, param.about).unwrap();
    }
    text + &format!("\n```text\n{}\n```\n", definition::of(op).unwrap().text())
}

#[test]
fn the_page_of_ops_is_current() {
    let problems = common::cases_of_every_op().iter().map(common::problem_of).collect_vec();
    let head = "# Ops\n\n<!-- Generated from the code: UPDATE_DOCS=1 cargo test --release --test docs -->\n\n\
                `check` judges every op. Tensors in brackets depend on the parameters. The hosted backends are `cuda`, `hip` and\n\
                `emu`. Another backend may refuse some of an op's dtypes and parameters. An adapter may define any op.\n\n\
                Each op's section ends in its definition, which `te-check ops OP` prints too. It gives the shape of each tensor, and\n\
                then the steps, whose names a [`precision` rule](roundings.md) uses. `x[r, c]` is an element, and `sum(c: ...)` runs\n\
                over the index `c`. [Adding an op](adding-an-op.md#the-language) has the whole notation.\n\n\
                † marks a side output, such as a statistic that is saved for the backward pass. A kernel or a case file may leave it\n\
                out, and it is judged if it is there. Every other output is a main output, without which a case cannot pass.\n\n\
                ‡ marks an output that is a side output only with some parameters. `scale_inv` is a side output with delayed scaling,\n\
                where the caller chose the scale. `amax` is a side output, except with NVFP4, whose data needs it, and where a norm's\n\
                parameter `amax` asks for it. In a layer, an intermediate is a main output if a later stage reads it.\n\n";
    let page = head.to_owned() + &table(&problems) + &ops::built_in().iter().map(|&op| section(op)).join("");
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
    let pages = page.clone() + &std::fs::read_to_string(doc_path("roundings.md")).unwrap();
    let examples = pages.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect_vec();
    assert!(!examples.is_empty());
    for example in examples {
        Scratch::new().write("example.yaml", example).run("list --suite example.yaml --backend emu").expect(0);
    }
    for fill in Fill::ALL {
        assert!(page.contains(&format!("`{fill}`")), "{fill}");
    }
}

/// GitHub's anchor of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_between_the_pages_leads_to_a_file_and_a_heading() {
    let pages = std::fs::read_dir(doc_path("")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain(["../README.md", "../CHANGELOG.md"].map(|name| doc_path(name).into()));
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose = text.split("```").step_by(2).join("\n");
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || std::fs::read_to_string(&target).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
