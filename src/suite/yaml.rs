//! The one module that knows serde_yaml. It turns text into [`Node`]s, whose scalars stay text.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Visitor};

use super::node::{Content, Node, ReadError};

/// Limits on a document once its aliases are expanded.
const MOST_NODES: usize = 1_000_000;
const MOST_TEXT_BYTES: usize = 64 << 20;
/// The parser takes quadratic time over deeply nested brackets, before its own depth limit sees them.
const MOST_OPEN_BRACKETS: usize = 200;
const QUOTING_HINT: &str = "a value that starts with `>`, `*` or `!`, such as \">=sm100\", needs quotes";

/// A YAML file, kept so that messages can point into it.
pub struct Document {
    pub name: String,
    text: String,
}

/// What may be wrong with a line that looks right, as a rule because it was pasted.
fn unseen_cause(line: &str) -> Option<&'static str> {
    let causes = [
        (line.trim_start_matches(' ').starts_with('\t'), "YAML is indented with spaces, and this line has a tab"),
        (line.contains('\u{A0}'), "this line has a no-break space, which YAML does not take for a space"),
        (line.starts_with("```"), "this is a Markdown fence, which is no part of the YAML"),
    ];
    causes.into_iter().find_map(|(found, cause)| found.then_some(cause))
}

impl Document {
    pub fn new(name: String, text: &str) -> Self {
        Self { name, text: text.trim_start_matches('\u{feff}').to_owned() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse(&self) -> anyhow::Result<Node> {
        let depths = self.text.bytes().scan(0usize, |depth, byte| {
            *depth = (*depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
            Some(*depth)
        });
        anyhow::ensure!(
            depths.max() <= Some(MOST_OPEN_BRACKETS),
            "{}: brackets nest more than {MOST_OPEN_BRACKETS} deep",
            self.name
        );

        // The parser would turn version 2.10 into 2.1 and `True` into `true`, so a second walk asks for such text.
        let first = Walk::default();
        let root = self.walk(&first).and_then(|_| self.walk(&Walk { verbatim: first.typed.take(), ..Walk::default() }));
        let mut root = root.map_err(|error| {
            let text = error.to_string();
            let unquoted = ["block scalar", "alias", "unknown anchor"].iter().any(|sign| text.contains(sign));
            let hint = if unquoted && !text.contains("expands") { format!("; {QUOTING_HINT}") } else { String::new() };
            let line = error.location().and_then(|at| self.text.lines().nth(at.line().checked_sub(1)?));
            let unseen = line.and_then(unseen_cause).map_or(String::new(), |cause| format!("; {cause}"));
            self.error_at(error.location(), &format!("{text}{hint}{unseen}"))
        })?;
        root.resolve_merges().map_err(|misread| self.error(misread))?;
        Ok(root)
    }

    fn walk(&self, walk: &Walk) -> Result<Node, serde_yaml::Error> {
        walk.deserialize(serde_yaml::Deserializer::from_str(&self.text))
    }

    /// The parser tells a place only with an error, so this walks again and fails at the node.
    fn locate(&self, ordinal: usize) -> Option<serde_yaml::Location> {
        self.walk(&Walk { stop_at: Some(ordinal), ..Walk::default() }).err()?.location()
    }

    /// `file:line` of a node.
    pub fn place(&self, ordinal: usize) -> String {
        self.locate(ordinal).map_or_else(|| self.name.clone(), |at| format!("{}:{}", self.name, at.line()))
    }

    pub fn error(&self, misread: ReadError) -> anyhow::Error {
        self.error_at(self.locate(misread.ordinal), &misread.message)
    }

    fn error_at(&self, location: Option<serde_yaml::Location>, message: &str) -> anyhow::Error {
        let Some(at) = location else { return anyhow::anyhow!("{}: {message}", self.name) };
        let (line, column) = (at.line(), at.column());
        let source = self.text.lines().nth(line - 1).filter(|source| source.len() <= 160);
        let excerpt = source.map_or(String::new(), |source| format!("\n  | {source}\n  | {:>column$}", "^"));
        anyhow::anyhow!("{}:{line}:{column}: {message}{excerpt}", self.name)
    }
}

/// By ordinal, what each is made into once its text is known.
type Scalars = HashMap<usize, fn(String) -> Content>;

/// One pass over a document, which numbers the nodes in the order it meets them.
#[derive(Default)]
struct Walk {
    nodes: Cell<usize>,
    text_bytes: Cell<usize>,
    /// The scalars that the parser took for numbers or flags, and those to ask for as text.
    typed: RefCell<Scalars>,
    verbatim: Scalars,
    stop_at: Option<usize>,
}

impl<'de> DeserializeSeed<'de> for &Walk {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        let ordinal = self.nodes.replace(self.nodes.get() + 1);
        if ordinal >= MOST_NODES || self.text_bytes.get() > MOST_TEXT_BYTES {
            return Err(de::Error::custom(format_args!("it expands to more than {MOST_NODES} values or 64 MiB")));
        }
        let visitor = Visit { walk: self, ordinal };
        let content = match () {
            () if self.stop_at == Some(ordinal) => deserializer.deserialize_any(Refuse),
            () if self.verbatim.contains_key(&ordinal) => deserializer.deserialize_str(visitor),
            () => deserializer.deserialize_any(visitor),
        };
        Ok(Node { ordinal, content: content? })
    }
}

struct Refuse;

impl Visitor<'_> for Refuse {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("nothing")
    }
}

struct Visit<'a> {
    walk: &'a Walk,
    ordinal: usize,
}

macro_rules! visit_numbers {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E>(self, _: $type) -> Result<Content, E> {
            self.walk.typed.borrow_mut().insert(self.ordinal, Content::Text);
            Ok(Content::Null)
        }
    )+};
}

impl<'de> Visitor<'de> for Visit<'_> {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a value without a tag; {QUOTING_HINT}")
    }

    visit_numbers!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_bool<E>(self, _: bool) -> Result<Content, E> {
        self.walk.typed.borrow_mut().insert(self.ordinal, Content::Flag);
        Ok(Content::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Content, E> {
        self.walk.text_bytes.update(|bytes| bytes + text.len());
        Ok(self.walk.verbatim.get(&self.ordinal).copied().unwrap_or(Content::Text)(text.to_owned()))
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.walk).transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry_seed(self.walk, self.walk).transpose());
        entries.collect::<Result<_, _>>().map(Content::Map)
    }
}
