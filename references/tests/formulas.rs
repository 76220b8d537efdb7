//! The formula engine, on graphs that are built by hand and kernels that are written out in f32.

use half::bf16;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use te_check_references::budget::Ball;
use te_check_references::case_file::{AnyCase, FormulaCase, SavedCase};
use te_check_references::formula::Checked;
use te_check_references::verdict::{Fault, Grade};
use te_check_references::{Candidate, Dtype, Fill, Invalid, Precision, Tensor, Tensors, Verdict};

const ROWS: usize = 48;
const COLS: usize = 700;

/// `w * (x * rsqrt(mean(x * x))).to(bf16)`, with a source for each step.
fn rmsnorm() -> Value {
    let map = |function: &str, args: &[usize], shape: &[usize], dtype: &str, source: usize| json!({"op": {"map": function}, "args": args, "shape": shape, "dtype": dtype, "source": source});
    let view = |of: usize, strides: [usize; 2], dtype: &str| json!({"op": {"view": {"strides": strides, "offset": 0}}, "args": [of], "shape": [ROWS, COLS], "dtype": dtype});
    let sources =
        ["squares", "sum", "mean", "rstd", "normed", "y"].map(|what| json!({"what": what, "place": "norm.py:3"}));
    json!({
        "version": 1, "name": "rmsnorm", "operands": "bf16", "sources": sources,
        "nodes": [
            {"op": {"input": "x"}, "shape": [ROWS, COLS], "dtype": "bf16"},
            {"op": {"input": "w"}, "shape": [COLS], "dtype": "bf16"},
            map("mul", &[0, 0], &[ROWS, COLS], "f32", 0),
            {"op": {"sum": {"length": COLS}}, "args": [2], "shape": [ROWS], "dtype": "f32", "source": 1},
            {"op": {"number": COLS.to_string()}, "shape": [], "dtype": "f32"},
            map("div", &[3, 4], &[ROWS], "f32", 2),
            map("rsqrt", &[5], &[ROWS], "f32", 3),
            view(6, [1, 0], "f32"),
            map("mul", &[0, 7], &[ROWS, COLS], "bf16", 4),
            view(1, [0, 1], "bf16"),
            map("mul", &[8, 9], &[ROWS, COLS], "bf16", 5),
        ],
        "outputs": [{"name": "y", "node": 10, "shape": [ROWS, COLS], "dtype": "bf16"}],
    })
}

fn narrow(x: f32) -> f32 {
    bf16::from_f32(x).to_f32()
}

/// The inputs, and the output of a kernel that finishes each element from `x`, `rstd` and `w`.
fn computed(kernel: impl Fn(f32, f32, f32) -> f32 + Sync) -> Tensors {
    let (x, w) = (Fill::Normal.tensor(1, Dtype::Bf16, &[ROWS, COLS]), Fill::Uniform.tensor(2, Dtype::Bf16, &[COLS]));
    let rstd = |row: usize| {
        let squares = (0..COLS).map(|col| x.value(row * COLS + col).powi(2)).sum::<f64>();
        (squares as f32 / COLS as f32).sqrt().recip()
    };
    let rstd: Vec<_> = (0..ROWS).map(rstd).collect();
    let y = Tensor::from_fn(Dtype::Bf16, &[ROWS, COLS], |i| {
        kernel(x.value(i) as f32, rstd[i / COLS], w.value(i % COLS) as f32).into()
    });
    [("x", x), ("w", w), ("y", y)].map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

fn judged(formula: &Value, tensors: &Tensors) -> Result<Verdict, Invalid> {
    let formula = Checked::parse(&formula.to_string(), tensors)?;
    let candidate = Candidate { outputs: tensors, precision: &Precision::default(), slack: Default::default() };
    let mut verdict = formula.judge(tensors, &candidate)?;
    formula.grade(tensors, &candidate, &mut verdict);
    Ok(verdict)
}

#[test]
fn a_kernel_may_make_the_formulas_rounding_or_keep_more_bits() {
    for tensors in [computed(|x, rstd, w| narrow(x * rstd) * w), computed(|x, rstd, w| x * rstd * w)] {
        let verdict = judged(&rmsnorm(), &tensors).unwrap();
        assert!(verdict.passed() && !verdict.outputs[0].vacuous, "{verdict:?}");
    }
}

#[test]
fn a_further_rounding_is_imprecise_and_is_named() {
    let verdict = judged(&rmsnorm(), &computed(|x, rstd, w| narrow(x * narrow(rstd)) * w)).unwrap();
    assert_eq!(verdict.grade, Some(Grade::Imprecise("passes if rstd (norm.py:3) may be rounded to bf16".to_owned())));
}

#[test]
fn a_factor_below_one_step_is_wrong_although_every_element_is_in_its_interval() {
    let verdict = judged(&rmsnorm(), &computed(|x, rstd, w| x * rstd * w * 1.003)).unwrap();
    assert!(matches!(verdict.outputs[0].fault, Some(Fault::Bias(bias)) if bias > 0.0), "{verdict:?}");
    assert!(verdict.outputs[0].error_map.is_some());
    assert_eq!(verdict.grade, Some(Grade::Wrong));
}

#[test]
fn the_verdict_is_the_same_on_any_number_of_threads() {
    let tensors = computed(|x, rstd, w| narrow(x * narrow(rstd)) * w);
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| judged(&rmsnorm(), &tensors).unwrap())
    };
    assert_eq!(on(1), on(5));
}

