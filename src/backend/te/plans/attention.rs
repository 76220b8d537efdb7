//! Fused attention. Its functions gained parameters in six releases.

use te_check_references::ops::attention::{self, AttentionSettings, Format};
use te_check_references::ops::keys::{param, tensor};
use te_check_references::{Dtype, Mode, Problem, Tensor};

use crate::arch::Vendor;
use crate::backend::parameters;
use crate::backend::te::arguments::{Arg, args, since};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;
use crate::backend::te::tensors::{Data, Operand, Part, absent};
use crate::backend::{Activity, Stop};

const FORWARD: &str = "nvte_fused_attn_fwd";
/// `NVTE_QKV_Layout` lists these for each format.
const PACKINGS: [&str; 5] = ["3hd", "h3d", "2hd", "h2d", "separate"];
/// `NVTE_QKV_Format_NOT_SET`.
const NO_FORMAT: usize = 8;
const PLAIN_SOFTMAX: usize = 0;
const NO_DROPOUT: f64 = 0.0;

/// What all three functions are told.
struct Attention<'a> {
    settings: AttentionSettings<'a>,
    scale: f64,
    bottom_right: bool,
    layout: usize,
    format: usize,
    /// The types of bias, mask and softmax.
    kinds: Vec<Arg>,
    window: Vec<Arg>,
    training: bool,
    captured: bool,
    /// The prefix sums of the sequences' lengths, and of the places where they are stored.
    lengths: Vec<Arg>,
}

impl<'a> Attention<'a> {
    fn new(run: &mut Run, problem: &'a Problem) -> Result<Self, Stop> {
        let (settings, library) = (AttentionSettings::of(problem), run.library);
        let parameters::Attention { scale, dropout, window, bottom_right } = parameters::Attention::of(problem);
        require(problem[param::MASK] != "arbitrary", "fused attention takes no arbitrary mask")?;
        require(dropout == 0.0, "fused attention neither takes nor returns its dropout mask")?;
        let bias_fits = run.data(tensor::BIAS).is_none_or(|bias| bias.dtype == problem.dtype(tensor::Q));
        require(bias_fits, "fused attention reads `bias` in the type of `q`")?;
        let packing = PACKINGS.iter().take_while(|&&packing| packing != problem[param::PACKING]).count();
        let (layout, format) = match settings.format {
            Format::Sbhd => (packing, 0),
            Format::Bshd => (5 + packing, 1),
            Format::Thd => (10 + packing, 2),
            Format::Bhsd => {
                let known = PACKINGS[packing] == "separate" && library.release.is_from(15, FORWARD)?;
                require(known, "fused attention takes `bhsd` from 2.15, and never packed")?;
                (25, 7)
            }
        };

        // `NVTE_Bias_Type` and `NVTE_Mask_Type`. A window that ends on the diagonal is a causal mask.
        let bias =
            [("post_scale", 2usize), ("alibi", 3)].into_iter().find(|(name, _)| *name == problem[param::BIAS_TYPE]);
        let causal = window[1] == 0;
        let mask = usize::from(settings.has_lengths()) + if causal { 2 + 2 * usize::from(bottom_right) } else { 0 };
        if bottom_right && !causal {
            require(library.release.is_from(12, FORWARD)?, "before 2.12 only a causal mask can be bottom-right")?;
        }

        let mut sums = Vec::new();
        for (name, tokens) in [(tensor::CU_SEQLENS_Q, settings.sq), (tensor::CU_SEQLENS_KV, settings.sk)] {
            let full = Tensor::from_fn(Dtype::I32, &[settings.batch + 1], |i| (i * tokens) as f64);
            sums.push(run.data(name).map_or_else(|| run.constant(name, full), Ok)?);
        }
        let places = sums.iter().map(|sums| (settings.format == Format::Thd).then(|| sums.clone()));
        Ok(Self {
            settings,
            scale,
            bottom_right,
            layout,
            format,
            kinds: args![bias.map_or(0, |(_, number)| number), mask, since(8, PLAIN_SOFTMAX)],
            window: window.map(Arg::from).into(),
            training: settings.backward || !problem[param::INFERENCE],
            captured: problem.mode == Mode::Graph,
            lengths: sums.iter().cloned().map(Some).chain(places).map(Arg::from).collect(),
        })
    }

