//! Fused attention.

use te_check_references::ops::attention::{self, AttentionSettings, Cache, Format};
use te_check_references::ops::keys::{param, tensor};
use te_check_references::{Dtype, Mode, Problem, Tensor};

use crate::backend::parameters;
use crate::backend::te::arguments::{Arg, Args, args, if_any, named, usual, usual_unless};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part, absent};
use crate::backend::{Activity, Stop};

const FORWARD: &str = "nvte_fused_attn_fwd";
/// A function that came with the release in which `lse` began to come before the largest logit.
const WITH_LSE_AND_MAX: &str = "nvte_unswizzle_scaling_factors";
/// What the reports call the values of `NVTE_Fused_Attn_Backend`. Any other keeps its own name.
const PATHS: [(&str, &str); 3] =
    [("F16_max512_seqlen", "cuDNN for at most 512 tokens"), ("F16_arbitrary_seqlen", "cuDNN"), ("FP8", "cuDNN in FP8")];

struct Attention<'a> {
    settings: AttentionSettings<'a>,
    /// What all three functions are told.
    form: Args,
    /// What the forward and the backward function are told besides.
    call: Args,
    training: bool,
}

/// The enumerator in `NVTE_QKV_Layout`, such as `NVTE_BSHD_BS2HD`.
fn layout(problem: &Problem) -> Arg {
    let (format, packing) = (problem[param::FORMAT].to_uppercase(), problem[param::PACKING].to_uppercase());
    let packed = format!("{}{packing}", format.trim_end_matches("HD"));
    named(match packing.as_str() {
        _ if AttentionSettings::of(problem).is_paged() => format!("NVTE_Paged_KV_{format}_BSHD_BSHD"),
        "SEPARATE" => format!("NVTE_{format}_{format}_{format}"),
        "3HD" | "H3D" => format!("NVTE_{packed}"),
        _ => format!("NVTE_{format}_{packed}"),
    })
}

/// The enumerator in `NVTE_QKV_Format`. A function without such a parameter takes it from the layout.
fn format(problem: &Problem) -> Arg {
    usual(named(format!("NVTE_{}", problem[param::FORMAT].to_uppercase())))
}

fn no_format() -> Arg {
    usual(named("NVTE_QKV_Format_NOT_SET"))
}

impl<'a> Attention<'a> {
    fn new(run: &mut Run, problem: &'a Problem) -> Result<Self, Stop> {
        let settings = AttentionSettings::of(problem);
        let parameters::Attention { scale, dropout, window, bottom_right } = parameters::Attention::of(problem);
        require(problem[param::MASK] != "arbitrary", "fused attention takes no arbitrary mask")?;
        require(dropout == 0.0, "fused attention neither takes nor returns its dropout mask")?;
        let bias_fits = run.data(tensor::BIAS).is_none_or(|bias| bias.dtype == problem.dtype(tensor::Q));
        require(bias_fits, "fused attention reads `bias` in the type of `q`")?;
        require(problem[param::SOFTCAP] == 0.0, "fused attention has no soft cap")?;
        require(
            settings.dtype(attention::Operand::K) == problem.dtype(tensor::Q),
            "fused attention takes `k` and `v` in the type of `q`",
        )?;
        require(settings.format != Format::Bhsd || !settings.is_paged(), "fused attention takes no pages in `bhsd`")?;
        let largest = problem.get(param::MAX_LOGIT).unwrap_or("none");
        require(largest != "per_head", "the C API gives the largest logit of each query")?;
        let softmax = match problem[param::SINK] {
            "off_by_one" => named("NVTE_OFF_BY_ONE_SOFTMAX"),
            "learnable" => named("NVTE_LEARNABLE_SOFTMAX"),
            _ => usual(named("NVTE_VANILLA_SOFTMAX")),
        };
        let pages = settings.is_paged().then(|| Cache::of(problem));
        let is_packed = problem[param::PACKING] != "separate";
        require(settings.format != Format::Bhsd || !is_packed, "fused attention takes no packed `bhsd`")?;

        // A window that ends on the diagonal is a causal mask.
        let causal = window[1] == 0;
        let words =
            [(settings.has_lengths(), "PADDING_"), (causal, "CAUSAL_"), (causal && bottom_right, "BOTTOM_RIGHT_")];
        let mask: String = words.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        let form = args![
            qkv_layout = layout(problem),
            bias_type = named(match problem[param::BIAS_TYPE] {
                "post_scale" => "NVTE_POST_SCALE_BIAS",
                "alibi" => "NVTE_ALIBI",
                _ => "NVTE_NO_BIAS",
            }),
            attn_mask_type = named(format!("NVTE_{}MASK", if mask.is_empty() { "NO_" } else { &mask })),
            softmax_type = softmax,
            dropout = dropout,
            max_seqlen_q = settings.sq,
            max_seqlen_kv = pages.map_or(settings.sk, |pages| pages.pages_per_sequence * pages.page_size),
            window_size_left = window[0],
            window_size_right = window[1],
            return_max_logit = usual_unless(largest != "none", largest != "none"),
            cuda_graph = usual(problem.mode == Mode::Graph),
            bottom_right_diagonal = usual(bottom_right),
            deterministic = usual(problem.is_on(param::DETERMINISTIC)),
        ];

        let mut prefix_sums = |name, tokens: usize| {
            let full = Tensor::from_fn(Dtype::I32, &[settings.batch + 1], |i| (i * tokens) as f64);
            run.data(name).map_or_else(|| run.constant(name, full), Ok)
        };
        let (of_q, of_kv) =
            (prefix_sums(tensor::CU_SEQLENS_Q, settings.sq)?, prefix_sums(tensor::CU_SEQLENS_KV, settings.sk)?);
        let places =
            |padded, sums: &Data| (settings.format == Format::Thd).then(|| run.data(padded).unwrap_or(sums.clone()));
        let call = args![
            cu_seqlens_q_padded = places(tensor::CU_SEQLENS_Q_PADDED, &of_q),
            cu_seqlens_kv_padded = places(tensor::CU_SEQLENS_KV_PADDED, &of_kv).filter(|_| pages.is_none()),
            cu_seqlens_q = of_q,
            cu_seqlens_kv = of_kv,
            attn_scale = scale,
            o_format = format(problem),
            qkv_scale_inv_format = no_format(),
            bottom_right_diagonal = usual_unless(bottom_right && !causal, bottom_right),
        ];
        let training = settings.backward || !problem[param::INFERENCE];
        Ok(Self { settings, call: [call, form.clone()].concat(), form, training })
    }

