//! Reads a definition's file, and the fragments that it includes.

use super::expression::{Expression, Parser};
use crate::{Concession, Dtype, Invalid};

#[derive(rust_embed::Embed)]
#[folder = "definitions"]
struct Files;

/// What a file says, statement by statement. `docs/adding-an-op.md` has the language.
#[derive(Default)]
pub struct Definition {
    /// As written, with each fragment in the place of its `include`.
    pub(super) text: String,
    pub(super) header: Header,
    pub(super) tensors: Vec<Declared>,
    /// Each index, with the number of its values.
    pub(super) indices: Vec<(String, Expression)>,
    /// From `let`. They are written out wherever they are used, and so cannot be rounded.
    pub(super) shorthands: Vec<Named>,
    pub(super) steps: Vec<Named>,
    /// Outputs that are judged by a rule in Rust, because they are fixed bit for bit or have ties.
    pub(super) exact: Vec<String>,
    pub(super) accepted: Vec<Accepted>,
    /// Wrong versions of steps that kernels often have, each under its description.
    pub(super) mistakes: Vec<(String, Named)>,
    /// For a layer, the ops that it is made of.
    pub(super) stages: Vec<String>,
}

/// What an op declares if it has no Rust code.
#[derive(Default)]
pub(super) struct Header {
    pub about: String,
    pub dims: Vec<String>,
    /// What the settings must meet, each with the message for those that do not.
    pub requirements: Vec<(Expression, String)>,
    /// Each with its default and its description.
    pub params: Vec<(String, Expression, String)>,
}

pub(super) struct Declared {
    pub name: String,
    pub is_input: bool,
    pub shape: Vec<Expression>,
    pub dtype: Option<Dtype>,
    pub condition: Option<Expression>,
}

/// `name[r, c] = value`, or `let name(r, c) = value`.
pub(super) struct Named {
    pub name: String,
    pub indices: Vec<String>,
    pub value: Expression,
}

/// A concession that changes what the op allows, and the steps that it lets round.
pub(super) struct Accepted {
    pub concession: Concession,
    pub steps: Vec<String>,
    pub condition: Option<Expression>,
}

fn embedded(path: &str) -> Option<String> {
    Files::get(&format!("{path}.op")).map(|file| String::from_utf8_lossy(&file.data).into_owned())
}

/// The name and the text of each op's file.
pub(super) fn files() -> impl Iterator<Item = (String, String)> {
    let names = Files::iter().filter_map(|path| Some(path.strip_suffix(".op")?.to_owned()));
    names.filter(|name| !name.contains('/')).filter_map(|name| Some((name.clone(), embedded(&name)?)))
}

impl Definition {
    /// `name` is for messages.
    pub fn parse(name: &str, text: &str) -> Result<Self, Invalid> {
        let mut definition = Self::default();
        definition.read(name, text).map(|()| definition)
    }

    fn read(&mut self, name: &str, text: &str) -> Result<(), Invalid> {
        let lines: Vec<_> = text.lines().zip(1..).collect();
        // An indented line continues the one before it.
        for lines in lines.chunk_by(|_, (next, _)| next.starts_with(' ')) {
            let code: Vec<_> = lines.iter().map(|(line, _)| line.split('#').next().unwrap_or_default()).collect();
            let code = code.join(" ");
            let mut parser = Parser(&code);
            let located = |why: Invalid| Invalid(format!("definitions/{name}.op:{}: {why}", lines[0].1));
            if parser.take("include") {
                let path = format!("shared/{}", parser.name().map_err(located)?);
                let fragment = embedded(&path).ok_or_else(|| located(Invalid(format!("there is no {path}.op"))))?;
                self.read(&path, &fragment)?;
                continue;
            }
            lines.iter().for_each(|(line, _)| self.text += &format!("{line}\n"));
            if parser.end().is_err() {
                self.add(&mut parser).and_then(|()| parser.end()).map_err(located)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, parser: &mut Parser) -> Result<(), Invalid> {
        let first = parser.name()?;
        match &*first {
            "about" => self.header.about = std::mem::take(&mut parser.0).trim().to_owned(),
            "shape" => self.header.dims = parser.list(Parser::name)?,
            "requires" => {
                let condition = parser.expression()?;
                parser.expect(":")?;
                self.header.requirements.push((condition, std::mem::take(&mut parser.0).trim().to_owned()));
            }
            "param" => {
                let name = parser.name()?;
                let default = parser.expect("=").and_then(|()| parser.expression())?;
                parser.expect(":")?;
                self.header.params.push((name, default, std::mem::take(&mut parser.0).trim().to_owned()));
            }
            "input" | "output" => {
                let declared = parser.list(|parser| {
                    let (name, shape) = (parser.name()?, parser.bracketed(["[", "]"], Parser::expression)?);
                    let dtype = if parser.take(":") { Some(parser.name()?.parse()?) } else { None };
                    Ok(Declared { name, is_input: first == "input", shape, dtype, condition: None })
                })?;
                let condition = parser.condition()?;
                self.tensors.extend(declared.into_iter().map(|it| Declared { condition: condition.clone(), ..it }));
            }
            "for" => self.indices.extend(
                parser.list(|parser| Ok((parser.name()?, parser.expect("in").and_then(|()| parser.expression())?)))?,
            ),
            "exact" => self.exact.extend(parser.list(Parser::name)?),
            "stages" => self.stages = parser.list(Parser::name)?,
            "accepts" => {
                let concession = parser.name()?.parse()?;
                let steps = if parser.take(":") { parser.list(Parser::name)? } else { Vec::new() };
                self.accepted.push(Accepted { concession, steps, condition: parser.condition()? });
            }
            "mistake" => {
                let Expression::Text(description) = parser.operand()? else {
                    return Err(Invalid("a mistake begins with its description, in quotes".to_owned()));
                };
                parser.expect(":")?;
                self.mistakes.push((description, named(parser.name()?, ["[", "]"], parser)?));
            }
            "let" => self.shorthands.push(named(parser.name()?, ["(", ")"], parser)?),
            _ if self.step(&first).is_some() => return Err(Invalid(format!("the step `{first}` is defined twice"))),
            _ => self.steps.push(named(first, ["[", "]"], parser)?),
        }
        Ok(())
    }

    pub(super) fn step(&self, name: &str) -> Option<&Named> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub(super) fn is_exact(&self, output: &str) -> bool {
        self.exact.iter().any(|name| name == output)
    }

    /// The step that is `quantize(...)`.
    pub(super) fn quantized_step(&self) -> Option<&str> {
        let is_quantized = |step: &&Named| matches!(&step.value, Expression::Call(name, _) if name == "quantize");
        self.steps.iter().find(is_quantized).map(|step| &*step.name)
    }

    pub fn text(&self) -> &str {
        self.text.trim()
    }
}

fn named(name: String, brackets: [&str; 2], parser: &mut Parser) -> Result<Named, Invalid> {
    let indices = parser.bracketed(brackets, Parser::name)?;
    parser.expect("=")?;
    Ok(Named { name, indices, value: parser.expression()? })
}