#[test]
fn a_case_file_carries_its_formula() {
    let tensors = computed(|x, rstd, w| x * rstd * w);
    let formula = Checked::parse(&rmsnorm().to_string(), &tensors).unwrap();
    let case = FormulaCase { formula, arch: Some("sm90".to_owned()), device: None, tensors };
    let Ok(AnyCase::Formula(read)) = SavedCase::parse(case.to_bytes(&[]).into()).map(|saved| saved.case) else {
        panic!("not read as a formula")
    };
    assert_eq!(
        (read.formula.formula(), &read.tensors, &read.arch),
        (case.formula.formula(), &case.tensors, &case.arch)
    );
}

#[test]
fn a_malformed_or_oversized_formula_is_refused_with_its_cause() {
    let tensors = computed(|x, _, _| x);
    for (path, value, cause) in [
        ("/version", json!(2), "has version 2"),
        ("/nodes/2/args", json!([0, 5]), "step 2 of the formula reads a step that does not come before it"),
        ("/nodes/2/args", json!([0]), "step 2 of the formula does not fit"),
        ("/nodes/2/op", json!({"map": "system"}), "unknown variant `system`"),
        ("/nodes/7/op/view/offset", json!(1), "step 7 of the formula does not fit"),
        ("/nodes/7/shape", json!([ROWS, 1u64 << 40]), "more than 2^32 elements"),
        ("/nodes/0/op", json!({"input": "z"}), "needs the input `z`, which is missing"),
        ("/nodes/3/source", json!(99), "names a source that does not exist"),
        ("/outputs/0/name", json!("x"), "uses the name `x` twice"),
        ("/outputs/0/name", json!("out"), "the output `out` is missing"),
        ("/outputs/0/dtype", json!("f16"), "`y` is bf16, which has fewer bits than the formula's f16"),
    ] {
        let mut formula = rmsnorm();
        *formula.pointer_mut(path).unwrap() = value;
        let error = judged(&formula, &tensors).unwrap_err().0;
        assert!(error.contains(cause), "{path}: {error}");
    }
    let mut formula = rmsnorm();
    let broadcast =
        json!({"op": {"view": {"strides": [0], "offset": 0}}, "args": [0], "shape": [1u64 << 32], "dtype": "f32"});
    formula["nodes"].as_array_mut().unwrap().extend(vec![broadcast; 17]);
    assert!(judged(&formula, &tensors).unwrap_err().0.contains("is too large"));
}

const FUNCTIONS: &str = "cast exact neg abs exp expm1 log log1p sqrt rsqrt sin cos atan tanh sigmoid erf floor trunc round \
                         add sub mul div pow max min less less_equal equal floor_div bit_and bit_or bit_xor where";