    /// Asks which implementation the library will take, if any.
    fn choose(&self, run: &mut Run) -> Result<String, Stop> {
        let AttentionSettings { problem, heads, kv_heads, d, d_v, .. } = self.settings;
        let own = args![
            is_training = usual(self.training),
            q_dtype = problem.dtype(tensor::Q),
            kv_dtype = problem.dtype(tensor::Q),
            num_attn_heads = heads,
            num_gqa_groups = kv_heads,
            head_dim_qk = d,
            head_dim_v = d_v,
        ];
        let chosen = run.ask("nvte_get_fused_attn_backend", [own, self.form.clone()].concat())?;
        let name = run.library.api().name_of("NVTE_Fused_Attn_Backend", chosen.into()).unwrap_or("another");
        // From release 2.21 on, this function does not know pages. The forward function then refuses what it cannot take.
        if name == "NVTE_No_Backend" && self.settings.is_paged() {
            return Ok("cuDNN".to_owned());
        }
        require(name != "NVTE_No_Backend", "nvte_get_fused_attn_backend: no fused attention takes this problem")?;
        let name = name.trim_start_matches("NVTE_");
        Ok(PATHS.iter().find(|(own, _)| *own == name).map_or(name, |(_, path)| path).to_owned())
    }

    /// Without the axis that a packed tensor has.
    fn shape(&self, operand: attention::Operand) -> Vec<usize> {
        let settings = self.settings;
        let of_keys = matches!(operand, attention::Operand::K | attention::Operand::V);
        let ((tokens, heads), width) = (
            if of_keys { (settings.sk, settings.kv_heads) } else { (settings.sq, settings.heads) },
            settings.width(operand),
        );
        match settings.format {
            Format::Sbhd => vec![tokens, settings.batch, heads, width],
            Format::Bshd => vec![settings.batch, tokens, heads, width],
            Format::Bhsd => vec![settings.batch, heads, tokens, width],
            Format::Thd => vec![tokens, heads, width],
        }
    }

    /// Q, K and V, or their gradients. In a packed tensor each starts at its own first row.
    fn operands(&self, run: &Run, gradients: bool) -> [Operand; 3] {
        use attention::Operand::{K, Q, V};
        let one = |(operand, scale_inv)| {
            let place = self.settings.place(operand);
            let whole = run.data(if gradients { place.gradient } else { place.name });
            let is_cache = self.settings.is_paged() && operand != Q;
            let own = |whole: Data| {
                if is_cache { whole } else { whole.element(place.first * self.settings.d).shaped(&self.shape(operand)) }
            };
            Operand::from(whole.map(own)).with(Part::ScaleInv, run.data(scale_inv).filter(|_| !gradients))
        };
        [(Q, tensor::Q_SCALE_INV), (K, tensor::K_SCALE_INV), (V, tensor::V_SCALE_INV)].map(one)
    }

