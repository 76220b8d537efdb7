//! An entry of `tests` that runs a program.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;

use super::backends::{Environment, environment};
use super::node::{Content, Fields, Node, Read, is_word_char};
use super::rules::seconds;

pub const KEYS: &[&str] = &["command", "env", "cwd", "junit", "timeout", "estimate", "exclusive"];
const DEFAULT_ESTIMATE: Duration = Duration::from_secs(60);
/// A name is part of a file's name.
const MOST_NAME_BYTES: usize = 120;

pub struct CommandTest {
    /// One word, which no other command test has.
    pub name: String,
    pub arguments: Vec<String>,
    pub env: Environment,
    pub cwd: Option<String>,
    /// Where it writes its JUnit, if it cannot be told.
    pub junit: Option<String>,
    pub timeout: Option<Duration>,
    /// How long it takes, for the queue and the shards.
    pub estimate: Duration,
    pub exclusive: bool,
    /// The folder of its suite.
    pub folder: PathBuf,
}

impl CommandTest {
    pub fn read(fields: Fields, file: &Path) -> Read<Self> {
        let command = fields.required("command")?;
        let arguments = arguments(command)?;
        let name = fields.optional("name", |name| name.text().map(str::to_owned))?;
        // The spelling of a flag is no part of an id.
        let words = command.each(|node| match node.content {
            Content::Flag(_) => node.text().map(str::to_owned),
            _ => node.verbatim(),
        })?;
        let timeout = fields.optional("timeout", |node| node.read(seconds))?;
        let estimate = fields.optional("estimate", |node| node.read(seconds))?;
        let file = std::path::absolute(file).map_err(|error| command.error(error))?;
        Ok(Self {
            name: word(&name.unwrap_or_else(|| words.join(" "))),
            arguments,
            env: environment(fields)?,
            cwd: fields.optional("cwd", Node::verbatim)?,
            junit: fields.optional("junit", Node::verbatim)?,
            timeout,
            estimate: estimate.unwrap_or(DEFAULT_ESTIMATE.min(timeout.unwrap_or(Duration::MAX))),
            exclusive: fields.optional("exclusive", Node::flag)?.unwrap_or(false),
            folder: file.parent().unwrap_or(&file).to_owned(),
        })
    }
}

/// A program and its arguments. No shell ever sees them.
pub fn arguments(node: &Node) -> Read<Vec<String>> {
    if !matches!(node.content, Content::List(_)) {
        return Err(node.error("expected a list of arguments such as [pytest, -q, test_x.py], never a shell string"));
    }
    node.each(Node::verbatim)
}

/// Slashes become dots, as in ROCm's tags, and whatever else cannot stand in an id becomes a dash.
fn word(text: &str) -> String {
    let word = text.replace('/', ".").split(|c| !is_word_char(c)).filter(|part| !part.is_empty()).join("-");
    if (1..=MOST_NAME_BYTES).contains(&word.len()) {
        return word;
    }
    format!("{}{:08x}", &word[..word.len().min(MOST_NAME_BYTES - 8)], xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 32)
}
