//! The copy into a paged cache.

use te_check_references::Problem;
use te_check_references::ops::attention::Cache;
use te_check_references::ops::keys::{dim, param, tensor};

use crate::backend::Stop;
use crate::backend::te::arguments::{args, named};
use crate::backend::te::errors::require;
use crate::backend::te::run::Run;

pub fn append(run: &mut Run, problem: &Problem) -> Result<(), Stop> {
    let dtype = problem.dtype(tensor::K_CACHE);
    require(
        dtype == problem.dtype(tensor::K) && dtype.bits() > 8,
        "the library's cache has the 16-bit or f32 dtype of `k`",
    )?;
    let cache = Cache::of(problem);
    let args = args![
        new_k = run.data(tensor::K),
        new_v = run.data(tensor::V),
        k_cache = run.data(tensor::K_CACHE),
        v_cache = run.data(tensor::V_CACHE),
        page_table = run.data(tensor::PAGE_TABLE),
        cu_new_lens = run.data(tensor::CU_SEQLENS_Q),
        cu_cached_lens = run.data(tensor::CU_SEQLENS_KV),
        qkv_format = named(format!("NVTE_{}", problem[param::FORMAT].to_uppercase())),
        b = problem[dim::BATCH],
        max_ctx_len = problem[dim::SQ],
        max_seq_len = cache.pages_per_sequence * cache.page_size,
        max_pages_per_seq = cache.pages_per_sequence,
        is_non_paged = false,
    ];
    run.call("nvte_copy_to_kv_cache", args)
}