/// Any primitive, with sizes so small that it often fits its arguments.
fn any_node() -> impl Strategy<Value = Value> {
    let size = || prop::sample::select(&[0usize, 1, 2, 2, 3, 4, 4, 4, 8][..]);
    let function = prop::sample::select(FUNCTIONS.split_whitespace().collect::<Vec<_>>());
    let number = prop::sample::select(&["0", "-1.5", "3", "inf", "-inf", "nan", "1e300", "1e-300"][..]);
    let plain = ["undefined", "positions", "running_sum", "running_product", "gather", "scatter", "scatter_add"];
    let op = prop_oneof![
        6 => function.prop_map(|function| json!({"map": function})),
        3 => prop::sample::select(plain.to_vec()).prop_map(|op| json!(op)),
        1 => number.prop_map(|number| json!({"number": number})),
        1 => (prop::collection::vec(size(), 0..3), size()).prop_map(|(strides, offset)| json!({"view": {"strides": strides, "offset": offset}})),
        1 => size().prop_map(|rows| json!({"join": {"rows": rows}})),
        1 => size().prop_map(|length| json!({"sum": {"length": length}})),
        1 => size().prop_map(|length| json!({"largest": {"length": length}})),
        2 => (size(), any::<bool>()).prop_map(|(length, sorted)| json!({"ranks": {"length": length, "sorted": sorted}})),
        2 => (size(), any::<bool>()).prop_map(|(length, fp8)| json!({"product": {"length": length, "fp8": fp8}})),
    ];
    let shapes: &[&[usize]] =
        &[&[], &[0], &[2], &[4], &[4], &[2, 2], &[4, 1], &[8], &[1, 2, 2], &[1, 1, 1], &[1, 0, 2]];
    let parts =
        (op, prop::collection::vec(0..64usize, 0..4), prop::sample::select(shapes), prop::sample::select(Dtype::ALL));
    parts.prop_map(
        |(op, args, shape, dtype)| json!({"op": op, "args": args, "shape": shape, "dtype": dtype, "source": 0}),
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Nodes that are refused are left out, so that the rest add up to a graph that is then judged and graded.
    #[test]
    fn any_graph_is_refused_or_gets_a_verdict(nodes in prop::collection::vec(any_node(), 150), seed: u64, dtype in prop::sample::select(Dtype::ALL)) {
        let special = |i: usize| [1.0, -0.3, 1.0, f64::NAN, 2.0, f64::INFINITY, 0.0, 3e38][(seed >> (3 * i)) as usize % 8];
        let mut tensors: Tensors = [("x".to_owned(), Tensor::from_fn(Dtype::F32, &[4], special))].into();
        let mut graph = vec![json!({"op": {"input": "x"}, "shape": [4], "dtype": "f32"})];
        for mut node in nodes {
            node["args"].as_array_mut().unwrap().iter_mut().for_each(|arg| *arg = json!(arg.as_u64().unwrap() % graph.len() as u64));
            let shape: Vec<usize> = serde_json::from_value(node["shape"].clone()).unwrap();
            tensors.insert("y".to_owned(), Fill::Integers.tensor(seed, dtype, &shape));
            let output = json!({"name": "y", "node": graph.len(), "shape": shape, "dtype": "f32"});
            graph.push(node);
            let formula = json!({"version": 1, "name": "any", "operands": (seed % 2 == 0).then_some("bf16"), "nodes": graph, "outputs": [output], "sources": [{"what": "a step"}]});
            match judged(&formula, &tensors) {
                Ok(verdict) => prop_assert_eq!((verdict.outputs[0].elements, verdict.passed()), (tensors["y"].len(), verdict.grade.is_none())),
                Err(_) => drop(graph.pop()),
            }
        }
    }

    #[test]
    fn a_damaged_case_file_is_refused_or_gets_a_verdict(changes in prop::collection::vec((0..1800usize, "[0-9a-z\\[\\],:\"{}]"), 1..4)) {
        let tensors = computed(|x, _, _| x);
        let formula = Checked::parse(&rmsnorm().to_string(), &tensors).unwrap();
        let mut bytes = FormulaCase { formula, arch: None, device: None, tensors }.to_bytes(&[]);
        changes.iter().for_each(|(place, letter)| bytes[*place] = letter.as_bytes()[0]);
        if let Ok(AnyCase::Formula(case)) = SavedCase::parse(bytes.into()).map(|saved| saved.case) {
            let candidate = Candidate { outputs: &case.tensors, precision: &Precision::default(), slack: Default::default() };
            prop_assert!(!case.formula.judge(&case.tensors, &candidate).is_ok_and(|verdict| verdict.passed()));
        }
    }

    /// The function of any point of a ball lies in the function of the ball, wherever that is defined.
    #[test]
    fn the_functions_of_a_ball_hold_for_every_ball(value in -40.0..40.0f64, scale in -12..3i32, width in -30..3i32, place in -1.0..=1.0f64) {
        let ball = Ball { value: value * 2f64.powi(scale), radius: 2f64.powi(width) };
        let other = Ball { value: 1.5, radius: 0.25 };
        let functions: [(&str, &dyn Fn(Ball) -> Ball); 17] = [
            ("exp", &Ball::exp), ("exp_m1", &Ball::exp_m1), ("ln", &Ball::ln), ("ln_1p", &Ball::ln_1p),
            ("sqrt", &Ball::sqrt), ("rsqrt", &Ball::rsqrt), ("atan", &Ball::atan), ("erf", &Ball::erf), ("abs", &Ball::abs),
            ("tanh", &|x| x.tanh(false)), ("sigmoid", &|x| x.sigmoid(false).value), ("sin", &|x| x.sin_cos()[0]),
            ("cos", &|x| x.sin_cos()[1]), ("max", &|x| x.max(other)), ("min", &|x| other.min(x)),
            ("square", &|x| x.pow(Ball::exact(2.0))), ("power", &|x| other.pow(x)),
        ];
        for (name, function) in functions {
            let (whole, point) = (function(ball), function(Ball::exact(ball.value + place * ball.radius)).value);
            let is_inside = (point - whole.value).abs() <= whole.radius * (1.0 + 1e-9) + 1e-12 * point.abs() + 1e-100;
            let is_clamped = name == "sqrt" && point.is_nan() && !whole.value.is_nan();
            let is_beyond_f32 = point.abs().min(whole.value.abs()) > 1e39;
            prop_assert!(is_inside || is_clamped || is_beyond_f32 || !whole.is_defined() || (point.is_nan() && whole.value.is_nan()), "{name}: {point} is outside {whole:?}");
            prop_assert!(!function(Ball::UNDEFINED).is_defined() && function(Ball::exact(f64::NAN)).value.is_nan(), "{name}");
        }
    }
}
