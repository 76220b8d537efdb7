//! What an op declares about itself to code that serves all ops, so that such code need not look at its name.

use super::layers::Stage;
use crate::device::{Halt, Lender, Screen};
use crate::verdict::Comparison;
use crate::{Batch, Dim, Invalid, Problem, TensorSpec, Tensors};

/// Lists a layer's stages in the order in which they run.
type Stages = fn(&Problem) -> Result<Vec<Stage>, Invalid>;
type Batches = fn(&Problem, &Tensors) -> Result<Vec<Batch>, Invalid>;
type Screening = fn(&Problem, &Tensors, &Comparison, &Screen) -> Result<(), Halt>;
type DeviceInputs = fn(&Problem, &TensorSpec, &Tensors, &dyn Lender) -> Tensors;

#[derive(Clone, Copy)]
pub struct Traits {
    /// Whether the op computes the gradients of another op.
    pub is_backward: bool,
    /// The dimension along which `mode: huge` repeats a problem. `None` means the first dimension.
    pub repeats_along: Option<Dim>,
    /// Set if the members of a batch are not simply the indices of one dimension, as sequences of several lengths are not.
    pub batches: Option<Batches>,
    /// How the parameter `ranks` divides the work. A layer leaves this to its stages.
    pub sharding: Option<Sharding>,
    /// Set for a layer, which is computed and judged as a series of other ops.
    pub stages: Option<Stages>,
    /// Set if the inputs decide how many multiplications a kernel must do, as the mask of attention does.
    pub needed_products: Option<fn(&Problem, &Tensors) -> usize>,
    pub second_look: SecondLook,
    /// Set if a device can judge the op. It enters one candidate's figures if all outputs pass, and otherwise nothing.
    pub(crate) screen: Option<Screening>,
    /// Set if an input is costly to compute. Given the inputs before it, this makes it on a device, with any that follow
    /// from the same work. It may also make none.
    pub(crate) device_inputs: Option<DeviceInputs>,
}

/// What the verdict tries before it lets a case fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SecondLook {
    /// After a near miss, the usual serial orders of its sums.
    SerialSums,
    /// Right kernels come in two kinds, and the reference has a model of the other kind.
    OtherModel,
    /// Its bound already covers what a serial sum loses.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharding {
    /// Each rank runs the op on its part of this dimension, and outputs that sum over the dimension are added up.
    Along(Dim),
    /// Context-parallel attention: each rank has a part of the queries.
    Context,
    /// Vocabulary-parallel cross entropy: each rank has a part of the classes.
    Vocabulary,
}

impl Traits {
    /// Those of most ops.
    pub const PLAIN: Self = Self {
        is_backward: false,
        repeats_along: None,
        batches: None,
        sharding: None,
        stages: None,
        needed_products: None,
        second_look: SecondLook::SerialSums,
        screen: None,
        device_inputs: None,
    };
    pub const BACKWARD: Self = Self { is_backward: true, ..Self::PLAIN };
}
