//! `mode: batch_invariant`.

mod common;

use common::{Scratch, assert_mentions};
use te_check_reports::FailureKind;

/// Each of its results is right. Where `order` reverses a row, the sum's last bits differ.
fn rmsnorm(order: &str) -> String {
    format!(
        "import struct
def f32(value):
    return struct.unpack('f', struct.pack('f', value))[0]
def rmsnorm_fwd(x, gamma, y, eps, rows):
    for r, row in enumerate(x):
        total = 0.0
        for v in list(row)[::{order}]:
            total = f32(total + v * v)
        for c, v in enumerate(row):
            y[r, c] = v * (total / len(row) + eps) ** -0.5 * gamma[c]
"
    )
}

#[test]
fn a_sum_whose_order_follows_the_batch_or_the_place_in_it_fails_only_in_that_mode() {
    let scratch = Scratch::new();
    let run = |order: &str, mode: &str| {
        scratch.write("kernel.py", rmsnorm(order));
        scratch.run(&format!("run --adapter kernel.py --case rmsnorm_fwd/f32/12x60/{mode}normal/s0/cpu/adapter"))
    };
    run("1", "mode=batch_invariant/").expect(0);
    for order in ["-1 if rows > 8 else 1", "-1 if r % 2 else 1"] {
        run(order, "").expect(0);
        assert_mentions(&run(order, "mode=batch_invariant/").expect(1).stdout, &["depends on the rest of the batch"]);
        assert_eq!(scratch.record("rmsnorm").kind, Some(FailureKind::Nondeterministic));
    }
}

#[test]
fn a_problem_that_has_no_parts_is_refused() {
    let ran = Scratch::new().run_suite("tests: {op: rmsnorm_fwd, shape: 1x8, mode: batch_invariant}", "").expect(2);
    assert_mentions(&ran.stderr, &["batch_invariant", "its `rows` is 1"]);
}
