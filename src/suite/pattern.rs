//! The small languages of selectors and filters: globs, and comparisons such as `">=2.4,<2.12"`.

use std::cmp::Ordering;
use std::str::FromStr;

use crate::arch::canonical_name;

/// `*`, `?` and `[...]`, matched against a whole text. `*` crosses slashes.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(glob::Pattern);

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    /// Whether it can match only itself, so that a misspelling can be told.
    pub fn is_literal(&self) -> bool {
        !self.0.as_str().contains(['*', '?', '['])
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut stars: Vec<char> = text.chars().collect();
        stars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        glob::Pattern::new(&String::from_iter(stars))
            .map(Self)
            .map_err(|error| format!("bad glob `{text}`: {}", error.msg))
    }
}

/// Comparisons that must all hold. A bare value means equality.
#[derive(Clone, Debug)]
pub struct Bounds<T>(Vec<(&'static [Ordering], T)>);

const OPERATORS: &[(&str, &[Ordering])] = &[
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("==", &[Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
    ("", &[Ordering::Equal]),
];

pub fn is_comparison(text: &str) -> bool {
    text.starts_with(['<', '>', '=', '!'])
}

impl<T: PartialOrd> Bounds<T> {
    pub fn hold_for(&self, value: &T) -> bool {
        self.0.iter().all(|(allowed, bound)| value.partial_cmp(bound).is_some_and(|order| allowed.contains(&order)))
    }
}

impl<T: FromStr> FromStr for Bounds<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let comparison = |part: &str| {
            let (allowed, rest) =
                OPERATORS.iter().find_map(|(sign, allowed)| Some((*allowed, part.trim().strip_prefix(sign)?)))?;
            // A version may have any ending, which would swallow a second comparison that lacks its comma.
            let value = Some(rest.trim()).filter(|value| !value.contains(['<', '>', '=', '!', ' ']))?;
            Some((allowed, value.parse().ok()?))
        };
        let bounds = text.split(',').map(comparison).collect::<Option<_>>();
        bounds
            .map(Self)
            .ok_or_else(|| format!("expected a value, or a comparison in quotes such as \">=2\", found `{text}`"))
    }
}

/// A dotted version. Only the parts that both sides have are compared, so `2.11` covers `2.11.3`.
#[derive(Clone, Debug)]
pub struct Version(Vec<u64>);

impl FromStr for Version {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numeric = text.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
        numeric.trim_end_matches('.').split('.').map(str::parse).collect::<Result<_, _>>().map(Self).map_err(drop)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let shared = self.0.len().min(other.0.len());
        self.0[..shared].partial_cmp(&other.0[..shared])
    }
}

/// An arch's place in its vendor's line. Archs of different lines do not compare.
#[derive(Clone, Debug, PartialEq)]
pub struct Generation {
    line: String,
    /// Read as hexadecimal, which puts gfx90a before gfx942 and sm90 before sm100.
    number: u64,
}

impl FromStr for Generation {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let name = canonical_name(text);
        let (line, number) = name.split_at(name.find(|c: char| c.is_ascii_digit()).filter(|&at| at > 0).ok_or(())?);
        Ok(Self { line: line.to_owned(), number: u64::from_str_radix(number, 16).map_err(drop)? })
    }
}

impl PartialOrd for Generation {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.line == other.line).then(|| self.number.cmp(&other.number))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn holds<T: FromStr + PartialOrd>(bounds: &str, value: &str) -> bool {
        bounds.parse::<Bounds<T>>().unwrap().hold_for(&value.parse().ok().unwrap())
    }

    #[test]
    fn an_arch_range_stays_within_its_vendor() {
        let archs = ["sm80", "sm89", "sm90", "sm100", "sm120", "gfx90a", "gfx942", "gfx950"];
        let within = |bounds| archs.into_iter().filter(|arch| holds::<Generation>(bounds, arch)).collect::<Vec<_>>();
        assert_eq!(within(">=sm100"), ["sm100", "sm120"]);
        assert_eq!(within(">sm80, <sm_100"), ["sm89", "sm90"]);
        assert_eq!(within("<gfx950"), ["gfx90a", "gfx942"]);
    }

    #[test]
    fn versions_compare_by_part() {
        assert!(holds::<Version>("2.11", "2.11.3+cu130"));
        assert!(holds::<Version>(">=2.4,<2.12", "2.10.0"));
        assert!(!holds::<Version>("2.1", "2.10"));
        assert!(!holds::<Version>(">2.11", "2.11.3"));
    }

    #[test]
    fn a_second_bound_without_its_comma_is_refused_and_not_dropped() {
        for bounds in [">=2.4 <2.12", ">=2.4<2.12", ">=2.4;<2.12", "2.4 2.12"] {
            assert!(bounds.parse::<Bounds<Version>>().is_err(), "{bounds}");
        }
        assert!(holds::<Version>(">= 2.4 , < 2.12", "2.10"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_comparison_and_its_opposite_never_agree(bound in -50..50i32, value in -50..50i32) {
            let holds = |sign: &str| holds::<f64>(&format!("{sign}{bound}"), &value.to_string());
            prop_assert!(holds(">=") != holds("<") && holds("<=") != holds(">") && holds("") != holds("!="));
        }

        #[test]
        fn a_literal_glob_matches_itself_alone(text in "\\PC{0,12}") {
            if let Some(glob) = text.parse::<Glob>().ok().filter(Glob::is_literal) {
                let longer = format!("{text}x");
                prop_assert!(glob.matches(&text) && !glob.matches(&longer));
            }
        }
    }
}