    /// Asks which implementation the library will take, if any.
    fn choose(&self, run: &mut Run) -> Result<&'static str, Stop> {
        let AttentionSettings { problem, heads, kv_heads, sq, sk, d, d_v, backward, .. } = self.settings;
        let deterministic = backward && problem[param::DETERMINISTIC];
        let args = [
            args![since(5, self.training), problem.dtype(tensor::Q), problem.dtype(tensor::Q), self.layout],
            self.kinds.clone(),
            args![NO_DROPOUT, heads, kv_heads, sq, sk, d, d_v],
            self.window.clone(),
            args![since(9, false), since(10, self.captured), since(12, deterministic)],
        ];
        let names: &[_] = match run.library.vendor {
            Vendor::Amd => &["AOTriton", "CK"],
            _ => &["cuDNN for at most 512 tokens", "cuDNN", "cuDNN in FP8"],
        };
        // SAFETY: the arguments are those that fused_attn.h declares.
        let chosen = unsafe { run.ask("nvte_get_fused_attn_backend", args.concat()) }?;
        require(chosen >= 0, "nvte_get_fused_attn_backend: no fused attention takes this problem")?;
        Ok(names.get(chosen as usize).unwrap_or(&"another fused attention"))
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
    fn operands(&self, run: &Run, gradients: bool) -> Vec<Arg> {
        use attention::Operand::{K, Q, V};
        let one = |(operand, scale_inv)| {
            let place = self.settings.place(operand);
            let whole = run.data(if gradients { place.gradient } else { place.name });
            let data = whole.map(|whole| whole.element(place.first * self.settings.d).shaped(&self.shape(operand)));
            Operand::from(data).with(Part::ScaleInv, run.data(scale_inv)).into()
        };
        [(Q, tensor::Q_SCALE_INV), (K, tensor::K_SCALE_INV), (V, tensor::V_SCALE_INV)].map(one).into()
    }

    /// Runs the forward pass into `o`, and returns what it keeps for the backward pass.
    fn forward(&self, run: &mut Run, o: Operand, probabilities: Operand) -> Result<Vec<Operand>, Stop> {
        let AttentionSettings { sq, sk, .. } = self.settings;
        let rng_state = run.constant("rng_state", Tensor::from_codes(Dtype::I64, &[2], |_| 0))?;
        let (bias, operands) = (run.data(tensor::BIAS), self.operands(run, false));
        let args = |kept: Vec<Operand>, workspace: Arg| {
            let all = [
                operands.clone(),
                args![bias.clone(), since(8, absent()), probabilities.clone(), o.clone(), Arg::Pack(kept)],
                self.lengths.clone(),
                args![
                    absent(),
                    absent(),
                    rng_state.clone(),
                    sq,
                    sk,
                    self.training,
                    since(9, false),
                    since(10, self.captured)
                ],
                args![self.scale, NO_DROPOUT, self.layout, since(15, self.format), since(15, NO_FORMAT)],
                self.kinds.clone(),
                self.window.clone(),
                args![since(12, self.bottom_right), workspace, Arg::Stream],
            ];
            all.concat()
        };
        // SAFETY: the arguments are those that fused_attn.h declares.
        let (workspace, described) = unsafe { run.query(FORWARD, &args(Vec::new(), Arg::Workspace)) }?;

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
        // SAFETY: the arguments are those that fused_attn.h declares.
        unsafe { run.call(FORWARD, args(kept.clone(), workspace.into())) }?;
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
    (run.job.announce)(Activity::Took(taken.to_owned()));
    Ok(())
}

/// It takes `o` and the statistics from the library's own forward pass, since each implementation keeps them its own way.
pub fn backward(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let attention = Attention::new(run, problem)?;
    let Attention { settings, scale, bottom_right, layout, format, captured, .. } = attention;
    let taken = attention.choose(run)?;
    let o = run.scratch("o", problem.dtype(tensor::Q), &attention.shape(attention::Operand::O))?;
    let kept = attention.forward(run, o.clone().into(), absent())?;
    let args = [
        attention.operands(run, false),
        args![o, run.data(tensor::DO), absent(), absent(), Arg::Pack(kept)],
        attention.operands(run, true),
        args![run.data(tensor::DBIAS), since(8, absent())],
        attention.lengths,
        args![settings.sq, settings.sk, scale, NO_DROPOUT, layout],
        [format, format, layout, NO_FORMAT, NO_FORMAT].map(|added| since(15, added)).into(),
        attention.kinds,
        attention.window,
        args![since(12, bottom_right), problem[param::DETERMINISTIC], since(10, captured), Arg::Workspace, Arg::Stream],
    ];
    // SAFETY: the arguments are those that fused_attn.h declares.
    unsafe { run.call("nvte_fused_attn_bwd", args.concat()) }?;
    (run.job.announce)(Activity::Took(taken.to_owned()));
    Ok(())
}
