//! The stages of `moe_mlp`: tokens go to their experts, through each expert's MLP, and back with the router's weights.

use super::Stage;
use super::chain::{self, Chain, Kind, Value, names};
use crate::ops::activation::Activation;
use crate::ops::keys::{dim, param, tensor};
use crate::ops::scaling::infer_sizes;
use crate::ops::{required, shuffled};
use crate::{Invalid, Problem, Tensor, TensorSpec, Tensors};

/// The experts that each token goes to. It follows from how many tokens each expert takes.
fn top_k(problem: &Problem) -> Result<usize, Invalid> {
    let (tokens, groups) = (problem[dim::TOKENS], problem[param::GROUPS]);
    match groups.iter().sum::<usize>() {
        rows if rows > 0 && rows.is_multiple_of(tokens) && groups.iter().all(|&size| size <= tokens) => {
            Ok(rows / tokens)
        }
        _ => Err(Invalid(format!(
            "`groups` must add up to a positive multiple of the {tokens} tokens, with at most that many in each"
        ))),
    }
}

pub fn stages(problem: &Problem) -> Result<Vec<Stage>, Invalid> {
    let (mut chain, top_k) = (Chain::new(problem)?, top_k(problem)?);
    let [tokens, hidden, ffn] = [dim::TOKENS, dim::HIDDEN, dim::FFN].map(|dim| problem[dim]);
    let (rows, wide) = (tokens * top_k, if Activation::of(problem).1 { 2 * ffn } else { ffn });
    let permuted = Value::new(names!("permuted"), Kind::Activation, rows, hidden);
    let w1 = Value::new(names!("w1"), Kind::Weight, wide, hidden);
    let act = Value::new(names!("act"), Kind::Activation, rows, ffn);
    let w2 = Value::new(names!("w2"), Kind::Weight, hidden, ffn);
    let (function, counts) =
        (("act", problem[param::ACT]), [top_k, problem[param::GROUPS].len()].map(|it| it.to_string()));
    let route = |chain: &mut Chain, op: &str, weighs: &str, names: &[(&'static str, &'static str)]| {
        let params = [("top_k", &*counts[0]), ("experts", &*counts[1]), ("probs", weighs)];
        let names = [names, &[("row_map", "row_map"), ("probs", "probs")]].concat();
        chain.push(op, &[tokens, hidden], &[problem.dtype(tensor::X)], &params, None, &names)
    };

    route(&mut chain, "permute", "false", &[("x", "x"), ("indices", "indices"), ("y", "permuted")])?;
    chain.quantize(permuted, None)?;
    chain.quantize(w1, None)?;
    chain.product("fc1", permuted, w1, None)?;
    chain.produce(act, "activation_fwd", &[function], &[("x", "fc1")])?;
    chain.quantize(w2, None)?;
    chain.product("fc2", act, w2, None)?;
    if !chain.backward {
        route(&mut chain, "unpermute", "true", &[("x", "fc2"), ("y", "y")])?;
        return Ok(chain.stages);
    }
    route(&mut chain, "unpermute_bwd", "true", &[("dy", "dy"), ("x", "fc2"), ("dx", "dfc2"), ("dprobs", "dprobs")])?;
    chain.gradients(Value::new(names!("dfc2"), Kind::Gradient, rows, hidden), act, w2, ["dact", "dw2"], None)?;
    chain.plain(act, "activation_bwd", &[function], &[("dx", "dfc1"), ("x", "fc1"), ("dy", "dact")])?;
    chain.gradients(
        Value::new(names!("dfc1"), Kind::Gradient, rows, wide),
        permuted,
        w1,
        ["dpermuted", "dw1"],
        None,
    )?;
    route(&mut chain, "permute_bwd", "false", &[("dy", "dpermuted"), ("dx", "dx")])?;
    Ok(chain.stages)
}

/// The experts take their tokens in turn from one shuffled ring, so that no token goes to an expert twice.
pub fn drawn_indices(problem: &Problem, spec: &TensorSpec) -> Tensor {
    let (places, top_k) = (shuffled(problem.key(spec.name), problem[dim::TOKENS]), spec.shape[1]);
    let turns = problem[param::GROUPS].iter().enumerate().flat_map(|(expert, &size)| std::iter::repeat_n(expert, size));
    let turns: Vec<_> = turns.collect();
    Tensor::from_fn(spec.dtype, &spec.shape, |slot| turns[slot % top_k * places.len() + places[slot / top_k]] as f64)
}

/// Refuses a case file whose `groups` does not count its `indices`.
pub fn check_groups(problem: &mut Problem, tensors: &Tensors) -> Result<(), Invalid> {
    let (indices, stated) = (required(tensors, tensor::INDICES)?, problem[param::GROUPS]);
    let count = |expert: usize| (0..indices.len()).filter(|&slot| indices.value(slot) == expert as f64).count() as f64;
    infer_sizes(problem, param::GROUPS, (0..stated.len()).map(count))?;
    match problem[param::GROUPS] == stated {
        true => Ok(()),
        false => Err(Invalid(format!(
            "`groups` is {stated:?}, but `indices` gives the experts {:?} tokens",
            problem[param::GROUPS]
        ))),
    }
}
