//! Finds the functions, enums and structs that a header declares outside any namespace.

use itertools::Itertools;

use super::preprocessor::{Values, evaluate};
use super::{Api, Function, Type};

/// They say nothing about how a value is passed.
const QUALIFIERS: &[&str] = &["const", "volatile", "enum", "struct", "extern", "std", "::", "__restrict__", "restrict"];

/// The tokens inside the bracket that `words` begins with, and those after it.
fn bracketed<'a>(words: &'a [&'a str]) -> (&'a [&'a str], &'a [&'a str]) {
    let mut depth = 0;
    let end = words.iter().position(|&word| {
        depth += i32::from(["(", "[", "{"].contains(&word)) - i32::from([")", "]", "}"].contains(&word));
        depth == 0
    });
    end.map_or((&[], &[]), |end| (&words[1..end], &words[end + 1..]))
}

/// Splits a list at the commas outside brackets.
fn items<'a>(list: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    let mut depth = 0;
    let is_separator = move |word: &&str| {
        depth += i32::from(["(", "{"].contains(word)) - i32::from([")", "}"].contains(word));
        depth == 0 && *word == ","
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

fn type_of(words: &[&str]) -> Type {
    let name = words.iter().filter(|word| !QUALIFIERS.contains(word) && **word != "*").join(" ");
    Type { name, pointers: words.iter().filter(|&&word| word == "*").count() }
}

/// One without a name is called by its position.
fn parameter((position, words): (usize, &[&str])) -> (String, Type) {
    let declarator = words.split(|&word| word == "=").next().unwrap_or_default();
    let (declarator, is_array) = declarator.strip_suffix(&["[", "]"]).map_or((declarator, 0), |own| (own, 1));
    match declarator.split_last() {
        Some((&name, before)) if name != "*" && !type_of(before).name.is_empty() => {
            let own = type_of(before);
            (name.to_owned(), Type { pointers: own.pointers + is_array, ..own })
        }
        _ => (format!("parameter {}", position + 1), type_of(declarator)),
    }
}

impl Api {
    pub(super) fn declare(&mut self, tokens: &[String]) {
        let all = tokens.iter().map(String::as_str).collect_vec();
        let mut rest = &all[..];
        while let Some(end) = rest.iter().position(|word| [";", "{", "}"].contains(word)) {
            let (head, from_end) = rest.split_at(end);
            rest = &from_end[1..];
            // The string of `extern "C" {` is gone, and its block is no scope.
            if from_end[0] == "{" && head.last() != Some(&"extern") {
                let body;
                (body, rest) = bracketed(from_end);
                self.declare_type(head, body, rest.first().copied().unwrap_or_default());
            } else if from_end[0] == ";" {
                self.declare_function(head);
            }
        }
    }

    fn declare_type(&mut self, head: &[&str], body: &[&str], next: &str) {
        let (keyword, name) = match *head {
            ["typedef", keyword, ..] => (keyword, next),
            [keyword, "class", name, ..] | [keyword, name, ..] => (keyword, name),
            _ => return,
        };
        if keyword == "struct" {
            self.structs.insert(name.to_owned(), body.join(" "));
        } else if keyword == "enum" {
            let (mut values, mut next) = (Values::new(), Some(0));
            for item in items(body) {
                // After a value that cannot be worked out, the enumerators are unknown until one states its own.
                if let Some(equals) = item.iter().position(|&word| word == "=") {
                    let lookup = |name: &str| values.get(name).copied().or_else(|| Some(self.enumerator(name).ok()?.1));
                    next = evaluate(&item[equals + 1..], &lookup, None);
                }
                values.extend(next.map(|value| (item[0].to_owned(), value)));
                next = next.and_then(|value| value.checked_add(1));
            }
            self.enums.insert(name.to_owned(), values);
        }
    }

    fn declare_function(&mut self, words: &[&str]) {
        let Some(at) = words.windows(2).position(|pair| pair[0].starts_with("nvte_") && pair[1] == "(") else { return };
        // An attribute, such as `[[deprecated]]`, may come first.
        let returns = words[..at].rsplit(|word| ["]", ")"].contains(word)).next().unwrap_or_default();
        let list = Some(bracketed(&words[at + 1..]).0).filter(|list| *list != ["void"]).unwrap_or_default();
        let parameters = items(list).enumerate().map(parameter).collect();
        self.add_function(words[at], Function { returns: type_of(returns), parameters });
    }
}
