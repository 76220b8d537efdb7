//! From YAML to tests, archs, backends and rules. `docs/suites.md` has the format.

pub mod arch_file;
mod backends;
mod command;
mod default_tests;
mod excuse;
mod faults;
mod files;
mod node;
mod pattern;
mod precision;
mod rules;
mod runners;
mod schema;
mod scope;
mod selector;
mod suites;
mod test;
mod yaml;

pub use self::backends::{Backend, Base};
pub use self::command::CommandTest;
pub use self::excuse::Limit;
pub use self::faults::Fault;
pub use self::pattern::Glob;
pub use self::precision::check_step;
pub use self::rules::{Excuse, Policy, Rule, Rules, TOLERANCE_KEYS, Tolerance, Treatment, seconds};
pub use self::runners::RunnerType;
pub use self::schema::schema;
pub use self::scope::Scope;
pub use self::selector::{Selector, Setting};
pub use self::suites::Suites;
pub use self::test::{Backends, Test};
