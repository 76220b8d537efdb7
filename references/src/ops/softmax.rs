//! Scaled and masked softmax over the last axis, forward and backward.

use rayon::prelude::*;

use super::{BF16, BuiltIn, Traits, WIDE, WIDE_X, required};
use crate::budget::{Ball, Sketch, Softmax, Sum, Tile, for_bands, spans};
use crate::fill::{Fill, Random};
use crate::ops::keys::{dim, param, tensor};
use crate::verdict::Comparison;
use crate::{Dtype, Invalid, Param, Problem, Role, Slot, Tensor, TensorSpec, Tensors};

const DIMS: &[&str] = &[dim::BATCH.name(), dim::HEADS.name(), dim::SQ.name(), dim::SK.name()];
const MASKS: &[&str] = &["none", "causal", "causal_bottom_right", "arbitrary"];
const MASK_SHAPES: &[&str] = &["b1ss", "11ss", "bhss", "1hss", "b11s", "111s"];
const SCALE: Param = param::SCALE.declare(1.0, "Multiplies the logits, in f32");

pub(super) const FORWARD: BuiltIn = BuiltIn {
    name: "softmax_fwd",
    traits: Traits::PLAIN,
    about: "`softmax(x * scale)` over the keys that are not hidden. A row with none is zeros",
    dims: DIMS,
    slots: &[WIDE_X, Slot::following(tensor::Y, WIDE)],
    outputs: &[tensor::Y],
    param_groups: &[&[
        SCALE,
        param::MASK.declare(MASKS, "With `arbitrary`, the input `mask` hides the keys where it is not 0"),
        param::MASK_SHAPE.declare(MASK_SHAPES, "The axes of the input `mask`, with 1 for those that share it"),
    ]],
    tensors: |problem| {
        let mask = (problem[param::MASK] == "arbitrary").then(|| TensorSpec {
            shape: mask_shape(problem, problem[param::MASK_SHAPE]).to_vec(),
            ..scores(problem, tensor::MASK, Role::In, Dtype::U8)
        });
        let [x, y] = [(tensor::X, Role::In), (tensor::Y, Role::Out)]
            .map(|(name, role)| scores(problem, name, role, problem.dtype(name)));
        Ok([Some(x), mask, Some(y)].into_iter().flatten().collect())
    },
    input: |problem, spec, _| match spec.name {
        tensor::MASK => drawn_mask(problem, &spec.shape),
        _ if problem.fill == Fill::Poisoned => poisoned_logits(problem, spec),
        _ => problem.draw(spec, problem.fill),
    },
    infer_settings: infer_forward,
    products: |_| 0,
    reference: forward,
};

pub(super) const BACKWARD: BuiltIn = BuiltIn {
    name: "softmax_bwd",
    traits: Traits::BACKWARD,
    about: "`scale * y * (dy - sum(dy * y))`, from the probabilities passed in",
    dims: DIMS,
    slots: &[Slot::fixed(tensor::Y, WIDE, BF16), Slot::following(tensor::DY, WIDE)],
    outputs: &[tensor::DX],
    param_groups: &[&[SCALE, param::MASK.declare(MASKS, "Goes into the `y` input")]],
    tensors: |problem| {
        let [y, dy] = [tensor::Y, tensor::DY].map(|slot| problem.dtype(slot));
        let all = [(tensor::DY, Role::In, dy), (tensor::Y, Role::In, y), (tensor::DX, Role::Out, dy)];
        Ok(all.map(|(name, role, dtype)| scores(problem, name, role, dtype)).into())
    },
    input: |problem, spec, _| match spec.name {
        tensor::Y => saved_probabilities(problem, spec),
        _ => problem.draw(spec, problem.fill.companion()),
    },
    infer_settings: |problem, tensors| infer_shape(problem, required(tensors, tensor::Y)?),
    products: |_| 0,
    reference: backward,
};

fn shape(problem: &Problem) -> [usize; 4] {
    [dim::BATCH, dim::HEADS, dim::SQ, dim::SK].map(|dim| problem[dim])
}

fn scores(problem: &Problem, name: &'static str, role: Role, dtype: Dtype) -> TensorSpec {
    TensorSpec::shaped(name, role, dtype, &shape(problem), &["batch", "head", "row", "column"])
}

/// The shape that one of [`MASK_SHAPES`] stands for.
fn mask_shape(problem: &Problem, letters: &str) -> [usize; 4] {
    std::array::from_fn(|axis| if letters.as_bytes()[axis] == b'1' { 1 } else { shape(problem)[axis] })
}

