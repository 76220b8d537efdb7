//! The plan of the cast stage, which `kernels/common/cast.h` appends to any elementwise source.

use std::fmt::Display;

use te_check_references::ops::cast::{Direction, Names};
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::scaling::{Recipe, ScaleLayout, groups};
use te_check_references::{Dtype, Problem};

use super::scales::blocks_type;
use super::{Args, Launcher, NamedKernel, Stop, View, clear, finish_group_sums};
use crate::arch::Feature;

/// A `Cast` kernel: its file, its name, its types before the output's, and its `Source` fields.
pub struct Source<'a> {
    pub file: &'a str,
    pub kernel: &'a str,
    pub types: &'a [&'a dyn Display],
    pub fields: Args,
}

/// One cast kernel, and the matrix that it works on.
pub struct Stage<'a> {
    problem: &'a Problem,
    kernel: NamedKernel,
    /// The dtype of the output.
    out: Dtype,
    pub fields: Args,
    /// The rows of each group, and the input that tells the kernel so.
    pub groups: (Vec<usize>, View),
}

/// Where a cast writes. What is absent is left out.
#[derive(Clone, Copy, Default)]
pub struct Targets {
    /// Row-wise, then column-wise.
    pub data: [View; 2],
    pub scale_inv: [View; 2],
    pub amax: [View; 2],
    pub scale: View,
    pub partial_sums: View,
    pub layout_report: View,
}

/// The amax of each copy. The column-wise one shares the row-wise one's, unless it is transformed.
pub fn amaxes(run: &Launcher) -> [View; 2] {
    [run.view(tensor::AMAX), run.view(tensor::AMAX_T).or(run.view(tensor::AMAX))]
}

pub fn launch(run: &mut Launcher, problem: &Problem, source: Source, names: Names) -> Result<(), Stop> {
    Stage::new(run, problem, source, names)?.launch_all(run, names)
}

impl<'a> Stage<'a> {
    pub fn new(run: &mut Launcher, problem: &'a Problem, source: Source, names: Names) -> Result<Self, Stop> {
        let (out, blocks) = (problem.dtype(names.rowwise), blocks_type(Recipe::of(problem)));
        let kernel = run.kernel(source.file, source.kernel, &[source.types, &[&out, &blocks]].concat())?;
        let sizes = groups(problem, problem[dim::ROWS]).iter().map(|rows| rows.len()).collect();
        Ok(Self { problem, kernel, out, fields: source.fields, groups: (sizes, run.view(tensor::GROUPS)) })
    }

    /// Writes all of the problem's own outputs.
    pub fn launch_all(&self, run: &mut Launcher, names: Names) -> Result<(), Stop> {
        let (cols, bands) = (self.problem[dim::COLS], self.groups.0.iter().map(|&rows| self.kernel.bands(rows)));
        let mut to = Targets {
            data: [names.rowwise, names.colwise].map(|name| run.view(name)),
            scale_inv: [tensor::SCALE_INV, tensor::SCALE_INV_T].map(|name| run.view(name)),
            amax: amaxes(run),
            scale: run.view(tensor::SCALE),
            partial_sums: View::default(),
            layout_report: run.view(tensor::SCALE_LAYOUT),
        };
        if run.view(tensor::DBIAS).is_present() {
            to.partial_sums = run.staging.workspace("partial dbias", Dtype::F32, bands.clone().sum(), cols)?;
        }
        match Recipe::of(self.problem) {
            Recipe::Delayed => self.launch_tiles(run, to)?,
            Recipe::Current => self.launch_current(run, to)?,
            Recipe::PerRow => self.launch_by_line(run, to)?,
            _ => self.launch_blocks(run, to)?,
        }
        if !to.partial_sums.is_present() {
            return Ok(());
        }
        finish_group_sums(run, to.partial_sums, bands, cols, self.problem.dtype(tensor::X))
    }

    /// Appends `Extent`, and then whatever `finish` does.
    fn launch_over_groups(&self, run: &mut Launcher, args: Args, finish: impl Fn(Args) -> Args) -> Result<(), Stop> {
        let ((sizes, view), cols) = (&self.groups, self.problem[dim::COLS]);
        let blocks = sizes.iter().map(|&rows| self.kernel.tiles(rows, cols)).sum();
        run.launch(&self.kernel, blocks, finish(args.size(sizes.iter().sum()).size(cols).pointer(*view)))
    }

