//! Buffers beside the problem's own: scratch memory, and tensors in the order in which the library stores them.
//!
//! The host only moves elements, poison included. So what the library leaves unwritten is still seen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use te_check_references::{Dtype, Role, Tensor, TensorSpec, Tensors};

use super::run::Run;
use super::tensors::Data;
use crate::backend::Stop;
use crate::backend::staging::Contents;

/// Where a substitute's elements lie in the problem's tensor.
#[derive(Clone)]
enum Source {
    Bytes(Range<usize>),
    /// For each element, its index there. `None` is padding.
    Elements(Arc<dyn Fn(usize) -> Option<usize> + Send + Sync>),
}

impl Source {
    fn gather(&self, whole: &Tensor, len: usize) -> Tensor {
        match self {
            Self::Bytes(range) => Tensor::from_bytes(whole.dtype(), &[len], whole.bytes()[range.clone()].to_vec()),
            Self::Elements(index) => {
                Tensor::from_codes(whole.dtype(), &[len], |own| index(own).map_or(0, |at| whole.code(at)))
            }
        }
    }

    fn scatter(&self, piece: &Tensor, whole: &mut [u8]) {
        match self {
            Self::Bytes(range) => whole[range.clone()].copy_from_slice(piece.bytes()),
            Self::Elements(index) => (0..piece.len())
                .filter_map(|own| Some((index(own)?, piece.code(own))))
                .for_each(|(at, code)| store(whole, piece.dtype(), at, code)),
        }
    }
}

/// How to get the problem's outputs from the buffers that took their place.
#[derive(Default)]
pub struct Substitutes {
    /// By output, the names under which its pieces come back.
    pieces: BTreeMap<&'static str, Vec<(String, Source)>>,
    reports: Vec<(&'static str, f64)>,
    left_out: Vec<&'static str>,
}

impl Substitutes {
    pub fn restore(self, outputs: &mut Tensors) {
        for (name, pieces) in self.pieces {
            let (dtype, mut bytes) = (outputs[name].dtype(), outputs[name].bytes().to_vec());
            for (key, source) in pieces {
                source.scatter(&outputs.remove(&key).expect("every piece comes back"), &mut bytes);
            }
            outputs.insert(name.to_owned(), Tensor::from_bytes(dtype, outputs[name].shape(), bytes));
        }
        outputs.retain(|name, _| !self.left_out.contains(&name.as_str()));
        for (name, value) in self.reports {
            if let Some(report) = outputs.get_mut(name) {
                *report = Tensor::from_fn(report.dtype(), report.shape(), |_| value);
            }
        }
    }
}

fn store(bytes: &mut [u8], dtype: Dtype, index: usize, code: u64) {
    match dtype.bits() / 8 {
        0 => bytes[index / 2] = bytes[index / 2] & (0xF0 >> (index % 2 * 4)) | (code as u8) << (index % 2 * 4),
        size => bytes[index * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]),
    }
}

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

    fn stand_in(&mut self, name: &str, shape: &[usize], source: Source) -> Result<Data, Stop> {
        let spec = self.spec(name).unwrap_or_else(|| panic!("the problem has no `{name}`")).clone();
        let len: usize = shape.iter().product();
        let holds = self.output_of(&spec).map(|output| {
            let pieces = self.substitutes.pieces.entry(output).or_default();
            let key = format!("piece {} of {output}", pieces.len());
            pieces.push((key.clone(), source.clone()));
            key
        });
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

    /// An output that the library does not give.
    pub fn leave_out(&mut self, name: &'static str) {
        self.substitutes.left_out.push(name);
    }

    /// Fills an output, if the problem has it, that says what the plan chose.
    pub fn report(&mut self, name: &'static str, value: f64) {
        self.substitutes.reports.push((name, value));
    }
}
