//! Reads a catalogue of faults: bugs as patches of the hosted kernels. `docs/running.md` has the format.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::files;
use super::node::{Node, Read};
use super::selector::{Selector, Vocabulary};
use super::suites::Suites;
use super::yaml::Document;

#[derive(rust_embed::Embed)]
#[folder = "faults/"]
struct BuiltIn;

pub struct Fault {
    pub name: String,
    pub class: String,
    /// The cases that it can affect.
    pub when: Selector,
    /// Empty if it cannot be made in these kernels, which `why_not` explains.
    pub patches: Vec<Patch>,
    pub why_not: Option<String>,
}

pub struct Patch {
    pub file: String,
    pub old: String,
    pub new: String,
}

impl Fault {
    /// Those of these files, or with none the built-in ones.
    pub fn load(paths: &[PathBuf], suites: &Suites) -> Result<Vec<Self>> {
        let built_in = |name: &str| {
            let file = BuiltIn::get(name).expect("a listed name");
            Document::new(format!("built-in faults/{name}"), &String::from_utf8_lossy(&file.data))
        };
        let documents = if paths.is_empty() {
            BuiltIn::iter().sorted().map(|name| built_in(&name)).collect()
        } else {
            files::named(paths)?
        };
        let (names, mut faults) =
            (suites.vocabulary(suites.tests.iter().filter_map(|test| test.name.clone())), Vec::new());
        for document in documents {
            let root = document.parse()?;
            let read = root
                .fields(&["description", "faults"])
                .and_then(|fields| fields.required("faults")?.each(|node| Self::read(node, &names)));
            faults.extend(read.map_err(|misread| document.error(misread))?);
        }
        let repeated = faults.iter().map(|fault| &fault.name).duplicates().join(", ");
        ensure!(repeated.is_empty(), "more than one fault is called {repeated}");
        Ok(faults)
    }

    fn read(node: &Node, names: &Vocabulary) -> Read<Self> {
        let fields = node.fields(&["name", "class", "description", "source", "when", "patch", "why_not"])?;
        let patch = |node: &Node| {
            let fields = node.fields(&["file", "old", "new"])?;
            let [file, old, new] = ["file", "old", "new"].map(|key| fields.required(key)?.verbatim());
            Ok(Patch { file: file?, old: old?, new: new? })
        };
        let why_not = fields.optional("why_not", Node::verbatim)?;
        Ok(Self {
            name: fields.required("name")?.word()?,
            class: fields.optional("class", Node::verbatim)?.unwrap_or_default(),
            when: fields.optional("when", |when| Selector::read_when(when, names))?.unwrap_or_default(),
            patches: if why_not.is_some() { Vec::new() } else { fields.required("patch")?.each(patch)? },
            why_not,
        })
    }
}
