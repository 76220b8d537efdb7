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
        DBIAS = "dbias", DECOUPLED = "decoupled", DETERMINISTIC = "deterministic", EXPERT_BIAS = "expert_bias",
        FAST_MATH = "fast_math", FIRST_STEP = "first_step", HADAMARD = "hadamard", HYBRID = "hybrid",
        INFERENCE = "inference", INTERLEAVED = "interleaved", MASTER = "master", NESTEROV = "nesterov",
        PER_TENSOR = "per_tensor", POW2 = "pow2", PRE_SOFTMAX = "pre_softmax", PROBS = "probs",
        SCALAR_DLOSS = "scalar_dloss", SPLIT_ACCUMULATOR = "split_accumulator", START_POSITIONS = "start_positions",
        STOCHASTIC = "stochastic", TF32 = "tf32", TRANS_A = "trans_a", TRANS_B = "trans_b",
        ZERO_CENTERED_GAMMA = "zero_centered_gamma",
    }
    keys! { Integer:
        CLASSES = "classes", D_V = "d_v", DROPPED = "dropped", EXPERT_GROUPS = "expert_groups", EXPERTS = "experts",
        FIRST_CLASS = "first_class", IGNORE_INDEX = "ignore_index", KV_HEADS = "kv_heads", MARGIN = "margin",
        OUT_ROWS = "out_rows", POSITIONS = "positions", RANKS = "ranks", ROTARY = "rotary", STEP = "step",
        TOP_GROUPS = "top_groups", TOP_K = "top_k", TOTAL_TOKENS = "total_tokens", WINDOW_LEFT = "window_left",
        WINDOW_RIGHT = "window_right",
    }
    keys! { Real:
        ALPHA = "alpha", AMAX_EPSILON = "amax_epsilon", BETA = "beta", BETA1 = "beta1", BETA2 = "beta2",
        COEFF = "coeff", D_SCALE = "d_scale", DAMPENING = "dampening", DROPOUT = "dropout", EPS = "eps",
        GRAD_SCALE = "grad_scale", LABEL_SMOOTHING = "label_smoothing", LR = "lr", MOMENTUM = "momentum",
        O_SCALE = "o_scale", P_SCALE = "p_scale", SCALE = "scale", SCALE_INV = "scale_inv",
        WEIGHT_DECAY = "weight_decay",
    }
    keys! { Choice:
        ACT = "act", ALGORITHM = "algorithm", ANGLES = "angles", BIAS_SHAPE = "bias_shape", BIAS_TYPE = "bias_type",
        DACT = "dact", DIRECTION = "direction", DROPOUT_MASK = "dropout_mask", EPILOGUE = "epilogue",
        FORMAT = "format", IGNORED = "ignored", LENGTHS = "lengths", MASK = "mask", MASK_SHAPE = "mask_shape",
        NORM = "norm", PACKING = "packing", RECIPE = "recipe", REDUCTION = "reduction", SCALE_LAYOUT = "scale_layout",
        SCORE = "score", SPLIT = "split",
    }
    keys! { Sizes:
        COLS = "cols", GROUPS = "groups", ROWS = "rows", SIZES = "sizes",
    }
}

/// Tensors and dtype keys. These stay strings, since they are also the keys of case files and of the adapter protocol.
pub mod tensor {
    keys! { str:
        A = "a", A_AMAX = "a_amax", A_SCALE_INV = "a_scale_inv", ALIBI_SLOPES = "alibi_slopes", AMAX = "amax",
        AMAX_T = "amax_t", AUX = "aux", B = "b", B_AMAX = "b_amax", B_SCALE_INV = "b_scale_inv", BETA = "beta",
        BIAS = "bias", C = "c", CU_SEQLENS_KV = "cu_seqlens_kv", CU_SEQLENS_Q = "cu_seqlens_q", D = "d",
        D_SCALE = "d_scale", D_SCALE_INV = "d_scale_inv", DBETA = "dbeta", DBIAS = "dbias", DGAMMA = "dgamma",
        DK = "dk", DKV = "dkv", DLOGITS = "dlogits", DLOSS = "dloss", DO = "do", DPROBS = "dprobs", DQ = "dq",
        DQKV = "dqkv", DSCORES = "dscores", DV = "dv", DX = "dx", DX_T = "dx_t", DY = "dy",
        EXPERT_BIAS = "expert_bias", FOUND_INF = "found_inf", FP8 = "fp8", FREQS = "freqs", G = "g", GAMMA = "gamma",
        GROUPS = "groups", HISTORY = "history", HISTORY_OUT = "history_out", INDICES = "indices",
        INTERMEDIATE = "intermediate", K = "k", K_SCALE_INV = "k_scale_inv", KEEP = "keep", KV = "kv",
        LAYOUT_ALONE = "layout_alone", LOGITS = "logits", LOSS = "loss", LSE = "lse", M = "m", M_OUT = "m_out",
        MASK = "mask", MASTER = "master", MASTER_OUT = "master_out", MU = "mu", NORM = "norm", NORMS = "norms",
        O = "o", O_SCALE = "o_scale", OPERANDS = "operands", P = "p", P_OUT = "p_out", PROBS = "probs", Q = "q",
        Q_SCALE_INV = "q_scale_inv", QKV = "qkv", RNG_STATE = "rng_state", ROUTING_MAP = "routing_map",
        ROW_MAP = "row_map", RSIGMA = "rsigma", SCALE = "scale", SCALE_INV = "scale_inv", SCALE_INV_T = "scale_inv_t",
        SCALE_LAYOUT = "scale_layout", SCALE_OUT = "scale_out", SCORES = "scores", SHAPES = "shapes",
        START_POSITIONS = "start_positions", STATISTICS = "statistics", TARGET = "target",
        TOKENS_PER_EXPERT = "tokens_per_expert", V = "v", V_OUT = "v_out", V_SCALE_INV = "v_scale_inv", X = "x",
        Y = "y", Y_T = "y_t",
    }
}
