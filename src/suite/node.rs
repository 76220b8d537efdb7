//! A parsed YAML value, and the ways to read one. Every error remembers which node it is about.

use std::collections::HashSet;
use std::fmt::Display;
use std::str::FromStr;

use te_check_references::names::UnknownName;

#[derive(Clone, Debug)]
pub struct Node {
    /// Its number in its document, from which the document can find its line.
    pub ordinal: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Text(String),
    /// `true` or `false`, as it was spelled.
    Flag(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Debug)]
pub struct ReadError {
    pub ordinal: usize,
    pub message: String,
}

pub type Read<T> = Result<T, ReadError>;

pub fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.+".contains(c)
}

impl Node {
    pub fn error(&self, message: impl Display) -> ReadError {
        ReadError { ordinal: self.ordinal, message: message.to_string() }
    }

    fn unexpected(&self, expected: &str) -> ReadError {
        let found = match &self.content {
            Content::Null => "nothing".to_owned(),
            Content::Text(text) | Content::Flag(text) => format!("`{text}`"),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
        };
        self.error(format_args!("expected {expected}, found {found}"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn text(&self) -> Read<&str> {
        match &self.content {
            Content::Text(text) => Ok(text.trim()),
            Content::Flag(text) => Ok(if text.eq_ignore_ascii_case("true") { "true" } else { "false" }),
            _ => Err(self.unexpected("a single value")),
        }
    }

    /// The text with its spaces and its spelling, to be handed to a program.
    pub fn verbatim(&self) -> Read<String> {
        match &self.content {
            Content::Text(text) | Content::Flag(text) if !text.contains('\0') => Ok(text.clone()),
            Content::Map(_) => {
                Err(self.error("expected text, found a mapping; a value such as \"{junit}\" needs quotes"))
            }
            _ => Err(self.unexpected("text")),
        }
    }

    /// Reads the text with `parse`, whose error becomes this node's.
    pub fn read<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Read<T> {
        parse(self.text()?).map_err(|error| self.error(error))
    }

    /// A name, for types whose own error says enough.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Read<T> {
        self.read(str::parse)
    }

    /// A value that `accept` agrees to. `expected` describes such values.
    pub fn value<T: FromStr>(&self, expected: &str, accept: impl FnOnce(&T) -> bool) -> Read<T> {
        self.text().ok().and_then(|text| text.parse().ok()).filter(accept).ok_or_else(|| self.unexpected(expected))
    }

    pub fn flag(&self) -> Read<bool> {
        self.value("true or false", |_| true)
    }

    pub fn count<T: FromStr>(&self) -> Read<T> {
        self.value("a whole number", |_| true)
    }

    pub fn level(&self) -> Read<u32> {
        self.value("1, 2 or 3", |level| (1..=3).contains(level))
    }

    /// A name that can stand in a case id.
    pub fn word(&self) -> Read<String> {
        self.value("a name of letters, digits and -_.+", |word: &String| {
            !word.is_empty() && word.chars().all(is_word_char)
        })
    }

    /// A list's items. A single value is a list of one, and nothing a list of none.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            Content::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Like [`Self::items`], where an empty list would silently select nothing.
    pub fn choices(&self) -> Read<&[Node]> {
        Some(self.items()).filter(|items| !items.is_empty()).ok_or_else(|| self.error("expected at least one value"))
    }

    pub fn each<T>(&self, read: impl FnMut(&Node) -> Read<T>) -> Read<Vec<T>> {
        self.choices()?.iter().map(read).collect()
    }

    pub fn entries(&self) -> Read<&[(Node, Node)]> {
        match &self.content {
            Content::Map(entries) => Ok(entries),
            Content::Null => Ok(&[]),
            _ => Err(self.unexpected("a mapping")),
        }
    }

    /// A mapping with only these keys. Keys that start with `x-` are free, as a home for anchors.
    pub fn fields(&self, known: &[&str]) -> Read<Fields<'_>> {
        for (key, _) in self.entries()? {
            if !known.contains(&key.text()?) && !key.text()?.starts_with("x-") {
                return Err(key.error(UnknownName::new("key", key.text()?, known)));
            }
        }
        Ok(Fields(self))
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entries().ok()?.iter().find(|(key, _)| key.text().is_ok_and(|key| key == name)).map(|(_, value)| value)
    }

    /// Replaces each `<<` by the entries that it names, and rejects duplicate keys.
    pub(super) fn resolve_merges(&mut self) -> Read<()> {
        match &mut self.content {
            Content::List(items) => items.iter_mut().try_for_each(Self::resolve_merges),
            Content::Map(entries) => {
                let mut seen = HashSet::new();
                for (key, value) in entries.iter_mut() {
                    if !seen.insert(key.text()?.to_owned()) {
                        return Err(key.error(format_args!("duplicate key `{}`", key.text()?)));
                    }
                    value.resolve_merges()?;
                }
                if let Some(at) = entries.iter().position(|(key, _)| key.text().is_ok_and(|key| key == "<<")) {
                    for source in entries.remove(at).1.items() {
                        for (key, value) in source.entries()? {
                            entries.extend(seen.insert(key.text()?.to_owned()).then(|| (key.clone(), value.clone())));
                        }
                    }
                }
                Ok(())
            }
            Content::Null | Content::Text(_) | Content::Flag(_) => Ok(()),
        }
    }
}

/// A mapping whose keys have been checked.
#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a Node);

impl<'a> Fields<'a> {
    pub fn required(self, key: &str) -> Read<&'a Node> {
        self.0.get(key).ok_or_else(|| self.0.error(format_args!("`{key}` is missing")))
    }

    pub fn optional<T>(self, key: &str, read: impl FnOnce(&'a Node) -> Read<T>) -> Read<Option<T>> {
        self.0.get(key).map(read).transpose()
    }

    /// The items under `key`; none if it is absent.
    pub fn list(self, key: &str) -> &'a [Node] {
        self.0.get(key).map_or(&[], Node::items)
    }
}
