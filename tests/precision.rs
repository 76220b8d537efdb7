//! Declared precision, on adapters that give up exactly what is declared, and on ones that give up more.

mod common;

use common::{Scratch, assert_mentions};

/// `BITS` says how many fraction bits survive in each op's one lossy step.
const ADAPTER: &str = "
import math, os

def cut(value):
    step = 2.0 ** (math.frexp(value)[1] - 1 - int(os.environ['BITS']))
    return round(value / step) * step

def dot(a, b):
    return sum(x * y for x, y in zip(a, b))

def gemm(call, a, b, trans_b, epilogue, bias=None):
    call.path = 'lossy'
    if bias is None:
        return [[dot(map(cut, row), map(cut, col)) for col in b] for row in a]
    return [[cut(dot(row, col)) + bias[j] for j, col in enumerate(b)] for row in a]

def softmax_bwd(dy, y):
    products = [[cut(p * g) for p, g in zip(*rows)] for rows in zip(y.tolist()[0][0], dy.tolist()[0][0])]
    return [[t - p * sum(row) for p, t in zip(ps, row)] for ps, row in zip(y.tolist()[0][0], products)]

def cross_entropy(logits, target, dloss):
    def gradient(row, hot, upstream):
        total = sum(map(math.exp, row))
        return [cut(cut(math.exp(x) / total) - (i == hot)) * upstream for i, x in enumerate(row)]
    loss = [math.log(sum(map(math.exp, row))) - row[hot] for row, hot in zip(logits, target)]
    return {'loss': loss, 'dlogits': [gradient(*row) for row in zip(logits, target, dloss)]}

def attention_fwd(q, k, v, d):
    q, k, v = ([token[0] for token in tensor.tolist()[0]] for tensor in (q, k, v))
    weights = [[math.exp(cut(dot(query, key) / d ** 0.5)) for key in k] for query in q]
    return [[dot(row, channel) / sum(row) for channel in zip(*v)] for row in weights]
";

fn exit_code(problem: &str, bits: u32, rule: &str) -> i32 {
    let scratch = Scratch::new();
    scratch.write("kernel.py", ADAPTER).write("rules.yaml", format!("precision: [{rule}]"));
    let arguments = format!("run --suite rules.yaml --adapter kernel.py --case {problem}/s0/cpu/adapter");
    let ran = scratch.run_with(&format!("BITS={bits}"), &arguments);
    assert!(!ran.stdout.contains("crash"), "{}", ran.stdout);
    ran.code
}

#[test]
fn a_concession_allows_its_own_loss_and_no_greater() {
    let losses = [
        ("gemm/f32/16x64x16/trans_b=true/normal", 10, "tf32"),
        ("gemm/bf16/16x64x16/trans_b=true,epilogue=bias/normal", 7, "narrow_intermediate"),
        ("softmax_bwd/bf16/1x1x16x32/normal", 7, "narrow_intermediate"),
        ("cross_entropy/bf16/16x32/normal", 7, "narrow_intermediate"),
        ("attention_fwd/bf16/1x32x32x1x64/positive", 7, "narrow_intermediate"),
    ];
    for (problem, bits, concession) in losses {
        let rule = format!("{{gives_up: {concession}, reason: declared}}");
        let codes = [(bits, "{gives_up: fast_math, reason: other}"), (bits, &rule), (bits - 3, &rule)];
        assert_eq!(codes.map(|(bits, rule)| exit_code(problem, bits, rule)), [1, 0, 1], "{problem}");
    }
}

#[test]
fn a_rule_selects_by_the_path_taken_and_by_one_size_above_another() {
    for (when, code) in [("path: lossy", 0), ("path: other", 1), ("shape: {k: '>m'}", 0), ("shape: {m: '>n'}", 1)] {
        let rule = format!("{{when: {{{when}}}, gives_up: tf32, reason: declared}}");
        assert_eq!(exit_code("gemm/f32/16x64x16/trans_b=true/normal", 10, &rule), code, "{when}");
    }
}

#[test]
fn a_file_of_runners_defines_backends_and_their_precision() {
    let scratch = Scratch::new();
    let runners = "
backends:
  rough: {adapter: kernel.py, env: {BITS: 10}}
  rougher: {base: rough, env: {BITS: 5}}
precision: [{when: {backend: rough}, gives_up: tf32, reason: it runs as TF32}]
runners: {mine: {arch: cpu, backends: [rough, rougher]}}";
    scratch.write("kernel.py", ADAPTER).write("runners.yaml", runners);
    scratch.write("suite.yaml", "tests: {op: gemm, dtype: f32, shape: 16x64x16, params: {trans_b: true}}");
    let ran = scratch.run("run --suite suite.yaml --runners runners.yaml --runner mine").expect(1);
    assert_mentions(&ran.stdout, &["1 pass, 1 fail", "it runs as TF32"]);
    let repeat = scratch.record("rougher").repeat.unwrap();
    scratch.run(repeat.strip_prefix("te-check ").unwrap()).expect(1);
}
