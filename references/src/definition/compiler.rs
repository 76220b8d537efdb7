//! Turns a definition into the formula of one problem. Only the steps that the wanted outputs need are compiled.

use std::collections::HashMap;

use super::builder::{Axis, Builder, Term};
use super::expression::Expression;
use super::source::Definition;
use crate::formula::{Formula, Function, Node, Output, Primitive, Source};
use crate::{Dtype, Invalid, Problem, Role, TensorSpec, Value, names};

/// The values of the indices and arguments that an expression can name.
type Scope<'a> = [(&'a str, Term)];

/// What a node's source stands for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    /// The result of a step, or an input.
    Value(String),
    /// A sum or a matrix product inside a step.
    Sum(String),
}

pub(super) struct Compiler<'a> {
    definition: &'a Definition,
    problem: &'a Problem,
    /// The tensors that exist. An output whose role is changed to `In` is read, and not computed.
    specs: &'a [TensorSpec],
    builder: Builder,
    /// Each step's value, with an axis for each of its indices.
    compiled: HashMap<&'a str, (Term, Vec<Axis>)>,
    /// The steps that are being compiled, the innermost last.
    open: Vec<&'a str>,
    /// One for each source.
    parts: Vec<Part>,
    /// The description of a mistake, whose steps then replace the right ones.
    mistake: Option<&'a str>,
}

impl<'a> Compiler<'a> {
    pub fn new(definition: &'a Definition, problem: &'a Problem, specs: &'a [TensorSpec]) -> Self {
        let (compiled, open, parts) = Default::default();
        Self { definition, problem, specs, builder: Builder::default(), compiled, open, parts, mistake: None }
    }

    pub fn with_mistake(self, mistake: Option<&'a str>) -> Self {
        Self { mistake, ..self }
    }

    /// The formula of these outputs, and what each of its sources is.
    pub fn formula(mut self, outputs: &[&'a TensorSpec]) -> Result<(Formula, Vec<Part>), Invalid> {
        let output = |spec: &&'a TensorSpec| {
            let (value, axes) = self.step(spec.name)?;
            let (node, shape) = (self.builder.laid_out(&value, &axes)?, self.builder.shape(&axes));
            if shape.iter().product::<usize>() != spec.elements() {
                let (name, wanted) = (spec.name, &spec.shape);
                return Err(Invalid(format!("the step `{name}` has shape {shape:?}, and that output has {wanted:?}")));
            }
            Ok(Output { name: spec.name.to_owned(), node, shape, dtype: Dtype::F32 })
        };
        let outputs = outputs.iter().map(output).collect::<Result<_, _>>()?;
        let source = |part: &Part| match part {
            Part::Value(name) => Source { what: format!("`{name}`"), place: None },
            Part::Sum(name) => Source { what: format!("the sum in `{name}`"), place: None },
        };
        let formula = Formula {
            version: 1,
            name: self.problem.op.name().to_owned(),
            operands: Some(self.first_dtype()).filter(|dtype| dtype.bits() == 16),
            sources: self.parts.iter().map(source).collect(),
            nodes: self.builder.nodes,
            outputs,
        };
        Ok((formula, self.parts))
    }

    /// The value of an expression that depends only on the problem's settings.
    pub fn constant(&mut self, expression: &'a Expression) -> Result<f64, Invalid> {
        match self.value(expression, &[])? {
            Term::Number(number) => Ok(number),
            _ => Err(Invalid("a size or a condition may depend only on the shape and the parameters".to_owned())),
        }
    }

    pub fn holds(&mut self, condition: &'a Option<Expression>) -> Result<bool, Invalid> {
        condition.as_ref().map_or(Ok(true), |condition| Ok(self.constant(condition)? != 0.0))
    }

    fn first_dtype(&self) -> Dtype {
        self.problem.dtype(self.problem.op.slots()[0].name)
    }

    fn source(&mut self, part: Part) -> usize {
        self.parts.iter().position(|known| *known == part).unwrap_or_else(|| {
            self.parts.push(part);
            self.parts.len() - 1
        })
    }

