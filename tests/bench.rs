//! `bench`. The stand-in GPU's events count a millisecond for each kernel, so no test here depends on a clock.

mod common;

use common::{Scratch, assert_mentions};

#[test]
fn it_refuses_to_time_the_cpu() {
    let ran = Scratch::new().run("bench --backend emu --arch sm90").expect(2);
    assert_mentions(&ran.stderr, &["bench needs a GPU", "sm90/emu"]);
}

mod on_a_stand_in {
    use serde_json::{Value, json};

    use super::common::hip::{GFX942, machine};
    use super::common::{Ran, STORE};
    use super::*;

    const TRANSPOSE: &str = "--case transpose/f32/1x1/normal/s0/gfx942/hip";

    fn bench(scratch: &Scratch, variables: &str, arguments: &str) -> Ran {
        scratch.run_with(&format!("{} {variables}", machine(&[GFX942])), &format!("bench --samples 3 {arguments}"))
    }

    fn cases(ran: &Ran) -> Vec<Value> {
        serde_json::from_str::<Value>(&ran.stdout).unwrap()["cases"].as_array().unwrap().clone()
    }

    /// A program that transposes one element, and gives this answer to `time`.
    fn adapter(scratch: &Scratch, times: bool, seconds: &str) {
        let times = if times { "True" } else { "False" };
        let program = format!(
            "#!/usr/bin/env python3
import json, sys
for request in map(json.loads, sys.stdin):
    reply = dict(reply='ready', protocol=1, device='a script', gpu=True, times={times})
    if request['request'] == 'time':
        reply = dict(reply='timed', seconds={seconds})
    if request['request'] == 'run':
        with open(request['memory']['path'], 'r+b') as memory:
            x, y = (tensor['offset'] for tensor in request['tensors'])
            memory.seek(x); element = memory.read(4); memory.seek(y); memory.write(element)
        reply = dict(reply='done')
    print(json.dumps(reply), flush=True)
"
        );
        scratch.write_program("kernel", program);
    }

    #[test]
    fn it_counts_the_work_and_times_every_launch_of_a_case_between_events() {
        let scratch = Scratch::new();
        let suite = "tests:
  - {op: gemm, dtype: f32, shape: 4x6x8}
  - {op: attention_fwd, shape: 1x4x4x2x8, params: {mask: causal, inference: true}}
  - {op: linear_bwd, shape: 16x16x16}";
        let ran =
            bench(scratch.write("suite.yaml", suite), "STAND_IN_LOG=calls", "--suite suite.yaml --json").expect(0);
        let [gemm, attention, layer] = &cases(&ran)[..] else { panic!("{}", ran.stdout) };
        assert_eq!([&gemm["flops"], &gemm["bytes"]], [2 * 4 * 6 * 8, 4 * (24 + 48 + 32)]);
        assert_eq!(gemm["samples"], json!([0.001, 0.001, 0.001]));
        assert_eq!(attention["flops"], 2 * (1 + 2 + 3 + 4) * 2 * (8 + 8));
        assert!(layer["seconds"].as_f64().unwrap() >= 0.002);
        assert!(gemm["share_of_ceiling"].as_f64().is_some_and(|share| share > 0.0 && share < 1.0));
        let calls = scratch.read("calls");
        assert_eq!(calls.matches("hipEventCreate").count(), calls.matches("hipEventDestroy").count());
    }

    #[test]
    fn a_suite_of_rules_alone_keeps_the_large_shapes() {
        let scratch = Scratch::new();
        scratch.write("rules.yaml", "policies: {when: {arch: gfx942}, skip: true, reason: too slow here}");
        let large = scratch.run("list --filter bench --arch gfx942 --backend hip").expect(0).stdout.lines().count();
        let ran = bench(&scratch, "", "--suite rules.yaml").expect(2);
        assert_mentions(&ran.stdout, &[&format!("judging {large} cases")]);
    }

    #[test]
    fn backends_stand_beside_each_other_and_an_adapter_times_itself() {
        let (scratch, arguments) = (Scratch::new(), format!("{TRANSPOSE} --backend hip --adapter kernel"));
        adapter(&scratch, true, "[0.003, 0.009, 0.004]");
        let ran = bench(&scratch, "", &arguments).expect(0);
        assert_mentions(&ran.stdout, &["4.000 ms", "150%", "4.00 of adapter", "0.25 of hip", "ceiling (a copy)"]);
        for (times, seconds, why) in [(false, "[]", "does not time"), (true, "[1, 0, 1]", "one positive time")] {
            adapter(&scratch, times, seconds);
            assert_mentions(&bench(&scratch, "", &arguments).expect(0).stdout, &["not timed on adapter", why]);
        }
    }

    #[test]
    fn a_case_that_fails_is_not_timed_and_a_broken_event_is_named() {
        let scratch = Scratch::new();
        scratch.write("suite.yaml", "tests: {op: dequantize, shape: 20x77}");
        scratch.patch_kernel("quantize.cu", STORE, &format!("values[0] += 1; {STORE}"));
        let ran = bench(&scratch, "STAND_IN_LOG=calls", "--suite suite.yaml --kernels kernels").expect(1);
        assert_mentions(&ran.stdout, &["FAIL dequantize", "not timed on hip: fail"]);
        assert!(!scratch.read("calls").contains("hipEvent"));

        let ran = bench(&scratch, "STAND_IN_FAIL=hipEventRecord=1", TRANSPOSE).expect(2);
        assert_mentions(&ran.stdout, &["timing the graph failed with hipErrorInvalidValue"]);
        assert_mentions(&ran.stderr, &["no case was timed"]);
    }
}
