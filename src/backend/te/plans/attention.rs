//! Fused attention.

use te_check_references::ops::attention::{self, AttentionSettings, Format};
use te_check_references::ops::keys::{param, tensor};
use te_check_references::{Dtype, Mode, Problem, Tensor};

use crate::backend::parameters;
use crate::backend::te::arguments::{Arg, Args, args, named, usual, usual_unless};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part, absent};
use crate::backend::{Activity, Stop};

const FORWARD: &str = "nvte_fused_attn_fwd";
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
            softmax_type = usual(named("NVTE_VANILLA_SOFTMAX")),
            dropout = dropout,
            max_seqlen_q = settings.sq,
            max_seqlen_kv = settings.sk,
            window_size_left = window[0],
            window_size_right = window[1],
            return_max_logit = usual(false),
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
        let places = |sums: &Data| (settings.format == Format::Thd).then(|| sums.clone());
        let call = args![
            cu_seqlens_q_padded = places(&of_q),
            cu_seqlens_kv_padded = places(&of_kv),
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
            let data = whole.map(|whole| whole.element(place.first * self.settings.d).shaped(&self.shape(operand)));
            Operand::from(data).with(Part::ScaleInv, run.data(scale_inv))
        };
        [(Q, tensor::Q_SCALE_INV), (K, tensor::K_SCALE_INV), (V, tensor::V_SCALE_INV)].map(one)
    }

    /// Runs the forward pass into `o`, and returns what it keeps for the backward pass.
    fn forward(&self, run: &mut Run, o: Operand, probabilities: Operand) -> Result<Vec<Operand>, Stop> {
        let rng_state = run.constant("rng_state", Tensor::from_codes(Dtype::I64, &[2], |_| 0))?;
        let (bias, [q, k, v]) = (run.data(tensor::BIAS), self.operands(run, false));
        let own = args![
            Q = q,
            K = k,
            V = v,
            Bias = bias.clone(),
            SoftmaxOffset = usual(absent()),
            S = probabilities,
            O = o,
            page_table_k = usual(absent()),
            page_table_v = usual(absent()),
            rng_state = rng_state.clone(),
            is_training = self.training,
        ];
        let args = |kept: Vec<Operand>, workspace: Arg| {
            [args![Aux_CTX_Tensors = Arg::Pack(kept), workspace = workspace], own.clone(), self.call.clone()].concat()
        };
        let (workspace, described) = run.query(FORWARD, &args(Vec::new(), Arg::Workspace))?;

        // It describes its statistics, then the state of its generator, and then the bias.
        let statistics = described.iter().take_while(|data| data.dtype != Dtype::I64).count();
        let lse = if statistics == 1 && !self.settings.backward { self.lse(run, &described[0])? } else { None };
        if lse.is_none() {
            run.substitutes.leave_out(tensor::LSE);
        }
        let mut kept = Vec::new();
        for own in &described[..statistics] {
            kept.push(lse.clone().map_or_else(|| run.scratch("statistics", own.dtype, &own.shape), Ok)?.into());
        }
        kept.extend(
            [Some(rng_state.clone()), bias.clone()].into_iter().take(described.len() - statistics).map(Operand::from),
        );
        let workspace = workspace.map(|asked| run.scratch("workspace", asked.dtype, &asked.shape)).transpose()?;
        run.call(FORWARD, args(kept.clone(), workspace.into()))?;
        Ok(kept)
    }

    /// The output `lse`, if the statistics are one f32 for each query.
    fn lse(&self, run: &mut Run, described: &Data) -> Result<Option<Data>, Stop> {
        let AttentionSettings { batch, heads, sq, format, .. } = self.settings;
        let shape = if format == Format::Thd { vec![sq, heads, 1] } else { vec![batch, heads, sq, 1] };
        match run.shaped(tensor::LSE, &shape).filter(|_| described.dtype == Dtype::F32 && described.shape == shape) {
            Some(_) if format == Format::Thd => {
                run.substitute(tensor::LSE, &shape, move |i| Some(i % heads * sq + i / heads)).map(Some)
            }
            lse => Ok(lse),
        }
    }
}

pub fn forward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let attention = Attention::new(run, problem)?;
    let (taken, mut o, mut probabilities) = (attention.choose(run)?, Operand::from(run.data(tensor::O)), absent());
    if attention.settings.is_fp8() {
        let scale = problem[param::P_SCALE];
        for (part, name, value) in [(Part::Scale, "p_scale", scale), (Part::ScaleInv, "p_scale_inv", scale.recip())] {
            probabilities = probabilities.with(part, run.constant(name, Tensor::from_fn(Dtype::F32, &[1], |_| value))?);
        }
        probabilities = probabilities.with(Part::Amax, run.zeroed("p_amax", Dtype::F32, &[1])?);
        let amax = run.data(tensor::AMAX).map_or_else(|| run.zeroed("amax", Dtype::F32, &[1]), Ok)?;
        o = o.with(Part::Scale, run.data(tensor::O_SCALE)).with(Part::Amax, amax);
    }
    attention.forward(run, o, probabilities)?;
    (run.job.announce)(Activity::Took(taken));
    Ok(())
}

/// It takes `o` and the statistics from the library's own forward pass, since each implementation keeps them its own way.
pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let attention = Attention::new(run, problem)?;
    let taken = attention.choose(run)?;
    let o = run.scratch("o", problem.dtype(tensor::Q), &attention.shape(attention::Operand::O))?;
    let kept = attention.forward(run, o.clone().into(), absent())?;
    let ([q, k, v], [dq, dk, dv]) = (attention.operands(run, false), attention.operands(run, true));
    let own = args![
        Q = q,
        K = k,
        V = v,
        O = o,
        dO = run.data(tensor::DO),
        S = absent(),
        dP = absent(),
        Aux_CTX_Tensors = Arg::Pack(kept),
        dQ = dq,
        dK = dk,
        dV = dv,
        dBias = run.data(tensor::DBIAS),
        dSoftmaxOffset = usual(absent()),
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