    fn spec(&self, name: &str) -> Option<&'a TensorSpec> {
        self.specs.iter().find(|spec| spec.name == name)
    }

    fn param(&self, name: &str) -> Option<Value> {
        self.problem.params().find(|(param, _)| param.name == name).map(|(_, value)| value)
    }

    /// Gives each index an axis, and adds them to `scope`.
    fn bind(&mut self, indices: &'a [String], scope: &mut Vec<(&'a str, Term)>) -> Result<Vec<Axis>, Invalid> {
        let bind_one = |index: &'a String| {
            let declared = self.definition.indices.iter().find(|(name, _)| name == index);
            let (_, size) = declared.ok_or_else(|| Invalid(format!("no `for` line declares the index `{index}`")))?;
            let size = self.constant(size)? as usize;
            let axis = self.builder.new_axis(size);
            scope.push((index, Term::of_axis(axis)));
            Ok(axis)
        };
        indices.iter().map(bind_one).collect()
    }

    fn step(&mut self, name: &'a str) -> Result<(Term, Vec<Axis>), Invalid> {
        if let Some(compiled) = self.compiled.get(name) {
            return Ok(compiled.clone());
        }
        let mut mistaken =
            self.definition.mistakes.iter().filter(|(description, _)| Some(&**description) == self.mistake);
        let step = mistaken.find(|(_, step)| step.name == name).map(|(_, step)| step).or(self.definition.step(name));
        let step = step.ok_or_else(|| self.unknown(name))?;
        if self.open.contains(&name) {
            return Err(Invalid(format!("the step `{name}` depends on itself")));
        }
        self.open.push(name);
        let mut scope = Vec::new();
        let axes = self.bind(&step.indices, &mut scope)?;
        let mut value = self.value(&step.value, &scope)?;
        if !self.builder.is_integer(&value) {
            let source = self.source(Part::Value(name.to_owned()));
            value = self.builder.cast(&value, Dtype::F32, Some(source))?;
        }
        self.open.pop();
        self.compiled.insert(name, (value.clone(), axes.clone()));
        Ok((value, axes))
    }

    fn unknown(&self, name: &str) -> Invalid {
        let steps = self.definition.steps.iter().chain(&self.definition.shorthands).map(|step| &*step.name);
        let settings = self.problem.op.params().map(|param| param.name).chain(self.problem.op.dims().iter().copied());
        let known: Vec<&str> =
            steps.chain(self.specs.iter().map(|spec| spec.name)).chain(settings.map(|it| it as &str)).collect();
        let hint = names::nearest(name, known).map_or(String::new(), |near| format!("; is it `{near}`?"));
        let place = self.open.last().map_or(String::new(), |step| format!(" in the step `{step}`"));
        Invalid(format!("unknown name `{name}`{place}{hint}"))
    }

    fn value(&mut self, expression: &'a Expression, scope: &Scope<'a>) -> Result<Term, Invalid> {
        match expression {
            Expression::Number(number) => Ok(Term::Number(*number)),
            Expression::Text(text) => Ok(Term::Text(text.clone())),
            Expression::Name(name) => self.named(name, scope),
            Expression::Element(name, indices) => {
                self.values(indices, scope).and_then(|indices| self.element(name, &indices))
            }
            Expression::Call(name, args) => self.call(name, args, scope),
            Expression::Reduction(name, indices, args) => self.reduction(name, indices, args, scope),
            Expression::Unary(operator, arg) => match (*operator, self.value(arg, scope)?) {
                ("-", arg) => self.builder.apply(Function::Neg, &[arg]),
                (_, arg) => self.not(arg),
            },
            Expression::Binary(operator, args) => match (*operator, self.value(&args[0], scope)?) {
                ("and", Term::Number(0.0)) => Ok(Term::truth(false)),
                ("or", Term::Number(1.0)) => Ok(Term::truth(true)),
                ("and", Term::Number(1.0)) | ("or", Term::Number(0.0)) => self.value(&args[1], scope),
                (_, left) => self.value(&args[1], scope).and_then(|right| self.binary(operator, left, right)),
            },
            Expression::Among(item, list) => {
                let item = self.value(item, scope)?;
                Ok(Term::truth(self.values(list, scope)?.contains(&item)))
            }
            Expression::Choice(parts) => match self.value(&parts[1], scope)? {
                // The other branch may name tensors that this problem lacks.
                Term::Number(holds) => self.value(&parts[if holds == 0.0 { 2 } else { 0 }], scope),
                holds => {
                    let args = [holds, self.value(&parts[0], scope)?, self.value(&parts[2], scope)?];
                    self.builder.apply(Function::Where, &args)
                }
            },
        }
    }

    fn values(&mut self, expressions: &'a [Expression], scope: &Scope<'a>) -> Result<Vec<Term>, Invalid> {
        expressions.iter().map(|expression| self.value(expression, scope)).collect()
    }

    fn named(&mut self, name: &'a str, scope: &Scope<'a>) -> Result<Term, Invalid> {
        const CONSTANTS: [(&str, f64); 4] =
            [("true", 1.0), ("false", 0.0), ("inf", f64::INFINITY), ("pi", std::f64::consts::PI)];
        if let Some((_, value)) = scope.iter().rev().find(|(own, _)| *own == name) {
            return Ok(value.clone());
        }
        if let Some(shorthand) = self.definition.shorthands.iter().find(|it| it.name == name && it.indices.is_empty()) {
            return self.value(&shorthand.value, &[]);
        }
        let dims = self.problem.dims().map(|(dim, size)| (dim, size as f64));
        match (dims.chain(CONSTANTS).find(|(own, _)| *own == name), self.param(name)) {
            (Some((_, number)), _) => Ok(Term::Number(number)),
            (_, Some(Value::Flag(flag))) => Ok(Term::truth(flag)),
            (_, Some(Value::Integer(integer))) => Ok(Term::Number(integer as f64)),
            (_, Some(Value::Real(real))) => Ok(Term::Number(real)),
            (_, Some(Value::Choice(choice))) => Ok(Term::Text(choice.to_owned())),
            _ => self.element(name, &[]),
        }
    }

    /// An element of an input, a step or a list of sizes. One that has a single element needs no index.
    fn element(&mut self, name: &'a str, indices: &[Term]) -> Result<Term, Invalid> {
        let misfit = |shape: &[usize]| Invalid(format!("`{name}` has {} axes, not {}", shape.len(), indices.len()));
        let (node, shape) = match (self.spec(name).filter(|spec| spec.role == Role::In), self.param(name)) {
            (Some(spec), _) => {
                let (op, shape) = (Primitive::Input(name.to_owned()), spec.shape.clone());
                let source = (!spec.dtype.is_integer()).then(|| self.source(Part::Value(name.to_owned())));
                let node = Node { op, args: Vec::new(), shape: shape.clone(), dtype: spec.dtype, source };
                (self.builder.push_node(node), shape)
            }
            (_, Some(Value::Sizes(sizes))) => {
                let numbers = sizes.iter().map(|&size| self.builder.laid_out(&Term::Number(size as f64), &[]));
                let (numbers, shape) = (numbers.collect::<Result<Vec<_>, _>>()?, vec![sizes.len()]);
                (self.builder.push(Primitive::Join { rows: 1 }, &numbers, shape.clone(), Dtype::I64), shape)
            }
            _ => {
                let (value, axes) = self.step(name)?;
                let own: Vec<_> = axes.iter().copied().filter(|&axis| value.axes().any(|own| own == axis)).collect();
                let mut shape = self.builder.shape(&axes);
                if matches!(value, Term::Number(_)) {
                    return Ok(value);
                } else if indices.len() != axes.len() {
                    (self.builder.laid_out(&value, &axes)?, shape)
                } else {
                    // An index that the step does not depend on is broadcast.
                    shape.iter_mut().zip(&axes).filter(|(_, axis)| !own.contains(axis)).for_each(|(size, _)| *size = 1);
                    (self.builder.laid_out(&value, &own)?, shape)
                }
            }
        };
        let fits = [1, shape.len()].contains(&indices.len()) || shape.iter().all(|&size| size == 1);
        if fits { self.builder.element(node, &shape, indices) } else { Err(misfit(&shape)) }
    }

    fn not(&mut self, term: Term) -> Result<Term, Invalid> {
        self.builder.apply(Function::Equal, &[term, Term::Number(0.0)])
    }

    fn binary(&mut self, operator: &str, a: Term, b: Term) -> Result<Term, Invalid> {
        let (function, args) = match operator {
            "!=" => return self.binary("==", a, b).and_then(|equal| self.not(equal)),
            "%" => {
                let turns = self.binary("//", a.clone(), b.clone())?;
                return self.binary("*", turns, b).and_then(|whole| self.binary("-", a, whole));
            }
            "^" if b == Term::Number(2.0) => (Function::Mul, [a.clone(), a]),
            "^" => (Function::Pow, [a, b]),
            "+" => (Function::Add, [a, b]),
            "-" => (Function::Sub, [a, b]),
            "*" => (Function::Mul, [a, b]),
            "/" => (Function::Div, [a, b]),
            "//" => (Function::FloorDiv, [a, b]),
            "and" => (Function::Min, [a, b]),
            "or" => (Function::Max, [a, b]),
            "==" => (Function::Equal, [a, b]),
            "<" => (Function::Less, [a, b]),
            "<=" => (Function::LessEqual, [a, b]),
            ">" => (Function::Less, [b, a]),
            ">=" => (Function::LessEqual, [b, a]),
            _ => unreachable!("the parser has no operator `{operator}`"),
        };
        self.builder.apply(function, &args)
    }

    /// The dtype of a tensor, or the one that a dtype key of that name has.
    fn dtype_of(&self, name: &str) -> Result<Dtype, Invalid> {
        let of_slot = || self.problem.op.has_slot(name).then(|| self.problem.dtype(name));
        self.spec(name).map(|spec| spec.dtype).or_else(of_slot).ok_or_else(|| self.unknown(name))
    }

    fn call(&mut self, name: &'a str, args: &'a [Expression], scope: &Scope<'a>) -> Result<Term, Invalid> {
        use Expression::Name;
        let number = |count: usize| Ok(Term::Number(count as f64));
        match (name, args) {
            ("given", [Name(tensor)]) => return Ok(Term::truth(self.spec(tensor).is_some())),
            ("bits", [Name(tensor)]) => return number(self.dtype_of(tensor)?.bits()),
            ("len" | "largest", [Name(of)]) => {
                return match (name, self.spec(of), self.param(of)) {
                    ("len", Some(spec), _) => number(spec.elements()),
                    ("len", _, Some(Value::Sizes(sizes))) => number(sizes.len()),
                    ("len", ..) => Err(self.unknown(of)),
                    (_, _, Some(Value::Sizes(sizes))) => number(sizes.iter().copied().max().unwrap_or(0)),
                    _ => Ok(Term::Number(self.dtype_of(of)?.max_value())),
                };
            }
            ("floor_log2", [size]) => return number((self.constant(size)? as usize).max(1).ilog2() as usize),
            ("power_of_two", [index]) => {
                let powers = (-126..128).map(|it| self.builder.laid_out(&Term::Number(crate::number::pow2(it)), &[]));
                let powers = powers.collect::<Result<Vec<_>, _>>()?;
                let table = self.builder.push(Primitive::Join { rows: 1 }, &powers, vec![powers.len()], Dtype::F32);
                let index = self.value(index, scope)?;
                return self.builder.element(table, &[powers.len()], &[index]);
            }
            // The cast is the output's own. One to FP8 or FP4 is judged by its recipe, in `ops::cast`.
            ("quantize", [value]) => return self.value(value, scope),
            ("may_round", [value, Name(tensor)]) => {
                let (value, dtype) = (self.value(value, scope)?, self.dtype_of(tensor)?);
                return self.builder.cast(&value, dtype, None);
            }
            _ => {}
        }
        let args = self.values(args, scope)?;
        let is_called = |it: &&super::source::Named| it.name == name && it.indices.len() == args.len();
        if let Some(shorthand) = self.definition.shorthands.iter().find(is_called) {
            let scope: Vec<_> = shorthand.indices.iter().map(String::as_str).zip(args).collect();
            return self.value(&shorthand.value, &scope);
        }
        match FUNCTIONS.iter().find(|(own, _)| *own == name) {
            Some(&(_, function)) if function.arity() == args.len() => self.builder.apply(function, &args),
            _ => Err(Invalid(format!(
                "no `let` defines `{name}` with {} arguments, and it is none of: {}",
                args.len(),
                FUNCTIONS.map(|(name, _)| name).join(", ")
            ))),
        }
    }

    fn reduction(
        &mut self,
        name: &str,
        indices: &'a [String],
        args: &'a [Expression],
        scope: &Scope<'a>,
    ) -> Result<Term, Invalid> {
        let mut scope = scope.to_vec();
        let over = self.bind(indices, &mut scope)?;
        let args = self.values(args, &scope)?;
        let count = self.builder.shape(&over).iter().product::<usize>();
        let is_rounded = name != "max" && count > 1 && !args.iter().all(|arg| self.builder.is_integer(arg));
        let step = self.open.last().filter(|_| is_rounded).map(|&step| Part::Sum(step.to_owned()));
        let source = step.map(|part| self.source(part));
        match (name, &args[..]) {
            ("sum", [term]) => self.builder.sum(term, &over, source),
            ("mean", [term]) => {
                let total = self.builder.sum(term, &over, source)?;
                self.builder.apply(Function::Div, &[total, Term::Number(count as f64)])
            }
            ("max", [term]) => self.builder.largest(term, &over),
            ("dot", [a, b]) => self.builder.dot([a, b], &over, self.first_dtype().bits() <= 8, source),
            _ => Err(Invalid(format!("`{name}(i: ...)` is none of sum(i: a), mean(i: a), max(i: a), dot(i: a, b)"))),
        }
    }
}

const FUNCTIONS: [(&str, Function); 16] = [
    ("abs", Function::Abs),
    ("atan", Function::Atan),
    ("cancelling", Function::Exact),
    ("cos", Function::Cos),
    ("erf", Function::Erf),
    ("exp", Function::Exp),
    ("expm1", Function::Expm1),
    ("log", Function::Log),
    ("log1p", Function::Log1p),
    ("max", Function::Max),
    ("min", Function::Min),
    ("rsqrt", Function::Rsqrt),
    ("sigmoid", Function::Sigmoid),
    ("sin", Function::Sin),
    ("sqrt", Function::Sqrt),
    ("tanh", Function::Tanh),
];
