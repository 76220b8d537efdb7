//! The router takes any valid choice and no other, and the permutations lose no token.

mod common;

use common::accepts;

/// Whether the router may choose `experts` for one token.
fn may_choose(params: &str, inputs: &[(&str, &[f64])], experts: &[usize]) -> bool {
    let map: Vec<_> = (0..inputs[0].1.len()).map(|expert| f64::from(experts.contains(&expert))).collect();
    accepts(&format!("router_fwd/f32/1x{}/{params}", map.len()), inputs, &[("routing_map", &map)])
}

#[test]
fn any_tie_break_passes_and_no_worse_expert() {
    for params in ["top_k=2", "pre_softmax=true", "score=sigmoid"] {
        let takes = |experts: &[usize]| may_choose(params, &[("logits", &[-2.0, -1.0, -2.0, -2.001, -2.0])], experts);
        assert!(takes(&[0, 1]) && takes(&[1, 2]) && takes(&[1, 4]), "{params}");
        assert!(!takes(&[1, 3]) && !takes(&[0, 2]) && !takes(&[1]) && !takes(&[0, 1, 2]), "{params}");
    }
    // In f32 both sigmoids are 1.
    assert!(may_choose("top_k=1,score=sigmoid", &[("logits", &[30.0, 40.0])], &[0]));
    assert!(!may_choose("top_k=1", &[("logits", &[30.0, 40.0])], &[0]));
}

#[test]
fn a_row_of_nan_still_needs_distinct_experts() {
    let takes = |experts: &[usize]| may_choose("top_k=2", &[("logits", &[f64::NAN; 4])], experts);
    assert!(takes(&[0, 1]) && takes(&[1, 3]) && !takes(&[0]) && !takes(&[]));
}

#[test]
fn only_the_best_groups_compete() {
    // The groups score 9, 10, 10 and 2.
    let logits = [9.0, 0.0, 5.0, 5.0, 4.0, 6.0, 1.0, 1.0];
    let takes = |experts: &[usize]| may_choose("expert_groups=4", &[("logits", &logits)], experts);
    assert!(takes(&[2, 3]) && takes(&[4, 5]));
    assert!(!takes(&[0, 5]) && !takes(&[0, 1]) && !takes(&[2, 5]));

    // Of two tied groups, the one that competes may get no expert at all.
    let logits = [9.0, 8.0, 3.0, 0.0, 3.0, 1.0];
    let takes = |experts: &[usize]| may_choose("expert_groups=3,top_groups=2", &[("logits", &logits)], experts);
    assert!(takes(&[0, 1]) && !takes(&[0, 2]));
}

#[test]
fn the_bias_ranks_but_does_not_weigh() {
    let takes = |map: &[f64], probs: &[f64]| {
        let inputs = [("logits", &[0.0, 0.0, 5.0][..]), ("expert_bias", &[1.0, 2.0, 0.0])];
        let id = "router_fwd/f32/1x3/score=sigmoid,expert_bias=true,scale=2";
        accepts(id, &inputs, &[("routing_map", map), ("probs", probs)])
    };
    assert!(takes(&[1.0, 1.0, 0.0], &[1.0, 1.0, 0.0]));
    assert!(!takes(&[1.0, 1.0, 0.0], &[0.75, 1.25, 0.0]) && !takes(&[1.0, 1.0, 0.0], &[0.5, 0.5, 0.0]));
}

#[test]
fn the_weights_must_lie_where_the_map_says() {
    let takes = |probs: &[f64]| {
        accepts(
            "router_fwd/f32/1x2/top_k=1",
            &[("logits", &[3.0, 3.0])],
            &[("routing_map", &[0.0, 1.0]), ("probs", probs)],
        )
    };
    assert!(takes(&[0.0, 1.0]) && !takes(&[1.0, 0.0]));
}

#[test]
fn a_dropped_slot_gets_no_row() {
    let inputs = [("x", &[10.0, 20.0][..]), ("indices", &[3.0, -1.0, 3.0, 0.0])];
    let takes = |output| accepts("permute/bf16/2x1/dropped=1", &inputs, &[output]);
    assert!(takes(("y", &[20.0, 10.0, 20.0])) && takes(("row_map", &[1.0, 2.0, -1.0, 0.0])));
    // As if -1 had been sorted to the front.
    assert!(!takes(("y", &[10.0, 20.0, 10.0])) && !takes(("row_map", &[2.0, -1.0, 0.0, 1.0])));
}

#[test]
fn unpermute_adds_in_f32() {
    let inputs = [("x", &[256.0, 1.0, 1.0][..]), ("row_map", &[0.0, 1.0, 2.0])];
    let takes = |y: f64| accepts("unpermute/bf16/1x1/top_k=3", &inputs, &[("y", &[y])]);
    assert!(takes(258.0) && !takes(256.0));
}
