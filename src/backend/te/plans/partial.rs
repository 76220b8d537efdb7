//! The amax and the cast of a slice of a weight. The library has functions of its own for each recipe's blocks.

use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::partial::Slice;
use te_check_references::{Dtype, Problem, Tensor};

use crate::backend::Stop;
use crate::backend::te::arguments::{Args, args};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;

/// The blocks of MXFP8's row-wise and column-wise copies. Its functions always work on both.
const MX_BLOCKS: [[usize; 2]; 2] = [[1, 32], [32, 1]];

/// The padded shape of each copy's grid.
fn mx_shapes(problem: &Problem) -> [[usize; 2]; 2] {
    let [rows, cols] = [dim::ROWS, dim::COLS].map(|dim| problem[dim]);
    let [lines, blocks] =
        [|lines: usize| lines.next_multiple_of(128), |length: usize| length.div_ceil(32).next_multiple_of(4)];
    [[lines(rows), blocks(cols)], [blocks(rows), lines(cols)]]
}

/// For an element of a padded grid of this width, its place in the problem's grid.
fn unpadded(Slice { grid, .. }: Slice, width: usize) -> impl Fn(usize) -> Option<usize> + Copy {
    move |i| (i / width < grid[0] && i % width < grid[1]).then(|| i / width * grid[1] + i % width)
}

fn mx_slice(run: &Run, problem: &Problem, slice: Slice) -> Args {
    args![input = run.data(tensor::X), rows = problem[dim::ROWS], cols = slice.cols, start_offset = slice.start]
}

fn square_slice(run: &Run, problem: &Problem, slice: Slice) -> Args {
    args![
        inp = run.data(tensor::X),
        h = problem[dim::ROWS],
        w = slice.cols,
        amax_stride_h | scale_stride_h = slice.grid[1],
        amax_stride_w | scale_stride_w = 1_usize,
        start_offset = slice.start,
        block_len = slice.block[0],
    ]
}

pub fn amax(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (slice, dtype) = (Slice::of(problem), problem.dtype(tensor::AMAX));
    if let Some(own) = MX_BLOCKS.iter().position(|&block| block == slice.block) {
        let shapes = mx_shapes(problem);
        let mut amaxes = [
            run.substitute(tensor::AMAX, &shapes[own], unpadded(slice, shapes[own][1]))?,
            run.zeroed("other amax", dtype, &shapes[1 - own])?,
        ];
        amaxes.rotate_left(own);
        let [rowwise, colwise] = amaxes;
        let own = args![amax_rowwise = rowwise, amax_colwise = colwise];
        return run.call("nvte_mxfp8_scaling_compute_partial_amax", [own, mx_slice(run, problem, slice)].concat());
    }
    require([[128; 2], [16; 2]].contains(&slice.block), "the library's blocks are 128x128, 16x16, 1x32 and 32x1")?;
    require(dtype == Dtype::F32, "the library keeps the amax of a square block in f32")?;
    let function = if slice.block[0] == 128 {
        "nvte_fp8_block_scaling_compute_partial_amax"
    } else {
        "nvte_nvfp4_2d_compute_partial_amax"
    };
    run.call(function, [args![amax = run.data(tensor::AMAX)], square_slice(run, problem, slice)].concat())
}

pub fn cast(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let (slice, dtype) = (Slice::of(problem), problem.dtype(tensor::Y));
    let Some(own) = MX_BLOCKS.iter().position(|&block| block == slice.block) else {
        require(slice.block == [128; 2], "the library casts slices to FP8 in blocks of 128x128, 1x32 and 32x1")?;
        // The function writes whole rows of a block, and so takes its slice to lie within the whole matrix.
        let own_place = move |i: usize| i.checked_sub(slice.start).filter(|&place| place < slice.length);
        let whole = run.substitute(tensor::Y, &[problem[dim::ROWS] * slice.cols], own_place)?;
        let own = args![
            out = whole.element(slice.start).shaped(&[slice.length]),
            scale = run.data(tensor::SCALE),
            out_dtype = dtype
        ];
        return run.call("nvte_fp8_block_scaling_partial_cast", [own, square_slice(run, problem, slice)].concat());
    };
    require(problem[param::POW2], "MXFP8's scales are powers of two")?;
    let shapes = mx_shapes(problem);
    let (shape, place) = (shapes[own], unpadded(slice, shapes[own][1]));
    // It takes the inverse of each scale, as the byte of an E8M0.
    let inverses = run.derived("inverse scales", Dtype::U8, &shape, move |inputs| {
        Tensor::from_codes(Dtype::U8, &shape, |i| {
            place(i).map_or(127, |at| 254 - (inputs[tensor::SCALE].code(at) >> 23))
        })
    })?;
    let other =
        (run.scratch("other copy", dtype, &[slice.length])?, run.zeroed("other scales", Dtype::U8, &shapes[1 - own])?);
    let mut copies = [(run.data(tensor::Y).expect("the op has `y`"), inverses), other];
    copies.rotate_left(own);
    let [rowwise, colwise] = copies;
    let own = args![
        output_rowwise = rowwise.0,
        scale_inv_rowwise = rowwise.1,
        output_colwise = colwise.0,
        scale_inv_colwise = colwise.1
    ];
    run.call("nvte_mxfp8_scaling_partial_cast", [own, mx_slice(run, problem, slice)].concat())
}
