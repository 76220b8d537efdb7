//! Arithmetic on numbers that carry their own error budget, so that a reference is just the formula.
//! `docs/verdict.md` explains the model.

mod ball;
mod dot;
mod functions;
mod noisy;
mod softmax;
mod sum;
mod tile;
mod unary;

pub use ball::{Ball, TINY, UNIT_ROUNDOFF};
pub use dot::{Accumulation, Dot, Line};
pub use functions::Sigmoid;
pub use noisy::{Draws, MEAN_STEP, Noisy, NoisyTile, SIGMAS};
pub use softmax::{FEWEST_LANES, Softmax};
pub(crate) use sum::rounding_bits;
pub use sum::{ColumnSums, Sum};
pub use tile::{Sketch, TILE, Tile, for_bands, reduce_bands, spans};
pub use unary::Unary;
