//! Fills, ids and case files.

mod common;

use common::{seeded, values};
use proptest::prelude::*;
use proptest::sample::select;
use te_check_references::case_file::CaseFile;
use te_check_references::{Dtype, Fill, Fp8Flavour, Layout, ParamKind, Problem, Tensor, ops};

fn drawn(fill: Fill) -> Vec<f64> {
    values(&fill.tensor(7, Dtype::F32, &[400, 500]))
}

#[test]
fn fills_have_their_stated_character() {
    let moment = |x: &[f64], power| x.iter().map(|x| x.powi(power)).sum::<f64>() / x.len() as f64;
    let range = |x: &[f64]| (x.iter().copied().fold(f64::MAX, f64::min), x.iter().copied().fold(f64::MIN, f64::max));
    let normal = drawn(Fill::Normal);
    for (power, expected, tolerance) in [(1, 0.0, 0.01), (2, 1.0, 0.02), (3, 0.0, 0.03), (4, 3.0, 0.1)] {
        approx::assert_abs_diff_eq!(moment(&normal, power), expected, epsilon = tolerance);
    }
    for (fill, low, high) in [(Fill::Uniform, -2.0, 1.0), (Fill::Positive, 0.1, 2.0), (Fill::Negative, -2.0, -0.1)] {
        let (least, most) = range(&drawn(fill));
        assert!((least - low).abs() < 1e-3 && (most - high).abs() < 1e-3, "{fill}");
    }
    let (least, most) = range(&drawn(Fill::Offset)[1000..1500]);
    assert!(99.95 < least && least < most && most < 100.05);
    assert!((200..420).contains(&drawn(Fill::Outliers).iter().filter(|x| x.abs() > 6.0).count()));
    let (least, most) = range(&drawn(Fill::Wide).iter().map(|x| x.abs()).collect::<Vec<_>>());
    assert!(most / least > 1e14);
    assert!(drawn(Fill::Integers).iter().all(|x| [1.0, 2.0].contains(&x.abs())));
    assert!(drawn(Fill::Spike).chunks(500).all(|row| row.iter().filter(|x| x.abs() > 10.0).count() == 1));
    let special = drawn(Fill::Special);
    for wanted in [f64::INFINITY, f64::NEG_INFINITY, -0.0, f32::from_bits(1).into()] {
        assert!(special.iter().any(|x| x.to_bits() == wanted.to_bits()), "{wanted}");
    }
    assert!(special[999].is_nan() && special[..500].iter().all(|x| x.is_finite()));
    let bits = Fill::Bits.tensor(0, Dtype::F16, &[256, 256]);
    assert!((0..65536).all(|i| bits.code(i) == i as u64));
}

/// An id must mean the same inputs on every host and in every release.
#[test]
fn inputs_are_fixed_by_the_id() {
    let hashes = Fill::ALL.iter().map(|fill| {
        let problem: Problem = format!("layernorm_bwd/f32/33x300/{fill}/s1").parse().unwrap();
        format!("{fill} {:016x}\n", problem.inputs().unwrap().values().fold(0, |all, tensor| all ^ tensor.hash()))
    });
    insta::assert_snapshot!(hashes.collect::<String>());
}

#[test]
fn inputs_do_not_depend_on_the_arch() {
    let problem: Problem = "quantize/bf16/9x9/wide/s0".parse().unwrap();
    assert_eq!(problem.pinned(Fp8Flavour::Ocp).inputs(), problem.pinned(Fp8Flavour::Fnuz).inputs());
}

#[test]
fn an_empty_problem_cannot_be_made_huge() {
    for shape in ["4x0", "0x4"] {
        assert!(format!("transpose/f32/{shape}/mode=huge/normal/s0").parse::<Problem>().is_err(), "{shape}");
    }
    let error = "quantize/bf16/4x0/mode=huge/normal/s0".parse::<Problem>().unwrap_err();
    assert_eq!(error.0, "`mode: huge` repeats this problem, but it is empty");
}

/// Any op with a few random settings, where they fit together.
fn problems() -> impl Strategy<Value = Problem> {
    let picks = prop::collection::vec(any::<u16>().prop_map(usize::from), 40);
    (select(ops::built_in()), select(Fill::ALL), select(Layout::ALL), any::<u64>(), picks).prop_filter_map(
        "unfit",
        |(op, fill, layout, seed, picks)| {
            let (mut problem, mut picks) = (Problem::new(op).with_seed(seed), picks.into_iter().cycle());
            let mut pick = |count: usize| picks.next().unwrap() % count;
            (problem.fill, problem.layout) = (fill, layout);
            op.dims().iter().for_each(|dim| problem.set_dim(dim, [1, 2, 3, 4, 9, 16, 16, 32][pick(8)]).unwrap());
            op.slots()
                .iter()
                .for_each(|slot| problem.set_dtype(Some(slot.name), slot.dtypes[pick(slot.dtypes.len())]).unwrap());
            for param in op.params() {
                let text = match param.kind {
                    _ if pick(4) > 0 => continue,
                    ParamKind::Sizes => format!("{}+0+{}", pick(3), pick(3)),
                    ParamKind::Flag => "true".to_owned(),
                    ParamKind::Integer { most, .. } => most.to_string(),
                    ParamKind::Real { .. } => format!("{}e{}", pick(999), pick(24) as i32 - 12),
                    ParamKind::Choice(choices) => choices[pick(choices.len())].to_owned(),
                };
                problem.set_param(param.name, &text).unwrap();
            }
            if op.param("groups").is_ok() {
                let divided = if op.has_param("split") { problem.choice("split") } else { op.dims()[0] };
                problem.set_dim(divided, problem.sizes("groups").iter().sum()).unwrap();
            }
            (problem.tensors().is_ok() && problem.cost() < 1 << 22).then_some(problem)
        },
    )
}

