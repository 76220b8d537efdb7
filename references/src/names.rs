//! Looks up names that users type, and says what they probably meant.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// A name that is not among the valid ones. Its text suggests the nearest.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownName(String);

impl UnknownName {
    /// `what` is a noun such as "fill" or "parameter of gemm".
    pub fn new<S: AsRef<str>>(what: impl std::fmt::Display, given: &str, valid: impl IntoIterator<Item = S>) -> Self {
        let valid: Vec<String> = valid.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let hint = match nearest(given, valid.iter().map(String::as_str)) {
            Some(name) => format!("did you mean `{name}`? Valid: {}", valid.join(", ")),
            None if valid.is_empty() => "there are none".to_owned(),
            None => format!("valid: {}", valid.join(", ")),
        };
        Self(format!("unknown {what} `{given}`; {hint}"))
    }
}

/// The valid name that is most like `given`, if one is like it at all. The first wins a tie.
pub fn nearest<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lower = given.to_lowercase();
    let likeness = |name: &str| {
        let one_slip = name.len() > 2 && strsim::damerau_levenshtein(&lower, name) == 1;
        strsim::jaro_winkler(&lower, name) + f64::from(one_slip)
    };
    let alike = valid.into_iter().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness > 0.7);
    alike.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, name)| name)
}

/// Keeps one copy of each name for good, so that names which arrive at run time can stand beside the built-in ones.
pub fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}

/// The position of `given` among `valid`.
pub fn position<'a>(
    what: impl std::fmt::Display,
    given: &str,
    valid: impl IntoIterator<Item = &'a str, IntoIter: Clone>,
) -> Result<usize, UnknownName> {
    let valid = valid.into_iter();
    valid.clone().position(|name| name == given).ok_or_else(|| UnknownName::new(what, given, valid))
}

/// Declares an enum whose variants users name, with `ALL`, `name`, `named`, `Display` and `FromStr`.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $type:ident as $what:literal {
        $($(#[$doc:meta])* $variant:ident = $name:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $vis enum $type {
            $($(#[$doc])* $variant,)+
        }

        impl $type {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// Unlike `from_str`, this spends no time on a suggestion.
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|item| item.name() == name)
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::names::UnknownName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Ok(Self::ALL[$crate::names::position($what, text, Self::ALL.iter().map(|item| item.name()))?])
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_a_name_that_is_near() {
        let text = |given| UnknownName::new("key", given, ["level", "shape"]).to_string();
        assert_eq!(text("shpe"), "unknown key `shpe`; did you mean `shape`? Valid: level, shape");
        assert_eq!(text("zzz"), "unknown key `zzz`; valid: level, shape");
    }
}
