suite: moe
description: The router of a mixture of experts, its auxiliary loss, and the permutations.
x-routers: &routers
  - {top_k: [1, 4], pre_softmax: [false, true], scale: 0.3}
  - {top_k: [1, 4], score: sigmoid, expert_bias: [false, true], scale: 2.5}
x-grouped: &grouped
  - {top_k: 4, expert_groups: 4, top_groups: 2, pre_softmax: [false, true]}
  - {top_k: 4, expert_groups: 4, top_groups: [1, 2], score: sigmoid, expert_bias: true}
tests:
  # Level 1
  - name: router
    op: &router [router_fwd, router_bwd]
    level: 1
    shape: [9x8, 7x72]
    params: *routers
  - name: router-groups
    op: router_fwd
    level: 1
    shape: 9x24
    params: *grouped
    fill: [normal, integers, negative]
  - name: router-fills
    op: router_fwd
    level: 1
    shape: [6x8, 6x128]
    params: {top_k: 4, pre_softmax: [false, true]}
    fill: [integers, far_negative, nan_rows]
    layout: unaligned
  - name: router-scores
    op: &scores [router_scores_fwd, router_scores_bwd]
    level: 1
    shape: [9x8, 7x72]
    params: {score: [softmax, sigmoid]}
  - name: aux-loss
    op: &aux [router_aux_loss_fwd, router_aux_loss_bwd]
    level: 1
    shape: [71x8, 130x131]
    params: {total_tokens: [0, 1000]}
    fill: positive
  - name: permute
    op: &permute [permute, permute_bwd]
    level: 1
    shape: [8x64, 150x29]
    params: &routes [{top_k: [1, 3]}, {dropped: 5}, {out_rows: 11}]
    layout: [contiguous, unaligned]
  - name: unpermute
    op: &unpermute [unpermute, unpermute_bwd]
    level: 1
    shape: [8x64, 37x29]
    params: {top_k: 3, probs: [false, true], dropped: [0, 5]}
    layout: [contiguous, unaligned]
  - name: permute-poisoned
    op: [permute, unpermute, unpermute_bwd]
    level: 1
    shape: 24x64
    params: {top_k: 2, dropped: 20}
    fill: poisoned
  - name: router-sqrtsoftplus
    op: [router_fwd, router_bwd, router_scores_fwd, router_scores_bwd]
    level: 1
    shape: 7x72
    params: {score: sqrtsoftplus}
  - name: router-indices
    op: *router
    level: 1
    shape: 7x72
    params: {top_k: 4, index_output: true}
  - name: permute-padded
    op: &moves [permute, permute_bwd, unpermute, unpermute_bwd]
    level: 1
    shape: 37x40
    params: {top_k: 3, probs: true, align: 16}
  - name: sort-chunks
    op: &chunks [sort_chunks, sort_chunks_bwd]
    level: 1
    shape: 200x29
    params: {groups: &sizes 0+130+0+60+1+9, probs: true}

  # Level 2
  - name: router-dtypes
    op: *router
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: [17x32, 5x257]
    params: *routers
    fill: uniform
  - name: router-fills
    op: *router
    level: 2
    shape: [16x12, 16x132]
    params: [{top_k: 4, pre_softmax: [false, true]}, {top_k: 4, score: sigmoid, expert_bias: true}]
    fill: [negative, equal, integers, spike, special, minus_inf, nan_rows]
  - name: router-groups
    op: router_fwd
    level: 2
    dtype: [f32, bf16]
    shape: [16x16, 16x132]
    params: *grouped
    fill: [uniform, equal, integers, special, far_negative]
    # Every sigmoid is 0 there.
    exclude: [{score: sigmoid, fill: far_negative}]
  - name: router-groups
    op: *router
    level: 2
    shape: 13x256
    params: {top_k: 8, expert_groups: [8, 128], top_groups: 4, score: sigmoid, expert_bias: true, scale: 2.5}
    mode: [eager, graph, repeat]
  - name: router-widths
    op: [router_fwd, router_bwd, router_scores_fwd, router_scores_bwd]
    level: 2
    shape: {tokens: 5, experts: [2, 3, 31, 33, 63, 65, 1024]}
    params: {score: [softmax, sigmoid]}
    layout: unaligned
  - name: router-top-k
    op: *router
    level: 2
    shape: [0x64, 1x64, 6x64]
    params: {top_k: [16, 33, 64]}
    fill: integers
    layout: padded
  - name: router-scores
    op: *scores
    level: 2
    dtype: *wide
    shape: 16x40
    params: {top_k: [1, 8], score: [softmax, sigmoid]}
    fill: [uniform, integers, special]
  - name: aux-loss
    op: *aux
    level: 2
    dtype: *wide
    shape: [0x8, 1x1, 65x129, 4099x24]
    params: {top_k: 8, coeff: 0.3}
    fill: positive
    layout: [contiguous, unaligned]
  - name: aux-loss-every-term
    op: router_aux_loss_fwd
    level: 2
    shape: [257x64, 63x257]
    fill: integers
    mode: [eager, graph]
  - name: permute
    op: *permute
    level: 2
    dtype: *wide
    shape: [71x136, 9x1031]
    params: *routes
    fill: special
  - name: permute-fp8
    op: permute
    level: 2
    dtype: e4m3
    shape: [33x256, 9x1031]
    params: {dropped: 3}
    fill: bits
  - name: permute-routes
    op: permute
    level: 2
    shape: {tokens: [1, 128, 129, 700], cols: 8}
    params: [{experts: [1, 3, 300]}, {top_k: 8, experts: 64, dropped: 8}]
  - name: permute-empty
    op: [permute, permute_bwd, unpermute, unpermute_bwd]
    level: 2
    shape: [0x16, 4x16]
    params: {out_rows: 0}
  - name: permute-modes
    op: [permute, permute_bwd, unpermute, unpermute_bwd]
    level: 2
    shape: 140x16
    params: {dropped: 9}
    mode: [graph, repeat]
  - name: unpermute
    op: *unpermute
    level: 2
    dtype: *wide
    shape: [17x136, 5x1031]
    params: [{top_k: 8, probs: true, dropped: 9}, {probs: true, out_rows: 7}]
    fill: [positive, integers, special]
  - name: permute-poisoned
    op: *unpermute
    level: 2
    dtype: *wide
    shape: [40x136, 9x1032]
    params: [{top_k: 3, probs: true, dropped: 20}, {probs: true, out_rows: 7}]
    fill: poisoned
  - name: unpermute-widths
    op: *unpermute
    level: 2
    shape: {tokens: 9, cols: [1, 7, 255, 257, 513, 2049]}
    params: {probs: true}
    fill: spike
    layout: [padded, unaligned]
  - name: router-large
    op: *router
    level: 2
    shape: 16384x256
    params: {top_k: 8, expert_groups: 8, top_groups: 4, score: sigmoid, expert_bias: true}
  - name: permute-large
    op: [permute, permute_bwd, unpermute, unpermute_bwd]
    level: 2
    shape: 2048x2048
    params: {top_k: 4, experts: 64, dropped: 100}
  - name: router-sqrtsoftplus
    op: *router
    level: 2
    dtype: *wide
    shape: 16x132
    params: {top_k: [1, 4], score: sqrtsoftplus, expert_bias: [false, true], scale: 2.5}
    fill: [uniform, outliers]
  - name: router-sqrtsoftplus
    op: *router
    level: 2
    shape: 13x256
    params: {top_k: 8, expert_groups: 8, top_groups: 4, score: sqrtsoftplus, expert_bias: true}
    fill: [normal, integers, spike]
  - name: router-sqrtsoftplus
    op: *scores
    level: 2
    dtype: *wide
    shape: 16x40
    params: {top_k: 8, score: sqrtsoftplus}
    fill: [uniform, integers, outliers]
  - name: router-indices
    op: *router
    level: 2
    dtype: [f32, bf16]
    shape: [17x32, 5x257]
    params: {top_k: [1, 8], score: [softmax, sigmoid, sqrtsoftplus], index_output: true}
    fill: [normal, integers]
  - name: permute-probs
    op: *permute
    level: 2
    dtype: *wide
    shape: [71x136, 9x1031]
    params: {top_k: 3, probs: true, dropped: [0, 5]}
  - name: permute-padded
    op: *moves
    level: 2
    dtype: [f32, bf16]
    shape: [71x136, 150x29]
    params: {top_k: 3, probs: [false, true], align: [16, 128]}
  - name: permute-padded
    op: *moves
    level: 2
    shape: 40x136
    params: {top_k: 2, experts: 64, probs: true, align: 16, dropped: 9}
    mode: [eager, graph]
  - name: sort-chunks
    op: *chunks
    level: 2
    dtype: *wide
    shape: [200x136, 200x1031]
    params: {groups: [*sizes, 200], probs: [false, true]}
    fill: special
  - name: sort-chunks
    op: *chunks
    level: 2
    shape: 200x40
    params: {groups: *sizes, probs: true}
    layout: [padded, unaligned]

  # Level 3
  - name: router-large
    op: *router
    level: 3
    dtype: [f32, bf16]
    shape: [8191x128, 2048x1024]
    params: *routers
  - name: router-large
    op: router_fwd
    level: 3
    dtype: [f32, bf16]
    shape: 8191x256
    params: *grouped
    fill: [normal, integers]
  - name: aux-loss-large
    op: [router_scores_fwd, router_scores_bwd, router_aux_loss_fwd, router_aux_loss_bwd]
    level: 3
    dtype: [f32, bf16]
    shape: [32768x256, 14234x32]
    params: {top_k: 8}
    fill: positive
  - name: permute-large
    op: *permute
    level: 3
    dtype: *wide
    shape: [4096x4096, 8191x1031]
    params: {top_k: [2, 8], experts: 256, dropped: 1000}
  - name: unpermute-large
    op: *unpermute
    level: 3
    dtype: *wide
    shape: [4096x4096, 8191x1031]
    params: {top_k: [2, 8], experts: 256, dropped: 1000, probs: true}
  - name: router-large
    op: *router
    level: 3
    shape: 8191x256
    params: {top_k: 8, score: sqrtsoftplus, expert_bias: true, index_output: [false, true]}
  - name: permute-large
    op: *moves
    level: 3
    shape: 4096x4096
    params: {top_k: 8, experts: 256, probs: true, align: 128}
  - name: sort-chunks
    op: *chunks
    level: 3
    shape: 8192x4096
    params: {groups: 1000+0+24+2048+1+1023+4096, probs: true}