fn case_file(problem: &Problem) -> CaseFile {
    let problem = problem.pinned(Fp8Flavour::Fnuz);
    let mut tensors = problem.inputs().unwrap();
    for spec in problem.tensors().unwrap() {
        tensors
            .entry(spec.name.to_owned())
            .or_insert_with(|| Tensor::from_codes(spec.dtype, &spec.shape, |i| i as u64));
    }
    CaseFile { problem, arch: Some("gfx942".to_owned()), tensors }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn an_id_is_one_shell_word_that_gives_the_problem_back(problem in problems()) {
        let id = problem.to_string();
        prop_assert!(id.chars().all(|c| c.is_ascii_alphanumeric() || "/=,._-+".contains(c)), "{id}");
        prop_assert_eq!(id.parse::<Problem>().unwrap(), problem);
    }

    #[test]
    fn a_damaged_id_is_an_error_or_another_id(problem in problems(), at: prop::sample::Index, junk in "[/=,x0-9a-z-]{0,3}") {
        let mut id = problem.to_string();
        let at = at.index(id.len());
        id.replace_range(at..=at, &junk);
        if let Ok(other) = id.parse::<Problem>() {
            prop_assert_eq!(other.to_string().parse::<Problem>().unwrap(), other);
        }
    }

    #[test]
    fn a_case_file_reads_back_and_its_junk_outputs_are_judged_in_full(problem in problems()) {
        let written = case_file(&problem);
        let read = CaseFile::parse(written.to_bytes(&[]).into()).unwrap();
        prop_assert_eq!((&read.tensors, &read.arch), (&written.tensors, &written.arch));
        let [before, after] = [&written, &read].map(|file| common::verdict(&file.problem, &file.tensors, &file.tensors));
        // As text, because a NaN differs from itself.
        prop_assert_eq!(format!("{before:?}"), format!("{after:?}"));
    }
}

#[test]
fn a_case_file_may_have_leading_dimensions_scalars_of_rank_0_and_extra_tensors() {
    let mut file = case_file(&"quantize/bf16/6x4/normal/s0".parse().unwrap());
    let plain = common::verdict(&file.problem, &file.tensors, &file.tensors);
    for (name, shape) in [("x", &[2, 3, 4][..]), ("y", &[2, 3, 4]), ("scale", &[]), ("amax", &[])] {
        file.tensors.insert(name.to_owned(), file.tensors[name].reshaped(shape));
    }
    file.tensors.insert("step".to_owned(), Tensor::from_fn(Dtype::I64, &[], |_| 7.0));
    let read = CaseFile::parse(file.to_bytes(&[]).into()).unwrap();
    assert_eq!(common::verdict(&read.problem, &read.tensors, &read.tensors), plain);
}

#[test]
fn a_case_file_that_cannot_be_judged_names_the_tensor() {
    let whole = case_file(&"transpose/f32/2x3/normal/s0".parse().unwrap());
    let error = |bytes: Vec<u8>| CaseFile::parse(bytes.into()).unwrap_err().to_string();
    let without = |name: &str| {
        let mut file = whole.clone();
        file.tensors.remove(name);
        error(file.to_bytes(&[]))
    };
    let bytes = whole.to_bytes(&[]);
    assert_eq!(error(bytes[..bytes.len() - 1].to_vec()), "it is truncated: `y` ends at byte 48 of 47");
    assert_eq!(without("x"), "the input `x` is missing");
    assert_eq!(without("y"), "it holds none of the outputs of transpose: `y`");
    assert!((0..bytes.len()).all(|len| CaseFile::parse(bytes[..len].to_vec().into()).is_err()));
}

#[test]
fn a_case_file_means_what_its_tensors_say() {
    let reread = |id: &str, change: &dyn Fn(&mut CaseFile)| {
        let mut file = case_file(&format!("{id}/normal/s0").parse().unwrap());
        change(&mut file);
        CaseFile::parse(file.to_bytes(&[]).into())
    };
    let unstated = |file: &mut CaseFile| file.problem.set_param("epilogue", "none").unwrap();
    assert_eq!(reread("gemm/f32/2x3x4/epilogue=bias_gelu", &unstated).unwrap().problem.choice("epilogue"), "bias_gelu");
    assert!(reread("gemm/f32/2x3x4/epilogue=dbias", &unstated).unwrap_err().0.contains("`epilogue`"));

    let with = |name: &'static str, dtype, shape: &'static [usize]| {
        move |file: &mut CaseFile| drop(file.tensors.insert(name.to_owned(), Tensor::from_codes(dtype, shape, |_| 128)))
    };
    assert!(reread("gemm/f32/2x3x4", &with("a_scale_inv", Dtype::F32, &[2])).unwrap_err().0.contains("one scale"));
    let bytes = reread("dequantize/e4m3/1x32/recipe=mxfp8", &with("scale_inv", Dtype::U8, &[1, 1])).unwrap();
    assert_eq!(bytes.tensors["scale_inv"].value(0), 2.0);
    assert!(
        reread("dequantize/e4m3/1x32", &with("scale_inv", Dtype::U8, &[1])).unwrap_err().0.contains("f32 is needed")
    );
    assert_eq!(reread("rmsnorm_fwd/f32/1x4", &with("rstd", Dtype::F32, &[1])).unwrap().unused(), ["rstd"]);
}
