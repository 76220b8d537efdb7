//! The C API of one build: each function's parameters, and each enum's values.
//!
//! They come from the build's own headers. Only a bare library falls back on those that `recorded.txt` lists.

mod declarations;
mod preprocessor;
mod recorded;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

pub use self::recorded::RECORDED_MINORS;
use crate::arch::Vendor;
use crate::backend::Stop;
use crate::backend::environment::matching;

/// The header that every build has.
pub const MAIN_HEADER: &str = "transformer_engine.h";
/// The structs that te-check fills in, with the fields that it assumes.
const LAYOUTS: [(&str, &str); 3] = [
    ("NVTEShape", "size_t data [ 15 ] ; size_t ndim ;"),
    ("NVTEBasicTensor", "void * data_ptr ; NVTEDType dtype ; NVTEShape shape ;"),
    ("NVTETensorPack", "static const int MAX_SIZE = 10 ; NVTETensor tensors [ MAX_SIZE ] ; size_t size = 0 ;"),
];

/// A C type, without `const`.
#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub name: String,
    pub pointers: usize,
}

impl Type {
    pub fn is(&self, name: &str, pointers: usize) -> bool {
        self.name == name && self.pointers == pointers
    }

    /// The values of an integer type, as far as an `i64` has them.
    pub fn range(&self) -> Option<std::ops::RangeInclusive<i64>> {
        Some(match self.name.as_str() {
            _ if self.pointers > 0 => return None,
            "int" | "int32_t" => i32::MIN.into()..=i32::MAX.into(),
            "unsigned" | "unsigned int" | "uint32_t" => 0..=u32::MAX.into(),
            "int64_t" | "long" | "long long" => i64::MIN..=i64::MAX,
            "size_t" | "uint64_t" | "unsigned long" | "unsigned long long" => 0..=i64::MAX,
            _ => return None,
        })
    }

    pub fn is_stream(&self) -> bool {
        self.is("cudaStream_t", 0) || self.is("hipStream_t", 0)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.name, "*".repeat(self.pointers))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub returns: Type,
    pub parameters: Vec<(String, Type)>,
}

#[derive(Debug, Default)]
pub struct Api {
    /// C++ may overload a name, and then there are several.
    functions: BTreeMap<String, Vec<Function>>,
    /// By enum, and then by enumerator.
    enums: BTreeMap<String, BTreeMap<String, i64>>,
    /// The tokens of each struct's body.
    structs: BTreeMap<String, String>,
}

impl Api {
    /// Reads every header in `folder`, as a C++ compiler for this vendor's GPUs would.
    pub fn from_headers(folder: &Path, vendor: Vendor) -> Result<Self> {
        let mut api = Self::default();
        for path in matching(folder, "*.h") {
            let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            api.declare(&preprocessor::tokens(&String::from_utf8_lossy(&text), vendor));
        }
        for (name, assumed) in LAYOUTS {
            let declared = api.structs.get(name);
            // Only attention takes a pack, and a build may lack it.
            ensure!(
                declared.is_none_or(|fields| fields == assumed),
                "the headers in {} lay out `{name}` as {{ {} }}, and te-check knows only {{ {assumed} }}, which came \
                 with release 2.4",
                folder.display(),
                declared.map_or("", String::as_str)
            );
        }
        ensure!(api.has("nvte_create_tensor"), "the headers in {} declare no nvte_create_tensor", folder.display());
        Ok(api)
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions.contains_key(function)
    }

    /// The functions that do work on the GPU: those that take a stream, alone or among other parameters in an object.
    pub fn computing_functions(&self) -> impl Iterator<Item = &str> {
        let computes = |function: &Function| {
            let [(_, only)] = &function.parameters[..] else {
                return function.parameters.iter().any(|(_, of)| of.is_stream());
            };
            only.name.ends_with("Params")
        };
        let found =
            self.functions.iter().filter(move |(name, all)| !name.contains("_destroy_") && all.iter().any(computes));
        found.map(|(name, _)| name.as_str())
    }

    pub fn function(&self, name: &str) -> Result<&Function, Stop> {
        let found = self.functions.get(name).into_iter().flatten().at_most_one();
        let found = found.map_err(|_| Stop::Unsupported(format!("this build declares {name} in several ways")))?;
        found.ok_or_else(|| Stop::Unsupported(format!("this build has no {name}")))
    }

    /// The enum that has this enumerator, and its value.
    pub fn enumerator(&self, name: &str) -> Result<(&str, i64), Stop> {
        let found = self.enums.iter().find_map(|(of, values)| Some((of.as_str(), *values.get(name)?)));
        found.ok_or_else(|| Stop::Unsupported(format!("this build has no {name}")))
    }

    pub fn has_enumerator(&self, name: &str) -> bool {
        self.enumerator(name).is_ok()
    }

    pub fn name_of(&self, of: &str, value: i64) -> Option<&str> {
        self.enums.get(of)?.iter().find(|&(_, &own)| own == value).map(|(name, _)| name.as_str())
    }

    fn add_function(&mut self, name: &str, function: Function) {
        // ROCm's builds have each header twice, once as it was converted to HIP.
        let is_same = |known: &Function| {
            let same = |(a, b): (&(String, Type), &(String, Type))| a == b || (a.1.is_stream() && b.1.is_stream());
            known.parameters.len() == function.parameters.len()
                && known.parameters.iter().zip(&function.parameters).all(same)
        };
        let known = self.functions.entry(name.to_owned()).or_default();
        if !known.iter().any(is_same) {
            known.push(function);
        }
    }
}

#[cfg(test)]
mod tests;
