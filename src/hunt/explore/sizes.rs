//! The sizes at which kernels switch paths or break.

use itertools::Itertools;

use super::dice::Dice;

/// What is added to a power of two, or to a multiple of a tile.
const OFFSETS: [isize; 14] = [0, 0, 0, 0, 0, 0, 1, 1, -1, -1, 2, 4, 8, -8];
const TILES: [usize; 5] = [8, 16, 32, 64, 128];

const TOKENS: &[usize] = &[512, 1000, 1024, 2048, 3000, 4096, 8192, 16_384];
const WIDTHS: &[usize] =
    &[576, 768, 896, 1024, 1536, 2048, 2560, 2880, 3072, 3584, 4096, 5120, 7168, 8192, 11_008, 12_288, 14_336, 28_672];
const HEAD_WIDTHS: &[usize] = &[64, 72, 80, 96, 112, 128, 128, 160, 192, 256, 512, 576];
/// By the usual names of a dimension, the sizes that published models have. Any other name is taken for a width.
const OF_MODELS: &[(&[&str], &[usize])] = &[
    (&["rows", "tokens", "m", "seq", "sq", "sk"], TOKENS),
    (&["d", "dim", "d_v", "head_dim"], HEAD_WIDTHS),
    (&["heads"], &[8, 9, 12, 14, 16, 20, 24, 28, 32, 40, 64, 71, 96, 128]),
    (&["batch"], &[1, 2, 4, 8, 32]),
    (&["experts"], &[8, 32, 60, 64, 128, 160, 256, 384, 512]),
    (&["vocab"], &[32_000, 50_257, 50_304, 128_256, 151_936, 201_088, 262_144]),
    (&["tensors"], &[50, 148, 291]),
];

pub fn of_a_model(dice: &mut Dice, dim: &str) -> usize {
    let sizes = OF_MODELS.iter().find(|(names, _)| names.contains(&dim)).map_or(WIDTHS, |(_, sizes)| sizes);
    *dice.pick(sizes)
}

/// Whether a model's shape stays a model's when this dimension gets smaller.
pub fn counts_tokens(dim: &str) -> bool {
    dim == "batch" || OF_MODELS[0].0.contains(&dim)
}

/// At or beside a power of two or a multiple of a tile, from 1 to about `most`. Each binade is about as likely.
pub fn near_an_edge(dice: &mut Dice, most: usize) -> usize {
    let power = 1 << dice.below(most.max(1).ilog2() as usize + 1);
    let tiles = TILES.into_iter().filter(|&tile| tile < power).collect_vec();
    let edge = match dice.chance(0.5) && !tiles.is_empty() {
        true => (power / 2 + 1 + dice.below(power / 2)).next_multiple_of(*dice.pick(&tiles)),
        false => power,
    };
    edge.saturating_add_signed(*dice.pick(&OFFSETS)).max(1)
}

/// `size` is at least 1.
pub fn divisor(dice: &mut Dice, size: usize) -> usize {
    let small = (1..=size.isqrt()).filter(|&it| size.is_multiple_of(it));
    *dice.pick(&small.flat_map(|it| [it, size / it]).collect_vec())
}

/// Up to `most_parts` sizes that add up to `total`. Some are empty, and in one list of two all but the last are aligned.
pub fn partition(dice: &mut Dice, total: usize, most_parts: usize) -> Vec<usize> {
    let alignment = if dice.chance(0.5) { *dice.pick(&TILES) } else { 1 };
    let cuts = (0..dice.below(most_parts)).map(|_| dice.below(total + 1) / alignment * alignment).collect_vec();
    [0].into_iter()
        .chain(cuts.into_iter().sorted())
        .chain([total])
        .tuple_windows()
        .map(|(start, end)| end - start)
        .collect()
}
