//! A problem's id: `op/dtypes/shape[/params]/fill/s<seed>`, one shell-safe word.
//!
//! Parameters at their defaults are left out, so that an id stays the same when its op gains one.

use std::fmt;
use std::str::FromStr;

use super::{Invalid, Layout, Mode, Problem};
use crate::names::UnknownName;
use crate::{Op, ops};

impl Problem {
    /// The first slot's dtype, then each other one by name unless it just follows the first.
    pub fn dtype_label(&self) -> String {
        let dtypes: Vec<_> = self.dtypes().collect();
        let first = dtypes[0].1;
        let others = dtypes.iter().zip(self.op.slots()).skip(1);
        let stated = others
            .filter(|((_, dtype), slot)| slot.default.is_some() || *dtype != first || slot.implied(first) != first);
        stated.fold(first.to_string(), |label, ((name, dtype), _)| format!("{label},{name}={dtype}"))
    }

    /// The dimensions in the op's order, as in `71x229`.
    pub fn shape_label(&self) -> String {
        self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
    }

    /// Sets the shape from its label.
    pub fn set_shape(&mut self, label: &str) -> Result<(), Invalid> {
        let sizes: Option<Vec<usize>> = label.split('x').map(|size| size.trim().parse().ok()).collect();
        self.shape = sizes.filter(|sizes| sizes.len() == self.op.dims().len()).ok_or_else(|| {
            Invalid(format!("the shape of {} is {}, not `{label}`", self.op.name(), self.op.dims().join(" x ")))
        })?;
        Ok(())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}/{}", self.op.name(), self.dtype_label(), self.shape_label())?;
        let mut separator = '/';
        for (param, value) in self.params().filter(|(param, value)| param.default != *value) {
            write!(f, "{separator}{}={value}", param.name)?;
            separator = ',';
        }
        if self.layout != Layout::Contiguous {
            write!(f, "{separator}layout={}", self.layout)?;
            separator = ',';
        }
        if self.mode != Mode::Eager {
            write!(f, "{separator}mode={}", self.mode)?;
        }
        write!(f, "/{}/s{}", self.fill, self.seed)
    }
}

impl FromStr for Problem {
    type Err = Invalid;

    fn from_str(id: &str) -> Result<Self, Invalid> {
        Self::parse(id, ops::find)
    }
}

impl Problem {
    /// Parses what a backend may be asked to compute: a problem, or one rank's step of one.
    pub fn parse_request(id: &str) -> Result<Self, Invalid> {
        let step = |name: &str| ops::vocabulary::STEPS.iter().copied().find(|step| step.name() == name);
        Self::parse(id, |name| step(name).map_or_else(|| ops::find(name), Ok))
    }

    fn parse(id: &str, find: impl Fn(&str) -> Result<&'static dyn Op, UnknownName>) -> Result<Self, Invalid> {
        let (op, dtypes, shape, params, fill, seed) = match *id.split('/').collect::<Vec<_>>() {
            [op, dtypes, shape, fill, seed] => (op, dtypes, shape, None, fill, seed),
            [op, dtypes, shape, params, fill, seed] => (op, dtypes, shape, Some(params), fill, seed),
            _ => return Err(Invalid("expected op/dtypes/shape[/params]/fill/s<seed>".to_owned())),
        };
        let mut problem = Self::new(find(op)?);
        for entry in dtypes.split(',') {
            let (slot, dtype) = entry.split_once('=').map_or((None, entry), |(slot, dtype)| (Some(slot), dtype));
            problem.set_dtype(slot, dtype.parse()?)?;
        }
        problem.set_shape(shape)?;
        for entry in params.into_iter().flat_map(|params| params.split(',')) {
            match entry.split_once('=') {
                Some(("layout", layout)) => problem.layout = layout.parse()?,
                Some(("mode", mode)) => problem.mode = mode.parse()?,
                Some((name, value)) => problem.set_param(name, value)?,
                None => return Err(Invalid(format!("expected name=value, not `{entry}`"))),
            }
        }
        problem.fill = fill.parse()?;
        let number = seed.strip_prefix('s').and_then(|digits| digits.parse().ok());
        problem.seed = number.ok_or_else(|| Invalid(format!("expected a seed such as s0, not `{seed}`")))?;
        problem.tensors()?;
        Ok(problem)
    }
}