    /// The sinks as the library takes them. It wants zeros for the off-by-one softmax.
    fn sinks(&self, run: &mut Run) -> Result<Option<Data>, Stop> {
        let shape = [1, self.settings.heads, 1, 1];
        match self.settings.problem[param::SINK] {
            "off_by_one" => run.constant("sinks", Tensor::from_fn(Dtype::F32, &shape, |_| 0.0)).map(Some),
            _ => Ok(run.shaped(tensor::SINKS, &shape)),
        }
    }

    /// The C API leaves the gaps between sequences to its caller, and the library's own callers zero each output first.
    fn clear_gaps(&self, run: &mut Run, outputs: &[&str]) -> Result<(), Stop> {
        let outputs: Vec<_> =
            outputs.iter().filter(|_| self.settings.problem[param::GAPS]).filter_map(|name| run.data(name)).collect();
        outputs.into_iter().try_for_each(|output| run.call("nvte_zero_tensor", args![tensor = output]))
    }

    /// Runs the forward pass into `o`, and returns what it keeps for the backward pass.
    fn forward(&self, run: &mut Run, o: Operand, probabilities: Operand) -> Result<Vec<Operand>, Stop> {
        let rng_state = run.constant("rng_state", Tensor::from_codes(Dtype::I64, &[2], |_| 0))?;
        let (bias, [q, k, v]) = (run.data(tensor::BIAS), self.operands(run, false));
        let sinks = self.sinks(run)?;
        let own = args![
            Q = q,
            K = k,
            V = v,
            Bias = bias.clone(),
            SoftmaxOffset = if_any(sinks.clone()),
            S = probabilities,
            O = o,
            page_table_k = if_any(run.data(tensor::PAGE_TABLE)),
            page_table_v = if_any(run.data(tensor::PAGE_TABLE)),
            rng_state = rng_state.clone(),
            is_training = self.training,
        ];
        let args = |kept: Vec<Operand>, workspace: Arg| {
            [args![Aux_CTX_Tensors = Arg::Pack(kept), workspace = workspace], own.clone(), self.call.clone()].concat()
        };
        let (workspace, described) = run.query(FORWARD, &args(Vec::new(), Arg::Workspace))?;

        // It describes its statistics, then the state of its generator, and then the bias and the sinks.
        let statistics = described.iter().take_while(|data| data.dtype != Dtype::I64).count();
        let names: &[_] = match (run.spec(tensor::MAX_LOGIT), statistics) {
            // Before release 2.15 the largest logit came first, and then the sum of the exponentials.
            (Some(_), 2) if !run.library.has(WITH_LSE_AND_MAX) => &[tensor::MAX_LOGIT],
            (Some(_), 2) => &[tensor::LSE, tensor::MAX_LOGIT],
            (None, 1) if !self.settings.backward => &[tensor::LSE],
            _ => &[],
        };
        let (mut kept, mut given) = (Vec::new(), Vec::new());
        for (index, own) in described[..statistics].iter().enumerate() {
            let output = names.get(index).map(|name| self.statistic(run, name, own)).transpose()?.flatten();
            given.extend(output.as_ref().map(|_| names[index]));
            kept.push(output.map_or_else(|| run.scratch("statistics", own.dtype, &own.shape), Ok)?.into());
        }
        [tensor::LSE, tensor::MAX_LOGIT]
            .into_iter()
            .filter(|name| !given.contains(name))
            .for_each(|name| run.substitutes.leave_out(name));
        let others = [Some(rng_state.clone()), bias.clone(), sinks].into_iter().flatten();
        kept.extend(others.take(described.len() - statistics).map(Operand::from));
        let workspace = workspace.map(|asked| run.scratch("workspace", asked.dtype, &asked.shape)).transpose()?;
        run.call(FORWARD, args(kept.clone(), workspace.into()))?;
        Ok(kept)
    }

