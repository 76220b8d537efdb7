//! Makes the inputs `o` and `lse` of the backward pass on the device, with the bits that the CPU would give them.
//!
//! The two sum in different orders, which can change a rounding only next to a tie. The device lists those elements, and
//! the CPU computes their blocks itself. It also computes a few blocks that the seed picks, to check the device.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::pass::{Direction, Expected, Pass};
use super::rejudge::locate;
use crate::device::{Halt, Kernel, Lender, Screen, Session};
use crate::fill::Random;
use crate::number::pow2;
use crate::ops::attention::context::Context;
use crate::ops::attention::head::{BLOCK_QUERIES, Group};
use crate::ops::attention::saved::runs;
use crate::ops::attention::settings::AttentionSettings;
use crate::{Fill, Problem, Role, Tensor, TensorSpec, Tensors, args};

/// The two exact values differ by less than this part of the radius that f32 arithmetic has. It is 16 times what f64 loses.
const DOUBT: f64 = pow2(-25);
const MOST_DOUBTFUL: usize = 1024;
const PICKED: usize = 2;

/// Gives both when `o` is asked for, or neither.
pub fn saved(problem: &Problem, spec: &TensorSpec, earlier: &Tensors, lender: &dyn Lender) -> Tensors {
    if spec.name != "o" || problem.fill == Fill::Poisoned {
        return Tensors::new();
    }
    let (context, screen) =
        (Context::new(AttentionSettings::of(problem), earlier, None), Screen { lender, seed: problem.key("o") });
    let specs = [spec.clone(), context.settings.lse_spec(Role::In)];
    let made = super::check(&context).and_then(|()| {
        let rounded = screen.borrow(|session| {
            let pass = Pass::run(session, &context, Direction::Forward)?;
            specs.iter().map(|spec| round(session, spec, pass.expected[spec.name])).collect::<Result<Vec<_>, _>>()
        })?;
        let settled =
            specs.par_iter().zip(rounded).map(|(spec, rounded)| settle(&context, spec, rounded, Random(screen.seed)));
        settled.collect()
    });
    made.inspect_err(|halt| screen.report(halt)).unwrap_or_default()
}

struct Rounded {
    bytes: Vec<u8>,
    doubtful: BTreeSet<usize>,
}

fn round(
    session: &mut Session,
    spec: &TensorSpec,
    Expected { values, radii, len, .. }: Expected,
) -> Result<Rounded, Halt> {
    let (target, list) = (session.allocate::<u8>(spec.bytes())?, session.zeros(1 + MOST_DOUBTFUL)?);
    let args = args![values, radii, spec.dtype.format().expect("a float"), DOUBT, target, len, list, MOST_DOUBTFUL];
    session.launch_over(&Kernel::new("tensors.cu", "RoundExact"), len, args)?;
    let list = session.read(list, |bytes| u64::from_le_bytes(bytes) as usize)?;
    let doubtful = list[1..].get(..list[0]).ok_or_else(|| Halt::declined("many of its values lie next to a tie"))?;
    Ok(Rounded { doubtful: doubtful.iter().copied().collect(), bytes: session.bytes(target)? })
}

/// Replaces the doubtful elements, and checks all others in their blocks.
fn settle(
    context: &Context,
    spec: &TensorSpec,
    mut rounded: Rounded,
    random: Random,
) -> Result<(String, Tensor), Halt> {
    let picked = (0..PICKED).map(|turn| random.below(turn, spec.elements()));
    let mut blocks = BTreeMap::<_, BTreeSet<_>>::new();
    for vector in
        rounded.doubtful.iter().copied().chain(picked).filter_map(|index| locate(context, spec.name, index).ok())
    {
        blocks.entry((vector.sequence, vector.head)).or_default().insert(vector.token / BLOCK_QUERIES * BLOCK_QUERIES);
    }
    let of_head = |((sequence, head), firsts): ((usize, usize), BTreeSet<usize>)| {
        let group = Group::new(context, &context.sequences[sequence], head / context.settings.group());
        let (head, queries) = (group.head(head), group.sequence.queries.len());
        let of_block = |first: usize| runs(spec.name, &head, &head.block(first..queries.min(first + BLOCK_QUERIES)));
        firsts.into_iter().flat_map(of_block).collect::<Vec<_>>()
    };
    let size = spec.dtype.bytes(1);
    for (start, values) in blocks.into_par_iter().flat_map_iter(of_head).collect::<Vec<_>>() {
        let own = Tensor::from_fn(spec.dtype, &[values.len()], |i| values[i]);
        for (index, own) in (start..).zip(own.bytes().chunks(size)) {
            let made = &mut rounded.bytes[index * size..][..size];
            if made != own && !rounded.doubtful.contains(&index) {
                return Err(Halt::Disagrees(format!(
                    "they give element {index} of the input `{}` different bits",
                    spec.name
                )));
            }
            made.copy_from_slice(own);
        }
    }
    Ok((spec.name.to_owned(), Tensor::from_bytes(spec.dtype, &spec.shape, rounded.bytes)))
}
