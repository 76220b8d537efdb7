//! A JSON Schema of the suite format, for editors. It offers the usual spellings, and the reader has the last word.

use itertools::Itertools;
use serde_json::{Map, Value, json};
use te_check_references::{
    Concession, CoreRounding, Fill, Fp8Flavour, Layout, MatrixCore, Mode, Op, Param, ParamKind, RoundingMode, ops,
};
use te_check_reports::FailureKind;

use super::excuse::{AMOUNT_KEYS, SIZE_KEYS};
use super::precision::ROUNDING_KEYS;
use super::rules::TOLERANCE_KEYS;
use super::scope::Scope;
use crate::arch::{Feature, Vendor};

fn names<T: ToString>(all: impl IntoIterator<Item = T>) -> Value {
    json!({"enum": all.into_iter().map(|name| name.to_string()).collect_vec()})
}

/// Any text, with these to choose from.
fn suggested<T: ToString>(all: impl IntoIterator<Item = T>) -> Value {
    json!({"type": "string", "examples": all.into_iter().map(|name| name.to_string()).collect_vec()})
}

fn defined(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// One value, or a list of them.
fn some(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

/// A number may also be quoted.
fn number() -> Value {
    json!({"type": ["number", "string"]})
}

fn flag() -> Value {
    json!({"type": ["boolean", "string"]})
}

fn text() -> Value {
    json!({"type": ["string", "number"]})
}

fn about(description: &str, mut schema: Value) -> Value {
    schema["description"] = description.into();
    schema
}

fn object<'a>(required: &[&str], properties: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let properties: Map<_, _> = properties.into_iter().map(|(key, schema)| (key.to_owned(), schema)).collect();
    let free = json!({"^(x-|<<$)": {}});
    json!({"type": "object", "properties": properties, "patternProperties": free, "additionalProperties": false, "required": required})
}

fn param(param: &Param) -> (&'static str, Value) {
    let value = match param.kind {
        ParamKind::Flag => flag(),
        ParamKind::Choice(choices) => names(choices),
        ParamKind::Integer { .. } | ParamKind::Real { .. } | ParamKind::Sizes => number(),
    };
    (param.name, about(&format!("{} (default: {})", param.about, param.default), some(value)))
}

/// What a test of this op may say.
fn of_op(op: &'static dyn Op) -> Value {
    let by_slot = object(&[], op.slots().iter().map(|slot| (slot.name, some(suggested(slot.dtypes)))));
    let dtypes = suggested(op.slots().iter().flat_map(|slot| slot.dtypes).unique());
    let dims = object(op.dims(), op.dims().iter().map(|&dim| (dim, some(number()))));
    let keys = json!({
        "op": {"description": op.about()},
        "dtype": some(json!({"anyOf": [dtypes, by_slot]})),
        "shape": about(&op.dims().join(" x "), some(json!({"anyOf": [text(), dims]}))),
        "params": some(object(&[], op.params().map(param))),
    });
    json!({"if": {"properties": {"op": {"const": op.name()}}, "required": ["op"]}, "then": {"properties": keys}})
}

fn tests() -> [Value; 2] {
    let common = || {
        [
            ("name", about("For filters and selectors", text())),
            ("level", about("1 every push, 2 pull requests, 3 nightly", number())),
            ("backends", about("all, default, or names", some(text()))),
            ("scope", names(Scope::ALL)),
        ]
    };
    let axes = [
        ("op", some(names(ops::built_in().iter().map(|op| op.name())))),
        ("dtype", json!({})),
        ("shape", json!({})),
        ("params", json!({})),
        ("fill", some(names(Fill::ALL))),
        ("layout", some(names(Layout::ALL))),
        ("mode", some(names(Mode::ALL))),
        ("exclude", about("Combinations to leave out", some(json!({"type": "object"})))),
    ];
    let command = [
        (
            "command",
            about("A program and its arguments, never a shell string", json!({"type": "array", "minItems": 1})),
        ),
        ("env", defined("env")),
        ("cwd", text()),
        ("junit", text()),
        ("timeout", about("Seconds", number())),
        ("estimate", about("Seconds", number())),
        ("exclusive", flag()),
    ];
    let mut of_ops = object(&["op", "shape"], common().into_iter().chain(axes));
    of_ops["allOf"] = ops::built_in().iter().map(|&op| of_op(op)).collect();
    [of_ops, object(&["command"], common().into_iter().chain(command))]
}

fn when() -> Value {
    let patterns =
        ["arch", "backend", "backend_version", "test", "output", "path", "run_level"].map(|key| (key, some(text())));
    let others = [
        ("op", some(suggested(ops::built_in().iter().map(|op| op.name())))),
        ("dtype", json!({})),
        ("shape", json!({})),
        ("params", some(json!({"type": "object"}))),
        ("fill", some(names(Fill::ALL))),
        ("layout", some(names(Layout::ALL))),
        ("mode", some(names(Mode::ALL))),
        ("scope", some(names(Scope::ALL))),
        ("not", some(defined("when"))),
    ];
    object(&[], patterns.into_iter().chain(others))
}

fn symptom() -> Value {
    let amount = || about("A number of elements, a percentage such as 25%, or all", number());
    let others = [
        ("output", some(text())),
        ("when", defined("when")),
        ("error", about("Words that the first line of the error must contain", some(text()))),
    ];
    let amounts = AMOUNT_KEYS.map(|key| (key, amount()));
    object(&[], amounts.into_iter().chain(SIZE_KEYS.map(|key| (key, number()))).chain(others))
}

fn rules<'a>(effects: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let common =
        [("when", defined("when")), ("reason", text()), ("expires", about("A date such as 2027-03-01", text()))];
    some(object(&["reason"], common.into_iter().chain(effects)))
}

