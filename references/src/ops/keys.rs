//! The names that the built-in ops give to their dimensions, parameters and tensors.
//!
//! References and launch plans write `problem[dim::ROWS]`, `problem[param::EPS]` and `inputs[tensor::X]`. A misspelt
//! name then does not compile, and a parameter has the type of its kind. A name that only one new op uses can instead be
//! declared in that op's own file, as in `const ALPHA: Real = Real::new("alpha");`.

macro_rules! keys {
    (str: $($key:ident = $name:literal,)+) => { $(pub const $key: &str = $name;)+ };
    ($kind:ident: $($key:ident = $name:literal,)+) => { $(pub const $key: crate::$kind = crate::$kind::new($name);)+ };
}

pub mod dim {
    keys! { Dim:
        BATCH = "batch", COLS = "cols", D = "d", DIM = "dim", EXPERTS = "experts", FFN = "ffn", HEADS = "heads",
        HIDDEN = "hidden", IN = "in", K = "k", LENGTH = "length", M = "m", N = "n", OUT = "out", ROWS = "rows",
        SCALES = "scales", SEQ = "seq", SK = "sk", SQ = "sq", TENSORS = "tensors", TOKENS = "tokens", VOCAB = "vocab",
    }
}

pub mod param {
    keys! { Flag:
        ACCUMULATE = "accumulate", AMAX = "amax", BIAS_CORRECTION = "bias_correction", BOTTOM_RIGHT = "bottom_right",
        CAPTURABLE = "capturable", DBIAS = "dbias", DECOUPLED = "decoupled", DETERMINISTIC = "deterministic",
        EXPERT_BIAS = "expert_bias", FAST_MATH = "fast_math", FIRST_STEP = "first_step", GAPS = "gaps",
        HADAMARD = "hadamard", HYBRID = "hybrid", INDEX_OUTPUT = "index_output", INFERENCE = "inference",
        INTERLEAVED = "interleaved", L2 = "l2", MASTER = "master", NESTEROV = "nesterov", NO_BETA = "no_beta",
        ON_DEVICE = "on_device", PER_TENSOR = "per_tensor", POW2 = "pow2", PRE_SOFTMAX = "pre_softmax", PROBS = "probs",
        REMAINDER = "remainder", RESIDUAL = "residual", ROW_SCALES = "row_scales", SCALAR_DLOSS = "scalar_dloss",
        SKIP = "skip", SPLIT_ACCUMULATOR = "split_accumulator", START_POSITIONS = "start_positions",
        STOCHASTIC = "stochastic", TF32 = "tf32", TRANS_A = "trans_a", TRANS_B = "trans_b",
        ZERO_CENTERED_GAMMA = "zero_centered_gamma",
    }
    keys! { Integer:
        ALIGN = "align", BLOCK_COLS = "block_cols", BLOCK_ROWS = "block_rows", CLASSES = "classes", CP_RANK = "cp_rank",
        CP_RANKS = "cp_ranks", DROPPED = "dropped", D_V = "d_v", EXPERTS = "experts", EXPERT_GROUPS = "expert_groups",
        FIRST_CLASS = "first_class", IGNORE_INDEX = "ignore_index", KV_HEADS = "kv_heads", LENGTH = "length",
        MARGIN = "margin", OUT_ROWS = "out_rows", PAGES = "pages", PAGES_PER_SEQUENCE = "pages_per_sequence",
        PAGE_SIZE = "page_size", POSITIONS = "positions", Q_PER_KV = "q_per_kv", RANKS = "ranks", ROTARY = "rotary",
        START = "start", STEP = "step", TOP_GROUPS = "top_groups", TOP_K = "top_k", TOTAL_TOKENS = "total_tokens",
        WINDOW_LEFT = "window_left", WINDOW_RIGHT = "window_right",
    }
    keys! { Real:
        ALPHA = "alpha", AMAX_EPSILON = "amax_epsilon", BETA = "beta", BETA1 = "beta1", BETA2 = "beta2",
        COEFF = "coeff", DAMPENING = "dampening", DROPOUT = "dropout", DS_SCALE = "ds_scale", D_SCALE = "d_scale",
        EPS = "eps", GRAD_SCALE = "grad_scale", INV_SCALE = "inv_scale", LABEL_SMOOTHING = "label_smoothing",
        LIMIT = "limit", LINEAR_OFFSET = "linear_offset", LR = "lr", MOMENTUM = "momentum", O_SCALE = "o_scale",
        P_SCALE = "p_scale", SCALE = "scale", SCALE_INV = "scale_inv", SOFTCAP = "softcap",
        WEIGHT_DECAY = "weight_decay",
    }
    keys! { Choice:
        ACT = "act", ALGORITHM = "algorithm", ANGLES = "angles", BIAS_SHAPE = "bias_shape", BIAS_TYPE = "bias_type",
        DACT = "dact", DIRECTION = "direction", DROPOUT_MASK = "dropout_mask", EPILOGUE = "epilogue", FORMAT = "format",
        IGNORED = "ignored", LENGTHS = "lengths", MASK = "mask", MASK_SHAPE = "mask_shape", MAX_LOGIT = "max_logit",
        NOOP = "noop", NORM = "norm", PACKING = "packing", RECIPE = "recipe", REDUCTION = "reduction",
        SCALE_LAYOUT = "scale_layout", SCALE_ROUNDING = "scale_rounding", SCORE = "score", SINK = "sink",
        SPLIT = "split",
    }
    keys! { Sizes:
        COLS = "cols", GROUPS = "groups", ROWS = "rows", SIZES = "sizes",
    }
}

