//! Replays matrix-core steps that were recorded on a GPU.
//!
//! A line is `a... | b... | c | d` for one `d = a . b + c`, with each number as an f32 word in hexadecimal.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use te_check_references::{Dtype, Tensor};

use super::{explained, instruction_for};
use crate::arch::Hardware;
use crate::backend::{Instruction, MatrixSteps, Step};

pub struct Replayed {
    pub steps: usize,
    /// The line of each step that gave other bits, with what it gave and what was recorded.
    pub differing: Vec<(usize, f32, f32)>,
}

/// The step, and its recorded result.
fn read(line: &str, instruction: Instruction) -> Result<(Step, f32)> {
    let number = |word| {
        u32::from_str_radix(word, 16)
            .map(f32::from_bits)
            .with_context(|| format!("`{word}` is no f32 word in hexadecimal"))
    };
    let parts: Vec<Vec<f32>> =
        line.split('|').map(|part| part.split_whitespace().map(number).try_collect()).try_collect()?;
    let [a, b, c, d] = &parts[..] else { bail!("expected `a... | b... | c | d`") };
    let ([c], [d]) = (&c[..], &d[..]) else { bail!("`c` and `d` must be one word each") };
    let (Instruction { dtype, .. }, depth) = (instruction, instruction.depth());
    ensure!(a.len() == b.len() && a.len() <= depth, "`a` and `b` must have the same length, of at most {depth}");
    let is_foreign =
        |&&value: &&f32| Tensor::from_fn(dtype, &[1], |_| value.into()).value(0) != f64::from(value) && !value.is_nan();
    if let Some(value) = a.iter().chain(b).find(is_foreign) {
        bail!("{value} is no {dtype} number");
    }
    let [a, b] = [a, b].map(|vector| vector.iter().copied().map(f64::from).collect());
    Ok((Step { a, b, c: *c }, *d))
}

pub fn replay(steps: &mut MatrixSteps, hardware: &Hardware, dtype: Dtype, path: &Path) -> Result<Replayed> {
    let instruction = instruction_for(dtype, hardware)
        .with_context(|| format!("{} has no instruction for {dtype}", hardware.name))?;
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty())
        .collect_vec();
    ensure!(!lines.is_empty(), "{} has no step", path.display());
    let read = |&(number, line): &(usize, &str)| {
        read(line, instruction).with_context(|| format!("{}:{number}", path.display()))
    };
    let (given, recorded): (Vec<_>, Vec<_>) = lines.iter().map(read).process_results(|all| all.unzip())?;
    let results = steps.run(hardware, instruction, &given).map_err(explained)?;
    let all = itertools::izip!(lines.iter().map(|(number, _)| *number), results, recorded);
    let differing =
        all.filter(|(_, got, recorded)| got.to_bits() != recorded.to_bits() && !(got.is_nan() && recorded.is_nan()));
    Ok(Replayed { steps: given.len(), differing: differing.collect() })
}
