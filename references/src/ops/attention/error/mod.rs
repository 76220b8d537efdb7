//! The error model of attention: how far a right kernel may be from each step of [`super::exact`].
//!
//! Errors are of two kinds. One that may have the same sign in every term of a sum goes into a radius, and radii add up.
//! One that is independent from term to term goes into a variance, and variances add up.

pub mod figures;
pub mod gradients;
pub mod key_gradients;
pub mod narrowing;
pub mod output;
pub mod products;
pub mod softmax;
pub mod sums;
pub mod terms;
