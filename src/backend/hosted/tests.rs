//! The modes `graph` and `huge` can each fail. Huge is scaled down here, with an offset of 16 bits for one of 32.

use te_check_references::{Problem, Tensors};

use super::*;
use crate::backend::emu::Emu;
use crate::backend::trials::{Order, Poison};
use crate::suite::Suites;

const TRIAL: Trial = Trial { poison: Poison::Finite, order: Order::Forward };

fn with_job<T>(id: &str, work: impl FnOnce(&Job) -> T) -> T {
    let problem: Problem = format!("{id}/normal/s0").parse().unwrap();
    let (inputs, arch) = (problem.inputs().unwrap(), Suites::load_archs(&[]).unwrap().arch("sm90").unwrap());
    work(&Job {
        problem: &problem,
        inputs: &inputs,
        hardware: &arch.hardware,
        samples: 0,
        device_staging: None,
        announce: &|_| {},
    })
}

#[test]
fn a_host_read_in_the_launch_path_goes_stale_in_a_graph() {
    let count = |job: &Job| usize::from(job.inputs["x"].bytes()[0]);
    let writes_what_its_input_says = |job: &Job| {
        let (sources, mut loaded) = (Sources::built_in(), Loaded::new());
        let computed = Staging::compute(&mut Emu::open().unwrap(), job, TRIAL, |staging, job| {
            let y = staging.view("y");
            plans::clear(&mut Launcher::new(job, staging, &sources, &mut loaded), y, count(job))
        });
        computed.ok().unwrap().outputs["y"].bytes().iter().filter(|&&byte| byte == 0).count() == count(job)
    };
    let right = ["eager", "graph"]
        .map(|mode| with_job(&format!("transpose/bf16/16x16/mode={mode}"), writes_what_its_input_says));
    assert_eq!(right, [true, false]);
}

fn computed(id: &str, sources: Sources) -> (Tensors, Vec<String>) {
    let mut hosted = Hosted { huge_elements: 1 << 16, ..Hosted::new(Box::new(Emu::open().unwrap()), sources) };
    let Computed { outputs, failures } =
        with_job(id, |job| hosted.compute(job, TRIAL).map_err(|stop| format!("{stop:?}")).unwrap());
    (outputs, failures.into_iter().map(|failure| failure.message).collect())
}

#[test]
fn copies_give_what_the_small_problem_gives_unless_an_offset_wraps() {
    for problem in ["transpose/bf16/37x53/", "permute/bf16/37x53/", "quantize/bf16/32x96/recipe=mxfp8,direction=both,"]
    {
        let [eager, huge] =
            ["eager", "huge"].map(|mode| computed(&format!("{problem}mode={mode}"), Sources::built_in()));
        assert_eq!(eager, huge, "{problem}");
    }
    let mut wrapping = Sources::built_in();
    wrapping.replace("softmax.cu", "args.x.at(row, 0)", "args.x.data + static_cast<u16>(row * args.x.stride)").unwrap();
    let [eager, huge] =
        ["eager", "huge"].map(|mode| computed(&format!("softmax_fwd/bf16/1x1x7x300/mode={mode}"), wrapping.clone()));
    assert!(eager.1.is_empty() && eager.0 != huge.0 && huge.1[0].contains("copy 32 of 33 differs"), "{:?}", huge.1);
}
