//! Writes the C++ `Reader` of one step: a function that gives any of its elements, and computes on the way whatever is not
//! kept in memory. It calls `kernels/maps.h`.
//!
//! Sizes, addresses and numbers are passed at run time, so that a formula is compiled once for most of its shapes.

use std::collections::BTreeMap;

use super::{Input, Program};
use crate::device::{Args, Halt, WORDS};
use crate::formula::plan::{Action, Step};
use crate::formula::{Function, Node, Primitive};
use crate::{Dtype, FloatFormat, args};

/// A reader with more statements takes too long to compile.
const MOST_STATEMENTS: usize = 400;

/// Declines a step that the device cannot compute.
pub(super) fn check(step: &Step) -> Result<(), Halt> {
    use Primitive::*;
    let lacking = match (&step.action, step.primitive()) {
        // A product may have no terms, as that of an expert with no tokens has.
        _ if step.len == 0 && step.must_be_kept() => "an empty step",
        (_, Some(Sum { length: 0 } | Largest { length: 0 } | Join { rows: 0 })) => "an empty step",
        (Action::Round(_) | Action::MayApply(..), _) => "a rounding that a `precision` rule allows",
        _ if step.narrow_total.is_some() => "a running total in a narrow type",
        (_, Some(RunningSum | RunningProduct)) => "a running sum or product",
        (_, Some(Scatter | ScatterAdd)) => "a write at computed positions",
        (_, Some(Ranks { .. })) => "a sort, `topk` or `argmax`",
        (Action::Compute(node), Some(Largest { .. })) if node.last_axis() > 1 => "a sort, `topk` or `argmax`",
        _ => return Ok(()),
    };
    Err(Halt::declined(format!("its formula has {lacking}")))
}

impl Program<'_> {
    /// The source of the step's reader, and the words that it takes.
    pub fn reader(&self, step: usize) -> Result<(String, Args), Halt> {
        let (noises, lines, words, known) = Default::default();
        let mut writer = Writer { program: self, noises, lines, words, known };
        let element = writer.element(step, "place")?;
        let noises: String = writer.noises.into_values().collect();
        let source = format!(
            "struct Reader {{\nstatic TE_INLINE Element read(const Words& words, u32 place) {{\n{noises}{}\nreturn {element};\n}}\n}};\n",
            writer.lines.join("\n")
        );
        Ok((source, args![writer.words[..]].padded(WORDS)))
    }
}

struct Writer<'a> {
    program: &'a Program<'a>,
    /// The declaration of each step's random numbers.
    noises: BTreeMap<usize, String>,
    lines: Vec<String>,
    words: Vec<u64>,
    /// The variables in scope that hold an element, each with its step and its place.
    known: Vec<(usize, String, String)>,
}

