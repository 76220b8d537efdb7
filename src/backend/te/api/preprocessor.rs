//! Turns a header into the tokens that a C++ compiler would see. It follows conditionals, and expands no macro.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::arch::Vendor;

/// Strings are matched too, because one may hold `//`.
static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)/\*.*?\*/|//[^\n]*|"(?:[^"\\\n]|\\.)*""#).expect("a valid pattern"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|&&|\|\||[=!<>]=|<<|::|\S").expect("a valid pattern"));

/// By name, the macros and enumerators that are defined. One that is no number counts as 1.
pub type Values = BTreeMap<String, i64>;

/// One `#if` that is open.
struct Conditional {
    is_active: bool,
    /// Whether one of its branches has been taken, or none may be.
    is_settled: bool,
}

pub fn tokens(header: &str, vendor: Vendor) -> Vec<String> {
    let of_vendor: &[_] = if vendor == Vendor::Amd { &["__HIP_PLATFORM_AMD__", "USE_ROCM"] } else { &[] };
    let mut macros: Values = of_vendor.iter().map(|&name| (name.to_owned(), 1)).collect();
    macros.insert("__cplusplus".to_owned(), 201_703);
    let joined = header.lines().collect::<Vec<_>>().join("\n").replace("\\\n", "");
    let (mut open, mut kept) = (Vec::<Conditional>::new(), Vec::new());
    for line in COMMENT.replace_all(joined.trim_start_matches('\u{feff}'), " ").lines() {
        let words: Vec<_> = TOKEN.find_iter(line).map(|word| word.as_str()).collect();
        let is_active = open.last().is_none_or(|innermost| innermost.is_active);
        let holds = |directive: &str, condition: &[&str]| match directive.trim_start_matches("el") {
            "ifdef" => condition.first().is_some_and(|&name| macros.contains_key(name)),
            "ifndef" => condition.first().is_some_and(|&name| !macros.contains_key(name)),
            "if" => evaluate(condition, &|name| macros.get(name).copied(), Some(0)).is_some_and(|value| value != 0),
            _ => true,
        };
        match words[..] {
            ["#", directive @ ("if" | "ifdef" | "ifndef"), ref condition @ ..] => {
                let is_taken = is_active && holds(directive, condition);
                open.push(Conditional { is_active: is_taken, is_settled: is_taken || !is_active });
            }
            ["#", directive @ ("elif" | "elifdef" | "elifndef" | "else"), ref condition @ ..] => {
                if let Some(innermost) = open.last_mut() {
                    innermost.is_active = !innermost.is_settled && holds(directive, condition);
                    innermost.is_settled |= innermost.is_active;
                }
            }
            ["#", "endif", ..] => _ = open.pop(),
            ["#", "define", name, ref body @ ..] if is_active => {
                macros.insert(name.to_owned(), evaluate(body, &|name| macros.get(name).copied(), None).unwrap_or(1));
            }
            ["#", "undef", name] if is_active => _ = macros.remove(name),
            ["#", ..] => {}
            _ if is_active => kept.extend(words.into_iter().map(str::to_owned)),
            _ => {}
        }
    }
    kept
}

/// The operators of each precedence, the loosest first.
const OPERATORS: [&[&str]; 7] =
    [&["||"], &["&&"], &["|"], &["==", "!="], &["<", ">", "<=", ">="], &["<<"], &["+", "-"]];

/// The value of a constant expression. A name that `lookup` lacks has the value `unknown`.
pub fn evaluate(words: &[&str], lookup: &dyn Fn(&str) -> Option<i64>, unknown: Option<i64>) -> Option<i64> {
    let inner = |words| evaluate(words, lookup, unknown);
    let mut depth = 0;
    let mut is_outermost_infix = |at: &usize| {
        depth += i32::from(words[*at] == "(") - i32::from(words[*at] == ")");
        depth == 0
            && *at > 0
            && words[*at - 1].ends_with(|last: char| last == ')' || last == '_' || last.is_alphanumeric())
    };
    let places: Vec<_> = (0..words.len()).filter(&mut is_outermost_infix).collect();
    if let Some(&at) = OPERATORS.iter().find_map(|level| places.iter().rfind(|&&at| level.contains(&words[at]))) {
        let (left, right) = (inner(&words[..at])?, inner(&words[at + 1..])?);
        return match words[at] {
            "||" => Some((left != 0 || right != 0).into()),
            "&&" => Some((left != 0 && right != 0).into()),
            "|" => Some(left | right),
            "<<" => left.checked_shl(right.try_into().ok()?),
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "!=" => Some((left != right).into()),
            comparison => Some(comparison.contains(["<", "=", ">"][(left.cmp(&right) as i8 + 1) as usize]).into()),
        };
    }
    match *words {
        ["defined", name] | ["defined", "(", name, ")"] => Some(lookup(name).is_some().into()),
        ["!", ref rest @ ..] => Some((inner(rest)? == 0).into()),
        ["-", ref rest @ ..] => inner(rest)?.checked_neg(),
        ["(", ref rest @ .., ")"] => inner(rest),
        [word] if word.starts_with(|first: char| first.is_ascii_digit()) => {
            let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
            digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| i64::from_str_radix(hex, 16)).ok()
        }
        [name] => lookup(name).or(unknown),
        _ => None,
    }
}
