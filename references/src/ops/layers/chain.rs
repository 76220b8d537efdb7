//! Turns the steps of a layer into stages, as its recipe has them.

use super::Stage;
use crate::ops::keys::{dim, param, tensor};
use crate::{Dim, Dtype, DtypeChoice, Invalid, Problem, ops};

/// The layer's names for a value, and for what quantizing it takes and gives. Pairs are by rows and by columns.
#[derive(Clone, Copy)]
pub struct Names {
    pub plain: &'static str,
    pub scale: &'static str,
    pub data: [&'static str; 2],
    pub scale_inv: [&'static str; 2],
    pub amax: [&'static str; 2],
}

macro_rules! names {
    ($name:literal) => {
        chain::Names {
            plain: $name,
            scale: concat!($name, "_scale"),
            data: [concat!($name, "_q"), concat!($name, "_q_t")],
            scale_inv: [concat!($name, "_scale_inv"), concat!($name, "_scale_inv_t")],
            amax: [concat!($name, "_amax"), concat!($name, "_amax_t")],
        }
    };
}
pub(super) use names;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Activation,
    Weight,
    Gradient,
}

/// A matrix that goes into a product.
#[derive(Clone, Copy)]
pub struct Value {
    names: Names,
    kind: Kind,
    shape: [usize; 2],
    /// `rows` or `cols`.
    sharded_by: Option<Dim>,
    /// The product takes its columns as lines.
    turned: bool,
}

impl Value {
    pub fn new(names: Names, kind: Kind, rows: usize, cols: usize) -> Self {
        Self { names, kind, shape: [rows, cols], sharded_by: None, turned: false }
    }

    pub fn sharded_by(self, dim: Dim) -> Self {
        Self { sharded_by: Some(dim), ..self }
    }

    fn turned(self) -> Self {
        Self { turned: true, ..self }
    }

    /// The number of its lines, and their length.
    fn lines(self) -> [usize; 2] {
        if self.turned { [self.shape[1], self.shape[0]] } else { self.shape }
    }

    fn has_sharded_lines(self) -> Option<bool> {
        self.sharded_by.map(|dim| (dim == dim::ROWS) != self.turned)
    }
}

type Pairs<'a> = &'a [(&'static str, &'static str)];
type Params<'a> = &'a [(&'static str, &'a str)];

pub struct Chain<'a> {
    layer: &'a Problem,
    pub backward: bool,
    /// `None` where the operands are not quantized.
    recipe: Option<&'static str>,
    /// For a layer of experts, the rows that each of them takes. Each has a weight of its own, and these are stacked by rows.
    groups: Option<&'static [usize]>,
    pub stages: Vec<Stage>,
}

impl<'a> Chain<'a> {
    pub fn new(layer: &'a Problem) -> Result<Self, Invalid> {
        let (operands, recipe) = (layer.dtype(tensor::OPERANDS), layer[param::RECIPE]);
        let objection = match operands.bits() {
            4 | 8 if (operands == Dtype::E2m1) != recipe.ends_with("fp4") => {
                "the recipes nvfp4 and mxfp4 take e2m1 `operands`, and the others FP8"
            }
            4 if layer.is_on(param::HYBRID) => "`hybrid` needs FP8 `operands`",
            4 | 8 => "",
            _ if operands != layer.dtype(tensor::X) => "`operands` must be narrow, or have the dtype of `x`",
            _ if recipe != "delayed" || layer.is_on(param::HYBRID) => "`recipe` and `hybrid` need narrow `operands`",
            _ => "",
        };
        if !objection.is_empty() {
            return Err(Invalid(objection.to_owned()));
        }
        Ok(Self {
            layer,
            backward: layer.op.traits().is_backward,
            recipe: (operands.bits() <= 8).then_some(recipe),
            groups: layer.get(param::GROUPS),
            stages: Vec::new(),
        })
    }

    /// The elements that share a scale along a line, or 1.
    pub fn block(&self) -> usize {
        match self.recipe {
            Some("block") => 128,
            Some("mxfp8" | "mxfp4") => 32,
            Some("nvfp4") => 16,
            _ => 1,
        }
    }