impl Writer<'_> {
    /// An expression with this value. Once the words are used up, it is a literal.
    fn word(&mut self, value: u64) -> String {
        if self.words.len() == WORDS {
            return format!("{value}ull");
        }
        self.words.push(value);
        format!("words.of[{}]", self.words.len() - 1)
    }

    fn size(&mut self, size: usize) -> String {
        format!("u32({})", self.word(size as u64))
    }

    fn pointer(&mut self, to: &str, address: u64) -> String {
        format!("reinterpret_cast<{to}*>({})", self.word(address))
    }

    /// Returns the new variable's name.
    fn declare(&mut self, kind: &str, value: &str) -> String {
        let name = format!("v{}", self.lines.len());
        self.lines.push(format!("{kind} {name} = {value};"));
        name
    }

    fn noise(&mut self, index: usize) -> String {
        let (key, tables) = self.program.plan.steps[index].noise().fields();
        let list = |table: &[f32]| table.iter().map(|number| format!("{number:e}f, ")).collect::<String>();
        let [common, shifts, scales] = tables.map(list);
        let has_samples = self.program.samples > 0;
        let fields =
            if has_samples { format!("{{{key}ull}}, {{{common}}}, {{{shifts}}}, {{{scales}}}") } else { String::new() };
        self.noises.insert(index, format!("const Noise noise{index}{{{fields}}};\n"));
        format!("noise{index}")
    }

    /// Where a step's own errors come from.
    fn at(&mut self, index: usize, place: &str) -> String {
        format!("At{{{}, {place}}}", self.noise(index))
    }

    /// The variable that holds one element of a step.
    fn element(&mut self, index: usize, place: &str) -> Result<String, Halt> {
        if let Some((.., name)) = self.known.iter().find(|(step, own, _)| (*step, &**own) == (index, place)) {
            return Ok(name.clone());
        }
        Halt::decline_any([(
            self.lines.len() > MOST_STATEMENTS,
            "its formula has too many steps between two reductions",
        )])?;
        let step = &self.program.plan.steps[index];
        let value = match (self.program.kept[index], &step.action) {
            (Some(kept), _) => {
                let [values, radii] = [kept.values, kept.radii].map(|plane| self.pointer("double", plane.address));
                match kept.samples.map(|samples| (self.pointer("float", samples.address), self.word(kept.len as u64))) {
                    Some((samples, len)) => {
                        format!("Kept{{{values}, {radii}, {samples}, i64({len})}}.with_samples({place})")
                    }
                    None => format!("Kept{{{values}, {radii}}}.with_own_errors({place}, {})", self.noise(index)),
                }
            }
            (None, Action::Compute(node)) => self.computed(index, node, place)?,
            (None, &Action::MayRound(format)) => self.rounded("may_round", index, place, format)?,
            (None, Action::MayUseTf32) => self.rounded("may_use_tf32", index, place, FloatFormat::TF32)?,
            (None, _) => unreachable!("the plan has been checked"),
        };
        let name = self.declare("const Element", &value);
        self.known.push((index, place.to_owned(), name.clone()));
        Ok(name)
    }

    fn rounded(&mut self, function: &str, index: usize, place: &str, format: FloatFormat) -> Result<String, Halt> {
        let argument = self.element(self.program.plan.steps[index].args[0], place)?;
        Ok(format!("{function}({}, {argument}, {})", self.at(index, place), literal(format)))
    }

    fn computed(&mut self, index: usize, node: &Node, place: &str) -> Result<String, Halt> {
        let (steps, step) = (&self.program.plan.steps, &self.program.plan.steps[index]);
        Ok(match &node.op {
            Primitive::Input(name) => {
                let value = self.load(self.program.inputs[name.as_str()], node.dtype, place)?;
                self.given(index, place, &value, node.dtype == Dtype::F64)
            }
            Primitive::Number(text) => {
                let bits = self.word(text.parse::<f64>().expect("a checked formula").to_bits());
                self.given(index, place, &format!("from_bits({bits})"), !step.is_integer)
            }
            Primitive::Undefined => "unsampled(undefined())".to_owned(),
            Primitive::Positions => format!("input({place})"),
            Primitive::View { strides, offset } => {
                let place = self.place_in_view(&node.shape, strides, *offset, place);
                self.element(step.args[0], &place)?
            }
            &Primitive::Join { rows } => {
                let width = self.size(step.len / rows);
                let (result, mut start) = (self.declare("Element", "unsampled(undefined())"), 0);
                for (&arg, &end) in step.args.iter().zip(&step.part_ends) {
                    let [first, cols] = [start, end - start].map(|size| self.size(size));
                    let col = self.declare("const u32", &format!("{place} % {width} - {first}"));
                    self.assign_if(
                        &format!("{col} < {cols}"),
                        &result,
                        arg,
                        &format!("{place} / {width} * {cols} + {col}"),
                    )?;
                    start = end;
                }
                result
            }
            Primitive::Gather => {
                let (position, len) = (self.element(step.args[1], place)?, self.word(steps[step.args[0]].len as u64));
                let (result, place) =
                    (self.declare("Element", "unsampled(undefined())"), format!("u32({position}.ball.value)"));
                self.assign_if(&format!("is_position({position}, {len})"), &result, step.args[0], &place)?;
                result
            }
            &Primitive::Map(function) => {
                let mut read = |&arg: &usize| self.element(arg, if steps[arg].len == step.len { place } else { "0u" });
                let args = step.args.iter().map(&mut read).collect::<Result<Vec<_>, _>>()?;
                let fast_math = self.program.plan.precision.fast_math;
                call(function, &self.at(index, place), &args, node.dtype, fast_math)
            }
            _ => unreachable!("the plan keeps every other primitive in memory"),
        })
    }

    /// An input or a number. One that `may_be_rounded` need not be an f32.
    fn given(&mut self, index: usize, place: &str, value: &str, may_be_rounded: bool) -> String {
        if may_be_rounded {
            format!("parameter({}, {value})", self.at(index, place))
        } else {
            format!("input({value})")
        }
    }

    /// Sets the variable `result` to an element of `step`, if the condition holds.
    fn assign_if(&mut self, condition: &str, result: &str, step: usize, place: &str) -> Result<(), Halt> {
        let in_scope = self.known.len();
        self.lines.push(format!("if ({condition}) {{"));
        let place = self.declare("const u32", place);
        let element = self.element(step, &place)?;
        self.lines.push(format!("{result} = {element};\n}}"));
        self.known.truncate(in_scope);
        Ok(())
    }

    fn load(&mut self, Input { address, window }: Input, dtype: Dtype, place: &str) -> Result<String, Halt> {
        Halt::decline_any([(
            !(window.start * dtype.bits()).is_multiple_of(8),
            "a part of an input begins inside a byte",
        )])?;
        let address = address + dtype.bytes(window.start) as u64;
        let index = if window.rows == 1 || window.cols == window.stride {
            place.to_owned()
        } else {
            let (cols, stride) = (self.size(window.cols), self.word(window.stride as u64));
            format!("{place} / {cols} * {stride} + {place} % {cols}")
        };
        let element = match (dtype, dtype.format()) {
            (_, Some(format)) => {
                return Ok(format!("{}.load({}, {index})", literal(format), self.pointer("void", address)));
            }
            (Dtype::U8, _) => "u8",
            (Dtype::I8, _) => "signed char",
            (Dtype::I16, _) => "short",
            (Dtype::I32, _) => "int",
            (Dtype::I64, _) => "i64",
            _ => "double",
        };
        Ok(format!("{}[{index}]", self.pointer(element, address)))
    }

    fn place_in_view(&mut self, shape: &[usize], strides: &[usize], offset: usize, place: &str) -> String {
        // Each with its size and its stride, from the innermost on. An axis that continues the one before is merged with it.
        let mut axes: Vec<[usize; 2]> = Vec::new();
        for (&size, &stride) in shape.iter().zip(strides).rev().filter(|&(&size, _)| size > 1) {
            match axes.last_mut() {
                Some([inner, step]) if *inner * *step == stride => *inner *= size,
                _ => axes.push([size, stride]),
            }
        }
        let (mut sum, mut below) = (if offset > 0 { self.size(offset) } else { "0u".to_owned() }, 1);
        for (turn, &[size, stride]) in axes.iter().enumerate() {
            if stride > 0 {
                let factors = [("/", below, below > 1), ("%", size, turn + 1 < axes.len()), ("*", stride, stride > 1)];
                sum += &format!(" + {place}");
                for (operator, number, _) in factors.into_iter().filter(|&(.., is_needed)| is_needed) {
                    sum += &format!(" {operator} {}", self.size(number));
                }
            }
            below *= size;
        }
        self.declare("const u32", &sum)
    }
}

