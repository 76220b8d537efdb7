//! Properties of `when`, over selectors made at random from valid and invalid parts.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::{Scope, Selector, Setting, Vocabulary};
use crate::suite::yaml::Document;

const CONDITIONS: &[&str] = &[
    "arch: sm90",
    "arch: 'gfx9*'",
    "arch: '>=sm89, <sm100'",
    "backend_version: '<2.12'",
    "op: [gemm, 'layernorm*']",
    "dtype: {x: bf16}",
    "shape: {rows: '>64'}",
    "params: {eps: '<=1e-5'}",
    "fill: offset",
    "mode: graph",
    "run_level: '<=2'",
    "scope: mgpu",
];

/// Whether it matches one fixed case, or `None` if it is refused.
fn matches(text: &str) -> Option<bool> {
    let names = Vocabulary { archs: ["sm90", "gfx942"].map(str::to_owned).into(), ..Vocabulary::default() };
    let selector = Selector::read_when(&Document::new("when".to_owned(), text).parse().ok()?, &names).ok()?;
    let problem = "layernorm_fwd/bf16/71x229/offset/s0".parse().unwrap();
    let setting = Setting {
        arch: "sm90",
        backends: &[],
        backend_version: "2.11",
        tests: &[],
        scope: Scope::SingleGpu,
        run_level: 3,
        output: None,
        path: None,
    };
    let matched = selector.matches(Some(&problem), Some(&setting));
    assert!(!matched || selector.may_match(Some(&problem), None), "{text}");
    Some(matched)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn not_excludes_any_of_its_items(first in select(CONDITIONS), second in select(CONDITIONS)) {
        let [a, b] = [first, second].map(|condition| matches(&format!("{{{condition}}}")).unwrap());
        prop_assert_eq!(matches(&format!("{{not: [{{{first}}}, {{{second}}}]}}")), Some(!a && !b));
        prop_assert_eq!(matches(&format!("{{{first}, not: {{not: {{{second}}}}}}}")), Some(a && b));
    }

    #[test]
    fn a_damaged_selector_is_refused_or_has_an_opposite(condition in select(CONDITIONS), at: prop::sample::Index, junk in "[<>=!*,.%0-9a-z\\[{é-]{0,3}") {
        let (mut damaged, at) = (condition.to_owned(), at.index(condition.len()));
        damaged.replace_range(at..=at, &junk);
        let opposite = matches(&format!("{{not: {{{damaged}}}}}"));
        prop_assert_eq!(matches(&format!("{{{damaged}}}")).map(|matched| !matched), opposite);
    }
}