    fn dtype(&self, value: Value) -> Dtype {
        let operands = self.layer.dtype(tensor::OPERANDS);
        let hybrid = operands.fp8_flavour().filter(|_| value.kind == Kind::Gradient && self.layer.is_on(param::HYBRID));
        hybrid.map_or(operands, |flavour| DtypeChoice::E5m2.resolve(flavour))
    }

    pub fn push(
        &mut self,
        op: &str,
        shape: &[usize],
        dtypes: &[Dtype],
        params: Params,
        sharded_by: Option<Dim>,
        names: Pairs,
    ) -> Result<(), Invalid> {
        let mut problem = self.layer.part(ops::find(op)?);
        problem.op.dims().iter().zip(shape).try_for_each(|(dim, &size)| problem.set_dim(dim, size))?;
        problem
            .op
            .slots()
            .iter()
            .zip(dtypes)
            .try_for_each(|(slot, &dtype)| problem.set_dtype(Some(slot.name), DtypeChoice::Pinned(dtype)))?;
        params.iter().try_for_each(|(name, value)| problem.set_param(name, value))?;
        self.stages.push(Stage::new(problem, sharded_by, names)?);
        Ok(())
    }

    /// An op over a matrix shaped like `value`, in the layer's wide type.
    pub fn plain(&mut self, value: Value, op: &str, params: Pairs, names: Pairs) -> Result<(), Invalid> {
        self.push(op, &value.shape, &[self.layer.dtype(tensor::X)], params, value.sharded_by, names)
    }

    /// An op that ends in the cast of `value`.
    fn cast(&mut self, value: Value, op: &str, params: Pairs, names: Pairs) -> Result<(), Invalid> {
        // A weight's groups are its experts.
        let (mut shape, mut groups) = (value.shape, (self.groups.map(listed), "groups"));
        if let Some(experts) = self.groups.map(<[_]>::len).filter(|_| value.kind == Kind::Weight) {
            (groups, shape[0]) = ((Some(listed(&vec![shape[0]; experts])), "weight_groups"), experts * shape[0]);
        }
        let (op, mut params) = (if groups.0.is_some() { "grouped_quantize" } else { op }, params.to_vec());
        params.extend(groups.0.as_deref().map(|sizes| ("groups", sizes)));
        params.extend(self.backward.then_some(("direction", "both")));
        match (self.recipe.expect("the operands are narrow"), value.kind) {
            ("block", Kind::Weight) => params.extend([("recipe", "block_128x128"), ("pow2", "true")]),
            ("block", _) => params.extend([("recipe", "block_1x128"), ("pow2", "true")]),
            ("nvfp4", Kind::Weight) => params.push(("recipe", "nvfp4_2d")),
            ("nvfp4", kind) => {
                params.push(("recipe", "nvfp4"));
                params.extend(self.backward.then_some(("hadamard", "true")));
                params.extend((kind == Kind::Gradient).then_some(("stochastic", "true")));
            }
            (recipe, _) => params.push(("recipe", recipe)),
        }
        let Names { scale, data, scale_inv, amax, .. } = value.names;
        let own = ["scale", "y", "y_t", "scale_inv", "scale_inv_t", "amax", "amax_t", "rng_state"];
        let outer = [scale, data[0], data[1], scale_inv[0], scale_inv[1], amax[0], amax[1], "rng_state"];
        let names: Vec<_> =
            own.into_iter().zip(outer).chain(names.iter().copied()).chain([("groups", groups.1)]).collect();
        let dtype = |slot: &crate::Slot| if slot.name == "y" { self.dtype(value) } else { self.layer.dtype(tensor::X) };
        let dtypes: Vec<_> = ops::find(op)?.slots().iter().map(dtype).collect();
        self.push(op, &shape, &dtypes, &params, value.sharded_by, &names)
    }

    /// Quantizes a value if the operands are narrow, and then sums its columns into `dbias`.
    pub fn quantize(&mut self, value: Value, dbias: Option<&'static str>) -> Result<(), Invalid> {
        let (params, x) = (dbias.map(|_| ("dbias", "true")), ("x", value.names.plain));
        self.recipe.map_or(Ok(()), |_| {
            self.cast(value, "quantize", params.as_slice(), &[x, ("dbias", dbias.unwrap_or_default())])
        })
    }

