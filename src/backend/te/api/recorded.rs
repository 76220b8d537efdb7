//! The C API of past releases, for a library that comes without its headers.

use std::ops::RangeInclusive;

use super::{Api, Function, Type};
use crate::arch::Vendor;

/// The 2.x releases that `recorded.txt` describes. Later ones need their headers.
pub const RECORDED_MINORS: RangeInclusive<u32> = 4..=21;
const RECORDED: &str = include_str!("recorded.txt");

impl Api {
    /// The format is described at the top of `recorded.txt`.
    pub fn recorded(minor: u32, vendor: Vendor) -> Self {
        let is_met = |condition: &str| match (condition.strip_prefix('<'), condition.parse::<u32>()) {
            (Some(end), _) => end.parse().is_ok_and(|end: u32| minor < end),
            (_, Ok(start)) => minor >= start,
            _ => condition == vendor.name(),
        };
        let present = |entry: &'static str| {
            let mut parts = entry.split('@');
            parts.next().filter(|_| parts.all(is_met))
        };
        let typed = |entry: &'static str, default: &str| {
            let (name, of) = entry.split_once(':').unwrap_or((entry, default));
            (name.to_owned(), Type { name: of.trim_end_matches('*').to_owned(), pointers: of.matches('*').count() })
        };
        let mut api = Self::default();
        let statements = RECORDED.rsplit_once("\n---\n").map_or("", |(_, body)| body).split(';');
        for (names, entries) in statements.filter_map(|statement| statement.split_once("<-")) {
            let entries = entries.split_whitespace().filter_map(present);
            if let Some(name) = names.trim().strip_prefix("enum ") {
                let values = entries.filter_map(|entry| entry.split_once('='));
                let values = values.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
                api.enums.insert(name.to_owned(), values.collect());
                continue;
            }
            let default = |entry| if entry == "stream" { "cudaStream_t" } else { "NVTETensor" };
            let parameters: Vec<_> = entries.map(|entry| typed(entry, default(entry))).collect();
            for (name, returns) in names.split_whitespace().filter_map(present).map(|name| typed(name, "void")) {
                api.add_function(&format!("nvte_{name}"), Function { returns, parameters: parameters.clone() });
            }
        }
        api
    }
}
