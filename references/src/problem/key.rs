//! Typed names for a problem's dimensions and parameters. `ops::keys` lists those of the built-in ops.
//!
//! ```
//! use te_check_references::Problem;
//! use te_check_references::ops::keys::{dim, param};
//!
//! let problem: Problem = "rmsnorm_fwd/bf16/71x229/eps=0.5/normal/s0".parse().unwrap();
//! let (cols, eps): (usize, f64) = (problem[dim::COLS], problem[param::EPS]);
//! assert_eq!((cols, eps), (229, 0.5));
//! assert_eq!(problem.get(param::TOP_K), None);
//! ```

use std::fmt;
use std::ops::Index;

use super::signature::{Param, Value};
use super::{Invalid, Problem};

/// The name of a dimension or of a parameter, with the type of its value.
pub trait Key: Copy + fmt::Display {
    type Value: Copy + 'static;

    /// `None` if the problem's op declares nothing of this name and kind.
    fn find(self, problem: &Problem) -> Option<&Self::Value>;
    fn set(self, problem: &mut Problem, value: Self::Value) -> Result<(), Invalid>;
}

macro_rules! key_type {
    ($(#[$doc:meta])* $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $kind(&'static str);

        impl $kind {
            pub const fn new(name: &'static str) -> Self {
                Self(name)
            }

            pub const fn name(self) -> &'static str {
                self.0
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self.0)
            }
        }
    };
}

/// Each kind of parameter is named after its variant of [`Value`].
macro_rules! param_key_types {
    ($($(#[$doc:meta])* $kind:ident: $value:ty,)+) => {$(
        key_type!($(#[$doc])* $kind);

        impl Key for $kind {
            type Value = $value;

            fn find(self, problem: &Problem) -> Option<&$value> {
                match &problem.params[problem.op.params().position(|param| param.name == self.0)?] {
                    Value::$kind(value) => Some(value),
                    _ => None,
                }
            }

            fn set(self, problem: &mut Problem, value: $value) -> Result<(), Invalid> {
                problem.set_param(self.0, &Value::$kind(value).to_string())
            }
        }
    )+};
}

key_type! {
    /// A dimension of a problem's shape.
    Dim
}

param_key_types! {
    /// A parameter that is on or off.
    Flag: bool,
    /// A parameter that is a whole number.
    Integer: i64,
    /// A parameter that is a real number.
    Real: f64,
    /// A parameter that is one of a list of words.
    Choice: &'static str,
    /// A parameter that is a list of sizes.
    Sizes: &'static [usize],
}

impl Key for Dim {
    type Value = usize;

    fn find(self, problem: &Problem) -> Option<&usize> {
        Some(&problem.shape[problem.op.dims().iter().position(|&dim| dim == self.0)?])
    }

    fn set(self, problem: &mut Problem, size: usize) -> Result<(), Invalid> {
        problem.set_dim(self.0, size)
    }
}

impl Flag {
    /// Declares the parameter for an op. It is off by default.
    pub const fn declare(self, about: &'static str) -> Param {
        Param::flag(self.0, about)
    }
}

impl Integer {
    /// Declares the parameter for an op, with values from `least` to `most`.
    pub const fn declare(self, default: i64, least: i64, most: i64, about: &'static str) -> Param {
        Param::integer(self.0, default, least, most, about)
    }
}

impl Real {
    /// Declares the parameter for an op, with any value in the range of f32.
    pub const fn declare(self, default: f64, about: &'static str) -> Param {
        Param::real(self.0, default, about)
    }

    pub const fn declare_non_negative(self, default: f64, about: &'static str) -> Param {
        Param::non_negative(self.0, default, about)
    }
}

impl Choice {
    /// Declares the parameter for an op. The first choice is the default.
    pub const fn declare(self, choices: &'static [&'static str], about: &'static str) -> Param {
        Param::choice(self.0, choices, about)
    }
}

impl Sizes {
    /// Declares the parameter for an op. The default is a single 1.
    pub const fn declare(self, about: &'static str) -> Param {
        Param::sizes(self.0, about)
    }
}

impl Problem {
    /// The value of a dimension or parameter, for code that also serves ops without it.
    pub fn get<K: Key>(&self, key: K) -> Option<K::Value> {
        key.find(self).copied()
    }

    pub fn has(&self, key: impl Key) -> bool {
        key.find(self).is_some()
    }

    /// Whether the op has this flag, and it is on.
    pub fn is_on(&self, flag: Flag) -> bool {
        self.get(flag) == Some(true)
    }

    /// Fails if the op lacks the key, or if the value is outside the range that the op declares.
    pub fn set<K: Key>(&mut self, key: K, value: K::Value) -> Result<(), Invalid> {
        key.set(self, value)
    }
}

impl<K: Key> Index<K> for Problem {
    type Output = K::Value;

    /// # Panics
    /// If the problem's op does not declare the key.
    fn index(&self, key: K) -> &K::Value {
        key.find(self).unwrap_or_else(|| panic!("{} declares no `{key}`", self.op.name()))
    }
}