    /// The output `name`, if the statistics that the library describes are one f32 for each query.
    fn statistic(&self, run: &mut Run, name: &str, described: &Data) -> Result<Option<Data>, Stop> {
        let AttentionSettings { batch, heads, sq, format, .. } = self.settings;
        let shape = if format == Format::Thd { vec![sq, heads, 1] } else { vec![batch, heads, sq, 1] };
        match run.shaped(name, &shape).filter(|_| described.dtype == Dtype::F32 && described.shape == shape) {
            Some(_) if format == Format::Thd => {
                run.substitute(name, &shape, move |i| Some(i % heads * sq + i / heads)).map(Some)
            }
            output => Ok(output),
        }
    }
}

/// An FP8 tensor that the kernels keep to themselves, and that the caller only gives a scale and an amax for.
fn inner_tensor(run: &mut Run, is_fp8: bool, scale: f64) -> Result<Operand, Stop> {
    if !is_fp8 {
        return Ok(absent());
    }
    let mut scalar = |name, value: f64| run.constant(name, Tensor::from_fn(Dtype::F32, &[1], |_| value));
    let scaled =
        absent().with(Part::Scale, scalar("scale", scale)?).with(Part::ScaleInv, scalar("scale_inv", scale.recip())?);
    Ok(scaled.with(Part::Amax, run.zeroed("amax", Dtype::F32, &[1])?))
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let attention = Attention::new(run, problem)?;
    let (taken, mut o, is_fp8) =
        (attention.choose(run)?, Operand::from(run.data(tensor::O)), attention.settings.is_fp8());
    if is_fp8 {
        let amax = run.data(tensor::AMAX).map_or_else(|| run.zeroed("amax", Dtype::F32, &[1]), Ok)?;
        o = o.with(Part::Scale, run.data(tensor::O_SCALE)).with(Part::Amax, amax);
    }
    let probabilities = inner_tensor(run, is_fp8, problem[param::P_SCALE])?;
    attention.clear_gaps(run, &[tensor::O])?;
    attention.forward(run, o, probabilities)?;
    (run.job.announce)(Activity::Took(taken));
    Ok(())
}

/// It takes the statistics from the library's own forward pass, since each implementation keeps them its own way. It takes `o` from
/// there too, unless that is FP8 and so has the problem's scale.
pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let attention = Attention::new(run, problem)?;
    let (taken, is_fp8, shape) =
        (attention.choose(run)?, attention.settings.is_fp8(), attention.shape(attention::Operand::O));
    let own_o = run.scratch("o", problem.dtype(tensor::Q), &shape)?;
    let (own_o, probabilities) =
        (inner_tensor(run, is_fp8, 1.0)?.with(Part::Data, own_o), inner_tensor(run, is_fp8, problem[param::P_SCALE])?);
    let kept = attention.forward(run, own_o.clone(), probabilities.clone())?;
    let o = if is_fp8 {
        Operand::from(run.data(tensor::O)).with(Part::ScaleInv, run.data(tensor::O_SCALE_INV))
    } else {
        own_o
    };
    let spare_amax = is_fp8.then(|| run.zeroed("amax", Dtype::F32, &[1])).transpose()?;
    let scaled = |gradient: Operand| {
        gradient
            .with(Part::Scale, run.data(tensor::DQ_SCALE))
            .with(Part::Amax, run.data(tensor::AMAX).or(spare_amax.clone()))
    };
    let ([q, k, v], [dq, dk, dv]) = (attention.operands(run, false), attention.operands(run, true).map(scaled));
    let sinks = [1, attention.settings.heads, 1, 1];
    let dsinks = match problem[param::SINK] {
        "off_by_one" => Some(run.scratch("dsinks", Dtype::F32, &sinks)?),
        _ => run.shaped(tensor::DSINKS, &sinks),
    };
    attention.clear_gaps(run, &[tensor::DQ, tensor::DK, tensor::DV, tensor::DKV, tensor::DQKV])?;
    let own = args![
        Q = q,
        K = k,
        V = v,
        O = o,
        dO = Operand::from(run.data(tensor::DO)).with(Part::ScaleInv, run.data(tensor::DO_SCALE_INV)),
        S = probabilities,
        dP = inner_tensor(run, is_fp8, problem[param::DS_SCALE])?,
        Aux_CTX_Tensors = Arg::Pack(kept),
        dQ = dq,
        dK = dk,
        dV = dv,
        dBias = run.data(tensor::DBIAS),
        dSoftmaxOffset = if_any(dsinks),
        do_format = format(problem),
        dqkv_layout = usual(layout(problem)),
        do_scale_inv_format = no_format(),
        deterministic = problem[param::DETERMINISTIC],
        workspace = Arg::Workspace,
    ];
    run.call("nvte_fused_attn_bwd", [own, attention.call].concat())?;
    (run.job.announce)(Activity::Took(taken));
    Ok(())
}