/// Missing leading axes count as 1, and further ones as part of the batch.
fn four_axes(tensor: &Tensor) -> [usize; 4] {
    let mut sizes = tensor.shape().iter().rev().copied();
    let [sk, sq, heads] = std::array::from_fn(|_| sizes.next().unwrap_or(1));
    [sizes.product(), heads, sq, sk]
}

fn infer_shape(problem: &mut Problem, tensor: &Tensor) -> Result<(), Invalid> {
    DIMS.iter().zip(four_axes(tensor)).try_for_each(|(dim, size)| problem.set_dim(dim, size))
}

fn infer_forward(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    infer_shape(problem, required(tensors, tensor::X)?)?;
    let Some(mask) = tensors.get(tensor::MASK) else { return Ok(()) };
    if matches!(problem[param::MASK], "causal" | "causal_bottom_right") {
        return Err(Invalid(
            "the input `mask` cannot be combined with a causal mask; hide those keys in it".to_owned(),
        ));
    }
    let letters =
        MASK_SHAPES.iter().find(|letters| mask_shape(problem, letters) == four_axes(mask)).ok_or_else(|| {
            let (given, full) = (mask.shape(), shape(problem));
            Invalid(format!("`mask` has shape {given:?}, which is none of {} for {full:?}", MASK_SHAPES.join(", ")))
        })?;
    problem.set(param::MASK, "arbitrary")?;
    problem.set(param::MASK_SHAPE, *letters)
}

/// Hides a third of the keys at random. Some rows, among them the first and the last, are hidden in whole,
/// and some in their first three quarters.
fn drawn_mask(problem: &Problem, shape: &[usize]) -> Tensor {
    let (random, sk, rows) = (Random(problem.key("mask")), shape[3], shape[..3].iter().product::<usize>());
    Tensor::from_codes(Dtype::U8, shape, |i| {
        let (row, key) = (i / sk, i % sk);
        let whole = rows > 2 && (row % 7 == 0 || row + 1 == rows);
        u64::from(whole || (row % 7 == 3 && key < sk * 3 / 4) || random.below(i, 3) == 0)
    })
}

/// With NaN for every hidden key.
fn poisoned_logits(problem: &Problem, spec: &TensorSpec) -> Tensor {
    let (x, sk) = (problem.draw(spec, problem.fill), problem[dim::SK]);
    let shape = mask_shape(problem, problem[param::MASK_SHAPE]);
    let mask = (problem[param::MASK] == "arbitrary").then(|| drawn_mask(problem, &shape));
    let logits = Logits::new(problem, &x, mask.as_ref());
    let is_masked = |i: usize| mask.as_ref().is_some_and(|it| it.code(logits.mask_start(it, i / sk) + i % sk) != 0);
    x.with_nan_where(|i| i % sk >= logits.causal_end(i / sk) || is_masked(i))
}

/// The scaled logits, with their mask.
struct Logits<'a> {
    x: &'a Tensor,
    mask: Option<&'a Tensor>,
    shape: [usize; 4],
    scale: f64,
    /// How many keys the first query sees under a causal mask. It may be negative.
    causal: Option<isize>,
}

impl<'a> Logits<'a> {
    fn new(problem: &Problem, x: &'a Tensor, mask: Option<&'a Tensor>) -> Self {
        let shape @ [.., sq, sk] = shape(problem);
        let causal = match problem[param::MASK] {
            "causal" => Some(1),
            "causal_bottom_right" => Some(1 + sk as isize - sq as isize),
            _ => None,
        };
        Self { x, mask, shape, scale: problem[param::SCALE], causal }
    }

    /// Where a row starts in the mask.
    fn mask_start(&self, mask: &Tensor, row: usize) -> usize {
        let ([_, heads, sq, sk], [mask_batch, mask_heads, mask_sq, _]) = (self.shape, four_axes(mask));
        let (batch, head, query) = (row / sq / heads, row / sq % heads, row % sq);
        ((batch % mask_batch * mask_heads + head % mask_heads) * mask_sq + query % mask_sq) * sk
    }

    /// How many keys of a row the causal mask leaves.
    fn causal_end(&self, row: usize) -> usize {
        let [.., sq, sk] = self.shape;
        self.causal.map_or(sk, |first| (first + (row % sq) as isize).clamp(0, sk as isize) as usize)
    }

