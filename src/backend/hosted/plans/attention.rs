//! `attention_fwd` and `attention_bwd`.

use te_check_references::ops::attention::{AttentionSettings, Cache, Format, Operand, Place};
use te_check_references::ops::keys::{param, tensor};
use te_check_references::{Dtype, Problem};

use super::{Args, Launcher, NamedKernel, Stop, View, cache, clear, dropout};
use crate::backend::parameters::Attention;

const FORWARD: &str = "attention_forward.cu";
const BACKWARD: &str = "attention_backward.cu";
const BY_HEAD: &str = "attention_heads.cu";
/// The widths of `k` and `v` that there are kernels for. A narrower head takes the first that holds it.
const WIDTHS: [(usize, usize); 5] = [(32, 32), (64, 64), (128, 128), (192, 128), (256, 256)];

/// Appends a `Heads<T>`.
pub fn with_heads(args: Args, view: View, dtype: Dtype, place: Place) -> Args {
    let args = args.pointer(view.advanced(dtype, place.first * view.stride));
    [place.batch, place.token, place.head].into_iter().fold(args, |args, rows| args.size(rows * view.stride))
}

/// Appends a `Heads<float>` of one number for each query, with a row for each head.
fn with_statistic(args: Args, view: View, settings: AttentionSettings) -> Args {
    args.pointer(view).size(settings.heads * view.stride).size(1).size(view.stride)
}

/// The `Scores`, with which the arguments of most kernels start.
fn scores(run: &Launcher, settings: AttentionSettings) -> Args {
    let with_sums =
        |args: Args, sums, padded| args.pointer(run.view(sums)).pointer(run.view(padded).or(run.view(sums)));
    let args = with_sums(Args::default(), tensor::CU_SEQLENS_Q, tensor::CU_SEQLENS_Q_PADDED)
        .size(settings.sq)
        .size(settings.heads);
    let args =
        with_sums(args, tensor::CU_SEQLENS_KV, tensor::CU_SEQLENS_KV_PADDED).size(settings.sk).size(settings.kv_heads);
    let args = args.size(settings.batch).size(settings.d).size(settings.d_v);
    let args = [tensor::MASK, tensor::BIAS, tensor::KEEP]
        .into_iter()
        .fold(args, |args, name| with_heads(args, run.view(name), Dtype::U8, settings.score_place(name)));
    let Attention { scale, dropout, window: [left, right], bottom_right } = Attention::of(settings.problem);
    let args = args
        .pointer(run.view(tensor::ALIBI_SLOPES))
        .pointer(run.view(tensor::SINKS))
        .int(left as i32)
        .int(right as i32)
        .int(bottom_right);
    let args = args.int(settings.format == Format::Thd).int(settings.problem[param::SINK] != "none");
    args.float(scale).float(dropout).float(settings.problem[param::SOFTCAP])
}

fn with_operands(args: Args, settings: AttentionSettings, operands: &[(View, Place)]) -> Args {
    operands.iter().fold(args, |args, &(view, place)| with_heads(args, view, settings.problem.dtype(tensor::Q), place))
}

/// Where the kernels read q, k and v. From pages, from FP8 under a 16-bit q, and under an arbitrary mask, k and v are copied first.
fn operands(run: &mut Launcher, settings: AttentionSettings) -> Result<[(View, Place); 3], Stop> {
    let places = [Operand::Q, Operand::K, Operand::V].map(|operand| settings.place(operand));
    let given @ [q, k, v] = places.map(|place| (run.view(place.name), place));
    let ([dtype, bias], stored) =
        ([tensor::Q, tensor::BIAS].map(|slot| settings.problem.dtype(slot)), settings.dtype(Operand::K));
    if !run.view(tensor::MASK).is_present() && !settings.is_paged() && stored == dtype {
        return Ok(given);
    }
    let pages = settings.is_paged().then(|| Cache::of(settings.problem));
    let [k, v] = [k, v].map(|(view, place)| (view, pages.map_or(place, cache::place)));
    let dense = Place { first: 0, batch: settings.sk * settings.kv_heads, token: settings.kv_heads, head: 1, ..k.1 };
    let rows = settings.stored_batch() * dense.batch;
    let seen_k = (run.staging.workspace("seen_k", dtype, rows, settings.d)?, dense);
    let seen_v = (run.staging.workspace("seen_v", dtype, rows, settings.d_v)?, dense);
    let kernel = run.kernel("attention_keys.cu", "SeenKeys", &[&dtype, &stored, &bias])?;
    let args = with_operands(scores(run, settings), settings, &[k, v, seen_k, seen_v]);
    let args = args.matrix(run.view(tensor::PAGE_TABLE)).size(pages.map_or(0, |pages| pages.page_size));
    launch_over(run, &kernel, settings, [settings.sk, settings.kv_heads], args)?;
    Ok([q, seen_k, seen_v])
}

