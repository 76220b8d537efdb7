//! Padding, unpadding and sorting groups of rows. One kernel serves them all.

use te_check_references::Problem;
use te_check_references::ops::keys::{dim, param, tensor};
use te_check_references::ops::regroup::{moved, padded_sizes};

use super::{Args, Launcher, Stop, View};

pub fn move_groups(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let (rows, is_backward) = (padded_sizes(problem).iter().sum(), problem.op.traits().is_backward);
    for (index, names) in moved(problem).into_iter().enumerate() {
        // The probabilities move as a matrix of one column.
        let (bits, cols) = if index == 0 { (problem.dtype(names[0]).bits(), problem[dim::COLS]) } else { (32, 1) };
        let mut views =
            names.map(|name| if index == 0 { run.view(name) } else { View { stride: 1, ..run.view(name) } });
        views.rotate_left(is_backward.into());
        let kernel = run.kernel("regroup.cu", "MoveGroups", &[&format_args!("u{bits}")])?;
        let args = Args::default()
            .matrix(views[0])
            .matrix(views[1])
            .pointer(run.view(tensor::GROUPS))
            .pointer(run.view(tensor::ORDER));
        let args = args.size(rows).size(cols).size(problem.get(param::ALIGN).unwrap_or(1) as usize);
        run.launch(&kernel, kernel.bands(rows), args.int(is_backward))?;
    }
    Ok(())
}