    /// Calls `visit(col, sketch, probabilities)` for pieces that cover the row.
    fn softmax(
        &self,
        row: usize,
        softmax: &mut Softmax,
        mut visit: impl FnMut(usize, Option<Sketch>, &dyn Fn() -> Tile),
    ) {
        let [.., sk] = self.shape;
        let mask = self.mask.map(|mask| (mask, self.mask_start(mask, row)));
        let hidden = |col, len| mask.map(|(mask, start)| mask.tile(start + col, len));
        let all_hidden = |(col, len)| hidden(col, len).is_some_and(|tile| !tile.values().contains(&0.0));
        let seen = if spans(0..sk).all(all_hidden) { 0 } else { self.causal_end(row) };

        softmax.set(seen, |col, len| {
            let (x, scale) = (self.x.tile(row * sk + col, len), self.scale);
            let scaled = if scale == 1.0 { x } else { x.map(move |x| Ball::exact(x.value * scale)) };
            let Some(hidden) = hidden(col, len) else { return scaled };
            scaled
                .zip(&hidden, |logit, hidden| if hidden.value == 0.0 { logit } else { Ball::exact(f64::NEG_INFINITY) })
        });
        // In a row of NaN, libraries give 0 or NaN for the hidden keys.
        let zero = Ball::exact(0.0).undefined_if(seen > 0 && !softmax.is_regular());
        for (col, len) in spans(0..seen) {
            let y = || {
                let y = softmax.probabilities(col);
                match hidden(col, len).filter(|_| !softmax.is_regular()) {
                    Some(hidden) => y.zip(&hidden, |y, hidden| if hidden.value == 0.0 { y } else { zero }),
                    None => y,
                }
            };
            // A hidden key's probability lies below the floor of any sketch.
            visit(col, if mask.is_some() { None } else { softmax.sketch(col) }, &y);
        }
        spans(seen..sk).for_each(|(col, len)| visit(col, None, &|| Tile::from_fn(len, |_| zero)));
    }
}

fn forward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let mask = (problem[param::MASK] == "arbitrary").then(|| &inputs[tensor::MASK]);
    let (logits, [batch, heads, sq, sk]) = (Logits::new(problem, &inputs[tensor::X], mask), shape(problem));
    for_bands(batch * heads * sq, sk, |band| {
        let (mut y, mut softmax) = (comparison.checker(&[tensor::Y]), Softmax::default());
        band.for_each(|row| {
            logits.softmax(row, &mut softmax, |col, sketch, tile| y.expect_sketched(row * sk + col, sketch, tile))
        });
    });
}

/// What the forward pass gives for logits of the problem's fill.
fn saved_probabilities(problem: &Problem, spec: &TensorSpec) -> Tensor {
    let (x, sk) = (problem.draw(spec, problem.fill), problem[dim::SK]);
    let mask = (problem[param::MASK] == "arbitrary").then(|| drawn_mask(problem, &mask_shape(problem, "b1ss")));
    let (logits, format) = (Logits::new(problem, &x, mask.as_ref()), spec.dtype.format().expect("a float type"));
    let (mut bytes, width) = (vec![0; spec.bytes()], spec.dtype.bytes(1));
    bytes.par_chunks_mut((sk * width).max(1)).enumerate().for_each_init(Softmax::default, |softmax, (row, bytes)| {
        logits.softmax(row, softmax, |col, sketch, y| {
            let y = sketch.map_or_else(y, |sketch| sketch.balls);
            for (element, &value) in bytes[col * width..].chunks_mut(width).zip(y.values()) {
                element.copy_from_slice(&format.encode(value).to_le_bytes()[..width]);
            }
        });
    });
    Tensor::from_bytes(spec.dtype, &spec.shape, bytes)
}

fn backward(problem: &Problem, inputs: &Tensors, comparison: &Comparison) {
    let ([batch, heads, sq, sk], scale) = (shape(problem), Ball::parameter(problem[param::SCALE]));
    let (y, dy, narrowed) = (&inputs[tensor::Y], &inputs[tensor::DY], comparison.narrowing(problem.dtype(tensor::DY)));
    for_bands(batch * heads * sq, sk, |band| {
        let (mut dx, mut products) = (comparison.checker(&[tensor::DX]), Vec::new());
        for start in band.map(|row| row * sk) {
            let mut along = Sum::new(sk);
            products.clear();
            for (at, len) in spans(start..start + sk) {
                let product = narrowed(y.tile(at, len).zip(
                    &dy.tile(at, len),
                    #[inline(always)]
                    |y, dy| y.or_flushed() * dy.or_flushed(),
                ));
                along.add(&product);
                products.push(product);
            }
            let along = along.total();
            for ((at, len), product) in spans(start..start + sk).zip(&products) {
                let gradient = y.tile(at, len).zip(
                    product,
                    #[inline(always)]
                    move |y, product| {
                        // A kernel that knows the mask skips hidden keys, and so gives 0 where the formula has NaN.
                        let skipped = (y.value == 0.0) & !along.value.is_finite();
                        // This budget also covers `y * (dy - along)`.
                        (product - y.or_flushed() * along).then_times(scale).undefined_if(skipped)
                    },
                );
                dx.expect(at, &gradient);
            }
        }
    });
}