    /// An op whose `y` is `value`. Two recipes fuse the cast into it, and the others need a pass of their own.
    pub fn produce(&mut self, value: Value, op: &str, params: Pairs, names: Pairs) -> Result<(), Invalid> {
        if matches!(self.recipe, Some("delayed" | "mxfp8")) && self.groups.is_none() {
            return self.cast(value, op, params, names);
        }
        self.plain(value, op, params, &[names, &[("y", value.names.plain)]].concat())?;
        self.quantize(value, None)
    }

    /// `output = x @ weight^T + bias`.
    pub fn product(
        &mut self,
        output: &'static str,
        x: Value,
        weight: Value,
        bias: Option<&'static str>,
    ) -> Result<(), Invalid> {
        self.gemm(output, [x, weight], bias.map(|bias| ("bias", bias)))
    }

    /// The gradients of [`Self::product`].
    pub fn gradients(
        &mut self,
        dy: Value,
        x: Value,
        weight: Value,
        [dx, dweight]: [&'static str; 2],
        dbias: Option<&'static str>,
    ) -> Result<(), Invalid> {
        self.quantize(dy, dbias)?;
        self.gemm(dx, [dy, weight.turned()], None)?;
        self.gemm(
            dweight,
            [dy.turned(), x.turned()],
            dbias.filter(|_| self.recipe.is_none()).map(|dbias| ("dbias", dbias)),
        )
    }

    /// The products of the lines of `a` with those of `b`. An epilogue has the name of its own tensor.
    fn gemm(
        &mut self,
        output: &'static str,
        [a, b]: [Value; 2],
        epilogue: Option<(&'static str, &'static str)>,
    ) -> Result<(), Invalid> {
        let (mut names, mut params) =
            (vec![("d", output)], Vec::from_iter(epilogue.map(|(name, _)| ("epilogue", name))));
        names.extend(epilogue);
        for (value, own) in [(a, ["a", "a_scale_inv", "a_amax"]), (b, ["b", "b_scale_inv", "b_amax"])] {
            let (Names { plain, data, scale_inv, amax, .. }, copy) = (value.names, usize::from(value.turned));
            // One scale serves both copies of a tensor, and one amax unless the Hadamard transform changes it.
            let has_own_scales = !matches!(self.recipe, Some("delayed" | "current"));
            let (scales, largest) =
                (if has_own_scales { copy } else { 0 }, if value.kind == Kind::Weight { 0 } else { copy });
            names.extend(own.into_iter().zip([
                self.recipe.map_or(plain, |_| data[copy]),
                scale_inv[scales],
                amax[largest],
            ]));
        }
        params.extend((self.recipe.is_none() && a.turned).then_some(("trans_a", "true")));
        params.extend((self.recipe.is_some() || !b.turned).then_some(("trans_b", "true")));
        params.extend(match self.recipe {
            Some("block") => Some(("recipe", if b.kind == Kind::Weight { "block_128x128" } else { "block_1x128" })),
            Some(recipe @ ("mxfp8" | "nvfp4" | "mxfp4" | "per_row")) => Some(("recipe", recipe)),
            _ => None,
        });
        let sharded_by = match [a, b].map(Value::has_sharded_lines) {
            [Some(true), _] => Some(dim::M),
            [_, Some(true)] => Some(dim::N),
            [None, None] => None,
            _ => Some(dim::K),
        };
        let ([m, k], [n, _]) = (a.lines(), b.lines());
        let (dtypes, sizes) = ([self.dtype(a), self.dtype(b), self.layer.dtype(tensor::X)], self.groups.map(listed));
        let Some(sizes) = sizes else { return self.push("gemm", &[m, k, n], &dtypes, &params, sharded_by, &names) };
        params.extend([("groups", &*sizes), ("split", if a.turned { "k" } else { "m" })]);
        names.push(("groups", "groups"));
        self.push("grouped_gemm", &[m, k, n], &dtypes, &params, None, &names)?;
        if self.recipe.is_some() && b.turned && b.kind == Kind::Weight {
            self.stages.last_mut().expect("it was just added").restacked = Some(tensor::B);
        }
        Ok(())
    }
}

/// Sizes as the text of a parameter.
fn listed(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("+")
}
