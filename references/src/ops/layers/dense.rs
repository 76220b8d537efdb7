//! The stages of the layers that have one set of weights, and of `grouped_linear`, which differs only in its chain.

use super::Stage;
use super::chain::{self, Chain, Kind, Value, names};
use crate::ops::activation::Activation;
use crate::ops::keys::{dim, param};
use crate::ops::norm;
use crate::ops::ranks::ranks;
use crate::{Invalid, Problem};

const STATISTICS: [(&str, &str); 4] = [("mu", "mu"), ("rsigma", "rsigma"), ("gamma", "gamma"), ("x", "x")];

/// The forward and the backward op of the layer's norm, if it has one.
fn norm_ops(problem: &Problem) -> Option<[&'static str; 2]> {
    match problem.get(param::NORM)? {
        "layernorm" => Some([norm::LAYERNORM_FWD.name, norm::LAYERNORM_BWD.name]),
        "rmsnorm" => Some([norm::RMSNORM_FWD.name, norm::RMSNORM_BWD.name]),
        _ => None,
    }
}

/// Adds the stage that turns `x` into `norm`.
fn normalise(chain: &mut Chain, norm: Value, [forward, _]: [&str; 2]) -> Result<(), Invalid> {
    chain.produce(norm, forward, &[], &[&STATISTICS[..], &[("beta", "beta")]].concat())
}

/// Adds the stage that turns `dnorm` into `dx`, `dgamma` and `dbeta`.
fn norm_gradients(chain: &mut Chain, norm: Value, [_, backward]: [&str; 2]) -> Result<(), Invalid> {
    let gradients = [("dx", "dx"), ("dy", "dnorm"), ("dgamma", "dgamma"), ("dbeta", "dbeta")];
    chain.plain(norm, backward, &[], &[gradients, STATISTICS].concat())
}

pub fn linear(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    let (mut chain, norm) = (Chain::new(problem)?, norm_ops(problem));
    let [rows, inputs, outputs] = [dim::ROWS, dim::IN, dim::OUT].map(|dim| problem[dim]);
    let x = Value::new(if norm.is_some() { names!("norm") } else { names!("x") }, Kind::Activation, rows, inputs);
    let weight = Value::new(names!("weight"), Kind::Weight, outputs, inputs);
    match norm {
        Some(ops) => normalise(&mut chain, x, ops)?,
        None => chain.quantize(x, None)?,
    }
    chain.quantize(weight, None)?;
    if !chain.backward {
        chain.product("y", x, weight, Some("bias"))?;
        return Ok(chain.stages);
    }
    let dy = Value::new(names!("dy"), Kind::Gradient, rows, outputs);
    chain.gradients(dy, x, weight, [if norm.is_some() { "dnorm" } else { "dx" }, "dweight"], Some("dbias"))?;
    norm.map_or(Ok(()), |ops| norm_gradients(&mut chain, x, ops))?;
    Ok(chain.stages)
}

pub fn mlp(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    let mut chain = Chain::new(problem)?;
    let [rows, hidden, ffn] = [dim::ROWS, dim::HIDDEN, dim::FFN].map(|dim| problem[dim]);
    let (multiple, spans_ranks) =
        (chain.block() * ranks(problem), ["nvfp4", "per_row"].contains(&problem[param::RECIPE]));
    if ranks(problem) > 1 && (spans_ranks || ffn == 0 || !ffn.is_multiple_of(multiple)) {
        return Err(Invalid(format!(
            "with `ranks`, `ffn` must be a multiple of {multiple}, and the recipe cannot be nvfp4 or per_row"
        )));
    }
    let wide = if Activation::of(problem).1 { 2 * ffn } else { ffn };
    let norm = Value::new(names!("norm"), Kind::Activation, rows, hidden);
    let w1 = Value::new(names!("w1"), Kind::Weight, wide, hidden).sharded_by(dim::ROWS);
    let act = Value::new(names!("act"), Kind::Activation, rows, ffn).sharded_by(dim::COLS);
    let w2 = Value::new(names!("w2"), Kind::Weight, hidden, ffn).sharded_by(dim::COLS);
    let (function, ops) = (("act", problem[param::ACT]), norm_ops(problem).expect("an MLP has a norm"));

    normalise(&mut chain, norm, ops)?;
    chain.quantize(w1, None)?;
    chain.product("fc1", norm, w1, Some("b1"))?;
    chain.produce(act, "activation_fwd", &[function], &[("x", "fc1")])?;
    chain.quantize(w2, None)?;
    if !chain.backward {
        chain.product("y", act, w2, Some("b2"))?;
        return Ok(chain.stages);
    }
    chain.gradients(Value::new(names!("dy"), Kind::Gradient, rows, hidden), act, w2, ["dact", "dw2"], Some("db2"))?;
    chain.plain(act, "activation_bwd", &[function], &[("dx", "dfc1"), ("x", "fc1"), ("dy", "dact")])?;
    let dfc1 = Value::new(names!("dfc1"), Kind::Gradient, rows, wide).sharded_by(dim::COLS);
    chain.gradients(dfc1, norm, w1, ["dnorm", "dw1"], Some("db1"))?;
    norm_gradients(&mut chain, norm, ops)?;
    Ok(chain.stages)
}
