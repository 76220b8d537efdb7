//! `kv_cache_copy`, and where the kernels find a vector in a paged cache.

use te_check_references::Problem;
use te_check_references::ops::attention::{Cache, Place};
use te_check_references::ops::keys::{dim, param, tensor};

use super::attention::with_heads;
use super::{Args, Launcher, Stop};

/// The rows of a paged cache, with a page in place of a batch.
pub fn place(Cache { page_size, heads, heads_first, .. }: Cache) -> Place {
    let (token, head) = if heads_first { (1, page_size) } else { (heads, 1) };
    Place { name: tensor::K, gradient: tensor::DK, first: 0, batch: page_size * heads, token, head }
}

pub fn append(run: &mut Launcher, problem: &Problem) -> Result<(), Stop> {
    let ([batch, sq, heads, d], cache) =
        ([dim::BATCH, dim::SQ, dim::HEADS, dim::D].map(|dim| problem[dim]), Cache::of(problem));
    let ([new, cached], format) =
        ([tensor::K, tensor::K_CACHE].map(|slot| problem.dtype(slot)), problem[param::FORMAT]);
    let (fresh, tokens) = match format {
        "bshd" => (Place { batch: sq * heads, ..place(cache) }, batch * sq),
        "sbhd" => (Place { batch: heads, token: batch * heads, ..place(cache) }, batch * sq),
        _ => (Place { batch: 0, ..place(cache) }, sq),
    };
    let kernel = run.kernel("cache.cu", "AppendToCache", &[&new, &cached])?;
    let d_v = if problem[param::D_V] == 0 { d } else { problem[param::D_V] as usize };
    for ([source, target, scale], width) in
        [([tensor::K, tensor::K_CACHE, tensor::K_SCALE], d), ([tensor::V, tensor::V_CACHE, tensor::V_SCALE], d_v)]
    {
        let args = with_heads(
            with_heads(Args::default(), run.view(source), new, fresh),
            run.view(target),
            cached,
            place(cache),
        );
        let pointers = [tensor::CU_SEQLENS_Q, tensor::CU_SEQLENS_KV, scale].map(|name| run.view(name));
        let args = pointers.into_iter().fold(args.matrix(run.view(tensor::PAGE_TABLE)), Args::pointer);
        let args = [batch, sq, heads, width, cache.page_size].into_iter().fold(args, Args::size);
        run.launch(&kernel, kernel.bands(tokens * heads), args.int(format == "thd"))?;
    }
    Ok(())
}