fn widths(settings: AttentionSettings) -> Result<(usize, usize), Stop> {
    if settings.problem.dtype(tensor::Q) == Dtype::F32 {
        return Err(Stop::Unsupported("the hosted attention takes 16-bit and FP8 inputs".to_owned()));
    }
    let q = settings.problem.dtype(tensor::Q);
    if settings.is_fp8() && settings.problem[param::P_SCALE] > q.max_value() {
        return Err(Stop::Unsupported(format!("a probability of 1 times `p_scale` does not fit {q}")));
    }
    let fitting = WIDTHS.into_iter().find(|&(d, d_v)| settings.d <= d && settings.d_v <= d_v);
    fitting.ok_or_else(|| Stop::Unsupported("the hosted attention takes heads of up to 256 channels".to_owned()))
}

/// Whether the scores are just the scaled products, of which only a causal mask, a window or a length hides any.
fn is_simple(run: &Launcher, problem: &Problem) -> bool {
    let extras = [tensor::MASK, tensor::BIAS, tensor::ALIBI_SLOPES, tensor::KEEP];
    extras.iter().all(|name| !run.view(name).is_present()) && problem[param::SOFTCAP] == 0.0
}

/// A block for each tile of tokens, in each sequence and head.
fn launch_over(
    run: &mut Launcher,
    kernel: &NamedKernel,
    settings: AttentionSettings,
    [tokens, heads]: [usize; 2],
    args: Args,
) -> Result<(), Stop> {
    let tile = kernel.kernel.tile_rows;
    let tiles = if settings.format == Format::Thd {
        tokens / tile + settings.batch
    } else {
        tokens.div_ceil(tile) * settings.batch
    };
    if tiles * heads == 0 { Ok(()) } else { run.launch(kernel, tiles * heads, args) }
}

pub fn forward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let settings = AttentionSettings::of(problem);
    let ([q, o, bias], (d, d_v)) =
        ([tensor::Q, tensor::O, tensor::BIAS].map(|slot| problem.dtype(slot)), widths(settings)?);
    if settings.draws_dropout() {
        dropout::draw_mask(run, problem, settings.stored_batch() * settings.heads * settings.sq, settings.sk)?;
    }
    let operands = operands(run, settings)?;
    let kernel = run.kernel(FORWARD, "AttentionForward", &[&q, &o, &bias, &d, &d_v, &is_simple(run, problem)])?;
    let args = with_operands(scores(run, settings), settings, &operands);
    let args = with_heads(args, run.view(tensor::O), o, settings.place(Operand::O));
    let scales = [tensor::Q_SCALE_INV, tensor::K_SCALE_INV, tensor::V_SCALE_INV, tensor::O_SCALE, tensor::AMAX]
        .map(|name| run.view(name));
    let (wanted, by_head) = (run.view(tensor::MAX_LOGIT), problem[param::MAX_LOGIT] == "per_head");
    let rows = settings.stored_batch() * settings.heads;
    let largest =
        if by_head { run.staging.workspace("largest scores", Dtype::F32, rows, settings.sq)? } else { wanted };
    let args = with_statistic(with_statistic(args, run.view(tensor::LSE), settings), largest, settings);
    let args = scales.into_iter().fold(args, Args::pointer);
    launch_over(run, &kernel, settings, [settings.sq, settings.heads], args.float(problem[param::P_SCALE]))?;
    if by_head && settings.heads > 0 {
        let kernel = run.kernel(BY_HEAD, "LargestScores", &[if o.bits() > 8 { &o } else { &Dtype::F32 }, &bias])?;
        run.launch(&kernel, settings.heads, with_statistic(scores(run, settings), largest, settings).pointer(wanted))?;
    }
    Ok(())
}