pub fn schema() -> Value {
    let kinds = || some(names(FailureKind::ALL.map(FailureKind::name)));
    let backend = object(&[], [("base", text()), ("adapter", text()), ("env", defined("env")), ("ops", some(text()))]);
    let rounding = [text(), text(), names(RoundingMode::ALL), number()];
    let rounding = object(&["step"], ROUNDING_KEYS.iter().copied().zip(rounding));
    let core = [
        ("inputs", some(names(MatrixCore::INPUTS))),
        ("products", number()),
        ("fraction_bits", number()),
        ("rounding", names(CoreRounding::ALL)),
        ("flushes", flag()),
        ("assumed", flag()),
    ];
    let policy = [
        ("ignore", kinds()),
        ("expect", kinds()),
        ("symptom", about("What `expect` or `ignore` is limited to", some(defined("symptom")))),
        ("skip", flag()),
        ("retries", number()),
        ("timeout", number()),
        ("require", names(["pass"])),
    ];
    let keys = [
        ("suite", text()),
        ("description", text()),
        ("tests", some(defined("test"))),
        (
            "backends",
            json!({"type": "object", "additionalProperties": {"anyOf": [defined("backend"), {"type": "null"}]}}),
        ),
        (
            "precision",
            rules([("gives_up", some(names(Concession::ALL))), ("rounds", some(json!({"anyOf": [text(), rounding]})))]),
        ),
        ("tolerances", rules(TOLERANCE_KEYS.iter().map(|&key| (key, number())))),
        ("policies", rules(policy)),
        ("runners", json!({"type": "object"})),
        ("arch", text()),
        ("vendor", names(Vendor::ALL)),
        ("warp", number()),
        ("shared_memory", about("Bytes for one block", number())),
        ("fp8", names(Fp8Flavour::ALL)),
        ("features", some(names(Feature::ALL))),
        ("matrix_cores", some(object(&["inputs", "products", "fraction_bits"], core))),
    ];
    let ([op_test, command_test], mut schema) = (tests(), object(&[], keys));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "te-check suite".into();
    schema["definitions"] = json!({
        "test": {"type": "object", "if": {"required": ["command"]}, "then": defined("command_test"), "else": defined("op_test")},
        "op_test": op_test,
        "command_test": command_test,
        "when": when(),
        "symptom": symptom(),
        "backend": backend,
        "env": {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}},
    });
    schema
}
