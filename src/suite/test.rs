//! An entry of `tests`, multiplied out into problems. Every list in it is an axis.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use te_check_references::names::UnknownName;
use te_check_references::{Invalid, Problem, ops};

use super::command::{self, CommandTest};
use super::node::{Fields, Node, Read};
use super::scope::Scope;
use super::selector::{Selector, Vocabulary};

const KEYS: &[&str] = &["name", "level", "backends", "scope"];
const OP_KEYS: &[&str] = &["op", "dtype", "shape", "params", "fill", "layout", "mode", "exclude"];
/// The most problems that all loaded tests may have together.
pub const MOST_PROBLEMS: usize = 500_000;

pub enum Backends {
    All,
    /// The first backend of the run that can take the test.
    Default,
    Named(Vec<String>),
}

pub struct Test {
    pub suite: String,
    pub name: Option<String>,
    pub level: u32,
    pub scope: Scope,
    pub backends: Backends,
    /// A test has problems or a command.
    pub problems: Vec<Problem>,
    pub command: Option<Arc<CommandTest>>,
}

impl Test {
    /// `room` is how many more problems there may be.
    pub fn read(node: &Node, suite: &str, file: &Path, names: &Vocabulary, room: usize) -> Read<Self> {
        let own_keys: &[&[&str]] =
            if node.get("command").is_some() { &[command::KEYS] } else { &[OP_KEYS, &["command"]] };
        let fields = node.fields(&[KEYS, &own_keys.concat()].concat())?;
        let command = fields.optional("command", |_| CommandTest::read(fields, file))?.map(Arc::new);
        Ok(Self {
            problems: if command.is_some() { Vec::new() } else { Self::problems(node, fields, room)? },
            command,
            suite: suite.to_owned(),
            name: fields.optional("name", |name| name.text().map(str::to_owned))?,
            level: fields.optional("level", Node::level)?.unwrap_or(1),
            scope: fields.optional("scope", Node::parse)?.unwrap_or(Scope::SingleGpu),
            backends: fields.optional("backends", |node| backends(node, names))?.unwrap_or(Backends::All),
        })
    }

    fn problems(node: &Node, fields: Fields, room: usize) -> Read<Vec<Problem>> {
        let mut problems = Vec::new();
        for op_node in fields.required("op")?.choices()? {
            let op = op_node.read(ops::find)?;
            let mut axes = Axes { problems: vec![Problem::new(op)], room: room - problems.len() };
            fields.optional("dtype", |dtype| axes.alternatives(dtype, Axes::dtype))?;
            axes.alternatives(fields.required("shape")?, Axes::shape)?;
            fields.optional("params", |params| axes.alternatives(params, Axes::params))?;
            fields.optional("fill", |fill| {
                axes.cross(fill, |problem, text| {
                    problem.fill = text.parse()?;
                    Ok(())
                })
            })?;
            fields.optional("layout", |layout| {
                axes.cross(layout, |problem, text| {
                    problem.layout = text.parse()?;
                    Ok(())
                })
            })?;
            fields.optional("mode", |mode| {
                axes.cross(mode, |problem, text| {
                    problem.mode = text.parse()?;
                    Ok(())
                })
            })?;

            for exclusion in fields.list("exclude") {
                let selector = Selector::read_exclusion(exclusion, op)?;
                axes.problems.retain(|problem| !selector.matches(Some(problem), None));
            }
            for problem in &axes.problems {
                problem.tensors().map_err(|why| node.error(format_args!("{why} (in {problem})")))?;
            }
            problems.append(&mut axes.problems);
        }
        if problems.is_empty() {
            return Err(node.error("`exclude` leaves this test no case"));
        }
        Ok(problems)
    }
}

fn backends(node: &Node, names: &Vocabulary) -> Read<Backends> {
    let known = |name: &str| {
        names.backends.get(name).cloned().ok_or_else(|| {
            UnknownName::new("backend", name, names.backends.iter().map(String::as_str).chain(["default", "all"]))
        })
    };
    match node.text() {
        Ok("all") => Ok(Backends::All),
        Ok("default") => Ok(Backends::Default),
        _ => node.each(|node| node.read(known)).map(Backends::Named),
    }
}

/// The problems so far, which each further axis multiplies.
#[derive(Clone)]
struct Axes {
    problems: Vec<Problem>,
    room: usize,
}

impl Axes {
    fn check_room(&self, node: &Node, count: usize) -> Read<()> {
        if count > self.room {
            Err(node.error(format_args!("the suites have more than {MOST_PROBLEMS} problems")))
        } else {
            Ok(())
        }
    }

    /// Multiplies by a list of single values.
    fn cross(&mut self, values: &Node, set: impl Fn(&mut Problem, &str) -> Result<(), Invalid>) -> Read<()> {
        self.check_room(values, self.problems.len() * values.choices()?.len())?;
        let pairs = self.problems.iter().cloned().cartesian_product(values.choices()?);
        let crossed = pairs.map(|(mut problem, value)| value.read(|text| set(&mut problem, text)).map(|()| problem));
        self.problems = crossed.try_collect()?;
        Ok(())
    }

    /// Multiplies by a list whose items may each have axes of their own.
    fn alternatives(&mut self, list: &Node, expand: fn(&mut Self, &Node) -> Read<()>) -> Read<()> {
        let mut all = Vec::new();
        for item in list.choices()? {
            let mut branch = self.clone();
            expand(&mut branch, item)?;
            all.append(&mut branch.problems);
            self.check_room(list, all.len())?;
        }
        self.problems = all;
        Ok(())
    }

    fn dtype(&mut self, node: &Node) -> Read<()> {
        if !node.is_map() {
            return self.cross(node, |problem, text| problem.set_dtype(None, text.parse()?));
        }
        node.entries()?.iter().try_for_each(|(key, values)| {
            let slot = key.text()?;
            key.read(|name| self.problems[0].op.slot(name))?;
            self.cross(values, |problem, text| problem.set_dtype(Some(slot), text.parse()?))
        })
    }

    fn shape(&mut self, node: &Node) -> Read<()> {
        if !node.is_map() {
            return self.cross(node, Problem::set_shape);
        }
        let dims = self.problems[0].op.dims();
        let fields = node.fields(dims)?;
        dims.iter().try_for_each(|dim| {
            let not_a_size = |text: &str| Invalid(format!("`{dim}` must be a whole number, not `{text}`"));
            self.cross(fields.required(dim)?, |problem, text| {
                problem.set_dim(dim, text.parse().map_err(|_| not_a_size(text))?)
            })
        })
    }

    fn params(&mut self, node: &Node) -> Read<()> {
        node.entries()?.iter().try_for_each(|(key, values)| {
            let (_, param) = key.read(|name| self.problems[0].op.param(name))?;
            self.cross(values, |problem, text| problem.set_param(param.name, text))
        })
    }
}
