//! An instance of each of the judge's kernels, to be compiled for GPUs that are not there.

use super::Kernel;
use crate::formula::SAMPLES;

/// Stands in for the code that a formula adds. It calls one function of each kind.
const READER: &str = "struct Reader {
static TE_INLINE Element read(const Words& words, u32 place) {
const Noise noise{};
const At at{noise, place};
const Format format{16, 7, -126, 0, 3e38};
const Element a = may_round(at, input(format.load(reinterpret_cast<void*>(words.of[0]), place)), format);
const Element b = sum<false>(at, unary<Exp>(at, a), quotient(at, a, parameter(at, from_bits(words.of[1]))));
const Element c = select(discrete<Less>(at, difference(a, b)), maximum(a, b), product<false>(at, a, b));
#ifdef TE_HAS_MATH_LIBRARY
return power<Pow>(at, unary<Erf>(at, c), unary<Log>(at, a));
#else
return c;
#endif
}
};
";

const PLAIN: [(&str, &str); 5] = [
    ("attention.cu", "DecodePanel SoftmaxRows OutputRows GradientRows QueryGradientRows ForKeys KeyGradientRows"),
    ("compare.cu", "Compare<OfNoisy>"),
    ("guards.cu", "Poison Digest"),
    ("products.cu", "WideProduct<true,true> WideProduct<true,false> WideProduct<false,false> NarrowProduct"),
    ("tensors.cu", "DrawTensor SetAll RoundExact"),
];

const OF_FORMULAS: [(&str, &str); 2] = [
    ("compare.cu", "Compare<OfFormula<Reader>>"),
    (
        "steps.cu",
        "Keep<Reader> SumParts<Reader> JoinSums LargestParts<Reader> JoinLargest<Reader> LayOut<Reader> DescribeLines \
         FinishProduct",
    ),
];

pub fn catalogue() -> Vec<Kernel> {
    let kernels =
        |(file, instances): (&'static str, &'static str)| instances.split(' ').map(|it| Kernel::new(file, it));
    let of_formulas = OF_FORMULAS.into_iter().flat_map(kernels).map(|kernel| kernel.with(SAMPLES, READER));
    PLAIN.into_iter().flat_map(kernels).chain(of_formulas).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_kernel() {
        let all = catalogue();
        for (file, text) in crate::device::sources().filter(|(file, _)| file.ends_with(".cu")) {
            let mut listed: Vec<_> =
                all.iter().filter(|it| it.file == file).filter_map(|it| it.instance.split('<').next()).collect();
            listed.dedup();
            assert_eq!(listed.len(), text.matches("void run(").count(), "{file}");
        }
    }
}
