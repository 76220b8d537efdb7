//! Buffers beside the problem's own: scratch memory, and tensors in the order in which the library stores them.

use std::ops::Range;
use std::sync::Arc;

use te_check_references::{Dtype, Role, Tensor, TensorSpec, Tensors};

use super::run::Run;
use super::substitutes::Source;
use super::tensors::Data;
use crate::backend::Stop;
use crate::backend::staging::Contents;

impl Run<'_, '_> {
    fn extra(
        &mut self,
        (name, role, dtype): (&'static str, Role, Dtype),
        shape: &[usize],
        contents: Option<Contents>,
        holds: Option<String>,
    ) -> Result<Data, Stop> {
        let spec = TensorSpec::flat(name, role, dtype, shape.iter().product());
        let address = self.staging.extra(self.job, spec, contents, holds)?.address;
        Ok(Data { address, dtype, shape: shape.to_vec() })
    }

    /// Poisoned, and of exactly this size.
    pub fn scratch(&mut self, name: &'static str, dtype: Dtype, shape: &[usize]) -> Result<Data, Stop> {
        self.extra((name, Role::Out, dtype), shape, None, None)
    }

    pub fn zeroed(&mut self, name: &'static str, dtype: Dtype, shape: &[usize]) -> Result<Data, Stop> {
        self.extra((name, Role::Zeroed, dtype), shape, None, None)
    }

    /// An input that follows from the problem's own.
    pub fn derived(
        &mut self,
        name: &'static str,
        dtype: Dtype,
        shape: &[usize],
        make: impl Fn(&Tensors) -> Tensor + 'static,
    ) -> Result<Data, Stop> {
        self.extra((name, Role::In, dtype), shape, Some(Box::new(make)), None)
    }

    /// An input that follows from the problem's settings.
    pub fn constant(&mut self, name: &'static str, tensor: Tensor) -> Result<Data, Stop> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        self.derived(name, dtype, &shape, move |_| tensor.clone())
    }

    /// A buffer of this shape in the place of the tensor `name`, or of a piece of it. An input's padding is zero.
    pub fn substitute(
        &mut self,
        name: &str,
        shape: &[usize],
        source: impl Fn(usize) -> Option<usize> + Send + Sync + 'static,
    ) -> Result<Data, Stop> {
        self.stand_in(name, shape, Source::Elements(Arc::new(source)))
    }

    pub fn stand_in(&mut self, name: &str, shape: &[usize], source: Source) -> Result<Data, Stop> {
        let spec = self.spec(name).unwrap_or_else(|| panic!("the problem has no `{name}`")).clone();
        if self.staging.is_replaced(spec.name) {
            let why =
                || Stop::Unsupported(format!("the library stores `{name}` in an order that `mode: huge` cannot copy"));
            let Source::Bytes(range) = source else { return Err(why()) };
            let address = self.staging.view(spec.name).address + range.start as u64;
            return Ok(Data { address, dtype: spec.dtype, shape: shape.to_vec() });
        }
        let len: usize = shape.iter().product();
        let holds = self.output_of(&spec).map(|output| self.substitutes.add_piece(output, source.clone()));
        let gather = move |inputs: &Tensors| source.gather(&inputs[spec.name], len);
        let contents = (spec.role == Role::In).then(|| Box::new(gather) as Contents);
        self.extra((spec.name, spec.role, spec.dtype), shape, contents, holds)
    }

    /// Consecutive elements of a tensor, as an allocation of their own.
    pub fn piece(&mut self, name: &str, start: usize, shape: &[usize]) -> Result<Data, Stop> {
        let len: usize = shape.iter().product();
        let whole = self.spec(name).is_some_and(|spec| spec.elements() == len);
        let size = self.spec(name).map_or(0, |spec| spec.dtype.bits() / 8);
        match self.shaped(name, shape).filter(|_| whole) {
            Some(data) => Ok(data),
            None if size > 0 => self.stand_in(name, shape, Source::Bytes(start * size..(start + len) * size)),
            None => self.substitute(name, shape, move |index| Some(start + index)),
        }
    }

    /// These rows and columns of a matrix, likewise.
    pub fn block(&mut self, name: &str, rows: Range<usize>, cols: Range<usize>) -> Result<Data, Stop> {
        let (width, shape) = (self.spec(name).map_or(0, |spec| spec.shape[1]), [rows.len(), cols.len()]);
        let start = rows.start * width + cols.start;
        if cols.len() == width {
            return self.piece(name, start, &shape);
        }
        self.substitute(name, &shape, move |index| Some(start + index / shape[1] * width + index % shape[1]))
    }
}
