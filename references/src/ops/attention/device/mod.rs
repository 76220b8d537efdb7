//! Attention on a [device](crate::device). Its formula would hold every score with 32 samples, so it has kernels of its own,
//! in `kernels/attention.cu`. They work out the same bound as the CPU, for a band of queries at a time.

mod heads;
mod pass;
mod rejudge;
mod saved;

use self::pass::{Direction, Pass};
pub(super) use self::saved::saved;
use super::context::{Context, StoredP};
use super::paging;
use super::settings::AttentionSettings;
use crate::device::{Halt, Screen, Survey};
use crate::ops::ranks::ranks;
use crate::problem::Window;
use crate::verdict::Comparison;
use crate::{Problem, Role, Tensors};

/// Declines the settings that the kernels lack.
fn check(context: &Context) -> Result<(), Halt> {
    let (settings, problem) = (context.settings, context.settings.problem);
    let is_blind = |sequence: &super::Sequence| match sequence.queries.len() {
        0 => !sequence.keys.is_empty(),
        queries => [0, queries - 1].iter().any(|&query| settings.band(sequence, query..query + 1).is_empty()),
    };
    Halt::decline_any([
        (settings.dropout() > 0.0, "the device has no dropout"),
        (problem.choice("mask") == "arbitrary", "the device has no arbitrary mask"),
        (problem.choice("bias_type") == "post_scale", "the device has no `bias`"),
        (settings.backward && settings.is_fp8(), "the device has no FP8 backward pass"),
        (ranks(problem) > 1, "its sums are taken rank by rank"),
        (problem.tensors()?.iter().any(|spec| spec.elements() == 0), "a tensor is empty"),
        (context.sequences.iter().any(is_blind), "a query sees no key, or a sequence has only keys"),
    ])
}

pub(super) fn screen(problem: &Problem, inputs: &Tensors, own: &Comparison, screen: &Screen) -> Result<(), Halt> {
    let (settings, mut outputs) = (AttentionSettings::of(problem), Vec::new());
    for spec in problem.tensors()?.iter().filter(|spec| spec.role != Role::In && own.returned(spec.name).is_some()) {
        if !["o", "lse", "dq", "dk", "dv", "dkv", "dqkv"].contains(&spec.name) {
            return Err(Halt::declined(format!("the device does not judge `{}`", spec.name)));
        }
        outputs.push(Survey::check(spec.name, own).map(|_| spec.name)?);
    }
    let unpaged = settings.is_paged().then(|| paging::unpaged(settings, inputs));
    let mut context = Context::new(settings, unpaged.as_ref().unwrap_or(inputs), Some(own.precision()));
    check(&context)?;

    let try_model = |context: &Context| {
        let (surveys, figures) = screen.borrow(|session| {
            let pass =
                Pass::run(session, context, if settings.backward { Direction::Backward } else { Direction::Forward })?;
            let survey = |&name: &&'static str| {
                let (expected, mut survey) = (pass.expected[name], Survey::new(session, name, own, screen)?);
                let window = Window::whole((expected.len / expected.width, expected.width));
                survey.add(session, &expected.bounds(), window, [1, expected.width]).map(|()| survey)
            };
            Ok((outputs.iter().map(survey).collect::<Result<Vec<_>, _>>()?, pass.figures))
        })?;
        Screen::settle(own, &surveys, &|tiles| Ok(rejudge::tiles(context, &figures, own, tiles)))
    };
    match try_model(&context) {
        // The CPU would take this second look too.
        Err(Halt::Declined(_)) if settings.backward && context.stored_p == StoredP::No => {
            context.stored_p = StoredP::Yes;
            try_model(&context)
        }
        result => result,
    }
}
