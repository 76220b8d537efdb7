//! What ops declare about themselves: their direction, and what their outputs sum over.

mod common;

use common::{posed, values};
use te_check_references::verdict::SimulatedBug;
use te_check_references::{Candidate, Precision, Tensor, Tensors, ops};

#[test]
fn the_traits_of_every_op_agree_with_its_name_and_parameters() {
    for op in ops::built_in() {
        let traits = op.traits();
        assert_eq!(traits.is_backward, op.name().ends_with("_bwd") || op.name() == "unpad_groups", "{op:?}");
        assert_eq!(traits.sharding.is_some(), op.has_param("ranks") && traits.stages.is_none(), "{op:?}");
        assert!(traits.repeats_along.is_none_or(|dim| op.dims().contains(&dim.name())), "{op:?}");
    }
}

/// The values of an output without its last term, where every input of the problem that is a float holds ones.
fn without_last_term(id: &str, output: &str) -> Option<Vec<f64>> {
    let (problem, mut inputs) = posed(&format!("{id}/normal/s0"));
    for input in inputs.values_mut().filter(|input| input.dtype().format().is_some()) {
        *input = Tensor::from_fn(input.dtype(), input.shape(), |_| 1.0);
    }
    let spec = problem.tensors().unwrap().into_iter().find(|spec| spec.name == output).unwrap();
    let outputs = Tensors::from([(output.to_owned(), Tensor::from_fn(spec.dtype, &spec.shape, |_| 0.0))]);
    let candidate = Candidate { outputs: &outputs, precision: &Precision::default(), slack: Default::default() };
    SimulatedBug::LastTerm.of(&problem, &inputs, &candidate, output).unwrap().as_ref().map(values)
}

#[test]
fn a_sum_loses_its_last_term_even_where_dimensions_have_the_same_size() {
    for params in ["", "/trans_a=true,trans_b=true"] {
        assert_eq!(without_last_term(&format!("gemm/f32/4x4x4{params}"), "d"), Some(vec![3.0; 16]));
    }
    let by_group = without_last_term("grouped_gemm/f32/1x5x1/groups=2+3,split=k", "d");
    assert_eq!(by_group, Some(vec![2.0, 2.0]));
    assert_eq!(without_last_term("layernorm_bwd/f32/4x4", "dbeta"), Some(vec![3.0; 4]));
    // `mu` declares no terms, so its dimension is found from the op's shapes.
    assert_eq!(without_last_term("layernorm_fwd/f32/4x4", "mu"), Some(vec![0.75; 4]));
    assert_eq!(without_last_term("transpose/f32/4x5", "y"), None);
}
