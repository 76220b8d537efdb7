//! Reads the expressions of a definition. Their syntax is close to Python's, with `^` for a power.

use crate::Invalid;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Number(f64),
    Text(String),
    Name(String),
    /// `x[r, c]`.
    Element(String, Vec<Expression>),
    /// `exp(a)`.
    Call(String, Vec<Expression>),
    /// `sum(r, c: a)`: the function, the indices that it runs over, and its arguments.
    Reduction(String, Vec<String>, Vec<Expression>),
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<[Expression; 2]>),
    /// `a in [b, c]`.
    Among(Box<Expression>, Vec<Expression>),
    /// `a if condition else b`, in that order.
    Choice(Box<[Expression; 3]>),
}

/// Binary operators from the loosest to the tightest. A longer spelling comes before its prefix.
const LEVELS: &[&[&str]] =
    &[&["or"], &["and"], &["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "//", "/", "%"]];
const COMPARISONS: usize = 2;

/// What is left of one statement.
#[derive(Clone, Copy)]
pub(super) struct Parser<'a>(pub &'a str);

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

impl<'a> Parser<'a> {
    /// Moves past this word or symbol if it comes next.
    pub fn take(&mut self, token: &str) -> bool {
        let is_whole = |rest: &&str| !(token.ends_with(is_in_name) && rest.starts_with(is_in_name));
        self.0.trim_start().strip_prefix(token).filter(is_whole).inspect(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<(), Invalid> {
        if self.take(token) { Ok(()) } else { Err(self.lacks(&format!("`{token}`"))) }
    }

    pub fn end(&self) -> Result<(), Invalid> {
        if self.0.trim().is_empty() { Ok(()) } else { Err(self.lacks("the end of the line")) }
    }

    fn lacks(&self, what: &str) -> Invalid {
        match self.0.trim() {
            "" => Invalid(format!("expected {what} before the end of the line")),
            rest => Invalid(format!("expected {what} at `{rest}`")),
        }
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (taken, rest) = text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()));
        self.0 = rest;
        taken
    }

    pub fn name(&mut self) -> Result<String, Invalid> {
        match self.0.trim_start().starts_with(|letter: char| letter.is_ascii_alphabetic()) {
            true => Ok(self.take_while(is_in_name).to_owned()),
            false => Err(self.lacks("a name")),
        }
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Invalid>) -> Result<Vec<T>, Invalid> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list between these brackets, or no item if the opening one does not come next.
    pub fn bracketed<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        if !self.take(open) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect(close).map(|()| items)
    }

    /// The expression after `if`, if that word comes next.
    pub fn condition(&mut self) -> Result<Option<Expression>, Invalid> {
        self.take("if").then(|| self.binary(0)).transpose()
    }

    pub fn expression(&mut self) -> Result<Expression, Invalid> {
        let chosen = self.binary(0)?;
        let Some(condition) = self.condition()? else { return Ok(chosen) };
        self.expect("else")?;
        Ok(Expression::Choice(Box::new([chosen, condition, self.expression()?])))
    }

    fn binary(&mut self, level: usize) -> Result<Expression, Invalid> {
        let Some(operators) = LEVELS.get(level) else { return self.signed() };
        if level == COMPARISONS && self.take("not") {
            return Ok(Expression::Unary("not", Box::new(self.binary(level)?)));
        }
        let mut left = self.binary(level + 1)?;
        if level == COMPARISONS && self.take("in") {
            return Ok(Expression::Among(Box::new(left), self.bracketed(["[", "]"], Self::expression)?));
        }
        while let Some(operator) = operators.iter().find(|operator| self.take(operator)) {
            left = Expression::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expression, Invalid> {
        if self.take("-") {
            return Ok(Expression::Unary("-", Box::new(self.signed()?)));
        }
        let base = self.operand()?;
        Ok(if self.take("^") { Expression::Binary("^", Box::new([base, self.signed()?])) } else { base })
    }

    pub fn operand(&mut self) -> Result<Expression, Invalid> {
        if self.take("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        if self.take("\"") {
            let text = self.take_while(|letter| letter != '"').to_owned();
            return self.expect("\"").map(|()| Expression::Text(text));
        }
        if self.0.trim_start().starts_with(|letter: char| letter.is_ascii_digit()) {
            return self.number();
        }
        let name = self.name().map_err(|_| self.lacks("a name, a number or `(`"))?;
        if !self.take("(") {
            let indices = self.bracketed(["[", "]"], Self::expression)?;
            return Ok(if indices.is_empty() { Expression::Name(name) } else { Expression::Element(name, indices) });
        }
        let mut ahead = *self;
        let indices = ahead.list(Self::name).ok().filter(|_| ahead.take(":")).inspect(|_| *self = ahead);
        let args = self.list(Self::expression)?;
        self.expect(")")?;
        Ok(match indices {
            Some(indices) => Expression::Reduction(name, indices, args),
            None => Expression::Call(name, args),
        })
    }

    fn number(&mut self) -> Result<Expression, Invalid> {
        let mut text = self.take_while(|letter| is_in_name(letter) || letter == '.').to_owned();
        if text.ends_with('e') && self.take("-") {
            text = format!("{text}-{}", self.take_while(is_in_name));
        }
        text.parse().map(Expression::Number).map_err(|_| Invalid(format!("`{text}` is not a number")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Expression, Invalid> {
        let mut parser = Parser(text);
        let expression = parser.expression()?;
        parser.end().map(|()| expression)
    }

    #[test]
    fn operators_bind_as_in_python() {
        for (text, bracketed) in [
            ("a + b * c // 2 % d", "a + (((b * c) // 2) % d)"),
            ("-a ^ 2 - 1e-3", "(-(a ^ 2)) - 0.001"),
            ("not a < b or c and order", "(not (a < b)) or (c and order)"),
            ("a if b in [1, 2] else c if d else e", "a if (b in [1, 2]) else (c if d else e)"),
        ] {
            assert_eq!(parse(text).unwrap(), parse(bracketed).unwrap(), "{text}");
        }
        assert_ne!(parse("a - b - c").unwrap(), parse("a - (b - c)").unwrap());
        assert!(matches!(parse("max(a, b: x)").unwrap(), Expression::Reduction(..)));
        assert!(matches!(parse("max(a, b)").unwrap(), Expression::Call(..)));
    }

    #[test]
    fn an_error_shows_where_it_is() {
        assert_eq!(parse("x[r, c + ] * 2").unwrap_err().0, "expected a name, a number or `(` at `] * 2`");
        assert_eq!(parse("a if b").unwrap_err().0, "expected `else` before the end of the line");
    }
}