/// Tensors and dtype keys. These stay strings, since they are also the keys of case files and of the adapter protocol.
pub mod tensor {
    keys! { str:
        A = "a", ALIBI_SLOPES = "alibi_slopes", AMAX = "amax", AMAX_T = "amax_t", AUX = "aux", A_AMAX = "a_amax",
        A_SCALE_INV = "a_scale_inv", B = "b", BETA = "beta", BIAS = "bias", B_AMAX = "b_amax",
        B_SCALE_INV = "b_scale_inv", C = "c", CU_SEQLENS = "cu_seqlens", CU_SEQLENS_KV = "cu_seqlens_kv",
        CU_SEQLENS_KV_PADDED = "cu_seqlens_kv_padded", CU_SEQLENS_Q = "cu_seqlens_q",
        CU_SEQLENS_Q_PADDED = "cu_seqlens_q_padded", D = "d", DBETA = "dbeta", DBIAS = "dbias", DGAMMA = "dgamma",
        DK = "dk", DKV = "dkv", DLOGITS = "dlogits", DLOSS = "dloss", DO = "do", DO_SCALE_INV = "do_scale_inv",
        DPERMUTED_PROBS = "dpermuted_probs", DPROBS = "dprobs", DQ = "dq", DQKV = "dqkv", DQ_SCALE = "dq_scale",
        DRESIDUAL = "dresidual", DROW_SCALES = "drow_scales", DSCORES = "dscores", DSINKS = "dsinks", DV = "dv",
        DX = "dx", DX_T = "dx_t", DY = "dy", D_SCALE = "d_scale", D_SCALE_INV = "d_scale_inv",
        EXPERT_BIAS = "expert_bias", FOUND_INF = "found_inf", FP8 = "fp8", FREQS = "freqs", G = "g", GAMMA = "gamma",
        GROUPS = "groups", G_OUT = "g_out", HISTORY = "history", HISTORY_OUT = "history_out", INDICES = "indices",
        INTERMEDIATE = "intermediate", INV_SCALE = "inv_scale", K = "k", KEEP = "keep", KV = "kv", K_CACHE = "k_cache",
        K_CACHE_OUT = "k_cache_out", K_FREQS = "k_freqs", K_SCALE = "k_scale", K_SCALE_INV = "k_scale_inv",
        LAYOUT_ALONE = "layout_alone", LOGITS = "logits", LOSS = "loss", LR = "lr", LSE = "lse", M = "m", MASK = "mask",
        MASTER = "master", MASTER_OUT = "master_out", MAX_LOGIT = "max_logit", MU = "mu", M_OUT = "m_out",
        NOOP = "noop", NORM = "norm", NORMS = "norms", O = "o", OPERANDS = "operands", ORDER = "order",
        O_SCALE = "o_scale", O_SCALE_INV = "o_scale_inv", P = "p", PAGE_TABLE = "page_table",
        PERMUTED_PROBS = "permuted_probs", PROBS = "probs", P_OUT = "p_out", Q = "q", QKV = "qkv",
        Q_SCALE_INV = "q_scale_inv", REMAINDER = "remainder", REMAINDER_OUT = "remainder_out", RESIDUAL = "residual",
        RESIDUAL_OUT = "residual_out", RNG_STATE = "rng_state", ROUTING_MAP = "routing_map", ROW_MAP = "row_map",
        ROW_SCALES = "row_scales", RSIGMA = "rsigma", SCALE = "scale", SCALE_INV = "scale_inv",
        SCALE_INV_T = "scale_inv_t", SCALE_LAYOUT = "scale_layout", SCALE_OUT = "scale_out", SCORES = "scores",
        SHAPES = "shapes", SINKS = "sinks", START_POSITIONS = "start_positions", STATISTICS = "statistics",
        STEP = "step", TARGET = "target", TOKENS_PER_EXPERT = "tokens_per_expert", V = "v", V_CACHE = "v_cache",
        V_CACHE_OUT = "v_cache_out", V_OUT = "v_out", V_SCALE = "v_scale", V_SCALE_INV = "v_scale_inv", X = "x",
        Y = "y", Y_T = "y_t",
    }
}