    fn with_scale_rule(&self, args: Args) -> Args {
        args.float(self.problem[param::AMAX_EPSILON]).int(self.problem[param::POW2])
    }

    fn launch_tiles(&self, run: &mut Launcher, to: Targets) -> Result<(), Stop> {
        let args = self.fields.clone().matrix(to.data[0]).matrix(to.data[1]).pointer(to.scale).pointer(to.amax[0]);
        self.launch_over_groups(
            run,
            args.pointer(to.scale_inv[0]).matrix(to.partial_sums).pointer(run.view(tensor::NOOP)),
            |args| args,
        )
    }

    /// The values are computed twice, which costs less than storing them in f32.
    fn launch_current(&self, run: &mut Launcher, to: Targets) -> Result<(), Stop> {
        self.launch_tiles(run, Targets { amax: to.amax, ..Targets::default() })?;
        let count = self.groups.0.len();
        let (scale, kernel) = (
            run.staging.workspace("scale", Dtype::F32, 1, count)?,
            run.kernel("recipe.cu", "CurrentScale", &[&self.out])?,
        );
        run.launch(
            &kernel,
            kernel.bands(count),
            self.with_scale_rule(Args::default().pointer(to.amax[0]).pointer(scale).size(count)),
        )?;
        self.launch_tiles(run, Targets { scale, amax: Default::default(), ..to })
    }

    /// No output holds the amax of each line, so they go into scratch memory.
    fn launch_by_line(&self, run: &mut Launcher, mut to: Targets) -> Result<(), Stop> {
        // A gated gradient has twice the problem's columns.
        let lines = [self.problem[dim::ROWS], self.groups.0.len() * 2 * self.problem[dim::COLS]];
        for &direction in Direction::of(self.problem) {
            let (amax, lines) = (&mut to.amax[direction as usize], lines[direction as usize]);
            *amax = run.staging.workspace("each line's amax", Dtype::F32, 1, lines)?;
            clear(run, *amax, Dtype::F32.bytes(lines))?;
        }
        self.launch_blocks(run, to)
    }

    /// Appends `ExponentRule`.
    fn with_exponent_rule(&self, args: Args) -> Args {
        let half_step = 1 << (22 - self.out.format().map_or(0, |format| format.fraction_bits()));
        match self.problem[param::SCALE_ROUNDING] {
            "ceil" => args.int(true).int(0),
            "usual" => args.int(self.out != Dtype::E2m1).int(0),
            rule => args.int(false).int(if rule == "even" { half_step } else { 0 }),
        }
    }

    pub fn launch_blocks(&self, run: &mut Launcher, to: Targets) -> Result<(), Stop> {
        let (problem, recipe) = (self.problem, Recipe::of(self.problem));
        // Left to choose, it swizzles where the matrix cores would want that.
        let preferred = if run.job.hardware.has(Feature::Mxfp8) { ScaleLayout::Swizzled } else { ScaleLayout::Padded };
        let layout = problem[param::SCALE_LAYOUT].parse().unwrap_or(preferred);
        if layout == ScaleLayout::Swizzled {
            for scales in Direction::of(problem).iter().map(|&direction| to.scale_inv[direction as usize]) {
                clear(run, scales, scales.stride)?;
            }
        }

        let spaced = layout == ScaleLayout::Logical && self.groups.0.len() == 1;
        let args = (0..2).fold(self.fields.clone(), |args, copy| {
            let scales = to.scale_inv[copy];
            args.matrix(to.data[copy])
                .pointer(scales)
                .size(if spaced { scales.stride } else { 0 })
                .pointer(to.amax[copy])
        });
        let args = args
            .matrix(to.partial_sums)
            .pointer(run.view(tensor::NOOP))
            .pointer(to.layout_report)
            .pointer(run.view(tensor::RNG_STATE));
        let square = matches!(recipe, Recipe::Block2d | Recipe::Nvfp4Tiles | Recipe::Mxfp8Tiles);
        let hadamard = recipe.is_nvfp4() && problem[param::HADAMARD];
        [true, false]
            .into_iter()
            .filter(|&measure| !measure || recipe.is_nvfp4() || recipe == Recipe::PerRow)
            .try_for_each(|measure| {
                let options = |args| {
                    self.with_exponent_rule(self.with_scale_rule(args))
                        .int(layout as i32)
                        .int(square)
                        .int(hadamard)
                        .int(measure)
                };
                self.launch_over_groups(run, args.clone(), options)
            })
    }
}