fn literal(format: FloatFormat) -> String {
    let [bits, fraction_bits, least_exponent, specials] = format.fields();
    format!("Format{{{bits}, {fraction_bits}, {least_exponent}, {specials}, {:e}}}", format.max())
}

/// A function of elements, whose result has this dtype.
fn call(function: Function, at: &str, args: &[String], dtype: Dtype, fast_math: bool) -> String {
    use Function::*;
    let (a, b, of_integers) = (&args[0], &args[args.len() - 1], dtype.is_integer());
    let on_bits = |operator| format!("of_integers({a}, {b}, i64({a}.ball.value) {operator} i64({b}.ball.value))");
    match function {
        Cast => match dtype.integer_range() {
            Some([least, most]) => format!("cast_to_integers({a}, {least:e}, {most:e})"),
            None => a.clone(),
        },
        Exact => format!("without_error({a})"),
        Neg => format!("negated({a})"),
        Abs => format!("magnitude({a})"),
        Max => format!("maximum({a}, {b})"),
        Min => format!("minimum({a}, {b})"),
        Add => format!("sum<{of_integers}>({at}, {a}, {b})"),
        Sub => format!("sum<{of_integers}>({at}, {a}, negated({b}))"),
        Mul => format!("product<{of_integers}>({at}, {a}, {b})"),
        Div => format!("quotient({at}, {a}, {b})"),
        Pow => format!("power<Pow>({at}, {a}, {b})"),
        Exp | Expm1 | Log | Log1p | Sqrt | Rsqrt | Sin | Cos | Atan | Erf => format!("unary<{function:?}>({at}, {a})"),
        Tanh | Sigmoid => format!("unary<{function:?}<{fast_math}>>({at}, {a})"),
        Floor | Trunc | Round => format!("discrete<{function:?}>({at}, {a})"),
        Less | LessEqual | Equal => format!("discrete<{function:?}>({at}, difference({a}, {b}))"),
        FloorDiv => format!("of_integers({a}, {b}, whole_below({a}.ball.value / {b}.ball.value))"),
        BitAnd => on_bits("&"),
        BitOr => on_bits("|"),
        BitXor => on_bits("^"),
        Where => format!("select({a}, {}, {b})", args[1]),
    }
}