pub fn backward(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let settings = AttentionSettings::of(problem);
    let ([q, bias], (d, d_v)) = ([tensor::Q, tensor::BIAS].map(|slot| problem.dtype(slot)), widths(settings)?);
    let [upstream, saved, out] = ["upstream", "saved", "gradients"].map(|slot| problem.dtype(slot));
    let (batch, o) = (settings.stored_batch(), settings.place(Operand::O));
    let (rows, has_bias) = (batch * settings.heads * settings.sq, run.view(tensor::DBIAS).is_present());

    let delta = run.staging.workspace("delta", Dtype::F32, batch * settings.heads, settings.sq)?;
    let kernel = run.kernel("attention_delta.cu", "AttentionDelta", &[&saved, &upstream])?;
    let args =
        with_heads(with_heads(Args::default(), run.view(tensor::O), saved, o), run.view(tensor::DO), upstream, o);
    let args = with_statistic(args, delta, settings)
        .pointer(run.view(tensor::O_SCALE_INV))
        .pointer(run.view(tensor::DO_SCALE_INV));
    let args = args.size(batch).size(settings.sq).size(settings.heads).size(settings.d_v);
    run.launch(&kernel, kernel.bands(rows), args)?;

    if problem[param::SINK] == "learnable" && settings.heads > 0 {
        let kernel = run.kernel(BY_HEAD, "SinkGradients", &[&bias])?;
        let args =
            with_statistic(with_statistic(scores(run, settings), run.view(tensor::LSE), settings), delta, settings);
        run.launch(&kernel, settings.heads, args.pointer(run.view(tensor::DSINKS)))?;
    }

    let ds = if has_bias { run.staging.workspace("ds", Dtype::F32, rows, settings.sk)? } else { View::default() };
    if has_bias {
        clear(run, ds, Dtype::F32.bytes(rows * settings.sk))?;
    }
    let operands = operands(run, settings)?;
    let is_simple = is_simple(run, problem) && !settings.is_fp8();
    let with_ds = |args| with_heads(args, ds, Dtype::F32, settings.score_place("ds"));
    for (own, extent) in [(Operand::Q, [settings.sq, settings.heads]), (Operand::K, [settings.sk, settings.kv_heads])] {
        let kernel = run.kernel(
            BACKWARD,
            "AttentionGradients",
            &[&q, &upstream, &out, &bias, &d, &d_v, &(own == Operand::K), &is_simple],
        )?;
        let args = with_operands(scores(run, settings), settings, &operands);
        let args = with_heads(args, run.view(tensor::DO), upstream, o);
        let args = with_statistic(with_statistic(args, run.view(tensor::LSE), settings), delta, settings);
        let gradients = [own, Operand::V].map(|operand| settings.place(operand));
        let args =
            gradients.into_iter().fold(args, |args, place| with_heads(args, run.view(place.gradient), out, place));
        let scales = [
            tensor::Q_SCALE_INV,
            tensor::K_SCALE_INV,
            tensor::V_SCALE_INV,
            tensor::DO_SCALE_INV,
            tensor::DQ_SCALE,
            tensor::AMAX,
        ];
        let args = scales.map(|name| run.view(name)).into_iter().fold(with_ds(args), Args::pointer);
        launch_over(
            run,
            &kernel,
            settings,
            extent,
            args.float(problem[param::P_SCALE]).float(problem[param::DS_SCALE]),
        )?;
    }

    if has_bias {
        let (kernel, [bias_batch, bias_heads]) =
            (run.kernel("attention_bias.cu", "BiasGradient", &[&bias])?, settings.score_shape(tensor::BIAS));
        let args = with_ds(Args::default()).matrix(run.view(tensor::DBIAS));
        let args = [batch, settings.heads, settings.sq, settings.sk, bias_batch, bias_heads]
            .into_iter()
            .fold(args, Args::size);
        run.launch(&kernel, kernel.tiles(bias_batch * bias_heads * settings.sq, settings.sk), args)?;
    }
    Ok(())
}
